"""One data file, from its text to its rows.

records.py and tables.py cut it into records, fields.py says which field is what, and meaning.py makes the rows.
"""

import gc
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nanocot.process import InputError, say
from nanocot.rows import fields as field_names
from nanocot.rows import meaning, records, tables
from nanocot.rows.examples import Example
from nanocot.rows.fields import Fields, Named
from nanocot.rows.records import Placed, Reject
from nanocot.rows.table_numbers import settle_numbers

SUFFIXES = (".txt", ".json", ".jsonl", ".csv", ".tsv")


@dataclass
class DataFile:
    path: Path
    fields: Fields
    rows: list[Example]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Rows hold no cycles, and searching them for some takes a third of the time to read a large file."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@collector_paused()
def load(path: Path, named: Named, skip_bad: bool) -> DataFile:
    reject = partial(skip_row if skip_bad else refuse_row, path)
    as_saved, delimiter = records_of(path, named, reject)
    placed = deque(flattened(as_saved, reject))
    if not placed:
        raise InputError(f"{path} has no rows")

    names = dict.fromkeys(name for _, record in placed for name in record)
    fields = field_names.choose(names, named)
    if not field_names.is_complete(fields, names):
        _, first_record = placed[0]
        source = f"{path}, header" if delimiter else path
        raise InputError(f"{source}: {field_names.why_incomplete(fields, names, first_record)}")

    rows = []
    while placed:
        place, record = placed.popleft()  # so that a record's memory is freed for its row
        try:
            rows.append(meaning.example(record, fields, f"{path}, {place}"))
        except ValueError as error:
            reject(place, error)
    if not rows:
        raise InputError(f"{path} has no rows")
    if delimiter and not fields.summaries:
        settle_numbers(rows, delimiter)
    return DataFile(path, fields, rows)


def records_of(path: Path, named: Named, reject: Reject) -> tuple[Iterable[Placed], str | None]:
    """The file's records and, if it is a table, its delimiter."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path} is not one of {', '.join(SUFFIXES)}")
    text = "".join(records.inside_fence(records.read_text(path)))
    text = text.replace("\n\ufeff", "\n")  # files that were joined keep their byte-order marks
    is_header = partial(field_names.is_header, named=named)
    if suffix in (".json", ".jsonl"):
        return records.json_records(text, is_header, reject), None
    is_tab_separated = "\t" in text and "####" not in text  # Excel calls that .txt
    if suffix == ".txt" and not is_tab_separated:
        return records.text_records(text, reject), None
    header = tables.find_header(text, is_header)
    return tables.table_records(path, text, header, reject), header.delimiter


def flattened(placed: Iterable[Placed], reject: Reject) -> Iterator[Placed]:
    for place, record in placed:
        try:
            yield place, meaning.flat(record)
        except ValueError as error:
            reject(place, error)


def refuse_row(path: Path, place: str, why: object) -> None:
    raise InputError(f"{path}, {place}: {why}") from None


def skip_row(path: Path, place: str, why: object) -> None:
    say(f"Skipped {path}, {place}: {why}.")
