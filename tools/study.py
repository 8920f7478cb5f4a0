"""Run the study at tiny scale, and write its tables and figures. Run it again to resume.

python tools/study.py --quick                  # one seed of three matrices, under both schedules
python tools/study.py                          # depth, feedback, chains and cost; three seeds
python tools/study.py --tables feedback        # some of them
python tools/study.py --data my_task.csv       # every method on your own data
python tools/study.py --preset paper --print   # the command for every cell of both papers' tables

Other flags, such as --width 128, go to every run and win over a cell's own. Give such a study its own --out.
"""

import os
import shlex
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nanocot import InputError, Positive, command, lookup, say
from nanocot.runs.flags import Parser, add_flags
from nanocot.tools import study_papers, study_plan, study_report, study_runs
from nanocot.tools.study_tuning import Commands, Study


@dataclass
class Options:
    seeds: Positive | None = None  # (3; with the preset, 1)
    data: str = "matmul"  # any other gets one table, of every method with its defaults
    quick: bool = False  # one seed of the depth table's rows at k=3
    preset: Literal["paper"] | None = None  # both papers' tables, at their sizes: weeks on a GPU
    multi_chain: str = "gsm8k-chains"  # the folder of the preset's multi-chain GSM8K
    workers: Positive | None = None  # runs at a time (one for each core; with the preset, for each GPU)
    print: bool = False  # print the commands of the runs that wait for no trial's result, and run none
    report: bool = False  # write the report from the runs that are finished, and run none
    out: Path | None = None  # the study's folder (runs/study; with the preset, runs/study-paper)


def chosen_cells(options: Options, tables: list[str]) -> list[study_plan.Cell]:
    if options.preset:
        return study_papers.cells(options.multi_chain)
    if options.data != "matmul":
        return study_plan.own_data_cells(options.data)
    if options.quick:
        return study_plan.quick_cells()
    return [cell for cell in study_plan.tiny_cells() if cell.table in tables]


def seed_count(options: Options) -> int:
    if options.quick:
        return 1
    default = 1 if options.preset else 3
    return options.seeds or default


def print_commands(due: Commands) -> None:
    is_installed = lookup.PROJECT == lookup.PACKAGE
    program = "nanocot" if is_installed else "python"
    for words in due.values():
        print(program, shlex.join(words))


def places_of_workers(options: Options) -> list[str | None]:
    """Each one's GPU, dealt out in turn, or None."""
    gpus = study_runs.visible_gpus()
    default_workers = len(gpus) if options.preset else os.cpu_count()
    workers = options.workers or default_workers or 1
    return [gpus[worker % len(gpus)] if gpus else None for worker in range(workers)]


def train_all(study: Study, options: Options) -> list[bool]:
    """Whether each run succeeded. What is due is asked anew after every run, since a trial decides what follows it."""
    is_tiny = not options.preset
    free_places = places_of_workers(options)
    say(f"{len(study.runs_due())} runs are due, to be made {len(free_places)} at a time.")

    begun: set[Path] = set()
    running: dict[Future[bool], str | None] = {}  # with its place
    succeeded: list[bool] = []
    with ThreadPoolExecutor(len(free_places)) as pool:
        while True:
            for folder, words in study.runs_due().items():
                if free_places and folder not in begun:
                    place = free_places.pop()
                    running[pool.submit(study_runs.train, words, folder, is_tiny, place)] = place
                    begun.add(folder)
            if not running:
                return succeeded
            ended, _ = wait(running, return_when=FIRST_COMPLETED)
            for run in ended:
                free_places.append(running.pop(run))
                succeeded.append(run.result())


@command()
def main(argv: list[str] | None = None) -> None:
    parser = add_flags(Parser(__doc__), Options)
    all_tables = list(study_plan.QUESTIONS)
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
    study = Study(chosen_cells(options, tables), seed_count(options), flags, options.out or default_out)
    if options.print:
        print_commands(study.runs_due())
        return

    succeeded = [] if options.report else train_all(study, options)
    study_report.write(study)
    if not all(succeeded):
        raise InputError(f"{succeeded.count(False)} of {len(succeeded)} runs failed, and are missing from the report")


if __name__ == "__main__":
    main()
