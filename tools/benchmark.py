"""Time nanocot, and transformers + peft (`pip install peft`) in its fastest setting.

python tools/benchmark.py train --data gsm8k --lora-rank 128 --lora-dropout 0.1   # takes the scripts' flags
python tools/benchmark.py score --data gsm8k                                      # the same
python tools/benchmark.py cost --data gsm8k --paradigms codi --thoughts 60        # the same; nanocot alone
python tools/benchmark.py decode RUN                                              # the run's test rows
python tools/benchmark.py loss                                                    # the fused loss
"""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from nanocot import InputError, Positive, command
from nanocot.models.hub import GPT2
from nanocot.runs.flags import Parser, add_flags
from nanocot.tools import benchmark_cost, benchmark_decode, benchmark_loss, benchmark_score, benchmark_train

LOSS_TOKENS = 8192
SCORED_ROWS = 320
WITH_A_PEER = ["no-cot", "cot", "icot", "distill", "coconut", "codi"]


@dataclass
class Options:
    timed_steps: Positive = 10  # train and cost: how many, after some that are not timed
    rows: Positive | None = (
        None  # score: rows (320); decode: rows (all); loss: tokens (8,192); cost: those of a full run
    )
    no_compile: bool = False  # train: do not try the peer with torch.compile, which takes minutes and a C++ compiler
    device: str = "auto"  # cpu, cuda or mps; auto is cuda if there is one, else cpu


def script_flags(flags: list[str], device: str) -> list[str]:
    """The model is GPT-2, unless a preset or a flag names another."""
    has_preset = any(flag.partition("=")[0] == "--preset" for flag in flags)
    default_model = [] if has_preset else ["--model", GPT2]
    return [*default_model, *flags, "--device", device]


@command()
def main(argv: list[str] | None = None) -> None:
    parser = add_flags(Parser(__doc__), Options)
    parser.add_argument("what", choices=["train", "score", "cost", "decode", "loss"])
    parser.add_argument("--paradigms", nargs="+", choices=[*WITH_A_PEER, "soft", "cot2"], default=WITH_A_PEER)
    known, rest = parser.parse_known_args(argv)
    given = vars(known)
    what = given.pop("what")
    paradigms = given.pop("paradigms")
    options = Options(**given)
    if what not in ("cost", "loss") and not find_spec("peft"):
        raise InputError("the peer is written with peft: pip install peft")
    if what != "cost" and not set(paradigms) <= set(WITH_A_PEER):
        raise InputError("the peer has no Soft and no CoT2; `cost` measures them alone")

    flags = script_flags(rest, options.device)
    if what == "train":
        benchmark_train.compare(paradigms, flags, options.timed_steps, may_compile=not options.no_compile)
    elif what == "score":
        benchmark_score.compare(paradigms, flags, options.rows or SCORED_ROWS)
    elif what == "cost":
        benchmark_cost.measure(paradigms, flags, options.timed_steps, options.rows)
    elif what == "decode" and len(rest) == 1:
        benchmark_decode.compare(Path(rest[0]), options.rows, options.device)
    elif what == "loss" and not rest:
        benchmark_loss.compare(options.rows or LOSS_TOKENS, options.device)
    else:
        parser.error("decode takes one run folder, and loss takes none")


if __name__ == "__main__":
    main()
