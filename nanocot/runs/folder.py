"""The run folder, which is read without executing anything. docs/run-folder.md lists its files."""

import itertools
import json
import pickle
from contextlib import suppress
from pathlib import Path

import torch

from nanocot.process import InputError

FORMAT = 1  # of config.json and checkpoint.pt


def new_folder(name: str) -> Path:
    """runs/NAME-1, or the next number that is free."""
    for number in itertools.count(1):
        folder = Path("runs", f"{name}-{number}")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def is_finished(folder: Path) -> bool:
    return (folder / "results.json").exists()


def read_config(folder: Path) -> dict:
    try:
        config = json.loads((folder / "config.json").read_bytes())
        version = config["format"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
        raise InputError(f"{folder} is not a run folder: it has no config.json of nanocot's") from None
    if version > FORMAT:
        raise InputError(f"{folder} has format {version}, and this nanocot reads up to {FORMAT}; update it")
    return config


def read_checkpoint(folder: Path) -> dict:
    path = folder / "checkpoint.pt"
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError):
        raise InputError(f"{path} is missing, damaged, or holds more than tensors") from None


def chosen_weights(folder: Path) -> dict[str, torch.Tensor]:
    """The weights that did best on validation, among those of the last stage."""
    checkpoint = read_checkpoint(folder)
    if not checkpoint["best"]:
        raise InputError(f"{folder} stopped at step {checkpoint['step']}, with no validated last stage; --resume it")
    return checkpoint["best"]["weights"]


def training_record(folder: Path) -> dict:
    """What results.json says of the training."""
    checkpoint = read_checkpoint(folder)
    return {
        "train_seconds": checkpoint["seconds"],
        "samples_per_second": checkpoint["samples"] / checkpoint["seconds"],
        "steps": checkpoint["step"],
        "warm_up_steps": checkpoint["warm_up_end"] or 0,
        "chosen_step": checkpoint["best"]["step"],
        "valid": checkpoint["best"]["score"],
    }
