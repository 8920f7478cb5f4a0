"""Make the pictures of the study's runs for the docs. The two that it needs are trained, if they are not there.

python tools/pictures.py --out docs/images

The study's own figures are copied too, once tools/study.py has made them. Other flags go to every run.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

from nanocot import InputError, command, say
from nanocot.runs.flags import Parser, add_flags
from nanocot.runs.folder import is_finished
from nanocot.tools import probe, study_plan, study_runs

PICTURES = {  # name: (method, chains, file in the run folder)
    "codi-curves": ("CODI", "1", "curves.png"),
    "codi-thoughts": ("CODI", "1", "probes/thoughts.png"),
    "codi-collapse": ("CODI", "all", "probes/collapse.png"),
}


@dataclass
class Options:
    study: Path = Path("runs/study")  # the study's folder
    out: Path = Path("runs/pictures")  # the folder to write into


def finished_run(study: Path, words: list[str], schedule: list[str]) -> Path:
    """The folder of that command's first seed, which is trained now if it has to be."""
    folder = study_runs.folder_of(study, words, seed=0)
    if is_finished(folder):
        return folder
    whole_command = study_runs.command_for(folder, words, schedule)
    succeeded = study_runs.train(whole_command, folder, one_thread=True)
    if not succeeded:
        raise InputError(f"the run in {folder} failed")
    return folder


@command()
def main(argv: list[str] | None = None) -> None:
    known, flags = add_flags(Parser(__doc__), Options).parse_known_args(argv)
    options = Options(**vars(known))
    options.out.mkdir(parents=True, exist_ok=True)

    for name, (method, chains, file) in PICTURES.items():
        words = study_plan.command_of(method, study_plan.tiny(method, 3, chains))
        folder = finished_run(options.study, words + flags, study_plan.reported_schedule(method))
        if file.startswith("probes"):
            probe.main([str(folder)])
        shutil.copy(folder / file, options.out / f"{name}.png")
    for figure in options.study.glob("*.png"):
        shutil.copy(figure, options.out)
    say(f"The pictures are in {options.out}.")


if __name__ == "__main__":
    main()
