"""One paradigm's training step, as nanocot takes it and as the peer does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nanocot import Batch, InputError, Run, lookup, parse, seed_dropout, start, trapezoid
from nanocot.loss import Terms, total
from nanocot.model import Transformer

ICOT_STAGE = 8  # tokens removed


@dataclass
class Method:
    """What a script's loop does after its warm-up. Implicit CoT is at ICOT_STAGE, and Coconut in its last stage."""

    paradigm: str
    prepare: Callable[[Batch], Batch]
    loss: Callable[[Transformer, Batch], Terms]
    thoughts: int = 0


def method_of(paradigm: str, script: ModuleType, config: Any) -> Method:
    if paradigm == "icot":
        remove = partial(script.remove, stage=ICOT_STAGE, smoothing=0, rng=np.random.default_rng())
        return Method(paradigm, remove, partial(script.loss, stage=ICOT_STAGE))
    if paradigm == "coconut":
        stage = config.last_stage
        replace_steps = partial(script.replace_steps, stage=stage, config=config)
        last_loss = partial(script.loss, stage=stage, config=config)
        return Method(paradigm, replace_steps, last_loss, config.thoughts_at(stage))

    loss = partial(script.loss, config=config)
    if paradigm == "codi":
        return Method(paradigm, partial(Batch.without_last_step, when=config.drop_last), loss, config.thoughts)
    if paradigm == "distill":
        return Method(paradigm, partial(Batch.without_last_step, when=config.drop_last), loss)
    if paradigm == "no-cot":
        return Method(paradigm, Batch.without_chain, loss)
    return Method(paradigm, lambda batch: batch, loss)


@contextmanager
def started(paradigm: str, flags: list[str]) -> Iterator[tuple[Run, Method]]:
    """A new run of that paradigm's script, before its first step."""
    no_cot = paradigm == "no-cot"
    script = lookup.script("train_cot" if no_cot else f"train_{paradigm}")
    file = str(script.__file__)
    config, task = parse(file, script.__doc__, script.Config, [*flags, "--no-cot"] if no_cot else flags)
    if config.model == "tiny":
        raise InputError("the tiny model has no counterpart in transformers; give a pretrained --model")
    if paradigm == "coconut" and not config.published:
        raise InputError("the peer's Coconut is the published one; leave out --curriculum fine")
    if paradigm == "codi" and not config.bot:
        raise InputError("the peer's CODI reads <bot>; give --bot")

    method = method_of(paradigm, script, config)
    extra = getattr(script, "extra", None)
    with start(file, config, task, script.reason, extra, method.thoughts, needs_chains=not no_cot) as run:
        yield run, method


class Ours:
    def __init__(self, run: Run, method: Method):
        self.run = run
        self.method = method
        self.model = run.model

    def loss(self, part: Batch) -> Tensor:
        return total(self.method.loss(self.model, part))

    def step(self, step: int) -> None:
        """The lines of a script's loop, from making the batch to logging the step."""
        run = self.run
        config = run.solver.config
        optimizer = run.optimizer
        batch = self.method.prepare(run.batch(step))

        seed_dropout(config.seed, step)
        for part in batch.parts(config.micro_batch):
            terms = self.method.loss(self.model, part)
            total(terms).backward()
            run.log.add(terms)

        optimizer.sum_gradient_over_processes()
        gradient_norm = optimizer.clip_gradient(config.clip)
        optimizer.set_learning_rate(trapezoid(step, config.steps))
        optimizer.step()
        optimizer.zero_grad()
        run.record_step(batch, gradient_norm)


class Peer:
    """It takes its batches from the run, whose own weights it frees: the memory that is measured is to be its own."""

    def __init__(self, run: Run, method: Method):
        from nanocot.tools import peer  # only in the peer's process, as importing it takes memory too

        self.run = run
        self.method = method
        self.config = run.solver.config
        self.device = run.model.head.device
        del run.model.blocks, run.model.embedding, run.model.unembedding, run.optimizer
        run.model.zero_grad()  # what is left of it would keep the whole gradient alive
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()

        self.model = peer.load(self.config, run.model, self.device)
        self.peer_loss = peer.loss
        self.weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(self.weights, self.config.lr / 100, fused=True)

    def loss(self, part: Batch) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.config.precision == "bfloat16"):
            return self.peer_loss(self.model, self.method.paradigm, part, self.method.thoughts)

    def step(self, step: int) -> None:
        batch = self.method.prepare(self.run.batch(step))
        for part in batch.parts(self.config.micro_batch):
            self.loss(part).backward()
        torch.nn.utils.clip_grad_norm_(self.weights, self.config.clip)
        self.optimizer.step()
        self.optimizer.zero_grad()
