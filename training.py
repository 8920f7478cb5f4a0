"""The pieces that each script's loop is made of: start, batches, backward, update, validate, finish."""

import hashlib
import json
import math
import random
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor
from tqdm import tqdm

import build
import data_files
import lora
import metrics
import runs
from batches import Batch, check_lengths, encode, gives_away, measure, rows_of_step
from build import Extra, Reason, Solver
from display import plot_curves
from eval import evaluate, held_out_loss, predict, report
from examples import Task, at_hand, hold_out
from objective import answer_loss, chain_loss
from optimizer import make_optimizers, schedule
from process import RANK, WORLD, InputError, gather, join, say

SAVE_EVERY = 300  # seconds, besides after each validation
SAVED = ("step", "stage", "last_stage", "warm_up_end", "best", "seconds", "samples")


@dataclass
class Run(Solver):
    task: Task
    folder: Path
    optimizers: list[torch.optim.Optimizer]
    gradient: Tensor  # every trainable weight's .grad is a view of this, so one call clips, shares or clears them all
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
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.task.train) / self.args.batch_size)

    @property
    def progress(self) -> float:
        """From 0 to just under 1, over the steps that the warm-up left."""
        return (self.step - (self.warm_up_end or 0)) / (self.args.steps - (self.warm_up_end or 0))

    @property
    def metric(self) -> str:
        return "rouge1" if self.task.summaries else "accuracy"


def select_rows(args: Namespace, task: Task, needs_chains: bool) -> None:
    """Cut the splits to the sizes asked for, and check that the training rows have what the paradigm needs."""
    if args.train_size and args.train_size < len(task.train):
        task.train = hold_out(task.train, args.train_size)[1]
    task.valid, task.test = task.valid[: args.eval_limit][: args.valid_limit], task.test[: args.eval_limit]
    if not (rows := at_hand(task.train)):
        raise InputError(f"{args.data} has no training row left")
    say(f"{len(task.train):,} training, {len(task.valid):,} validation and {len(task.test):,} test rows.")
    if needs_chains:
        if bare := next((row for row in rows if not row.chains), None):
            raise InputError(
                f"{bare.source} has no chain (steps, cot or chains); only train_cot.py --no-cot needs none"
            )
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
    args.steps = args.steps or math.ceil(args.epochs * math.ceil(len(task.train) / args.batch_size))
    args.precision = args.precision or (
        "bfloat16" if on_gpu and not tiny and torch.cuda.is_bf16_supported(False) else "float32"
    )
    tokenizer = build.make_tokenizer(args)
    model = build.make_model(args, tokenizer, extra, device)
    args.micro_batch = args.micro_batch or (
        args.batch_size if tiny else 16 if not on_gpu else 64 if model.config.width < 1024 else 32
    )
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
    run = Run(model, tokenizer, limits, args, reason, task, folder, make_optimizers(model, args), gradient)
    if args.resume:
        restore(run)
    elif RANK == 0:
        data_files.write(folder / "test.jsonl", [replace(row, chains=[]) for row in task.test], task.summaries)
        save(run)
        runs.write_json(folder / "config.json", {
            "format": runs.FORMAT, "script": script, "settings": vars(args), "limits": asdict(limits),
            "guess": None if task.summaries else metrics.most_common_answer(task.train), "data_sha256": digest(task),
            "versions": {"python": sys.version.split()[0]} | {p: version(p) for p in ("torch", "numpy", "transformers")},
        })  # fmt: skip
    say(f"Training {gradient.numel():,} weights of {args.model} for {args.steps:,} steps on {device}, in {folder}.")
    return run


def digest(task: Task) -> str:
    sha = hashlib.sha256()
    for row in (*at_hand(task.train), *task.valid):
        sha.update(repr((row.question, row.chains[:1], row.answer)).encode())
    return sha.hexdigest()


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


def log(run: Run, line: dict) -> None:
    if RANK == 0:
        with (run.folder / "log.jsonl").open("a") as file:
            file.write(json.dumps(line) + "\n")


def next_batch(run: Run) -> Batch:
    rows = rows_of_step(run.task.train, run.args.batch_size, run.args.seed, run.step)
    draw = random.Random(f"{run.args.seed} {run.step}") if run.args.chains == "all" else None
    return encode(rows, run.tokenizer, run.limits, draw)


def batches(run: Run, name: str = "training") -> Iterator[Batch]:
    """A batch for each step that is left. Between steps it logs, validates, saves, and obeys Ctrl-C."""

    def interrupt(number: int, frame: object) -> None:
        if run.interrupted and WORLD == 1:  # torchrun passes a signal on, so there a second one says nothing
            raise KeyboardInterrupt
        run.interrupted = True

    handlers = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    bar = tqdm(desc=name, total=run.args.steps, initial=run.step, disable=RANK > 0, leave=False, mininterval=0.5)
    saved = time.perf_counter()
    try:
        while run.step < run.args.steps:
            started = time.perf_counter()
            torch.manual_seed(random.Random(f"{run.args.seed} {run.step} {RANK}").getrandbits(32))  # for dropout
            batch = next_batch(run)
            yield batch
            due = run.step * run.args.evals % run.args.steps < run.args.evals
            stop = False
            if due or run.gradient.is_cpu or run.step % 20 == 0:  # reading a loss makes the host wait for a GPU
                bar.set_postfix({term: f"{value:.3f}" for term, value in read_losses(run).items()}, refresh=False)
                stop = any(gather(run.interrupted))
            bar.update()
            run.seconds, run.samples = run.seconds + time.perf_counter() - started, run.samples + len(batch)
            if due:
                validate(run)
            if not run.unread and (due or stop or time.perf_counter() - saved > SAVE_EVERY):
                save(run)
                saved = time.perf_counter()
            if stop:
                say(f"Saved at step {run.step:,}. To continue: python {sys.argv[0]} --out {run.folder} --resume")
                raise KeyboardInterrupt
    finally:
        bar.close()
        for number, handler in handlers.items():
            signal.signal(number, handler)


def backward(run: Run, terms: dict[str, Tensor]) -> None:
    """Add the gradient of the sum of these loss terms to the step's."""
    torch.stack(list(terms.values())).sum().backward()
    run.terms = {name: run.terms.get(name, 0) + term.detach() for name, term in terms.items()}


def update(run: Run) -> None:
    """Sum the processes' gradients, clip, and take one optimiser step."""
    if WORLD > 1:
        dist.all_reduce(run.gradient)
    norm = run.gradient.dot(run.gradient).sqrt()
    run.gradient.mul_((run.args.clip / (norm + 1e-6)).clamp(max=1))
    for optimizer in run.optimizers:
        optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * schedule(run.step, run.args.steps)
        optimizer.step()
    run.gradient.zero_()
    run.step += 1
    run.unread.append(({"step": run.step, "stage": run.stage}, run.terms | {"gradient_norm": norm / WORLD}))
    run.terms = {}


def read_losses(run: Run) -> dict[str, float]:
    """Bring the latest steps' losses to the host and log them. A NaN ends the run before it reaches a checkpoint."""
    shares = gather([{name: term.item() for name, term in terms.items()} for _, terms in run.unread])
    for (line, _), *parts in zip(run.unread, *shares, strict=True):
        loss = {name: sum(part.get(name, 0) for part in parts) for name in parts[0]}
        if not math.isfinite(sum(loss.values())):
            raise InputError(f"the loss or its gradient is NaN or infinite at step {line['step']}; try a lower --lr. "
                             f"The last good checkpoint is kept in {run.folder}")  # fmt: skip
        log(run, line | {"gradient_norm": loss.pop("gradient_norm"), "loss": loss})
    run.unread.clear()
    return loss


def reset_optimizers(run: Run) -> None:
    for optimizer in run.optimizers:
        optimizer.state.clear()


def validation_score(run: Run, solver: Solver) -> float:
    predictions = [record["prediction"] for record in predict(solver, run.task.valid, run.task.summaries)]
    return metrics.score(predictions, [row.answer for row in run.task.valid], run.task.summaries)[run.metric]


def validate(run: Run) -> None:
    """Score as at inference. The run's result is the best of these in the last stage; the lower loss breaks a tie."""
    solver = replace(run, model=lora.merged(run.model))
    loss = held_out_loss(solver, run.task.valid)
    if not math.isfinite(loss):
        raise InputError(
            f"the validation loss is NaN at step {run.step}. The last good checkpoint is kept in {run.folder}"
        )
    score = validation_score(run, solver)
    log(run, {"step": run.step, "valid": {run.metric: score, "loss": loss}})
    say(f"step {run.step:>6,}   validation {run.metric} {score:6.2f}   loss {loss:.4f}")
    if run.last_stage and (not run.best or (score, -loss) >= (run.best["score"], -run.best["loss"])):
        weights = {name: weight.detach().cpu().clone() for name, weight in lora.trainable(run.model).items()}
        run.best = {"step": run.step, "score": score, "loss": loss, "weights": weights}


def warm_up(run: Run) -> None:
    """Train a model from scratch as plain CoT until it can do the chain, as pretrained ones soon can. Without this the
    latent methods have nothing to compress. It ends at 99% on validation, or at its share of the steps."""
    cap = int(run.args.warm_up * run.args.steps)
    if run.warm_up_end is None and cap:
        run.last_stage = False
        for batch in batches(run, "CoT warm-up"):
            if run.step and (run.step % 50 == 0 or run.step == cap):
                cot = replace(run, model=lora.merged(run.model), reason=lambda model, question, _: model.read(question))
                score = validation_score(run, cot)
                if score >= 99 or run.step == cap:
                    say(f"The CoT warm-up ended after {run.step:,} steps, at validation {run.metric} {score:.1f}.")
                    break
            for part in batch.parts(run.args.micro_batch):
                state = run.model.read(part.question, part.chain, part.answer)
                backward(
                    run, {"chain": chain_loss(run.model, state, part), "answer": answer_loss(run.model, state, part)}
                )
            update(run)
        run.warm_up_end, run.last_stage = run.step, True


def count_giveaways(run: Run) -> None:
    rows = at_hand(run.task.train)
    if dropped := [row.chains[0] for row in rows if gives_away(row.chains[0], row.answer)]:
        say(f"Dropping the last step of {len(dropped):,} of {len(rows):,} chains, where it gives the answer away; "
            f"{sum(len(chain) == 1 for chain in dropped):,} are left empty, and are kept.")  # fmt: skip


def finish(run: Run) -> None:
    """Score the weights that validation chose on the test split, once."""
    build.put_weights(run.model, run.best["weights"], run.folder)
    records, costs = evaluate(run, run.task.test, run.task.summaries)
    costs |= {"train_seconds": run.seconds, "samples_per_second": run.samples / run.seconds, "steps": run.args.steps,
              "warm_up_steps": run.warm_up_end or 0, "chosen_step": run.best["step"], "valid": run.best["score"]}  # fmt: skip
    if RANK == 0:
        plot_curves(run.folder, run.metric, run.warm_up_end or 0)
        report(records, costs, runs.read_config(run.folder)["guess"], run.folder)
    say(f"The run is in {run.folder}; its weights are those of step {run.best['step']:,}.")
