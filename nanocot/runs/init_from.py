"""--init-from: another run's weights, and rows to test on that it has not seen."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nanocot import lora
from nanocot.model import Transformer
from nanocot.process import InputError
from nanocot.rows import files
from nanocot.rows.examples import Example, at_hand, key
from nanocot.rows.splits import split_of
from nanocot.rows.task import Task
from nanocot.runs.build import put_weights
from nanocot.runs.data import load_task
from nanocot.runs.flags import flag_of
from nanocot.runs.folder import chosen_weights
from nanocot.runs.settings import Settings
from nanocot.runs.stored import stored_settings


def load_task_after(folder: Path, config: Settings) -> tuple[Task, int]:
    """The data for a run that starts from `folder`, and the format whose rules it was read by."""
    theirs = stored_settings(Settings, folder)
    their_rows, _ = files.read_stored(folder / "test.jsonl")
    their_test = questions_of(their_rows)
    if theirs.rows_format == 1:
        task = task_with_old_split(folder, their_test, config)
        if task:
            return task, 1

    task = load_task(config)
    both_are_files = Path(theirs.data).is_absolute() and Path(config.data).is_absolute()
    if both_are_files and not borrowed_for_test(task, Path(config.data)) <= set(their_test):
        raise split_differs(folder)
    return task, config.rows_format


def task_with_old_split(folder: Path, their_test: list[str], config: Settings) -> Task | None:
    """Format 1 shuffled its rows. Its split is taken over if the data is the same, and is lost if that was edited."""
    try:
        task = load_task(replace(config, rows_format=1, fields=None))
    except InputError:
        return None  # that run could not have read it, so it is other data
    ours_to_split = Path(config.data).is_absolute() and not has_test_file(Path(config.data))
    same_split = questions_of(task.test[: len(their_test)]) == their_test
    if same_split and not config.fields:
        return task

    suspect = [*at_hand(task.train), *task.test] if ours_to_split else at_hand(task.train)
    if set(questions_of(suspect)).intersection(their_test):
        raise split_differs(folder)
    return None


def split_differs(folder: Path) -> InputError:
    return InputError(
        f"{folder} split its rows in another way, so it may have trained on what would now be tested. Give the "
        "data as that run had it, or a folder of train, valid and test files with that run's test rows"
    )


def has_test_file(data: Path) -> bool:
    return data.is_dir() and files.find(data, "test") is not None


def questions_of(rows: Sequence[Example]) -> list[str]:
    return [key(row.question) for row in rows]


def borrowed_for_test(task: Task, data: Path) -> set[str]:
    """The training questions that are tested because a very small file has no others."""
    if has_test_file(data):
        return set()
    return {question for question in questions_of(task.test) if split_of(question) != "test"}


def check_same_model(folder: Path, config: Settings) -> None:
    """All that can be compared before a model is loaded."""
    theirs = stored_settings(Settings, folder)
    if "tiny" in (config.model, theirs.model):  # its vocabulary follows from the data
        must_agree = ["model", "layers", "width", "heads", "context", "k", "n", "max_entry", "nodes"]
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
