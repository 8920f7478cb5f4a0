"""A run as it stands between two steps: how it is begun, saved and restored."""

import hashlib
import math
from argparse import Namespace
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from platform import python_version

import torch
from torch import Tensor

import lora
from nanocot.models import build
from nanocot.models.build import Extra, Reason, Solver
from nanocot.process import RANK, InputError, gather, join, say
from nanocot.rows import files as data_files
from nanocot.rows.batches import check_lengths, measure
from nanocot.rows.examples import at_hand
from nanocot.rows.splits import hold_out
from nanocot.rows.task import Task
from nanocot.runs import folder as runs
from nanocot.runs.optimizers import make_optimizers
from nanocot.scores import metrics

SAVED = ("step", "stage", "last_stage", "warm_up_end", "best", "seconds", "samples")


@dataclass
class Run(Solver):
    task: Task
    folder: Path
    optimizers: list[torch.optim.Optimizer]
    gradient: Tensor  # every trainable weight's .grad is a view of this, so one call clips, shares or clears them all
    steps_per_epoch: int
    metric: str  # the score that validation chooses by
    step: int = 0  # steps finished. With the seed it decides all that is random, so it is the random state too
    stage: int = 0  # of a curriculum
    last_stage: bool = True  # only then may validation choose the weights: before it, a chain is still shown
    warm_up_end: int | None = None
    best: dict = field(default_factory=dict)  # the step, score and weights that validation chose
    seconds: float = 0.0  # spent training, without validation
    samples: int = 0
    terms: dict[str, Tensor] = field(default_factory=dict)  # this step's loss so far
    unread: list[tuple[dict, dict[str, Tensor]]] = field(default_factory=list)  # log lines still on the device
    interrupted: bool = False

    @property
    def progress(self) -> float:
        """From 0 to just under 1, over the steps that the warm-up left."""
        return (self.step - (self.warm_up_end or 0)) / (self.args.steps - (self.warm_up_end or 0))

    def in_last(self, share: float) -> bool:
        return self.progress >= 1 - share or self.step == self.args.steps - 1  # however short the run, one step is


def select_rows(args: Namespace, task: Task, needs_chains: bool) -> None:
    """Cut the splits to the sizes asked for, and check that the training rows have what the paradigm needs."""
    if args.train_size and args.train_size < len(task.train):
        task.train = hold_out(task.train, args.train_size)[1]
    task.valid, task.test = task.valid[: args.eval_limit][: args.valid_limit], task.test[: args.eval_limit]
    if not (rows := at_hand(task.train)):
        raise InputError(f"{args.data} has no training row left")
    if task.summaries and not find_spec("rouge_score"):
        raise InputError("summaries are scored by ROUGE: pip install rouge-score")
    say(f"{len(task.train):,} training, {len(task.valid):,} validation and {len(task.test):,} test rows.")
    if needs_chains:
        if bare := next((row for row in rows if not row.chains), None):
            raise InputError(f"{bare.source} has no chain (steps, cot or chains); only No-CoT needs none")
        if empty := sum(not row.chains[0] for row in rows):
            say(f"{empty:,} of {len(rows):,} training chains are empty, and are kept.")
    if args.chains == "all" and all(len(row.chains) < 2 for row in rows):
        say("--chains all has no effect: no question has more than one chain.")


def start(script: str, args: Namespace, task: Task, reason: Reason, extra: Extra | None = None, thoughts: int = 0,
          needs_chains: bool = True) -> Run:  # fmt: skip
    """Check everything, build the model, and open the run folder: a new one, or the one to resume."""
    device = join(args.device)
    select_rows(args, task, needs_chains)
    on_gpu, tiny = device.type == "cuda", args.model == "tiny"
    per_epoch, metric = math.ceil(len(task.train) / args.batch_size), "rouge1" if task.summaries else "accuracy"
    args.steps = args.steps or math.ceil(args.epochs * per_epoch)
    halve = on_gpu and not tiny and torch.cuda.is_bf16_supported(False)
    args.precision = args.precision or ("bfloat16" if halve else "float32")
    tokenizer = build.make_tokenizer(args)
    model = build.make_model(args, tokenizer, extra, device)
    fitting = 16 if not on_gpu else 64 if model.config.width < 1024 else 32
    args.micro_batch = args.micro_batch or (args.batch_size if tiny else fitting)
    limits = measure(task.train, tokenizer, model.config.context - thoughts - 6, task.summaries)  # 6: markers and such
    for name, rows in ("training", task.train), ("validation", task.valid), ("test", task.test):
        check_lengths(name, rows, tokenizer, limits, cut=task.summaries)
    if args.init_from and not args.resume:
        build.init_from(model, args)

    weights = list(lora.trainable(model).values())
    gradient = torch.zeros(sum(weight.numel() for weight in weights), device=device)
    for weight, view in zip(weights, gradient.split([weight.numel() for weight in weights]), strict=True):
        weight.grad = view.view_as(weight)
    name = f"{script.removeprefix('train_')}-{Path(args.data).stem}"
    folder = gather(Path(args.out or (runs.new_folder(name) if RANK == 0 else "")))[0]
    optimizers = make_optimizers(model, args)
    run = Run(model, tokenizer, limits, args, reason, task, folder, optimizers, gradient, per_epoch, metric)
    if args.resume:
        restore(run)
    elif RANK == 0:
        data_files.write(folder / "test.jsonl", [replace(row, chains=[]) for row in task.test], task.summaries)
        save(run)
        runs.write_json(folder / "config.json", {
            "format": runs.FORMAT, "script": script, "settings": vars(args), "limits": asdict(limits),
            "guess": None if task.summaries else metrics.most_common_answer(task.train), "data_sha256": digest(task),
            "versions": {"python": python_version()} | {p: version(p) for p in ("torch", "numpy", "transformers")},
        })  # fmt: skip
    say(f"Training {gradient.numel():,} weights of {args.model} for {args.steps:,} steps on {device}, in {folder}.")
    return run


def digest(task: Task) -> str:
    rows = (repr((row.question, row.chains[:1], row.answer)) for row in (*at_hand(task.train), *task.valid))
    return hashlib.sha256("".join(rows).encode()).hexdigest()


def save(run: Run) -> None:
    if RANK == 0:
        checkpoint = {name: getattr(run, name) for name in SAVED}
        checkpoint["weights"] = {name: weight.detach() for name, weight in lora.trainable(run.model).items()}
        checkpoint["optimizers"] = [optimizer.state_dict() for optimizer in run.optimizers]
        with runs.atomic(run.folder / "checkpoint.pt") as file:
            torch.save(checkpoint, file)


def restore(run: Run) -> None:
    if runs.read_config(run.folder)["data_sha256"] != digest(run.task):
        raise InputError(f"{run.args.data} has changed since {run.folder} began, so the run cannot continue on it")
    checkpoint = runs.read_checkpoint(run.folder)
    build.put_weights(run.model, checkpoint["weights"], run.folder)
    for optimizer, state in zip(run.optimizers, checkpoint["optimizers"], strict=True):
        optimizer.load_state_dict(state)
    for name in SAVED:
        setattr(run, name, checkpoint[name])
    if RANK == 0:  # the steps after the checkpoint will be taken, and logged, again
        lines = runs.read_lines(run.folder / "log.jsonl")
        runs.write_lines(run.folder / "log.jsonl", [line for line in lines if line["step"] <= run.step])
    say(f"Resuming after step {run.step:,}.")
