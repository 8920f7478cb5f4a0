"""The rows that eval.py scores, each time with the baseline's guess: the most common answer, or None for summaries."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nanocot import lookup
from nanocot.process import InputError, say
from nanocot.rows import files
from nanocot.rows.examples import Example
from nanocot.runs.data import load_task, rules_of
from nanocot.runs.flags import flag_of
from nanocot.runs.folder import read_config, stored_test_rows
from nanocot.runs.settings import DataSettings
from nanocot.scores.metrics import most_common_answer


def own_test_rows(folder: Path) -> tuple[Sequence[Example], str | None]:
    return stored_test_rows(folder), read_config(folder)["guess"]


def other_data(own: DataSettings, changes: dict[str, Any]) -> DataSettings:
    """A run's data settings with the user's changes. It keeps its --fields for files, and its way of splitting."""
    if "data" not in changes and own.data not in lookup.data_sets():
        flag = flag_of(next(iter(changes)))
        raise InputError(f"{flag} does not apply to the run's stored test rows; name other rows with --data")
    config = replace(own, **changes)
    if config.data in lookup.data_sets() and "fields" not in changes:
        config.fields = None
    is_other_file = config.data != own.data and test_file_of(config) is not None
    if is_other_file or "fields" in changes:
        config.rows_format = DataSettings.rows_format
    return config


def check_new_rows(rows: Sequence[Example], folder: Path, own: DataSettings, changes: dict[str, Any]) -> None:
    """Another --k has to give other rows. If only their answers are new, the model cannot know, and the user should."""
    if changes.get("k", own.k) == own.k or "data" in changes or not (folder / "test.jsonl").exists():
        return
    pairs = list(zip(rows, stored_test_rows(folder), strict=False))
    if any(new.question != old.question for new, old in pairs):
        return
    if all(new.answer == old.answer for new, old in pairs):
        raise InputError(f"--k {changes['k']} changes nothing in the test rows of {own.data}")
    say("These questions do not state k, so only --thoughts can tell the model that it has changed.")


def test_file_of(config: DataSettings) -> Path | None:
    path = Path(config.data)
    if config.data in lookup.data_sets():
        return None
    return path if path.is_file() else files.find(path, "test")


def rows_to_score(config: DataSettings) -> tuple[Sequence[Example], str | None]:
    """A data set's test split, a folder's test file, or all of one file. The guess is from training rows, if any."""
    with rules_of(config):
        test_file = test_file_of(config)
        if not test_file:
            task = load_task(config)
            return task.test, None if task.summaries else most_common_answer(task.train)

        rows, summaries = files.read(test_file, config.fields)
        if summaries:
            return rows, None
        path = Path(config.data)
        train_file = files.find(path, "train") if path.is_dir() else None
        known_rows = files.read(train_file, config.fields)[0] if train_file else rows
        return rows, most_common_answer(known_rows)
