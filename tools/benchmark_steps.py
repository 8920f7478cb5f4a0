"""One paradigm's training step, as nanocot takes it and as the peer does."""

import copy
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nanocot import Batch, InputError, Run, Task, lookup, parse, seed_dropout, start, trapezoid
from nanocot.loss import Terms, total
from nanocot.model import State, Tokens, Transformer
from nanocot.tools import benchmark_meter

ICOT_STAGE = 8  # tokens removed


@dataclass
class Method:
    """What a script's loop does after its warm-up. Implicit CoT is at ICOT_STAGE, the others in their last stage."""

    paradigm: str
    config: Any
    batch: Callable[[Run, int], Batch]
    loss: Callable[[Transformer, Batch], Terms]
    reason: Callable[[Transformer, Tokens], State]
    thoughts: int = 0


def settings_of(paradigm: str, flags: list[str]) -> tuple[ModuleType, Any, Task]:
    """Its script, and what that makes of the flags."""
    no_cot = paradigm == "no-cot"
    script = lookup.script("train_cot" if no_cot else f"train_{paradigm}")
    config, task = parse(str(script.__file__), script.__doc__, script.Config, [*flags, "--no-cot"] if no_cot else flags)
    if paradigm == "soft":
        script.fit_sizes(config, task)
    if paradigm == "cot2":
        config.places = config.places or script.long_chain_length(config, task)
    return script, config, task


def method_of(paradigm: str, script: ModuleType, config: Any) -> Method:
    def changed_by(change: Callable[[Batch], Batch]) -> Callable[[Run, int], Batch]:
        return lambda run, step: change(run.batch(step))

    reason = partial(script.reason, config=config)
    method = Method(paradigm, config, Run.batch, partial(script.loss, config=config), reason)
    if paradigm == "no-cot":
        method.batch = changed_by(Batch.without_chain)
    if paradigm == "icot":
        method.batch = changed_by(partial(script.remove, stage=ICOT_STAGE, smoothing=0, rng=np.random.default_rng()))
        method.loss = partial(script.loss, stage=ICOT_STAGE)
    if paradigm in ("distill", "codi"):
        method.batch = changed_by(partial(Batch.without_last_step, when=config.drop_last))
        method.thoughts = config.thoughts if paradigm == "codi" else 0
    if paradigm == "coconut":
        method.batch = changed_by(partial(script.replace_steps, stage=config.last_stage, config=config))
        method.loss = partial(script.loss, config=config, stage=config.last_stage)
        method.thoughts = config.thoughts_at(config.last_stage)
    if paradigm == "soft":
        method.loss = partial(script.loss, config=config, own_thoughts=True)
        method.thoughts = config.rounds * config.slots
    if paradigm == "cot2":
        method.batch = partial(Run.batch_with_all_chains, most=script.MOST_CHAINS)
        method.loss = partial(script.loss, config=config, own_thoughts=True)
        method.thoughts = config.places
    return method


@contextmanager
def started(paradigms: list[str], flags: list[str]) -> Iterator[tuple[Run, list[Method]]]:
    """One new run that serves all the paradigms, since a large model takes long to load."""
    with tempfile.TemporaryDirectory() as folder, benchmark_meter.quiet():
        parsed = [settings_of(paradigm, [*flags, "--out", folder]) for paradigm in paradigms]
        methods = [method_of(name, script, config) for name, (script, config, _) in zip(paradigms, parsed, strict=True)]
        extras = [script.extra for script, _, _ in parsed if hasattr(script, "extra")]

        def all_extras(width: int) -> dict:
            return {name: module for extra in extras for name, module in extra(width).items()}

        script, first_config, task = parsed[0]
        config = copy.copy(first_config)  # `start` fills in the steps, which the method needs as they were given
        thoughts = max(method.thoughts for method in methods)
        needs_chains = paradigms != ["no-cot"]
        with start(str(script.__file__), config, task, script.reason, all_extras, thoughts, needs_chains) as run:
            yield run, methods


def refuse_what_the_peer_lacks(methods: list[Method]) -> None:
    for method in methods:
        if method.config.model == "tiny":
            raise InputError("the tiny model has no counterpart in transformers; give a pretrained --model")
        if not method.config.has_lora:
            raise InputError("the peer trains with LoRA; `cost` measures --lora-rank 0 alone")
        if method.paradigm == "coconut" and not method.config.published:
            raise InputError("the peer's Coconut is the published one; leave out --curriculum fine")
        if getattr(method.config, "thought_scale", 1) != 1 or getattr(method.config, "thought_clip", 0):
            raise InputError("the peer neither scales nor clips a thought; `cost` measures that alone")
        if getattr(method.config, "pause", False):
            raise InputError("the peer has no pause vectors; `cost` measures them alone")
        if method.paradigm == "codi" and not method.config.bot:
            raise InputError("the peer's CODI reads <bot>; give --bot")


class Ours:
    def __init__(self, run: Run, method: Method):
        self.run = run
        self.method = method
        self.model = run.model
        self.optimizers = run.optimizer.parts

    def loss(self, part: Batch) -> Tensor:
        return total(self.method.loss(self.model, part))

    def step(self, step: int) -> None:
        """The lines of a script's loop, from making the batch to logging the step."""
        run = self.run
        config = run.solver.config
        optimizer = run.optimizer
        batch = self.method.batch(run, step)

        seed_dropout(config.seed, step)
        for part in batch.parts(config.micro_batch):
            terms = self.method.loss(self.model, part)
            total(terms).backward()
            run.log.add(terms)

        optimizer.sum_gradient_over_processes()
        gradient_norm = optimizer.clip_gradient(config.clip)
        optimizer.set_learning_rate(trapezoid(step, config.steps, config.decay_share, config.decay_power))
        optimizer.step()
        optimizer.zero_grad()
        run.record_step(batch, gradient_norm)


@dataclass(frozen=True)
class Setting:
    """One way to run the peer."""

    precision: str
    parts: int = 1  # that each of nanocot's micro-batches is split into, by length
    packed: bool = False
    compiled: bool = False

    def __str__(self) -> str:
        rows = "packed" if self.packed else "padded"
        words = [self.precision, rows if self.parts == 1 else f"{rows} in {self.parts}"]
        return ", ".join([*words, "compiled"] if self.compiled else words)


class Peer:
    """It takes its batches from the run."""

    def __init__(self, run: Run, method: Method, setting: Setting):
        from nanocot.tools import peer  # it needs peft, and the other benchmarks do not

        self.run = run
        self.method = method
        self.setting = setting
        self.peer = peer
        self.model = peer.load(run.solver.config, run.model, setting.precision)
        self.weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizers = [torch.optim.AdamW(self.weights, run.solver.config.lr / 100, fused=True)]

    def with_setting(self, **changes: Any) -> "Peer":
        """It shares this one's model, unless the precision changes."""
        setting = replace(self.setting, **changes)
        if setting.precision != self.setting.precision:
            return Peer(self.run, self.method, setting)
        other = copy.copy(self)
        other.setting = setting
        return other

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.setting.precision == "bfloat16")

    def loss(self, part: Batch) -> Tensor:
        self.model.packed = self.setting.packed
        self.model.compiled = self.setting.compiled and self.model.training
        with self.autocast():
            return self.peer.loss(self.model, self.method.paradigm, part, self.method.thoughts, self.method.config)

    def step(self, step: int) -> None:
        config = self.run.solver.config
        batch = self.method.batch(self.run, step)
        for part in batch.parts(math.ceil(config.micro_batch / self.setting.parts)):
            self.loss(part).backward()
        torch.nn.utils.clip_grad_norm_(self.weights, config.clip)
        self.optimizers[0].step()
        self.optimizers[0].zero_grad()
