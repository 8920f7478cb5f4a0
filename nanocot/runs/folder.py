"""The run folder, which is read without executing anything. docs/training.md lists its files."""

import itertools
import pickle
from contextlib import suppress
from pathlib import Path

import torch

from nanocot.process import InputError
from nanocot.rows import files
from nanocot.rows.examples import Example
from nanocot.runs import formats
from nanocot.runs.lock import LOCK_FILE
from nanocot.runs.settings import WARM_UP_GOAL
from nanocot.storage import read_json

CHECKPOINT_KEYS = {"step", "stage", "warm_up_end", "best", "seconds", "samples", "weights", "optimizers"}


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


def has_checkpoint(folder: Path) -> bool:
    """A folder whose log shows steps must have one too, and it is an error to find none there."""
    return (folder / "checkpoint.pt").exists() or (folder / "log.jsonl").exists()


def refuse_if_finished(folder: Path) -> None:
    if is_finished(folder):
        raise InputError(f"{folder} is finished. To train on from its weights, use --init-from {folder}")


def refuse_if_used(folder: Path) -> None:
    """A new run may take a folder that holds nothing, or only what a run left that never reached its first step."""
    if folder.is_file():
        raise InputError(f"--out {folder} is a file, and a run needs a folder")
    names = {path.name for path in folder.glob("*") if path.name != LOCK_FILE and not path.match(".*.partial")}
    if not names:
        return
    if names <= {"config.json", "test.jsonl", "seen.npy"}:
        with suppress(InputError):
            read_config(folder)
            return
    if is_finished(folder):
        raise InputError(f"{folder} is in use: it holds finished results. Name another --out")
    if "config.json" in names:
        raise InputError(f"{folder} is in use. Add --resume to continue its run, or name another --out")
    raise InputError(f"{folder} is in use: it holds {min(names)}. Name an empty or a new folder as --out")


def read_config(folder: Path) -> dict:
    """In today's format, whichever it was written in."""
    path = folder / "config.json"
    config = read_json(path) if path.is_file() else {}
    version = config.get("format")
    if not isinstance(version, int):
        raise InputError(f"{folder} is not a run folder: it has no config.json of nanocot's")
    if version > formats.FORMAT:
        raise InputError(f"{folder} has format {version}, and this nanocot reads up to {formats.FORMAT}; update it")
    fault = formats.first_fault(config)
    if fault:
        raise InputError(f"{path} is damaged: its {fault} is missing, or of the wrong kind")
    return formats.migrated(config)


def stored_test_rows(folder: Path) -> list[Example]:
    path = folder / "test.jsonl"
    if not path.exists():
        raise InputError(f"{path} is missing. Name the rows to score with --data")
    rows, _ = files.read_stored(path)
    count = read_config(folder).get("test_rows", len(rows))
    if len(rows) != count:
        raise InputError(
            f"{path} has {len(rows):,} rows of the run's {count:,}. Delete it: --resume and --data do without"
        )
    return rows


def read_checkpoint(folder: Path) -> dict:
    path = folder / "checkpoint.pt"
    checkpoint = None
    with suppress(pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError, LookupError):
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    if not isinstance(checkpoint, dict) or not checkpoint.keys() >= CHECKPOINT_KEYS:
        raise InputError(f"{path} is missing, damaged, or holds more than tensors")

    config = read_config(folder)
    now = config["settings"] | {"data_sha256": config["data_sha256"]}
    for name, value in checkpoint.get("trained_with", {}).items():
        if now.get(name, value) != value:
            raise InputError(
                f"{path} was trained with {name} {value}, but config.json says {now[name]}. "
                "One of the two was edited, or is from another run"
            )
    return checkpoint


def chosen_weights(folder: Path) -> dict[str, torch.Tensor]:
    """The weights that did best on validation, among those of the last stage."""
    checkpoint = read_checkpoint(folder)
    if not checkpoint["best"]:
        raise InputError(f"{folder} stopped at step {checkpoint['step']}, with no validated last stage; --resume it")
    return checkpoint["best"]["weights"]


def training_record(folder: Path) -> dict:
    """What results.json says of the training."""
    checkpoint = read_checkpoint(folder)
    record = {
        "train_seconds": checkpoint["seconds"],
        "samples_per_second": checkpoint["samples"] / checkpoint["seconds"],
        "steps": checkpoint["step"],
        "warm_up_steps": checkpoint["warm_up_end"] or 0,
        "chosen_step": checkpoint["best"]["step"],
        "valid": checkpoint["best"]["score"],
    }
    warm_up_score = checkpoint.get("warm_up_score")
    if warm_up_score is not None:
        goal = read_config(folder)["settings"].get("warm_up_goal", WARM_UP_GOAL)
        record |= {"warm_up_score": warm_up_score, "warm_up_converged": warm_up_score >= goal}
    return record
