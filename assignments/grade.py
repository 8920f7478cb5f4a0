"""Grade an assignment's folder: run each check in checks.py, and compare its result with the one in expected.json.

python grade.py
python grade.py --submission DIR --gradescope results.json    # for teachers
nanocot assignments/grade FOLDER                              # the same as python FOLDER/grade.py
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path
from threading import TIMEOUT_MAX

HERE = Path(__file__).resolve().parent


def is_built(folder: Path) -> bool:
    return (folder / "expected.json").exists()


def read_flags(argv: list[str]) -> argparse.Namespace:
    default_folder = HERE if is_built(HERE) else Path.cwd()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("folder", nargs="?", type=Path, default=default_folder, help="(this file's, or the working one)")
    add("--submission", type=Path, metavar="DIR", help="take the assignment's files from there")
    add("--gradescope", type=Path, metavar="FILE", help="write the results there too")
    add("--time-limit", type=float, default=20, metavar="SECONDS", help="for each check (20)")
    add("--sandbox", type=shlex.split, default=[], metavar="COMMAND", help="start the student's Python through it")
    args = parser.parse_args(argv)
    if not is_built(args.folder):
        sys.exit(f"error: {args.folder} is not a folder that assignments/make.py has built")
    if args.submission and not args.submission.is_dir():
        sys.exit(f"error: {args.submission} is not a folder")
    if not 0 < args.time_limit < TIMEOUT_MAX:
        sys.exit("error: --time-limit is a number of seconds, above 0")
    return args


def grade_this_folder(args: argparse.Namespace) -> None:
    # Not at the top: the installed command runs this file too, and cannot import what lies beside it.
    from grader.grading import grade_folder
    from grader.watching import Limits

    submission = args.submission.resolve() if args.submission else None
    try:
        grade_folder(HERE, submission, Limits(args.time_limit, args.sandbox), args.gradescope)
    except OSError as error:
        sys.exit(f"error: {error}")


def grade_other_folder(folder: Path, argv: list[str]) -> None:
    """By its own grade.py, which belongs with its checks."""
    finished = subprocess.run([sys.executable, "-B", str(folder / "grade.py"), *argv])
    if finished.returncode:
        sys.exit(finished.returncode)


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    args = read_flags(argv)
    if args.folder.resolve() == HERE:
        grade_this_folder(args)
    else:
        grade_other_folder(args.folder, argv)


if __name__ == "__main__":
    main()
