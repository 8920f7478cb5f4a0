"""Make the pictures of the study's runs for the docs. The CODI runs that it probes are trained, if they are not there.

python tools/pictures.py --out docs/images

The study's own figures are copied too, once tools/study.py has made them. Other flags go to every run.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

from nanocot import InputError, command, say
from nanocot.runs.flags import Parser, add_flags
from nanocot.tools import probe, study_plan, study_runs
from nanocot.tools.study_tuning import Study

PICTURES = {  # name: (the row of the study's table on chains, file in the run folder)
    "codi-thoughts": ("MATMUL k=3, one chain", "probes/thoughts.png"),
    "codi-collapse": ("MATMUL k=3, all chains", "probes/collapse.png"),
}


@dataclass
class Options:
    study: Path = Path("runs/study")  # the study's folder
    out: Path = Path("runs/pictures")  # the folder to write into


def first_seed_of(cell: study_plan.Cell, flags: list[str], out: Path) -> Path:
    """Its folder. The cell's trials are made now if they have to be."""
    study = Study([cell], 1, flags, out)
    while due := study.runs_due():
        for folder, words in due.items():
            if not study_runs.train(words, folder, one_thread=True):
                raise InputError(f"the run in {folder} failed")
    return study.reported_folders(cell)[0]


@command()
def main(argv: list[str] | None = None) -> None:
    known, flags = add_flags(Parser(__doc__), Options).parse_known_args(argv)
    options = Options(**vars(known))
    options.out.mkdir(parents=True, exist_ok=True)

    codi_cells = {cell.row: cell for cell in study_plan.chain_cells() if cell.method == "CODI"}
    for name, (row, file) in PICTURES.items():
        folder = first_seed_of(codi_cells[row], flags, options.study)
        probe.main([str(folder)])
        shutil.copy(folder / file, options.out / f"{name}.png")
    for figure in options.study.glob("*.png"):
        shutil.copy(figure, options.out)
    say(f"The pictures are in {options.out}.")


if __name__ == "__main__":
    main()
