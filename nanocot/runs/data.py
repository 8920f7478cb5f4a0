"""The rows that a run's settings name."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from nanocot import lookup
from nanocot.process import InputError
from nanocot.rows import files, format_1
from nanocot.rows.task import Task
from nanocot.runs.settings import DataSettings


def rules_of(config: DataSettings) -> AbstractContextManager:
    """A stored run goes on reading and splitting rows as it did when it began."""
    return format_1.rules() if config.rows_format == 1 else nullcontext()


def load_task(config: DataSettings) -> Task:
    """The rows of a data set's name, or of a file or folder."""
    data_sets = lookup.data_sets()
    if config.data in data_sets and config.fields:
        raise InputError(f"--fields is for a file or a folder, and {config.data} is a data set's name")
    if config.data not in data_sets and not Path(config.data).exists():
        raise InputError(
            f"--data {config.data} is not a file, a folder or one of {', '.join(data_sets)}. "
            "If it has moved, give --data its new place"
        )

    with rules_of(config):
        if config.data in data_sets:
            return lookup.module_of(data_sets[config.data]).load(config)
        splits, summaries = files.read_splits(Path(config.data), config.fields)
        most_alike = lookup.project_file("data_samsum" if summaries else "data_gsm8k")
        return most_alike.make_task(*splits, paper=bool(config.preset))
