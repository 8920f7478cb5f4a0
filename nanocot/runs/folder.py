"""The run folder: its files are written whole or not at all, and read without executing anything."""

import itertools
import json
import pickle
from contextlib import suppress
from pathlib import Path

import torch

from nanocot.process import InputError
from nanocot.storage import atomic, read_lines, write_json, write_lines  # noqa: F401

FORMAT = 1  # of config.json and checkpoint.pt


def new_folder(name: str) -> Path:
    """runs/NAME-1, or the next number that is free."""
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (folder := Path("runs", f"{name}-{number}")).mkdir(parents=True)
            break
    return folder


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
    try:
        return torch.load(folder / "checkpoint.pt", map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError):
        raise InputError(f"{folder / 'checkpoint.pt'} is missing, damaged, or holds more than tensors") from None


def chosen_weights(folder: Path) -> dict[str, torch.Tensor]:
    """The weights that did best on validation, among those of the last stage."""
    if not (checkpoint := read_checkpoint(folder))["best"]:
        raise InputError(f"{folder} stopped at step {checkpoint['step']}, with no validated last stage; --resume it")
    return checkpoint["best"]["weights"]


def training_record(folder: Path) -> dict:
    """What results.json says of the training."""
    c = read_checkpoint(folder)
    return {"train_seconds": c["seconds"], "samples_per_second": c["samples"] / c["seconds"], "steps": c["step"],
            "warm_up_steps": c["warm_up_end"] or 0, "chosen_step": c["best"]["step"],
            "valid": c["best"]["score"]}  # fmt: skip
