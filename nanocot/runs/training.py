"""The pieces that each script's loop is made of: warm_up, batches, backward, update, finish."""

import json
import math
import random
import signal
import time
from collections.abc import Iterator
from dataclasses import replace

import torch
import torch.distributed as dist
from torch import Tensor
from tqdm import tqdm

import lora
from eval import evaluate, held_out_loss, report, score
from nanocot.models import build
from nanocot.process import RANK, WORLD, InputError, gather, say
from nanocot.rows.batches import Batch, encode, gives_away, rows_of_step
from nanocot.rows.examples import at_hand
from nanocot.runs import folder as runs
from nanocot.runs.display import plot_curves
from nanocot.runs.optimizers import schedule
from nanocot.runs.run import Run, save
from objective import answer_loss, chain_loss

SAVE_EVERY = 300  # seconds, besides after each validation


def log(run: Run, line: dict) -> None:
    if RANK == 0:
        with (run.folder / "log.jsonl").open("a") as file:
            file.write(json.dumps(line) + "\n")


def next_batch(run: Run, first_chain: bool = False) -> Batch:
    rows = rows_of_step(run.task.train, run.args.batch_size, run.args.seed, run.step)
    draw = random.Random(f"{run.args.seed} {run.step}") if run.args.chains == "all" and not first_chain else None
    return encode(rows, run.tokenizer, run.limits, draw)


def batches(run: Run, warming_up: bool = False) -> Iterator[Batch]:
    """A batch for each step that is left. Between steps it logs, validates, saves, and obeys Ctrl-C."""

    def interrupt(number: int, frame: object) -> None:
        if run.interrupted and WORLD == 1:  # torchrun passes a signal on, so there a second one says nothing
            raise KeyboardInterrupt
        run.interrupted = True

    handlers = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    name = "CoT warm-up" if warming_up else "training"
    bar = tqdm(desc=name, total=run.args.steps, initial=run.step, disable=RANK > 0, leave=False, mininterval=0.5)
    saved = time.perf_counter()
    try:
        while run.step < run.args.steps:
            started = time.perf_counter()
            torch.manual_seed(random.Random(f"{run.args.seed} {run.step} {RANK}").getrandbits(32))  # for dropout
            yield (batch := next_batch(run, first_chain=warming_up))
            due, stop = run.step * run.args.evals % run.args.steps < run.args.evals, False
            # Reading a loss makes the host wait for a GPU, so there it is done only now and then.
            if due or run.gradient.is_cpu or run.step % 10 == 0 or (run.interrupted and WORLD == 1):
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
                say(f"Saved at step {run.step:,}. To continue, run the same script with --out {run.folder} --resume")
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


def validate(run: Run) -> None:
    """Score as at inference. The run's result is the best of these in the last stage; the lower loss breaks a tie."""
    solver = replace(run, model=lora.merged(run.model))
    if not math.isfinite(loss := held_out_loss(solver, run.task.valid)):
        raise InputError(f"the validation loss is NaN at step {run.step}. The last good checkpoint is in {run.folder}")
    valid = score(solver, run.task.valid, run.task.summaries)
    log(run, {"step": run.step, "valid": {run.metric: valid, "loss": loss}})
    line = f"step {run.step:>6,}   validation {run.metric} {valid:6.2f}   loss {loss:.4f}"
    say(line if run.last_stage else line + "   (before the last stage)")
    if run.last_stage and (not run.best or (valid, -loss) >= (run.best["score"], -run.best["loss"])):
        weights = {name: weight.detach().cpu().clone() for name, weight in lora.trainable(run.model).items()}
        run.best = {"step": run.step, "score": valid, "loss": loss, "weights": weights}


def warm_up(run: Run) -> None:
    """Train a model from scratch as plain CoT until it can do the chain, as pretrained ones soon can. Without this the
    latent methods have nothing to compress. It ends at 99% on validation, or at its share of the steps. It keeps to
    each question's first chain: given five at once, the tiny model takes thousands of steps more to learn any."""
    if run.warm_up_end is None and (cap := int(run.args.warm_up * run.args.steps)):
        run.last_stage = False
        for batch in batches(run, warming_up=True):
            if run.step and (run.step % 50 == 0 or run.step == cap):
                valid = score(run.as_cot(), run.task.valid, run.task.summaries)
                if valid >= 99 or run.step == cap:
                    say(f"The CoT warm-up ended after {run.step:,} steps, at validation {run.metric} {valid:.1f}.")
                    break
            for part in batch.parts(run.args.micro_batch):
                state = run.model.read(part.question, part.chain, part.answer)
                chain, answer = chain_loss(run.model, state, part), answer_loss(run.model, state, part)
                backward(run, {"chain": chain, "answer": answer})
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
    if RANK == 0:
        plot_curves(run.folder, run.metric, run.warm_up_end or 0)
        report(records, costs | runs.training_record(run.folder), runs.read_config(run.folder)["guess"], run.folder)
    say(f"The run is in {run.folder}; its weights are those of step {run.best['step']:,}.")
