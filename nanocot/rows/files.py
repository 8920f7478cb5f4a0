"""Examples in files: `question||chain #### answer` text, JSON, JSON Lines and CSV. docs/data.md has the formats."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from nanocot.process import InputError, say
from nanocot.rows.examples import Example
from nanocot.rows.splits import hold_out, split
from nanocot.rows.values import NUMBER
from nanocot.storage import atomic

SPLITS = {"train": ["train"], "valid": ["valid", "val", "validation"], "test": ["test"]}
SUFFIXES = (".txt", ".json", ".jsonl", ".csv", ".tsv")
NEEDS = "it needs question and answer, or dialogue and summary"
MOST_CHAINS = 42  # written for one row: all of MATMUL's, up to k = 6
csv.field_size_limit(2**30)


def records(path: Path) -> Iterator[tuple[str, Any]]:
    """(place, record) for each row of the file that is not blank."""
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise InputError(f"{path} is not one of {', '.join(SUFFIXES)}")
    with path.open(encoding="utf-8-sig") as file:
        if suffix == ".json":
            rows = json.load(file, parse_float=str)
            if isinstance(rows, dict) and all(isinstance(column, list) for column in rows.values()):
                if len({len(column) for column in rows.values()}) > 1:
                    raise InputError(f"{path}: its columns differ in length")
                rows = [dict(zip(rows, values, strict=True)) for values in zip(*rows.values(), strict=True)]
            yield from ((f"row {i}", row) for i, row in enumerate(rows if isinstance(rows, list) else [rows], 1))
        elif suffix in (".csv", ".tsv"):
            delimiter = max(",;\t", key=next((line for line in file if line.strip()), "").count)
            file.seek(0)
            yield from table_records(path, csv.reader(file, delimiter=delimiter, strict=True))
        else:
            yield from ((f"line {i}", line) for i, line in enumerate(file, 1) if line.strip())


def table_records(path: Path, table: Iterable[list[str]]) -> Iterator[tuple[str, dict]]:
    header, i = list[str](), 0
    try:
        for i, cells in enumerate(table, 1):
            if not any(cell.strip() for cell in cells):
                continue
            if not header:
                header = [cell.strip().lower() for cell in cells]
                if not ({"question", "answer"} <= set(header) or {"dialogue", "summary"} <= set(header)):
                    raise InputError(f"{path}, row {i}: the first row must be the header; {NEEDS}")
                if twice := {name for name in header if name and header.count(name) > 1}:
                    raise InputError(f"{path}, row {i}: two columns are called {twice.pop()}")
            elif len(cells) < len(header) or any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(f"{path}, row {i}: {len(cells)} cells for {len(header)} headers; is a quote missing?")
            elif [cell.strip().lower() for cell in cells] != header:
                yield f"row {i}", dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise InputError(f"{path}, row {i + 1}: {error}; is a quote missing?") from None


def split_line(line: str) -> dict:
    rest, hashes, answer = line.rpartition("####")  # from the right, so that a question may hold either separator
    question, bars, chain = rest.rpartition("||")
    if not hashes:
        raise ValueError("it is not of the form question||chain #### answer")
    return {"question": question, "cot": chain, "answer": answer} if bars else {"question": rest, "answer": answer}


def text_of(value: Any, name: str) -> str:
    if isinstance(value, dict | list):
        raise ValueError(f"its {name} is a {type(value).__name__}, not text")
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    text.encode()  # JSON can spell half a character, which no tokenizer takes
    return text.replace("\r\n", "\n").replace("\xa0", " ").strip()


def listed(value: Any) -> Any:
    """A CSV cell holds a list as JSON."""
    return json.loads(value) if isinstance(value, str) and re.match(r'\s*\[(\s*\[)?\s*("|\]\s*$)', value) else value


def steps_of(chain: Any) -> list[str]:
    """A chain is a list of steps, a row of <<equations>>, or a step a line."""
    if not isinstance(chain := listed(chain), list):
        text = text_of(chain, "chain")
        chain = re.findall(r"<<.*?>>", text) if re.fullmatch(r"(<<[^<>]*>>\s*)+", text) else text.split("\n")
    return [text for step in chain if (text := text_of(step, "step"))]


def example(record: Any, source: str) -> tuple[Example, bool]:
    """The row, and whether it is a dialogue with its summary."""
    if not isinstance(record, dict):
        raise ValueError("it is not an object with a question and an answer")
    fields = {name.strip().lower(): value for name, value in record.items()}
    summary = not {"question", "answer"} <= fields.keys()
    names = ("dialogue", "summary") if summary else ("question", "answer")
    if not set(names) <= fields.keys():
        raise ValueError(f"{NEEDS}, and has {', '.join(fields)[:200]}")
    question, answer = (text_of(fields[name], names[i]) for i, name in enumerate(names))
    if not answer or not (question or summary):
        raise ValueError(f"its {names[bool(question)]} is empty")

    chains = [steps_of(fields[name]) for name in ("steps", "cot", "chain") if fields.get(name) is not None][:1]
    if many := listed(fields.get("chains")):
        chains = [steps_of(chain) for chain in (many if isinstance(many, list) else [many])]
    solution, marker, final = answer.rpartition("\n#### ")
    if marker and not chains and not summary and NUMBER.fullmatch(final):  # GSM8K keeps its solution in the answer
        chains, answer = [steps_of(re.sub(r"<<.*?>>", "", solution))], final
    return Example(question, chains, answer, source), summary


def read(path: Path, skip_bad: bool = False) -> tuple[list[Example], bool]:
    """A file's rows, and whether they are summaries. `skip_bad` is for a download, which its user cannot correct."""
    rows, kinds = [], set()
    parsers: dict[str, Callable] = {".txt": split_line, ".jsonl": json.JSONDecoder(parse_float=str).decode}
    try:
        for place, record in records(path):
            try:
                row, summary = example(parsers.get(path.suffix.lower(), lambda r: r)(record), f"{path}, {place}")
            except ValueError as error:
                if not skip_bad:
                    why = f"it is not valid JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
                    raise InputError(f"{path}, {place}: {why}") from None
                say(f"Skipped {path}, {place}: {error}.")
            else:
                rows.append(row)
                kinds.add(summary)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8; save it with that encoding") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}); a row a line is .jsonl") from None
    if len(kinds) != 1:
        raise InputError(f"{path} mixes questions and dialogues" if rows else f"{path} has no rows")
    return rows, kinds.pop()


def find(folder: Path, name: str) -> Path | None:
    found = [p for p in sorted(folder.glob("*")) if p.stem.lower() in SPLITS[name] and p.suffix.lower() in SUFFIXES]
    if len(found) > 1:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}; keep one")
    return found[0] if found else None


def read_splits(path: Path, skip_bad: bool = False) -> tuple[tuple[list[Example], list[Example], list[Example]], bool]:
    """One file is split 80/10/10. A folder's missing valid or test file is made of a tenth of train, 500 at most."""
    if not path.is_dir():
        rows, summaries = read(path)
        return split(rows), summaries
    files = {name: read(file, skip_bad) for name in SPLITS if (file := find(path, name))}
    if "train" not in files:
        raise InputError(f"{path} has no train file (train{', train'.join(SUFFIXES)})")
    splits, summaries = {name: rows for name, (rows, _) in files.items()}, files["train"][1]
    if any(kind != summaries for _, kind in files.values()):
        raise InputError(f"{path} mixes questions and dialogues")
    for name in ("test", "valid"):
        if name not in splits:
            splits["train"], splits[name] = hold_out(splits["train"], min(len(splits["train"]) // 10, 500))
            say(f"{path} has no {name} file, so {len(splits[name])} training rows are held out for it.")
    return (splits["train"], splits["valid"], splits["test"]), summaries


def as_record(row: Example, summaries: bool) -> dict:
    question, answer = ("dialogue", "summary") if summaries else ("question", "answer")
    chains = row.chains if isinstance(row.chains, list) else row.chains[:MOST_CHAINS]
    return {question: row.question, "chains": chains, answer: row.answer}


def write(path: Path, rows: Iterable[Example], summaries: bool) -> None:
    with atomic(path) as file:
        file.writelines(json.dumps(as_record(row, summaries)).encode() + b"\n" for row in rows)
