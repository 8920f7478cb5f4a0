"""Grade an assignment's folder: run each check in checks.py, and compare its result with the one in expected.json.

python grade.py
python grade.py --submission DIR --gradescope results.json    # for teachers
nanocot assignments/grade FOLDER                              # the same as python FOLDER/grade.py
"""

# Nothing of nanocot is imported up here: it is the code under test, and may not even load.
import argparse
import importlib
import json
import math
import shutil
import subprocess
import sys
import tempfile
import traceback
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
EXPECTED = "expected.json"


@dataclass
class Result:
    """Of one check, with Gradescope's names."""

    name: str
    score: int
    max_score: int
    output: str  # what is wrong, if anything


# ---------------------------------------------------------------------------------------------------- running checks


def observe(name: str, seed: int) -> Any:
    """What that check returns, as plain lists and numbers."""
    check = getattr(importlib.import_module("checks"), name)
    importlib.import_module("checking").reseed(seed)
    as_text = json.dumps(check(), default=lambda array: array.tolist())
    return json.loads(as_text)


def record(files: list[str], seed: int) -> dict:
    """What the present code gives, as the standard for later code. `files` are those that the student changes."""
    checks = {}
    for name, function in vars(importlib.import_module("checks")).items():
        if hasattr(function, "part"):
            checks[name] = function.part | {"result": observe(name, seed)}
    return {"files": files, "seed": seed, "checks": checks}


def write_expected(files: list[str], seed: int) -> None:
    """Called once, when the folder is built."""
    (HERE / EXPECTED).write_text(json.dumps(record(files, seed)))


def grade(name: str, expected: dict) -> Result:
    """A check gives all of its points, or none."""
    points = expected["checks"][name]["points"]
    fault = fault_in(name, expected)
    return Result(name.replace("_", " "), score=0 if fault else points, max_score=points, output=fault)


def fault_in(name: str, expected: dict) -> str:
    part = expected["checks"][name]
    try:
        got = observe(name, expected["seed"])
    except NotImplementedError as error:
        return str(error) or "not written yet"
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}{place_of(error, expected['files'])}"
    wrong = difference(got, part["result"], part["tolerance"])
    return f"{wrong}\nHint: {part['hint']}" if wrong else ""


def place_of(error: BaseException, files: list[str]) -> str:
    """The last line of the student's files that the error came through."""
    own_paths = [HERE / file for file in files]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename).resolve()
        if path in own_paths:
            return f" ({path.name}, line {frame.lineno})"
    return ""


# ------------------------------------------------------------------------------------------------- comparing results


def difference(got: Any, wanted: Any, tolerance: float) -> str:
    """The first place where the two differ, or nothing."""
    if isinstance(wanted, dict) and isinstance(got, dict):
        return difference_of_dicts(got, wanted, tolerance)
    if isinstance(wanted, list) and isinstance(got, list):
        return difference_of_lists(got, wanted, tolerance)
    if isinstance(wanted, float) and isinstance(got, int | float):
        close = math.isclose(got, wanted, rel_tol=tolerance, abs_tol=tolerance / 10)
        return "" if close else f"got {got:.5g}, expected {wanted:.5g}"
    return "" if got == wanted else f"got {got!r:.60}, expected {wanted!r:.60}"


def difference_of_dicts(got: dict, wanted: dict, tolerance: float) -> str:
    missing = sorted(wanted.keys() - got.keys())
    unexpected = sorted(got.keys() - wanted.keys())
    if missing or unexpected:
        return f"missing {missing}, unexpected {unexpected}"
    for key in wanted:
        found = difference(got[key], wanted[key], tolerance)
        if found:
            return f"{key}: {found}"
    return ""


def difference_of_lists(got: list, wanted: list, tolerance: float) -> str:
    if len(got) != len(wanted):
        return f"got {len(got)} items where {len(wanted)} were expected"
    for got_item, wanted_item in zip(got, wanted, strict=True):
        found = difference(got_item, wanted_item, tolerance)
        if found:
            return found
    return ""


# -------------------------------------------------------------------------------------------------- grading a folder


def grade_this_folder(gradescope: Path | None) -> None:
    expected = json.loads((HERE / EXPECTED).read_bytes())
    results = [grade(name, expected) for name in expected["checks"]]
    for result in results:
        print(f"{result.score:>3} / {result.max_score:<3} {result.name}")
        for line in result.output.splitlines():
            print(f"\t  {line}")

    score = sum(result.score for result in results)
    most = sum(result.max_score for result in results)
    advice = ". Start with the first failure: it may cause others" if score < most else ""
    print(f"{score:>3} / {most:<3} for the code{advice}")
    if gradescope:
        report = {"score": score, "tests": [asdict(result) for result in results]}
        gradescope.parent.mkdir(parents=True, exist_ok=True)
        gradescope.write_text(json.dumps(report, indent=2))


def grade_other_folder(folder: Path, gradescope: Path | None) -> None:
    """By its own grade.py, in a new process. There `nanocot` is that folder's, whichever one this process has."""
    flags = ["--gradescope", str(gradescope)] if gradescope else []
    finished = subprocess.run([sys.executable, "-B", str(folder / "grade.py"), *flags])
    if finished.returncode:
        sys.exit(finished.returncode)


def grade_submission(folder: Path, submission: Path, gradescope: Path | None) -> None:
    """In a copy of `folder` that has the student's versions of the assignment's files, and nothing else of theirs."""
    files = json.loads((folder / EXPECTED).read_bytes())["files"]
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "copy")
        copy_without(folder, copy, unwanted=[folder / "runs", submission])
        for file in files:
            name = Path(file).name
            found = handed_in(name, submission)
            if found:
                shutil.copyfile(found, copy / file)
            else:
                print(f"{submission} has no {name}.", flush=True)
        grade_other_folder(copy, gradescope)


def copy_without(folder: Path, copy: Path, unwanted: list[Path]) -> None:
    """Hidden files and caches are left out too."""
    hidden = shutil.ignore_patterns(".*", "__pycache__")

    def left_out(parent: str, names: list[str]) -> set[str]:
        return hidden(parent, names) | {name for name in names if Path(parent, name) in unwanted}

    shutil.copytree(folder, copy, ignore=left_out)


def handed_in(name: str, submission: Path) -> Path | None:
    """The file of that name nearest the top. One that pip put in the student's environment is not their work."""
    own = [path for path in submission.rglob(name) if "site-packages" not in path.relative_to(submission).parts]
    return min(own, key=lambda path: (len(path.parts), path), default=None)


def main(argv: list[str] | None = None) -> None:
    default_folder = HERE if (HERE / EXPECTED).exists() else Path.cwd()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "folder", nargs="?", type=Path, default=default_folder, help="(this file's, or the working one)"
    )
    parser.add_argument("--submission", type=Path, metavar="DIR", help="take the assignment's files from there")
    parser.add_argument("--gradescope", type=Path, metavar="FILE", help="write the results there too")
    args = parser.parse_args(argv)
    folder = args.folder.resolve()
    if not (folder / EXPECTED).exists():
        sys.exit(f"error: {args.folder} is not a folder that assignments/make.py has built")
    if args.submission and not args.submission.is_dir():
        sys.exit(f"error: {args.submission} is not a folder")

    if args.submission:
        grade_submission(folder, args.submission.resolve(), args.gradescope)
    elif folder == HERE:
        grade_this_folder(args.gradescope)
    else:
        grade_other_folder(folder, args.gradescope)


if __name__ == "__main__":
    main()
