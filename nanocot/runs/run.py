"""A run between two steps: what a script's loop asks it, and tells it. Nothing here takes a gradient step."""

import io
import random
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nanocot import lora
from nanocot.model import Transformer
from nanocot.process import RANK, WORLD, say
from nanocot.rows.batches import Batch, encode, encode_chains, rows_of_step
from nanocot.rows.examples import Example
from nanocot.rows.task import Task
from nanocot.rows.tokenizer import Tokenizer
from nanocot.runs.build import put_weights
from nanocot.runs.folder import read_checkpoint
from nanocot.runs.interrupt import Interrupt
from nanocot.runs.log import Log
from nanocot.runs.meter import Meter
from nanocot.runs.optimizer import Optimizer
from nanocot.runs.settings import fixed_settings
from nanocot.runs.solver import Solver
from nanocot.storage import atomic

SAVE_EVERY = 300  # seconds, besides after each validation


@dataclass
class Progress:
    """What a checkpoint holds beside the weights and the optimiser."""

    step: int = 0  # steps finished. With the seed it decides all that is random, so it is the random state too
    stage: int = 0  # of a curriculum
    warm_up_end: int | None = None  # the first step after the warm-up, once there has been one
    warm_up_score: float | None = None  # of plain CoT, at that step
    best: dict = field(default_factory=dict)  # the step, score, loss and weights that validation chose
    seconds: float = 0.0  # spent training, without validation
    samples: int = 0


@dataclass
class Validation:
    score: float  # accuracy, or ROUGE-1 on summaries
    loss: float


def seed_dropout(seed: int, step: int) -> None:
    """Each step has its own random numbers, so a resumed run draws what an unbroken one would."""
    torch.manual_seed(random.Random(f"{seed} {step} {RANK}").getrandbits(32))


class Run:
    def __init__(self, solver: Solver, task: Task, folder: Path, data_sha256: str):
        self.data_sha256 = data_sha256
        self.solver = solver
        self.task = task
        self.folder = folder
        self.optimizer = Optimizer(solver.model, solver.config)
        self.progress = Progress()
        self.log = Log(folder)
        self.interrupt = Interrupt()
        self.meter = Meter()

    @property
    def model(self) -> Transformer:
        return self.solver.model

    @property
    def tokenizer(self) -> Tokenizer:
        return self.solver.tokenizer

    # ------------------------------------------------------------------------------------------------------- steps

    def steps(self) -> Iterator[int]:
        """The steps that are left, with a progress bar. Meanwhile Ctrl-C waits for `stop_if_interrupted`."""
        first = self.progress.step
        last = self.solver.config.steps
        self.interrupt.defer()
        self.meter.open_bar(first, last)
        for step in range(first, last):
            self.meter.start_step()
            yield step
        self.close()

    def close(self) -> None:
        """Take the progress bar away, and let Ctrl-C act at once again."""
        self.meter.bar.close()
        self.interrupt.stop_deferring()

    def rows(self, step: int) -> list[Example]:
        """That step's rows. During --easing they are easier ones, less so with every step."""
        config = self.solver.config
        chosen = rows_of_step(len(self.task.train), config.batch_size, config.seed, step)
        eased_steps = config.easing * config.steps
        if step >= eased_steps or not self.task.easier_row:
            return [self.task.train[i] for i in chosen]
        ease = 1 - step / eased_steps
        rng = np.random.default_rng([config.seed, step, 2])
        return [self.task.easier_row(i, ease, rng) for i in chosen]

    def batch(self, step: int, first_chain: bool = False) -> Batch:
        """With --chains all each row has a drawn chain, unless `first_chain` is asked for."""
        config = self.solver.config
        drawing = config.chains == "all" and not first_chain
        draw = random.Random(f"{config.seed} {step}") if drawing else None
        return encode(self.rows(step), self.tokenizer, self.solver.limits, draw)

    def batch_with_all_chains(self, step: int, most: int) -> Batch:
        """It has `all_chains` too: each row's, or a seeded sample of `most`. With --chains 1, the first alone."""
        config = self.solver.config
        rows = self.rows(step)
        batch = encode(rows, self.tokenizer, self.solver.limits)
        if config.chains == "1":
            return replace(batch, all_chains=[[chain] for chain in batch.chain])
        draw = random.Random(f"{config.seed} {step}")
        return replace(batch, all_chains=[encode_chains(row, self.tokenizer, most, draw) for row in rows])

    def record_step(self, batch: Batch, gradient_norm: Tensor) -> None:
        """Count the step as finished, and log it."""
        self.progress.step += 1
        self.log.end_step(self.progress.step, self.progress.stage, gradient_norm)
        if self.reading_due:
            self.meter.show(self.log.write_unread(), "CoT warm-up" if self.warming_up else "training")
            self.interrupt.tell_the_others()
        self.progress.seconds += self.meter.end_step()
        self.progress.samples += len(batch)

    @property
    def reading_due(self) -> bool:
        """Reading a loss makes the host wait for a GPU, so there it is done only now and then."""
        if self.optimizer.gradient.is_cpu or self.validation_due:
            return True
        stopping_alone = self.interrupt.received and WORLD == 1
        return stopping_alone or self.progress.step % 10 == 0

    # ---------------------------------------------------------------------------------------- warm-up and stages

    @property
    def warming_up(self) -> bool:
        """From the first step until `end_warm_up`, if --warm-up leaves it a step at all."""
        config = self.solver.config
        has_warm_up = config.warm_up * config.steps >= 1
        return has_warm_up and self.progress.warm_up_end is None

    def end_warm_up(self, score: float) -> None:
        self.progress.warm_up_end = self.progress.step
        self.progress.warm_up_score = score
        metric = self.solver.metric
        say(f"The CoT warm-up ended after {self.warm_up_steps:,} steps, at {metric} {score:.1f} as plain CoT.")

    @property
    def warm_up_steps(self) -> int:
        """How many steps the warm-up took."""
        return self.progress.warm_up_end or 0

    @property
    def stage(self) -> int:
        return self.progress.stage

    @stage.setter
    def stage(self, stage: int) -> None:
        self.progress.stage = stage

    # -------------------------------------------------------------------------------------------------- validation

    @property
    def validation_due(self) -> bool:
        """At --evals even intervals, of which the last ends with the last step."""
        config = self.solver.config
        return self.progress.step * config.evals % config.steps < config.evals

    def keep_if_best(self, validation: Validation) -> None:
        """Keep a copy of the weights if none has scored higher. The lower loss breaks a tie."""
        best = self.progress.best
        if best and (validation.score, -validation.loss) < (best["score"], -best["loss"]):
            return
        weights = {name: weight.detach().cpu().clone() for name, weight in lora.trainable(self.model).items()}
        self.progress.best = {
            "step": self.progress.step,
            "score": validation.score,
            "loss": validation.loss,
            "weights": weights,
        }

    def load_best(self) -> None:
        """Put the weights that `keep_if_best` kept back into the model."""
        put_weights(self.model, self.progress.best["weights"], self.folder)

    # ------------------------------------------------------------------------------------------------------ saving

    def save_if_due(self) -> None:
        """After a validation, every five minutes, and before an interrupted run stops."""
        due = self.validation_due or self.interrupt.agreed or self.meter.since_saved() > SAVE_EVERY
        checked_for_nan = not self.log.unread
        if due and checked_for_nan:
            self.save()

    def stop_if_interrupted(self) -> None:
        if self.interrupt.agreed:
            step = self.progress.step
            say(f"Saved at step {step:,}. To continue, run the same script with --out {self.folder} --resume")
            raise KeyboardInterrupt

    def save(self) -> None:
        if RANK == 0:
            self.log.check_folder()
            weights = {name: weight.detach() for name, weight in lora.trainable(self.model).items()}
            checkpoint = vars(self.progress) | {"weights": weights, "optimizers": self.optimizer.states()}
            checkpoint["trained_with"] = fixed_settings(self.solver.config) | {"data_sha256": self.data_sha256}
            in_memory = io.BytesIO()  # writing a file itself, torch would hide a full disk behind an error of its own
            torch.save(checkpoint, in_memory)
            with atomic(self.folder / "checkpoint.pt") as file:
                file.write(in_memory.getbuffer())
        self.meter.note_save()

    def restore(self) -> None:
        checkpoint = read_checkpoint(self.folder)
        put_weights(self.model, checkpoint["weights"], self.folder)
        self.optimizer.load_states(checkpoint["optimizers"])
        names = {each.name for each in fields(Progress)}
        self.progress = Progress(**{name: value for name, value in checkpoint.items() if name in names})
        self.log.forget_after(self.progress.step)
