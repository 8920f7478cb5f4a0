"""Methods and data sets are found by their files' names: first in the project, then in the working folder."""

import ast
import importlib
import importlib.util
import re
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from nanocot.process import InputError

PACKAGE = Path(__file__).resolve().parent
PROJECT = PACKAGE if (PACKAGE / "model.py").exists() else PACKAGE.parent  # installed, or a clone


def files(pattern: str) -> dict[str, Path]:
    """By name, the Python files such as train_*.py. Where both folders have one, the project's counts."""
    found: dict[str, Path] = {}
    for folder in (PROJECT, Path.cwd()):
        for path in sorted(folder.glob(f"{pattern}.py")):
            found.setdefault(path.stem, path)
    return found


def module_of(path: Path) -> ModuleType:
    """A file of the project is imported once. A user's own is read anew each time, as it may have been edited."""
    if path.parent == PROJECT:
        return importlib.import_module(f"nanocot.{path.stem}")
    spec = importlib.util.spec_from_file_location(f"nanocot_user_{path.stem}", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # dataclasses look there
    spec.loader.exec_module(module)
    return module


def project_file(name: str) -> ModuleType:
    return module_of(PROJECT / f"{name}.py")


def script(name: str) -> ModuleType:
    """A training script, such as train_codi. The name is never taken for a path, whoever wrote it."""
    scripts = files("train_*")
    if name not in scripts:
        raise InputError(f"{name}.py is not one of the training scripts, here or in this folder: {', '.join(scripts)}")
    return module_of(scripts[name])


def name_of_script(file: str) -> str:
    """The name that a run folder will know a script by. It has to lead back to that script, and to no other."""
    path = Path(file)
    if not re.fullmatch(r"train_\w+", path.stem):
        raise InputError(f"a training script is called train_NAME.py, so that its runs can find it; rename {path.name}")
    found = files("train_*").get(path.stem, path)
    if found.read_bytes() != path.read_bytes():
        raise InputError(f"runs of {path} would be scored with {found}, which differs; give it a name of its own")
    return path.stem


def data_sets() -> dict[str, Path]:
    """Each name that --data takes, and the file that has it."""
    found: dict[str, Path] = {}
    for path in files("data_*").values():
        for name in declared_names(path):
            found.setdefault(name, path)
    return found


def declared_names(path: Path) -> list[str]:
    """A data file's NAMES, or else the NAME of data_NAME.py. The file is not run, and has none if it lacks `load`."""
    names = [path.stem.removeprefix("data_")]
    with suppress(SyntaxError, ValueError):  # such a file shows its error when it is asked for
        statements = ast.parse(path.read_bytes()).body
        if not any(isinstance(each, ast.FunctionDef) and each.name == "load" for each in statements):
            return []
        for each in statements:
            if isinstance(each, ast.Assign) and ast.unparse(each.targets[0]) == "NAMES":
                names = list(ast.literal_eval(each.value))
    return names
