"""The process that runs a student's code. For each check it sends one report: the result, or why there is none."""

import importlib
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any, TextIO

MARK = "#report "  # begins a line that is a report. Any other line is something that was printed


def observe(name: str, seed: int) -> Any:
    """What that check returns, as plain lists and numbers."""
    check = getattr(importlib.import_module("checks"), name)
    importlib.import_module("checking").reseed(seed)
    return json.loads(json.dumps(check(), default=plain))


def plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else f"a {type(value).__name__}"


def report_on(name: str, seed: int, files: list[str]) -> dict:
    """`files` are those that the student changes."""
    try:
        return {"result": observe(name, seed)}
    except NotImplementedError as error:
        return {"fault": str(error) or "not written yet"}
    except SystemExit as error:
        return {"fault": f"Your code called exit{place_of(error, files)}. It has to return a result."}
    except Exception as error:
        return {"fault": f"{type(error).__name__}: {error}{place_of(error, files)}"}


def place_of(error: BaseException, files: list[str]) -> str:
    """The last line of the student's files that the error came through."""
    own_paths = [Path(file).resolve() for file in files]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename).resolve()
        if path in own_paths:
            return f" ({path.name}, line {frame.lineno})"
    return ""


def send(report: dict, output: TextIO) -> None:
    print(f"\n{MARK}{json.dumps(report)}", file=output, flush=True)  # what was printed last may lack its newline


def main(names: list[str], seed: int, files: list[str]) -> None:
    output = os.fdopen(os.dup(sys.stdout.fileno()), "w")  # it stays open, whatever becomes of sys.stdout
    importlib.import_module("torch").set_num_threads(1)
    send({}, output)  # PyTorch is loaded, and the time from here on is the student's
    for name in names:
        send(report_on(name, seed, files), output)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
