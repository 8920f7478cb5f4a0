"""Run the first paper's study at tiny scale, and write its tables and figures. Run it again to resume.

python tools/study.py --quick                  # one seed of Table 1's one-chain rows
python tools/study.py                          # Table 1, depth, ablations, capacity and feedback; three seeds
python tools/study.py --tables ablations       # some of them
python tools/study.py --preset paper --print   # the command for every cell of both papers' tables

Other flags, such as --width 128, go to every run and win over a cell's own. Give such a study its own --out.
"""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from nanocot.process import InputError, command, say
from nanocot.runs.settings import MAY_CHANGE, POSITIVE, Parser
from tools import study_plan, study_report

ROOT = Path(__file__).resolve().parents[1]


def folder_of(out: Path, words: list[str], seed: int) -> Path:
    """Named after its command, so that tables share a run, and a changed setting is never taken for an old one."""
    free = {"--" + flag.replace("_", "-") for flag in MAY_CHANGE}  # such as --micro-batch, which changes no result
    words = [word for before, word in pairwise(["", *words]) if not free & {before, word.partition("=")[0]}]
    name = re.sub(r"[^a-z0-9]+", "-", " ".join(words).lower().removeprefix("train_").replace(".py", ""))[:70]
    return out / f"{name}-{hashlib.sha256(repr(words).encode()).hexdigest()[:6]}" / f"seed-{seed}"


def command_for(folder: Path, words: list[str]) -> list[str]:
    return [*words, *["--resume"] * (folder / "config.json").exists(), "--out", str(folder)]


def train(words: list[str], folder: Path, one_thread: bool) -> bool:
    """One thread a run uses a CPU best, and repeats whatever the number of workers."""
    if folder.exists() and "--resume" not in words:  # stopped before its first step
        shutil.rmtree(folder)
    env = os.environ | ({"OMP_NUM_THREADS": "1"} if one_thread else {})
    done = subprocess.run([sys.executable, ROOT / words[0], *words[1:]], env=env, capture_output=True)
    why = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
    say(f"{'failed' if done.returncode else 'done':>6}  {folder}  {''.join(why) if done.returncode else ''}")
    return done.returncode == 0


@command()
def main(argv: list[str] | None = None) -> None:
    parser = Parser(__doc__)
    add = parser.add_argument
    add("--tables", nargs="+", choices=study_plan.TABLES, default=study_plan.TABLES, help="at tiny scale (all)")
    add("--seeds", type=POSITIVE, help="(3; with the preset, 1)")
    size = parser.add_mutually_exclusive_group().add_argument
    size("--quick", action="store_true", help="one seed of Table 1's one-chain rows")
    size("--preset", choices=["paper"], help="both papers' tables, at their sizes: weeks on a GPU")
    add("--multi-chain", default="gsm8k-chains", metavar="DIR", help="the preset's multi-chain GSM8K (gsm8k-chains)")
    add("--workers", type=POSITIVE, help="runs at a time (one for each core; with the preset, 1)")
    add("--print", action="store_true", help="print the commands of the runs that are left, and run none")
    add("--report", action="store_true", help="write the report from the runs that are finished, and run none")
    add("--out", type=Path, metavar="DIR", help="(runs/study; with the preset, runs/study-paper)")
    args, flags = parser.parse_known_args(argv)
    if any(flag.partition("=")[0] in ("--seed", "--resume") for flag in flags):
        parser.error("the study resumes by itself, and counts its seeds from 0 up to --seeds")
    out = args.out or Path("runs/study-paper" if args.preset else "runs/study")
    tables, seeds = (["table"], 1) if args.quick else (args.tables, args.seeds or (1 if args.preset else 3))
    cells = study_plan.paper_cells(args.multi_chain) if args.preset else study_plan.tiny_cells()
    cells = [cell for cell in cells if not args.quick or "one chain" in cell.row]

    folders: dict[study_plan.Cell, list[Path]] = {cell: [] for cell in cells if args.preset or cell.table in tables}
    left = {}
    for seed in range(seeds):  # seed by seed, so that a study that is stopped early has whole tables
        for cell in (cell for cell in folders if seed == 0 or not cell.one_seed):
            folders[cell].append(folder := folder_of(out, cell.command + flags, seed))
            if not (folder / "results.json").exists():
                left[folder] = command_for(folder, [*cell.command, *flags, "--seed", str(seed)])
    if args.print:
        return print("".join(f"python {shlex.join(words)}\n" for words in left.values()), end="")

    passed = []
    if not args.report:
        workers = args.workers or (1 if args.preset else os.cpu_count())
        say(f"{len(left)} runs are left, to be made {workers} at a time.")
        with ThreadPoolExecutor(workers) as pool:
            passed = list(pool.map(lambda folder: train(left[folder], folder, not args.preset), left))
    study_report.write(folders, out)
    if not all(passed):
        raise InputError(f"{passed.count(False)} of {len(passed)} runs failed, and are missing from the report")


if __name__ == "__main__":
    main()
