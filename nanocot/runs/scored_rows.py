"""The rows that eval.py scores, each time with the baseline's guess: the most common answer, or None for summaries."""

from collections.abc import Sequence
from pathlib import Path

from nanocot import lookup
from nanocot.process import InputError
from nanocot.rows import files
from nanocot.rows.examples import Example
from nanocot.runs.folder import read_config
from nanocot.runs.parsing import load_task
from nanocot.runs.settings import DataSettings
from nanocot.scores.metrics import most_common_answer


def own_test_rows(folder: Path) -> tuple[Sequence[Example], str | None]:
    rows, _ = files.read(folder / "test.jsonl")
    return rows, read_config(folder)["guess"]


def rows_to_score(config: DataSettings) -> tuple[Sequence[Example], str | None]:
    """A data set's test split, a folder's test file, or all of one file. The guess is from training rows, if any."""
    path = Path(config.data)
    if config.data in lookup.data_sets():
        test_file = None
    elif path.is_file():
        test_file = path
    else:
        test_file = files.find(path, "test")

    if not test_file:
        task = load_task(config)
        return task.test, None if task.summaries else most_common_answer(task.train)
    rows, summaries = files.read(test_file)
    if summaries:
        return rows, None
    train_file = files.find(path, "train") if path.is_dir() else None
    known_rows = files.read(train_file)[0] if train_file else rows
    return rows, most_common_answer(known_rows)


def outside_predictions(path: Path, rows: Sequence[Example]) -> list[dict]:
    try:
        lines = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8; save it with that encoding") from None
    if len(lines) < len(rows) or any(line.strip() for line in lines[len(rows) :]):
        raise InputError(f"{path} has {len(lines)} lines for {len(rows)} rows; give one a row, blank for no answer")
    return [{"question": r.question, "answer": r.answer, "prediction": lines[i].strip()} for i, r in enumerate(rows)]
