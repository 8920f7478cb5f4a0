"""What the real source gives, as the standard for a student's code. It is recorded once, when the folder is built."""

import importlib
import json
from pathlib import Path

from . import EXPECTED
from .observing import observe


def record(files: list[str], seed: int) -> dict:
    """`files` are those that the student changes."""
    checks = {}
    for name, function in vars(importlib.import_module("checks")).items():
        if hasattr(function, "part"):
            checks[name] = function.part | {"result": observe(name, seed)}
    return {"files": files, "seed": seed, "checks": checks}


def write_expected(files: list[str], seed: int) -> None:
    Path(EXPECTED).write_text(json.dumps(record(files, seed)))
