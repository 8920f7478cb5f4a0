"""This process as its user meets it: its place among the others under torchrun, what it prints, and how it fails."""

import errno
import importlib
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

import torch
import torch.distributed as dist
from tqdm import tqdm

RANK = int(os.environ.get("RANK", 0))
WORLD = int(os.environ.get("WORLD_SIZE", 1))


class InputError(ValueError):
    """Something that the user can put right. It is shown as one line, where a bug gets its traceback."""


class Outlasting:
    """A stream that goes on quietly once its reader has left, as `head` does, so that the work is not lost."""

    def __init__(self, stream: TextIO):
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        with self.if_the_reader_left():
            self.stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self.if_the_reader_left():
            self.stream.flush()

    @contextmanager
    def if_the_reader_left(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):  # a closed pipe, or a closed terminal
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())


@contextmanager
def command() -> Iterator[None]:
    """Wraps the `main` of every script: an error that the user can put right becomes one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with redirect_stdout(Outlasting(sys.stdout)), redirect_stderr(Outlasting(sys.stderr)):
            yield
            sys.stdout.flush()
    except (InputError, OSError) as error:
        sys.exit("error: " + " ".join(str(error).split()))
    except MemoryError:
        sys.exit("error: out of memory. Give fewer or shorter rows, or a smaller model")
    except RuntimeError as error:
        if not re.search("out of memory|allocate memory|not enough memory", str(error)):
            raise
        sys.exit("error: out of memory. Lower --micro-batch, or --eval-batch for scoring; neither changes the loss")
    except KeyboardInterrupt:
        sys.exit(130)
    if dist.is_available() and dist.is_initialized():  # not after an error, when it would wait for the others
        dist.destroy_process_group()


def join(name: str) -> torch.device:
    """Pick this process's device and, under torchrun, meet the other processes."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    own_gpu = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        device = torch.device(own_gpu if name == "cuda" else name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"--device {name} is not available: {str(error).splitlines()[0][:120]}") from None
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and ours change with every pass
    if WORLD > 1 and not dist.is_initialized():
        # The optimisers import this. Imported after the group is made, it would keep the group and its threads alive
        # past `destroy_process_group`, and one of them can then abort the process as it exits.
        importlib.import_module("torch._dynamo")
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device


def gather(value: Any) -> list:
    """Every process's value, in order of rank."""
    values = [value] * WORLD
    if WORLD > 1:
        dist.all_gather_object(values, value)
    return values


def say(text: str) -> None:
    if RANK == 0:
        tqdm.write(text)
        sys.stdout.flush()


def own_random_numbers() -> AbstractContextManager:
    """Making or training a model seeds PyTorch. After this block, the caller's random numbers go on as before."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    return torch.random.fork_rng(gpus)
