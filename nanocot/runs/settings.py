"""The flags that all training scripts share. A flag's value is the user's, else the data set's, else the model's."""

import argparse
import math
from argparse import Namespace
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import data_gsm8k
import data_samsum
from nanocot.process import InputError
from nanocot.rows import files as data_files
from nanocot.rows.task import Task
from nanocot.runs.folder import read_config

DATASETS = {"matmul": "data_matmul", "gsm8k": "data_gsm8k", "gsm8k-original": "data_gsm8k", "samsum": "data_samsum"}
TINY = {"steps": 1500, "batch_size": 64, "lr": 3e-3, "muon_lr": 0.01, "warm_up": 0.6, "evals": 10, "eval_batch": 500}
PRETRAINED = {"epochs": 1, "batch_size": 16, "lr": 3e-4, "muon_lr": 0, "warm_up": 0, "evals": 4, "eval_batch": 64}
MAY_CHANGE = {"out", "resume", "device", "micro_batch", "eval_batch"}  # on --resume
AddFlag = Callable[..., object]  # argparse's add_argument


class Parser(argparse.ArgumentParser):
    def __init__(self, text: str | None):
        super().__init__(description=text, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see --help)")


def bounded(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    """A flag's type: an int or a float from `low`, up to but without `high`."""

    def convert(text: str) -> Any:
        if not low <= kind(text) < high:
            raise argparse.ArgumentTypeError(f"must be at least {low}" + f" and below {high}" * (high < math.inf))
        return kind(text)

    convert.__name__ = kind.__name__
    return convert


POSITIVE, COUNT, AMOUNT, SHARE = bounded(int, 1), bounded(int, 0), bounded(float, 0), bounded(float, 0, 1)


def located(name: str) -> str:
    """A flag's type: a name, or a path in full, so that a run can be resumed or scored from anywhere."""
    return str(Path(name).resolve()) if name not in (*DATASETS, "tiny", "") and Path(name).exists() else name


def add_data_flags(parser: Parser) -> Parser:
    add = parser.add_argument_group("data").add_argument
    add("--data", type=located, default="matmul", help=f"{', '.join(DATASETS)}, a file or a folder (matmul)")
    add("--preset", choices=["paper"], help="the papers' model, sizes and hyperparameters; other flags win")
    add("--k", type=bounded(int, 2, 200), default=3, help="MATMUL: factors (3)")
    add("--n", type=bounded(int, 1, 33), default=2, help="MATMUL: matrix size (2)")
    add("--max-entry", type=bounded(int, 1, 10**9), help="MATMUL: entries lie in -max..max (1)")
    add("--train-size", type=POSITIVE, help="train on this many rows (MATMUL: 400,000; otherwise all)")
    return parser


def add_training_flags(parser: Parser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--model", type=located, help="tiny, from scratch; a Hub name or folder, with LoRA (MATMUL: tiny; text: gpt2)")
    add("--layers", type=POSITIVE, default=2, help="tiny: layers (2)")
    add("--width", type=POSITIVE, default=64, help="tiny: width (64)")
    add("--heads", type=POSITIVE, default=8, help="tiny: attention heads (8)")
    add("--context", type=POSITIVE, default=1024, help="tiny: longest sequence (1024)")
    add("--lora-rank", type=POSITIVE, default=16, help="(16)")
    add("--lora-alpha", type=AMOUNT, default=32, help="(32)")
    add("--lora-dropout", type=SHARE, default=0.0, help="(0)")
    add("--dropout", type=SHARE, help="inside the model (the checkpoint's own; tiny: 0)")
    add("--init-from", type=located, metavar="RUN", help="start from that run's weights, with no warm-up")
    add = parser.add_argument_group("training").add_argument
    add("--chains", choices=["1", "all"], default="1", help="the first chain, or one drawn per question per epoch (1)")
    add("--steps", type=POSITIVE, help=f"optimiser steps, warm-up included (tiny: {TINY['steps']})")
    add("--epochs", type=AMOUNT, help="in place of --steps (pretrained: 1)")
    add("--batch-size", type=POSITIVE, help="rows a step, over all processes (tiny: 64; pretrained: 16)")
    add("--micro-batch", type=POSITIVE, help="rows a pass; lower it to save memory")
    add("--lr", type=AMOUNT, help="AdamW's learning rate (tiny: 3e-3; pretrained: 3e-4)")
    add("--muon-lr", type=AMOUNT, help="Muon's, on the blocks' matrices; 0 leaves them to AdamW (tiny: 0.01; else 0)")
    add("--weight-decay", type=AMOUNT, default=0.0, help="AdamW's (0)")
    add("--clip", type=bounded(float, 1e-6), default=1.0, help="the gradient's largest norm (1)")
    add("--warm-up", type=SHARE, help="the most of the steps that a CoT warm-up may take (tiny: 0.6; pretrained: 0)")
    add("--seed", type=bounded(int, 0, 2**31), default=0, help="(0)")
    add("--device", default="auto", help="cpu, cuda, mps (cuda if there is one, else cpu)")
    add("--precision", choices=["float32", "bfloat16"], help="(bfloat16 for a pretrained model on CUDA, else float32)")
    add = parser.add_argument_group("scoring and saving").add_argument
    add("--evals", type=POSITIVE, help="how many times to validate (tiny: 10; pretrained: 4)")
    add("--eval-limit", type=POSITIVE, metavar="N", help="score only the first N rows of each split")
    add("--valid-limit", type=POSITIVE, metavar="N", help="the same, for validation alone")
    add("--eval-batch", type=POSITIVE, help="rows decoded together (tiny: 500; pretrained: 64)")
    add("--out", metavar="DIR", help="the run folder (a new one under runs/)")
    add("--resume", action="store_true", help="continue the run in --out, with the settings that it has")


def load_task(args: Namespace) -> Task:
    if args.data in DATASETS:
        return import_module(DATASETS[args.data]).load(args)
    if not Path(args.data).exists():
        raise InputError(f"--data {args.data} is not a file, a folder or one of {', '.join(DATASETS)}")
    splits, summaries = data_files.read_splits(Path(args.data))
    return (data_samsum if summaries else data_gsm8k).make_task(*splits, paper=bool(args.preset))


def parse(script: str, doc: str | None, flags: Callable, argv: list[str] | None, **own: Any) -> tuple[Namespace, Task]:
    """Add the shared flags to a script's own, read the command line, and load the data that it names."""
    parser = Parser(doc)
    flags(parser.add_argument)
    add_training_flags(add_data_flags(parser))
    given = parser.parse_args(argv)
    if given.steps and given.epochs is not None or given.epochs == 0:
        raise InputError("give either --steps or --epochs, above 0")
    if given.resume:
        return (args := resumed(parser, script, given.out, argv)), load_task(args)
    if given.out and Path(given.out).exists() and any(Path(given.out).iterdir()):
        raise InputError(f"{given.out} is in use. Add --resume to continue its run, or name another --out")
    if given.width % given.heads:
        raise InputError(f"--width {given.width} is not a multiple of --heads {given.heads}")

    task = load_task(given)
    defaults = (TINY if (given.model or task.defaults["model"]) == "tiny" else PRETRAINED) | task.defaults | own
    defaults |= ({"steps": None} if given.epochs else {}) | ({"warm_up": 0} if given.init_from else {})
    parser.set_defaults(**{flag: value for flag, value in defaults.items() if flag in given})
    return parser.parse_args(argv), task


def resumed(parser: Parser, script: str, out: str | None, argv: list[str] | None) -> Namespace:
    if not out:
        raise InputError("--resume needs --out, the folder of the run to continue")
    config = read_config(Path(out))
    if config["script"] != script:
        raise InputError(f"{out} was made by {config['script']}.py")
    if (Path(out) / "results.json").exists():
        raise InputError(f"{out} is finished. To train on from its weights, use --init-from {out}")
    parser.set_defaults(**config["settings"])
    args = parser.parse_args(argv)
    for flag, value in config["settings"].items():
        if flag not in MAY_CHANGE and getattr(args, flag) != value:
            raise InputError(f"{out} has --{flag.replace('_', '-')} {value}, which cannot change on --resume")
    return args
