"""Copy the source into a student's folder. That has a clone's shape, whether this is a clone or an installed wheel.

model.py  lora.py  loss.py  eval.py  data_*.py     and the scripts that the assignment names
nanocot/                                           the package alone, which finds those files beside it
tools/                                             if the assignment names any
"""

import ast
import importlib.metadata
import shutil
from pathlib import Path

from nanocot.lookup import PACKAGE, PROJECT

MODULES = ["model", "lora", "loss", "eval"]  # the lesson's files that other files import
NOT_THE_PACKAGE = ["train_*.py", "data_*.py", "tools", "assignments", "py.typed"]  # a wheel has these inside it too

# A wheel has neither a clone's stubs nor its tools/nanocot.py, so they are written out here.
STUB = """\
# For type checkers and editors: nanocot.{name} is the {name}.py at the top.
from {name} import *  # noqa: F403
"""
DOOR = '''\
"""Lets a tool `import nanocot` and get the package of the folder above, even where another is installed."""

import importlib.util
import sys
from pathlib import Path

package = Path(__file__).resolve().parents[1] / "nanocot" / "__init__.py"
spec = importlib.util.spec_from_file_location("nanocot", package)
assert spec and spec.loader
sys.modules["nanocot"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["nanocot"])
'''


def copy_source(files: list[str], folder: Path) -> None:
    """What every student gets, and `files`. Other scripts and tools, the docs and the tests would give answers away."""
    copy_package(folder / "nanocot")
    copy_requirements_and_licence(folder)

    modules = [f"{name}.py" for name in MODULES]
    data_files = [path.name for path in PROJECT.glob("data_*.py")]
    tools = with_imported_tools([file for file in files if file.startswith("tools/")])
    if tools:
        (folder / "tools").mkdir()
        (folder / "tools" / "nanocot.py").write_text(DOOR, encoding="utf-8")
        tools.add("tools/__init__.py")
    for file in {*modules, *data_files, *files, *tools}:
        shutil.copyfile(PROJECT / file, folder / file)


def copy_package(target: Path) -> None:
    modules = [f"{name}.py" for name in MODULES]
    left_at_the_top = shutil.ignore_patterns("__pycache__", "*.pyi", *modules, *NOT_THE_PACKAGE)
    left_below = shutil.ignore_patterns("__pycache__")

    def left_out(folder: str, names: list[str]) -> set[str]:
        choose = left_at_the_top if Path(folder) == PACKAGE else left_below
        return choose(folder, names)

    shutil.copytree(PACKAGE, target, ignore=left_out)
    for name in MODULES:
        (target / f"{name}.pyi").write_text(STUB.format(name=name), encoding="utf-8")


def copy_requirements_and_licence(folder: Path) -> None:
    """A clone has them as files, and a wheel as metadata."""
    if PROJECT != PACKAGE:
        shutil.copyfile(PROJECT / "requirements.txt", folder / "requirements.txt")
        shutil.copyfile(PROJECT / "LICENSE", folder / "LICENSE")
        return
    wheel = importlib.metadata.distribution("nanocot")
    requirements = "".join(f"{requirement}\n" for requirement in wheel.requires or [])
    licence = wheel.read_text("licenses/LICENSE") or ""
    (folder / "requirements.txt").write_text(requirements, encoding="utf-8")
    (folder / "LICENSE").write_text(licence, encoding="utf-8")


def with_imported_tools(tools: list[str]) -> set[str]:
    """These tools, those that they import, and so on."""
    found: set[str] = set()
    waiting = set(tools)
    while waiting:
        tool = waiting.pop()
        found.add(tool)
        waiting |= tools_imported_by(tool) - found
    return found


def tools_imported_by(file: str) -> set[str]:
    names = set()
    for node in ast.walk(ast.parse((PROJECT / file).read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    tools = [name.split(".")[2] for name in names if name.startswith("nanocot.tools.")]
    return {f"tools/{tool}.py" for tool in tools}
