"""The one step that building a wheel adds: the lesson's files, the tools and the assignments go inside the package.

Nothing in them is rewritten, because they import one another as nanocot.model and so on in a clone too.
"""

import shutil
from pathlib import Path

from setuptools.command.build_py import build_py

# The stubs and the files called nanocot.py lead from a clone's folders to one another, and have no use in a wheel.
# Nor has notebook.py, which needs the docs.
CLONE_ONLY = shutil.ignore_patterns("__pycache__", "*.pyi", "nanocot.py", "build_wheel.py", "notebook.py")


class BuildPackage(build_py):
    def run(self) -> None:
        if self.editable_mode:
            return
        package = Path(self.build_lib, "nanocot")
        shutil.rmtree(package, ignore_errors=True)  # an earlier build may have left files that are gone by now
        shutil.copytree("nanocot", package, ignore=CLONE_ONLY)
        for path in Path().glob("*.py"):
            shutil.copy(path, package)
        for folder in ("tools", "assignments"):
            shutil.copytree(folder, package / folder, ignore=CLONE_ONLY)
        (package / "py.typed").touch()
