"""Make the docs' pictures from real runs: three of the study's, which are trained if they are not there yet.

python tools/pictures.py --out docs/images

The study's own figures are copied too, once tools/study.py has made them. Other flags go to every run.
"""

import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from nanocot.process import InputError, command, say
from nanocot.runs.settings import Parser
from tools import probe, study
from tools.study_plan import METHODS, tiny

PICTURES = {  # name: (method, chains, file in the run folder)
    "icot-curves": ("Implicit", "1", "curves.png"),
    "codi-curves": ("CODI", "1", "curves.png"),
    "codi-thoughts": ("CODI", "1", "probes/thoughts.png"),
    "codi-collapse": ("CODI", "all", "probes/collapse.png"),
}


@command()
def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("--study", type=Path, default=Path("runs/study"), metavar="DIR", help="(runs/study)")
    parser.add_argument("--out", type=Path, default=Path("runs/pictures"), metavar="DIR", help="(runs/pictures)")
    args, flags = parser.parse_known_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name, (method, chains, file) in PICTURES.items():
        words = [*METHODS[method].split(), *tiny(method, 3, chains), *flags]
        folder = study.folder_of(args.study, words, seed=0)
        if not (folder / "results.json").exists() and not study.train(study.command_for(folder, words), folder, True):
            raise InputError(f"the run in {folder} failed")
        if file.startswith("probes"):
            probe.main([str(folder)])
        shutil.copy(folder / file, args.out / f"{name}.png")
    for figure in args.study.glob("*.png"):
        shutil.copy(figure, args.out)
    say(f"The pictures are in {args.out}.")


if __name__ == "__main__":
    main()
