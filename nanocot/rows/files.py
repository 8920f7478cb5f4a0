"""Examples in files: `question||chain #### answer` text, JSON, JSON Lines, CSV and TSV. See docs/data.md."""

import csv
import json
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from nanocot.process import InputError, say
from nanocot.rows import fields as field_names
from nanocot.rows import format_1, meaning, records, splits
from nanocot.rows.cells import text_of
from nanocot.rows.examples import Example
from nanocot.rows.fields import Named, listing
from nanocot.rows.one_file import SUFFIXES, DataFile, load, refuse_row
from nanocot.rows.splits import Splits
from nanocot.storage import atomic, json_object

SPLITS = {"train": ["train", "training"], "valid": ["valid", "val", "validation", "dev"], "test": ["test"]}
MOST_CHAINS = 42  # written for one row: all of MATMUL's, up to k = 6


def read(path: Path, fields: str | None = None, skip_bad: bool = False) -> tuple[list[Example], bool]:
    """A file's rows, and whether they are summaries. `fields` is the text of --fields."""
    if format_1.in_force():
        return format_1.read(path, skip_bad)
    file = load(path, field_names.parse_flag(fields), skip_bad)
    meaning.refuse_lookalikes(file.rows, file.fields)
    say(f"Read {path.name}: {file.fields.describe()}")
    return file.rows, file.fields.summaries


def read_splits(path: Path, fields: str | None = None, skip_bad: bool = False) -> tuple[Splits, bool]:
    """A folder's train, valid and test files, or one file's rows split about 80/10/10."""
    paths = files_of(path)
    if format_1.in_force():
        parts, summaries = read_parts_in_format_1(paths, skip_bad)
    else:
        parts, summaries = read_parts(paths, field_names.parse_flag(fields), skip_bad)
    try:
        if path.is_dir():
            return with_missing_splits(path, parts), summaries
        return splits.split(parts["train"]), summaries
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_download(folder: Path) -> tuple[Splits, bool]:
    """A built-in data set, whose rows and splits are fixed. A bad row is skipped, since its user cannot correct it."""
    with format_1.rules():
        return read_splits(folder, skip_bad=True)


def files_of(path: Path) -> dict[str, Path]:
    """The file of each split that has one. A lone file is all training rows, until it is split."""
    if not path.is_dir():
        return {"train": path}
    found = {split: file for split in SPLITS if (file := find(path, split))}
    if "train" not in found:
        raise InputError(f"{path} has no train file (train{', train'.join(SUFFIXES)})")
    return found


def find(folder: Path, split: str) -> Path | None:
    found = format_1.candidates(folder, split) if format_1.in_force() else candidates(folder, split)
    if len(found) > 1:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}; keep one")
    return found[0] if found else None


def candidates(folder: Path, split: str) -> list[Path]:
    """The files named for the split, such as test.csv. Failing those, the ones like sums_test.csv."""
    paths = [path for path in sorted(folder.glob("[!.~]*")) if path.suffix.lower() in SUFFIXES]
    exact = [path for path in paths if path.stem.lower() in SPLITS[split]]
    return exact or [path for path in paths if splits_named(path) == [split]]


def splits_named(path: Path) -> list[str]:
    words = set(re.findall("[a-z]+", path.stem.lower()))
    return [split for split, names in SPLITS.items() if words.intersection(names)]


def read_parts(paths: dict[str, Path], named: Named, skip_bad: bool) -> tuple[dict[str, list[Example]], bool]:
    files = {split: load(path, named, skip_bad) for split, path in paths.items()}
    train = files["train"]
    if "chain" in named and not train.fields.chains:
        raise InputError(
            f"{train.path} has no field {named['chain'][0]}, which --fields names. "
            f"Its unused fields are {listing(train.fields.unused) or 'none'}"
        )
    for file in files.values():
        check_same_fields(train, file)
    all_rows = [row for file in files.values() for row in file.rows]
    meaning.refuse_lookalikes(all_rows, train.fields)
    say(f"Read {', '.join(path.name for path in paths.values())}: {train.fields.describe()}")
    return {split: file.rows for split, file in files.items()}, train.fields.summaries


def read_parts_in_format_1(paths: dict[str, Path], skip_bad: bool) -> tuple[dict[str, list[Example]], bool]:
    parts = {}
    kinds = set()
    for split, path in paths.items():
        parts[split], summaries = format_1.read(path, skip_bad)
        kinds.add(summaries)
    if len(kinds) > 1:
        raise InputError(f"{paths['train'].parent} mixes questions and dialogues")
    return parts, kinds.pop()


def check_same_fields(train: DataFile, other: DataFile) -> None:
    """Chains may differ, and so may the number of reference summaries."""
    if other.fields.summaries != train.fields.summaries:
        raise InputError(f"{train.path.parent} mixes questions and dialogues")
    ours = {train.fields.question_role: train.fields.question}
    theirs = {train.fields.question_role: other.fields.question}
    if not train.fields.summaries:
        ours["answer"] = train.fields.answers
        theirs["answer"] = other.fields.answers
    for role in ours:
        if ours[role] == theirs[role]:
            continue
        shared = field_names.among(ours[role], theirs[role] + other.fields.unused + other.fields.chains)
        advice = f", or add {field_names.as_flag(train.fields.named | {role: shared})}" if shared else ""
        raise InputError(
            f"the {role} is {listing(ours[role], '+')} in {train.path}, but {listing(theirs[role], '+')} in "
            f"{other.path.name}. Give the files the same fields{advice}"
        )


def with_missing_splits(folder: Path, given: dict[str, list[Example]]) -> Splits:
    parts = dict(given)
    missing = [split for split in ("test", "valid") if split not in given]
    for split in missing:
        train = parts["train"]
        if format_1.in_force():
            parts["train"], parts[split] = splits.hold_out(train, splits.shuffled_count(train))
        else:
            parts |= splits.set_aside(train, [split])
        say(f"{folder} has no {split} file, so {len(parts[split]):,} training rows are held out for it.")
    return parts["train"], parts["valid"], parts["test"]


def as_record(row: Example, summaries: bool) -> dict:
    question, answer = ("dialogue", "summary") if summaries else ("question", "answer")
    chains = row.chains if isinstance(row.chains, list) else row.chains[:MOST_CHAINS]
    record: dict = {question: row.question, "chains": chains, answer: row.answer}
    if row.other_answers:
        record["other_answers"] = list(row.other_answers)
    if row.unused:
        record["unused"] = row.unused  # apart, so that an unused `context` stays unused when it is read again
    return record


def write(path: Path, rows: Iterable[Example], summaries: bool) -> None:
    with atomic(path) as file:
        file.writelines(json.dumps(as_record(row, summaries)).encode() + b"\n" for row in rows)


def read_stored(path: Path) -> tuple[list[Example], bool]:
    """Exactly the rows that `write` was given: for a run folder's own test.jsonl."""
    stored = list(records.json_values(records.read_text(path), partial(refuse_row, path)))
    if not stored:
        raise InputError(f"{path} has no rows")
    _, first = stored[0]
    summaries = has_types(first, {"dialogue": str})
    return [stored_row(record, summaries, f"{path}, {place}") for place, record in stored], summaries


def stored_row(record: Any, summaries: bool, source: str) -> Example:
    question, answer = ("dialogue", "summary") if summaries else ("question", "answer")
    if isinstance(record, dict):
        record = {"other_answers": [], "unused": {}} | record
    if not has_types(record, {question: str, "chains": list, answer: str, "other_answers": list, "unused": dict}):
        raise InputError(f"{source} is damaged: a stored row has a {question}, chains and its {answer}")
    other_answers = tuple(record["other_answers"])
    return Example(record[question], record["chains"], record[answer], source, other_answers, record["unused"])


def has_types(record: object, types: dict[str, type]) -> bool:
    return isinstance(record, dict) and all(isinstance(record.get(name), kind) for name, kind in types.items())


def read_predictions(path: Path, count: int, limit: int | None = None) -> list[str]:
    """Answers that were made elsewhere, for `count` rows or the first `limit`: one a line, and blank for none."""
    _, text = records.inside_fence(records.read_text(path))
    lines = text.removesuffix("\n").split("\n")
    wanted = min(count, limit or count)
    extra = lines[count:] if len(lines) >= count else lines[wanted:]
    if len(lines) < wanted or any(line.strip() for line in extra):
        raise InputError(f"{path} has {len(lines)} lines for {wanted} rows; give one a row, blank for no answer")

    lines = lines[:wanted]
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        if wanted > 1 and all(len(cells_of(line, suffix)) > 1 for line in lines):
            raise InputError(f"{path} has several columns; give only the answers, one a line, or save them as .txt")
        lines = [unquoted(line) for line in lines]
    if suffix in (".jsonl", ".json"):
        lines = [prediction_in(line, f"{path}, line {i}") for i, line in enumerate(lines, 1)]
    return [text_of(line, "prediction") for line in lines]


def cells_of(line: str, suffix: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter="\t" if suffix == ".tsv" else ",", strict=True))
    except csv.Error:
        return [line]


def unquoted(line: str) -> str:
    """A spreadsheet puts quotes around a cell that holds a comma or a quote."""
    cells = cells_of(line, ".csv")
    return cells[0] if len(cells) == 1 else line


def prediction_in(line: str, source: str) -> Any:
    """A line that is an object, as those of a run's predictions.jsonl are, has its answer under "prediction"."""
    if not line.lstrip().startswith("{"):
        return line
    record = json_object(line.encode(), source)
    if "prediction" not in record:
        raise InputError(f'{source} has no field "prediction"')
    return record["prediction"]
