"""Run the first paper's study at tiny scale, and write its tables and figures. Run it again to resume.

python tools/study.py --quick                  # one seed of Table 1's one-chain rows
python tools/study.py                          # Table 1, depth, ablations, capacity and feedback; three seeds
python tools/study.py --tables ablations       # some of them
python tools/study.py --data my_task.csv       # every method on other data than MATMUL
python tools/study.py --preset paper --print   # the command for every cell of both papers' tables

Other flags, such as --width 128, go to every run and win over a cell's own. Give such a study its own --out.
"""

import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Literal

from nanocot import InputError, Positive, command, lookup, say
from nanocot.runs.flags import Parser, add_flags
from nanocot.runs.folder import is_finished
from nanocot.tools import study_plan, study_report, study_runs

Folders = dict[study_plan.Cell, list[Path]]  # one for each seed
Commands = dict[Path, list[str]]  # by run folder


@dataclass
class Options:
    seeds: Positive | None = None  # (3; with the preset, 1)
    data: str = "matmul"  # any other gets one table, of every method with its defaults
    quick: bool = False  # one seed of Table 1's one-chain rows
    preset: Literal["paper"] | None = None  # both papers' tables, at their sizes: weeks on a GPU
    multi_chain: str = "gsm8k-chains"  # the folder of the preset's multi-chain GSM8K
    workers: Positive | None = None  # runs at a time (one for each core; with the preset, for each GPU)
    print: bool = False  # print the commands of the runs that are left, and run none
    report: bool = False  # write the report from the runs that are finished, and run none
    out: Path | None = None  # the study's folder (runs/study; with the preset, runs/study-paper)


def chosen_cells(options: Options, tables: list[str]) -> list[study_plan.Cell]:
    if options.preset:
        return study_plan.paper_cells(options.multi_chain)
    if options.data != "matmul":
        return study_plan.own_data_cells(options.data)
    if options.quick:
        return [cell for cell in study_plan.tiny_cells() if cell.table == "table" and "one chain" in cell.row]
    return [cell for cell in study_plan.tiny_cells() if cell.table in tables]


def seed_count(options: Options) -> int:
    if options.quick:
        return 1
    default = 1 if options.preset else 3
    return options.seeds or default


def plan_runs(cells: list[study_plan.Cell], seeds: int, flags: list[str], out: Path) -> tuple[Folders, Commands]:
    """Every cell's folders, and the runs that are left. Those go seed by seed, so that a study that is stopped early
    has whole tables."""
    folders: Folders = {cell: [] for cell in cells}
    left: Commands = {}
    for seed in range(seeds):
        for cell in cells:
            if cell.one_seed and seed > 0:
                continue
            words = cell.command + flags
            folder = study_runs.folder_of(out, words, seed)
            folders[cell].append(folder)
            if not is_finished(folder):
                left[folder] = study_runs.command_for(folder, [*words, "--seed", str(seed)], cell.schedule)
    return folders, left


def print_commands(left: Commands) -> None:
    is_installed = lookup.PROJECT == lookup.PACKAGE
    program = "nanocot" if is_installed else "python"
    for words in left.values():
        print(program, shlex.join(words))


def train_all(left: Commands, options: Options) -> int:
    """Gives the number of runs that failed."""
    is_tiny = not options.preset
    gpus = study_runs.visible_gpus()
    default_workers = os.cpu_count() if is_tiny else len(gpus)
    workers = options.workers or default_workers or 1
    say(f"{len(left)} runs are left, to be made {workers} at a time.")

    free_places: SimpleQueue[str | None] = SimpleQueue()  # one for each worker, dealt out over the GPUs
    for worker in range(workers):
        free_places.put(gpus[worker % len(gpus)] if gpus else None)

    def train(folder: Path) -> bool:
        gpu = free_places.get()
        try:
            return study_runs.train(left[folder], folder, is_tiny, gpu)
        finally:
            free_places.put(gpu)

    with ThreadPoolExecutor(workers) as pool:
        succeeded = list(pool.map(train, left))
    return succeeded.count(False)


@command()
def main(argv: list[str] | None = None) -> None:
    parser = add_flags(Parser(__doc__), Options)
    all_tables = study_plan.TABLES
    parser.add_argument("--tables", nargs="+", choices=all_tables, default=all_tables, help="at tiny scale (all)")
    known, flags = parser.parse_known_args(argv)
    given = vars(known)
    tables = given.pop("tables")
    options = Options(**given)
    if options.quick and options.preset:
        parser.error("give either --quick or --preset")
    if options.data != "matmul" and options.preset:
        parser.error("the preset's study has the papers' data; give either --data or --preset")
    if any(flag.partition("=")[0] in ("--seed", "--resume") for flag in flags):
        parser.error("the study resumes by itself, and counts its seeds from 0 up to --seeds")

    default_out = Path("runs/study-paper" if options.preset else "runs/study")
    out = options.out or default_out
    folders, left = plan_runs(chosen_cells(options, tables), seed_count(options), flags, out)
    if options.print:
        print_commands(left)
        return

    failed = 0 if options.report else train_all(left, options)
    study_report.write(folders, out)
    if failed:
        raise InputError(f"{failed} of {len(left)} runs failed, and are missing from the report")


if __name__ == "__main__":
    main()
