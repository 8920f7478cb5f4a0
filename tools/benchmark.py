"""Time nanocot beside transformers + peft (`pip install peft`). Each side runs in a process of its own.

python tools/benchmark.py train --data gsm8k --lora-rank 128 --lora-dropout 0.1   # takes the scripts' flags
python tools/benchmark.py decode RUN                                              # the run's test rows
python tools/benchmark.py loss                                                    # the fused loss
"""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from nanocot import InputError, Positive, command
from nanocot.models.hub import GPT2
from nanocot.runs.flags import Parser, add_flags
from nanocot.tools import benchmark_decode, benchmark_loss, benchmark_train

LOSS_TOKENS = 8192


@dataclass
class Options:
    timed_steps: Positive = 3  # train: how many, after one that is not timed
    rows: Positive | None = None  # decode: test rows (all); loss: tokens (8,192)
    device: str = "auto"  # cpu, cuda or mps; auto is cuda if there is one, else cpu


def script_flags(flags: list[str], device: str) -> list[str]:
    """The model is GPT-2, unless a preset or a flag names another."""
    has_preset = any(flag.partition("=")[0] == "--preset" for flag in flags)
    default_model = [] if has_preset else ["--model", GPT2]
    return [*default_model, *flags, "--device", device]


@command()
def main(argv: list[str] | None = None) -> None:
    paradigms = benchmark_train.PARADIGMS
    parser = add_flags(Parser(__doc__), Options)
    parser.add_argument("what", choices=["train", "decode", "loss"])
    parser.add_argument("--paradigms", nargs="+", choices=paradigms, default=paradigms, help="train: (all)")
    known, rest = parser.parse_known_args(argv)
    given = vars(known)
    what = given.pop("what")
    paradigms = given.pop("paradigms")
    options = Options(**given)
    if what != "loss" and not find_spec("peft"):
        raise InputError("the peer is written with peft: pip install peft")

    if what == "train":
        benchmark_train.compare(paradigms, options.timed_steps, script_flags(rest, options.device))
    elif what == "decode" and len(rest) == 1:
        benchmark_decode.compare(Path(rest[0]), options.rows, options.device)
    elif what == "loss" and not rest:
        benchmark_loss.compare(options.rows or LOSS_TOKENS, options.device)
    else:
        parser.error("decode takes one run folder, and loss takes none")


if __name__ == "__main__":
    main()
