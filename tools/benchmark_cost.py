"""`benchmark.py cost`: what each method takes in nanocot alone. Seconds, hours, memory and operations."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from nanocot.model import Transformer
from nanocot.models import dropping, kernels, products
from nanocot.runs.start import steps_for_epochs
from nanocot.tools import benchmark_meter, benchmark_steps, benchmark_train

COLUMNS = ["Paradigm", "Seconds", "Steps", "Hours", "Peak GB", "Operations", "Not views", "Casts"]


class Operations(TorchDispatchMode):
    """Counts what the host has to issue. On a GPU each takes some microseconds, however little it computes."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter = Counter()

    def __torch_dispatch__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        self.counts[function] += 1
        return function(*args, **kwargs or {})

    def cells(self) -> list[str]:
        not_views = sum(count for function, count in self.counts.items() if not function.is_view)
        casts = self.counts[torch.ops.aten._to_copy.default]
        return [f"{count:,}" for count in (self.counts.total(), not_views, casts)]


@contextmanager
def with_a_gpus_operations(model: Transformer) -> Iterator[None]:
    """A GPU has one operation for a dropout and one for all rows' attention, where a CPU is handed several."""

    def dropout_with_mask(x: Tensor, p: float) -> tuple[Tensor, Tensor]:
        return torch.native_dropout(x, p, True)

    def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, p: float, scale: float) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, mask, scale=scale)

    if model.head.is_cuda:
        yield
        return
    with (
        patch.object(dropping, "with_mask", dropout_with_mask),
        patch.object(model.config, "kernels", replace(model.config.kernels, attention=kernels.grouped(attention))),
        patch.object(products, "ONEDNN", False),
        patch("nanocot.model.LONG_READ", math.inf),
    ):
        yield


def count_operations(ours: benchmark_steps.Ours) -> Operations:
    """Of one micro-batch, forward and backward."""
    batch = ours.method.batch(ours.run, 0)
    part = next(batch.parts(ours.run.solver.config.micro_batch))
    with with_a_gpus_operations(ours.model), Operations() as operations:
        ours.loss(part).backward()
    ours.run.optimizer.zero_grad()
    return operations


def measure(paradigms: list[str], flags: list[str], timed_steps: int, training_rows: int | None) -> None:
    """The hours are for a whole run without its validations: over `training_rows`, if the data is only an excerpt."""
    steps = range(1, 1 + timed_steps)
    table = benchmark_meter.Table(COLUMNS)
    with benchmark_steps.started(paradigms, flags) as (run, methods):
        for method in methods:
            ours = benchmark_steps.Ours(run, method)
            ours.step(0)
            gigabytes = benchmark_train.peak_gb(ours, steps)
            (seconds,) = benchmark_meter.interleaved([ours.step], steps)
            whole_run = method.config.steps or steps_for_epochs(method.config, training_rows or len(run.task.train))
            hours = statistics.fmean(seconds) * whole_run / 3600
            times = [benchmark_meter.with_spread(seconds), f"{whole_run:,}", f"{hours:.2g}"]
            table.add([method.paradigm, *times, f"{gigabytes:.2f}", *count_operations(ours).cells()])

    config = run.solver.config
    print(f"\nA step has {config.batch_size} rows, {config.micro_batch} a pass, in {config.precision}.")
