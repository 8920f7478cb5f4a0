"""--init-from: another run's weights, and rows to test on that it has not seen."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nanocot import lora
from nanocot.model import Transformer
from nanocot.process import InputError
from nanocot.rows import files
from nanocot.rows.examples import at_hand, key
from nanocot.rows.task import Task
from nanocot.runs.build import put_weights
from nanocot.runs.data import load_task
from nanocot.runs.flags import flag_of
from nanocot.runs.folder import chosen_weights
from nanocot.runs.settings import Settings
from nanocot.runs.stored import stored_settings


def load_task_after(folder: Path, config: Settings) -> tuple[Task, int]:
    """The data for a run that starts from `folder`, and the format whose rules it was read by.

    Runs of format 2 agree on each question's split. One of format 1 shuffled its rows, so its split is taken over if
    the data is still the same, and cannot be told if the data was edited.
    """
    if stored_settings(Settings, folder).rows_format > 1:
        return load_task(config), config.rows_format
    their_rows, _ = files.read_stored(folder / "test.jsonl")
    their_test = [key(row.question) for row in their_rows]

    if not config.fields:
        with suppress(InputError):  # format 1 cannot read it, so it is other data
            task = load_task(replace(config, rows_format=1))
            if [key(row.question) for row in task.test[: len(their_test)]] == their_test:
                return task, 1

    task = load_task(config)
    if {key(row.question) for row in at_hand(task.train)}.intersection(their_test):
        raise InputError(
            f"{folder} split these rows in another way, so it may have trained on what would now be tested. Give the "
            "data as that run had it, or a folder of train, valid and test files with that run's test.jsonl"
        )
    return task, config.rows_format


def check_same_model(folder: Path, config: Settings) -> None:
    """All that can be compared before a model is loaded."""
    theirs = stored_settings(Settings, folder)
    if "tiny" in (config.model, theirs.model):  # its vocabulary follows from the data
        must_agree = ["model", "layers", "width", "heads", "context", "k", "n", "max_entry"]
    elif theirs.model_sha256:  # which is compared later, wherever the model lies
        must_agree = ["lora_rank", "lora_alpha"]
    else:
        must_agree = ["model", "lora_rank", "lora_alpha"]
    for name in must_agree:
        value = getattr(theirs, name)
        if value != getattr(config, name):
            raise InputError(f"--init-from needs the same model; {folder} has {flag_of(name)} {value}")
    chosen_weights(folder)  # refuses a run that has none


def pins_of(folder: Path, model: str) -> dict[str, Any]:
    """The settings that hold `model` to the base model of the run in `folder`."""
    theirs = stored_settings(Settings, folder)
    revision = theirs.model_revision if model == theirs.model else None
    return {"model_revision": revision, "model_sha256": theirs.model_sha256}


def take_weights(folder: Path, model: Transformer) -> None:
    """Modules that only one of the two methods has are left aside."""
    chosen = chosen_weights(folder)
    weights = {name: chosen.get(name, own) for name, own in lora.trainable(model).items()}
    put_weights(model, weights, folder)
