"""How the benchmarks measure seconds and memory."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")


def apart(function: Callable[..., Result], *args: Any) -> Result:
    """Call it in a new process, so that its peak memory is its own. What it prints is dropped."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(quietly, function, *args).result()


def quietly(function: Callable[..., Result], *args: Any) -> Result:
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        return function(*args)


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


def peak_gb(device: torch.device) -> float:
    """The most memory that this process has held: on a GPU its tensors, and elsewhere all of it."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    if sys.platform == "win32":
        return float("nan")
    import resource

    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9
