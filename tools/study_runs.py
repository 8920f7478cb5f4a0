"""One run of the study: the folder that it belongs in, and the process that makes it."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import torch

from nanocot import lookup, say
from nanocot.runs.flags import flag_of
from nanocot.runs.folder import is_finished
from nanocot.runs.lock import refuse_if_locked
from nanocot.runs.settings import MAY_CHANGE


def folder_of(out: Path, words: list[str], seed: int) -> Path:
    """Named after its command, so that tables share a run, and a changed setting is never taken for an old one."""
    words = without_free_flags(words)
    text = " ".join(words).lower().removeprefix("train_").replace(".py", "")
    name = re.sub(r"[^a-z0-9]+", "-", text)[:70]
    digest = hashlib.sha256(repr(words).encode()).hexdigest()[:6]
    return out / f"{name}-{digest}" / f"seed-{seed}"


def without_free_flags(words: list[str]) -> list[str]:
    """Leave out flags such as --micro-batch, which change no result, and their values."""
    free = {flag_of(name) for name in MAY_CHANGE}
    kept = []
    for previous, word in pairwise(["", *words]):
        is_free = word.partition("=")[0] in free
        is_value_of_free = previous in free and not word.startswith("--")
        if not is_free and not is_value_of_free:
            kept.append(word)
    return kept


def command_for(folder: Path, words: list[str]) -> list[str]:
    """The command that makes the run in `folder`, or continues it."""
    has_begun = (folder / "config.json").exists()
    resume = ["--resume"] if has_begun else []
    return [*words, *resume, "--out", str(folder)]


def visible_gpus() -> list[str]:
    """Their names, as CUDA_VISIBLE_DEVICES takes them."""
    count = torch.cuda.device_count()
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return chosen.split(",")[:count] if chosen else [str(i) for i in range(count)]


def train(words: list[str], folder: Path, one_thread: bool, gpu: str | None = None) -> bool:
    """Run that command, and give whether it succeeded. One thread a run uses a CPU best, and its results are the same
    whatever the number of workers."""
    stopped_before_its_first_step = folder.exists() and "--resume" not in words
    if stopped_before_its_first_step:
        refuse_if_locked(folder)
        shutil.rmtree(folder)
    environment = dict(os.environ)
    if one_thread:
        environment["OMP_NUM_THREADS"] = "1"
    if gpu:
        environment["CUDA_VISIBLE_DEVICES"] = gpu

    script, *flags = words
    process = subprocess.run([sys.executable, lookup.PROJECT / script, *flags], env=environment, capture_output=True)
    if not is_finished(folder):  # a run whose warm-up failed ends in an error too, but is a result
        say(f"failed  {folder}  {last_line(process.stderr)}")
        return False
    say(f"  done  {folder}")
    return True


def last_line(output: bytes) -> str:
    lines = output.decode(errors="replace").strip().splitlines()
    return lines[-1] if lines else ""
