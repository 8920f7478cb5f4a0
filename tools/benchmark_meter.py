"""How the benchmarks measure seconds and memory."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

Result = TypeVar("Result")


def apart(function: Callable[..., Result], *args: Any) -> Result:
    """Call it in a new process, so that its peak memory is its own. What it prints is dropped."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(quietly, function, *args).result()


def quietly(function: Callable[..., Result], *args: Any) -> Result:
    with quiet():
        return function(*args)


@contextmanager
def quiet() -> Iterator[None]:
    """Drop what a run prints. A `Table` that was made before goes on printing."""
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        yield


class Table:
    """In Markdown, and printed row by row, so that a benchmark that is stopped leaves what it has."""

    def __init__(self, columns: list[str]):
        self.stream = sys.stdout
        self.add(columns)
        self.add(["---"] * len(columns))

    def add(self, cells: list[str]) -> None:
        print("| " + " | ".join(cells) + " |", file=self.stream, flush=True)


def with_spread(values: list[float], form: str = ".3g") -> str:
    """The median, and in brackets the quartiles."""
    low, median, high = np.percentile(values, [25, 50, 75])
    return f"{median:{form}} ({low:{form}}–{high:{form}})"


def interleaved(works: list[Callable[[int], object]], turns: range) -> list[list[float]]:
    """Each work's seconds at each turn. They take turns, so that a machine whose speed drifts treats them alike."""
    seconds = [[timed(work, turn)[0] for work in works] for turn in turns]
    return [list(of_one_work) for of_one_work in zip(*seconds, strict=True)]


def timed(work: Callable[..., Result], *args: Any) -> tuple[float, Result]:
    """The seconds that it takes, and what it gives."""
    wait_for_device()
    started = time.perf_counter()
    result = work(*args)
    wait_for_device()
    return time.perf_counter() - started, result


def wait_for_device() -> None:
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()


def most_bytes_added(device: torch.device, work: Callable, *args: Any) -> int:
    """The most bytes that tensors take during the work, beyond what they took before."""
    if device.type == "cuda":
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        work(*args)
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        work(*args)
    assert profile.kineto_results
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    return int(np.cumsum([0] + [event.nbytes() for event in changes]).max())


def bytes_held(model: nn.Module, optimizers: Sequence[torch.optim.Optimizer] = ()) -> int:
    """Between two steps: the weights, any gradients that are kept, and the optimisers' averages."""
    tensors: list[Any] = list(model.parameters())
    tensors += [weight.grad for weight in model.parameters() if weight.grad is not None]
    tensors += [value for each in optimizers for state in each.state.values() for value in state.values()]
    return sum(tensor.nbytes for tensor in tensors)
