"""The rules by which run folders of format 1 read and split their data, and by which the built-in downloads still do.

Stored digests and published scores depend on every character of these rows. So this module shares no parsing with
the readers of users' files, and what it returns must never change.
"""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from nanocot.process import InputError, say
from nanocot.rows import splits
from nanocot.rows.examples import Example

STEMS = {"train": ["train"], "valid": ["valid", "val", "validation"], "test": ["test"]}
SUFFIXES = (".txt", ".json", ".jsonl", ".csv", ".tsv")
NUMBER = re.compile(r"-?\$?(?:\d+/[1-9]\d*|(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)")
JSON_LIST = re.compile(r'\s*\[(\s*\[)?\s*("|\]\s*$)')
EQUATION = re.compile(r"<<.*?>>")
ROW_OF_EQUATIONS = re.compile(r"(<<[^<>]*>>\s*)+")
DECODER = json.JSONDecoder(parse_float=str)


@contextmanager
def rules() -> Iterator[None]:
    """Inside this, `files.read`, `read_splits` and `find`, and `splits.split` and `validation_rows`, obey format 1."""
    token = splits.IN_FORMAT_1.set(True)
    try:
        yield
    finally:
        splits.IN_FORMAT_1.reset(token)


def in_force() -> bool:
    return splits.IN_FORMAT_1.get()


def candidates(folder: Path, split: str) -> list[Path]:
    paths = sorted(folder.glob("*"))
    return [path for path in paths if path.stem.lower() in STEMS[split] and path.suffix.lower() in SUFFIXES]


def read(path: Path, skip_bad: bool) -> tuple[list[Example], bool]:
    suffix = path.suffix.lower()
    rows = []
    kinds = set()
    for place, record in records(path, suffix):
        source = f"{path}, {place}"
        try:
            row, is_summary = example(fields_of(record, suffix), source)
        except (ValueError, RecursionError) as error:
            if not skip_bad:
                raise InputError(f"{source}: {error}") from None
            say(f"Skipped {source}: {error}.")
        else:
            rows.append(row)
            kinds.add(is_summary)
    if len(kinds) != 1:
        raise InputError(f"{path} has no rows, or mixes questions and dialogues")
    return rows, kinds.pop()


def records(path: Path, suffix: str) -> Iterator[tuple[str, Any]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            if suffix == ".json":
                yield from json_records(file)
            elif suffix in (".csv", ".tsv"):
                yield from table_records(file)
            else:
                yield from ((f"line {i}", line) for i, line in enumerate(file, 1) if line.strip())
    except (ValueError, RecursionError, csv.Error) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def json_records(file: TextIO) -> Iterator[tuple[str, Any]]:
    rows = DECODER.decode(file.read())
    if isinstance(rows, dict) and all(isinstance(column, list) for column in rows.values()):
        rows = [dict(zip(rows, values, strict=True)) for values in zip(*rows.values(), strict=True)]
    if not isinstance(rows, list):
        rows = [rows]
    for i, row in enumerate(rows, 1):
        yield f"row {i}", row


def table_records(file: TextIO) -> Iterator[tuple[str, Any]]:
    first_line = next((line for line in file if line.strip()), "")
    delimiter = max(",;\t", key=first_line.count)
    file.seek(0)
    header: list[str] = []
    for i, cells in enumerate(csv.reader(file, delimiter=delimiter, strict=True), 1):
        as_names = [cell.strip().lower() for cell in cells]
        if not any(as_names) or as_names == header:
            continue
        if not header:
            header = as_names
        elif len(cells) < len(header) or any(as_names[len(header) :]):
            raise ValueError(f"row {i} has {len(cells)} cells for {len(header)} headers")
        else:
            yield f"row {i}", dict(zip(header, cells, strict=False))


def fields_of(record: Any, suffix: str) -> dict[str, Any]:
    if suffix == ".txt":
        rest, hashes, answer = record.rpartition("####")
        question, bars, chain = rest.rpartition("||")
        if not hashes:
            raise ValueError("it is not of the form question||chain #### answer")
        if not bars:
            return {"question": rest, "answer": answer}
        return {"question": question, "cot": chain, "answer": answer}
    if suffix == ".jsonl":
        record = DECODER.decode(record)
    if not isinstance(record, dict):
        raise ValueError("it is not an object with a question and an answer")
    return {name.strip().lower(): value for name, value in record.items()}


def example(fields: dict[str, Any], source: str) -> tuple[Example, bool]:
    """The row, and whether it is a dialogue with its summary."""
    is_summary = "question" not in fields or "answer" not in fields
    question_name, answer_name = ("dialogue", "summary") if is_summary else ("question", "answer")
    if question_name not in fields or answer_name not in fields:
        raise ValueError("it needs question and answer, or dialogue and summary")
    question = text_of(fields[question_name])
    answer = text_of(fields[answer_name])
    if not question and not is_summary:
        raise ValueError("its question is empty")
    if not answer:
        raise ValueError(f"its {answer_name} is empty")

    chains = chains_of(fields)
    solution, marker, final = answer.rpartition("\n#### ")
    if marker and not chains and not is_summary and NUMBER.fullmatch(final):
        chains = [steps_of(EQUATION.sub("", solution))]
        answer = final
    return Example(question, chains, answer, source), is_summary


def chains_of(fields: dict[str, Any]) -> list[list[str]]:
    many = listed(fields.get("chains"))
    if many and isinstance(many, list):
        return [steps_of(chain) for chain in many]
    if many:
        return [steps_of(many)]
    for name in ("steps", "cot", "chain"):
        if fields.get(name) is not None:
            return [steps_of(fields[name])]
    return []


def steps_of(chain: Any) -> list[str]:
    chain = listed(chain)
    if not isinstance(chain, list):
        text = text_of(chain)
        chain = EQUATION.findall(text) if ROW_OF_EQUATIONS.fullmatch(text) else text.split("\n")
    return [step for step in map(text_of, chain) if step]


def listed(value: Any) -> Any:
    if isinstance(value, str) and JSON_LIST.match(value):
        return json.loads(value)
    return value


def text_of(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, dict | list):
        raise ValueError(f"it has a {type(value).__name__} in place of text")
    text = value if isinstance(value, str) else json.dumps(value)
    text.encode()  # refuses half a character
    return text.replace("\r\n", "\n").replace("\xa0", " ").strip()
