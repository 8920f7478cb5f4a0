"""Build a student's folder: the real source with an assignment's functions blanked, its handout and its grader.

python assignments/make.py lora runs/hw-lora
python assignments/make.py lora runs/autograder --seed 7    # other inputs, for grading what students hand in
python assignments/make.py lora runs/autograder --seed 7 --gradescope runs/autograder.zip    # and a zip to upload
"""

import shutil
import stat
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from nanocot import InputError, command, say
from nanocot.assignments.blanking import without_body, without_docstring
from nanocot.assignments.copying import copy_source
from nanocot.runs.flags import COUNT, Parser

HERE = Path(__file__).resolve().parent
UNIX = 3  # among the systems of the zip format

WITHHELD = """\
# This file's faster version of what you are to write is left out, as it would give the answer away.
{name} = None
"""


@dataclass
class Assignment:
    """A table of assignments.toml, which says what the fields mean."""

    name: str
    blanks: dict[str, list[str]]
    also: list[str]
    telling: dict[str, list[str]] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)


def read_assignments() -> dict[str, Assignment]:
    tables = tomllib.loads((HERE / "assignments.toml").read_text(encoding="utf-8"))
    return {name: Assignment(name, **table) for name, table in tables.items()}


def copy_files(assignment: Assignment, folder: Path) -> None:
    """The whole folder, still with its answers. The rubric stays behind."""
    copy_source([*assignment.blanks, *assignment.also], folder)
    for file in ("grade.py", "checking.py", "primer.md"):
        shutil.copyfile(HERE / file, folder / file)
    shutil.copytree(HERE / "grader", folder / "grader", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copyfile(HERE / assignment.name / "checks.py", folder / "checks.py")
    shutil.copyfile(HERE / assignment.name / "handout.md", folder / "README.md")


def record_expected(assignment: Assignment, folder: Path, seed: int) -> None:
    """The checks hold no second solution: they expect what the real source gives.

    They run in a new process, where `nanocot` is the folder's own.
    """
    files = list(assignment.blanks)
    program = f"from grader.recording import write_expected; write_expected({files!r}, {seed})"
    subprocess.run([sys.executable, "-B", "-c", program], cwd=folder, check=True)


def remove_answers(assignment: Assignment, folder: Path) -> None:
    for file, names in assignment.blanks.items():
        rewrite(folder / file, without_body, names)
    for file, names in assignment.telling.items():
        rewrite(folder / file, without_docstring, names)
    for file, name in assignment.withheld.items():
        (folder / file).write_text(WITHHELD.format(name=name), encoding="utf-8")


def rewrite(path: Path, change: Callable[[str, str], str], names: list[str]) -> None:
    source = path.read_text(encoding="utf-8")
    for name in names:
        source = change(source, name)
    path.write_text(source, encoding="utf-8")


def zip_for_gradescope(folder: Path, target: Path) -> None:
    """The folder's files, with Gradescope's two scripts beside them at the top."""
    files = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
    scripts = {name: HERE / "gradescope" / name for name in ("setup.sh", "run_autograder")}
    target.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(target, "w") as archive:
        for name, path in (files | scripts).items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = UNIX  # whatever system this is, the modes and the line ends are to be Linux's
            mode = 0o755 if name in scripts else 0o644
            entry.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(entry, path.read_text(encoding="utf-8"), zipfile.ZIP_DEFLATED)


@command()
def main(argv: list[str] | None = None) -> None:
    assignments = read_assignments()
    parser = Parser(__doc__)
    parser.add_argument("name", choices=assignments)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--seed", type=COUNT, default=0, help="of the checks' inputs (0)")
    parser.add_argument("--gradescope", type=Path, metavar="ZIP", help="a new file: the folder as an autograder")
    args = parser.parse_args(argv)
    if args.out.exists() and any(args.out.iterdir()):
        raise InputError(f"{args.out} is not empty")
    if args.gradescope and args.gradescope.exists():
        raise InputError(f"{args.gradescope} exists already")
    if args.gradescope and args.seed == 0:
        raise InputError("--gradescope needs a --seed that students do not know; theirs is 0 by default")

    assignment = assignments[args.name]
    with tempfile.TemporaryDirectory() as scratch:  # so that a build that is cut short leaves no solution behind
        folder = Path(scratch)
        copy_files(assignment, folder)
        record_expected(assignment, folder, args.seed)
        remove_answers(assignment, folder)
        if args.gradescope:
            zip_for_gradescope(folder, args.gradescope)
        args.out.mkdir(parents=True, exist_ok=True)
        for path in folder.iterdir():
            shutil.move(path, args.out)
    if args.gradescope:
        say(f"{args.gradescope} is ready to upload to Gradescope. Keep it and {args.out} from students.")
    else:
        say(f"{args.out} is ready to hand out. It starts at README.md, and `python grade.py` grades it.")


if __name__ == "__main__":
    main()
