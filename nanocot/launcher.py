"""The installed `nanocot` command: `nanocot train_codi --k 3` is `python train_codi.py --k 3`."""

import runpy
import sys
from pathlib import Path

from nanocot import lookup


def commands() -> dict[str, Path]:
    """The project's scripts and tools, and the user's own train_NAME.py and data_NAME.py in the working folder."""
    found = lookup.files("train_*") | lookup.files("data_*")
    found["eval"] = lookup.PROJECT / "eval.py"
    for path in sorted(lookup.PROJECT.glob("tools/*.py")):
        found[path.stem] = path
    for path in sorted(lookup.PROJECT.glob("assignments/*.py")):
        found[f"assignments/{path.stem}"] = path
    return {name: path for name, path in found.items() if b"\nif __name__ ==" in path.read_bytes()}


def main() -> None:
    scripts = commands()
    word = sys.argv[1] if len(sys.argv) > 1 else "--help"
    name = word.removeprefix("tools/").removesuffix(".py")
    if name in ("-h", "--help"):
        print("usage: nanocot COMMAND [FLAGS]\nEach command has its own --help:", *scripts, sep="\n  ")
        return
    if name not in scripts:
        sys.exit(f"error: {name} is not one of {', '.join(scripts)}")
    sys.argv = sys.argv[1:]
    runpy.run_path(str(scripts[name]), run_name="__main__")
