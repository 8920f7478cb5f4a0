"""A file's records: the named values of each row, before any has a meaning. Tables are read in tables.py."""

import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from nanocot.process import InputError

Record = dict[str, Any]
Placed = tuple[str, Record]  # with its place in the file, such as "line 3"
Reject = Callable[[str, object], None]  # takes a bad row's place and what is wrong with it; raises, or notes it
IsHeader = Callable[[Collection[str]], bool]  # could a row be made from fields with these names?

OPENING_FENCE = re.compile(r"(\s*)```\w* *(?=\n)")
JSON_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
JSON_LIBERTY = re.compile(r",(?=\s*[\]}])|//.*")  # a comma after the last item, or a comment
STRING_OR_LIBERTY = re.compile(f"({JSON_STRING})|{JSON_LIBERTY.pattern}")
BETWEEN_VALUES = re.compile(r"[\s,]*")
REST_OF_LINE = re.compile(r".*")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8; save it with that encoding") from None


def inside_fence(text: str) -> tuple[str, str]:
    """(blank lines that stand for what is above, the rest): a code fence copied with the text is left out."""
    opening = OPENING_FENCE.match(text)
    if not opening or not text.rstrip().endswith("\n```"):
        return "", text
    return opening[1] + "\n", text[opening.end() + 1 :].rstrip().removesuffix("```")


def text_records(text: str, reject: Reject) -> Iterator[Placed]:
    """A row a line, as `question||chain #### answer`, split from the right so that a question may hold either mark."""
    for i, line in enumerate(text.split("\n"), 1):
        rest, hashes, answer = line.rpartition("####")
        question, bars, chain = rest.rpartition("||")
        if bars:
            yield f"line {i}", {"question": question, "chain": chain, "answer": answer}
        elif hashes:
            yield f"line {i}", {"question": rest, "answer": answer}
        elif line.strip():
            reject(f"line {i}", "it is not of the form question||chain #### answer")


def json_records(text: str, is_header: IsHeader, reject: Reject) -> Iterator[Placed]:
    """A row a line, or one value that holds all the rows, whatever the file's suffix says."""
    for place, row in json_rows(text, is_header, reject):
        if isinstance(row, dict):
            yield place, row
        else:
            reject(place, "it is not an object with a question and an answer")


def json_rows(text: str, is_header: IsHeader, reject: Reject) -> Iterable[tuple[str, Any]]:
    values = json_values(text, reject)
    first_two = list(itertools.islice(values, 2))
    if len(first_two) != 1:
        return itertools.chain(first_two, values)
    place, document = first_two[0]
    try:
        rows = rows_inside(document, is_header)
    except ValueError as error:
        reject(place, error)
        return []
    if rows is None:
        return first_two
    return [(f"row {i}", row) for i, row in enumerate(rows, 1)]


def as_spelled(number: str) -> float | str:
    """A float, unless that would lose how it is written: 2.50, 1e3, or more digits than a float has."""
    value = float(number)
    return value if repr(value) == number else number


def as_constant(name: str) -> str | None:
    """NaN is how pandas marks a missing value."""
    return None if name == "NaN" else name


DECODER = json.JSONDecoder(parse_float=as_spelled, parse_constant=as_constant)


def json_values(text: str, reject: Reject) -> Iterator[tuple[str, Any]]:
    """Each value at the top of the text, with the line that it starts on."""
    if JSON_LIBERTY.search(text):
        text = STRING_OR_LIBERTY.sub(r"\1", text)
    line = 1
    previous_start = 0
    start = skip(BETWEEN_VALUES, text, 0)
    while start < len(text):
        line += text.count("\n", previous_start, start)
        try:
            value, end = DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            reject(f"line {line}", json_fault(error))
            end = skip(REST_OF_LINE, text, start)
        else:
            yield f"line {line}", value
        previous_start = start
        start = skip(BETWEEN_VALUES, text, end)


def skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def json_fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not valid JSON ({error.msg}: line {error.lineno}, column {error.colno})"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return "it holds a number of thousands of digits"


def rows_inside(document: Any, is_header: IsHeader) -> list | None:
    """The rows that a file's only value holds, or None if that value is itself a row."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return None
    values = list(document.values())
    if document.keys() - {"index"} == {"columns", "data"}:
        return rows_under_columns(document["columns"], document["data"])
    if all(isinstance(value, dict) for value in values):
        return rows_of_objects(document, is_header)

    lists_of_rows = [name for name, value in document.items() if is_list_of_objects(value)]
    if lists_of_rows and not is_header(document):
        if len(lists_of_rows) > 1:
            names = ", ".join(lists_of_rows)[:200]
            raise ValueError(f"it holds several lists of rows ({names}); give each a file of its own, in one folder")
        return document[lists_of_rows[0]]
    if all(isinstance(value, list) for value in values):
        if len({len(column) for column in values}) > 1:
            raise ValueError("its columns differ in length")
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return None


def is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def rows_under_columns(names: Any, rows: Any) -> list[Record]:
    """What pandas writes with orient="split"."""
    try:
        return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    except (TypeError, ValueError):
        raise ValueError("its data does not match its columns") from None


def rows_of_objects(document: dict[str, dict], is_header: IsHeader) -> list[Record]:
    """Either {field: {row's number: value}}, as pandas writes by default, or {row's name: {field: value}}."""
    inner_names = dict.fromkeys(name for inner in document.values() for name in inner)
    if not is_header(document) and not all(name.isdigit() for name in inner_names):
        return [{"row_id": name} | row for name, row in document.items()]
    rows: dict[str, Record] = {number: {} for number in inner_names}
    for name, column in document.items():
        for number, value in column.items():
            rows[number][name] = value
    return list(rows.values())
