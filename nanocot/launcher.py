"""The installed `nanocot` command: `nanocot train_codi --k 3` is `python train_codi.py --k 3`.

The modules import one another by bare names, such as `model`. They are installed inside the `nanocot` folder, and only
this command puts that folder on the import path, for its own process.
"""

import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    files = sorted(ROOT.glob("*.py")) + sorted(ROOT.glob("tools/*.py"))
    scripts = {path.stem: path for path in files if b"\nif __name__ ==" in path.read_bytes()}
    name = sys.argv[1].removesuffix(".py") if sys.argv[1:] else "--help"
    if name in ("-h", "--help"):
        print("usage: nanocot COMMAND [FLAGS]\nEach command has its own --help:", *scripts, sep="\n  ")
    elif name not in scripts:
        sys.exit(f"error: {name} is not one of {', '.join(scripts)}")
    else:
        sys.path.insert(0, str(ROOT))
        sys.argv = sys.argv[1:]
        runpy.run_path(str(scripts[name]), run_name="__main__")
