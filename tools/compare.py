"""Compare finished runs, in a table and a picture.

    python tools/compare.py runs/cot-matmul-* runs/codi-matmul-* --out runs/comparison

Runs that differ only in their seed form a group. Each group is set against the first that has the same test rows,
with a paired 95% interval for the difference. A folder that eval.py --out wrote counts as a run.
"""

from pathlib import Path

from nanocot import InputError, command, say
from nanocot.runs.flags import Parser
from nanocot.storage import atomic
from nanocot.tools import compare_figure, compare_groups, compare_report, compare_runs

TABLE_FILE = "compare.md"
PICTURE_FILE = "compare.png"


def refuse_to_overwrite(out: Path) -> None:
    if out.is_file():
        raise InputError(f"--out {out} is a file, and a comparison needs a folder")
    for name in (TABLE_FILE, PICTURE_FILE):
        if (out / name).exists():
            raise InputError(f"{out / name} exists already. Delete it, or name another --out")


def refuse_repeats(folders: list[Path]) -> None:
    seen = set()
    for folder in folders:
        if folder.resolve() in seen:
            raise InputError(f"{folder} is named twice")
        seen.add(folder.resolve())


def compare(folders: list[Path], out: Path | None) -> None:
    if out:
        refuse_to_overwrite(out)
    refuse_repeats(folders)
    runs = [compare_runs.read(folder) for folder in folders]
    groups = compare_groups.groups_of(runs)
    report = compare_report.report_of(groups)
    say(report)
    if out:
        compare_figure.draw(groups, out / PICTURE_FILE)
        with atomic(out / TABLE_FILE) as file:
            file.write(report.encode())
        say(f"The table and the picture are in {out}.")


@command()
def main(argv: list[str] | None = None) -> None:
    parser = Parser(__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="run folders; the first is the reference")
    parser.add_argument("--out", type=Path, help=f"the folder for {TABLE_FILE} and {PICTURE_FILE} (only print)")
    given = parser.parse_args(argv)
    compare(given.runs, given.out)


if __name__ == "__main__":
    main()
