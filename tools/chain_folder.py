"""The chain writer's folder: a journal of every reply, from which the rest is rebuilt."""

import hashlib
import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import filelock

from nanocot.process import InputError
from nanocot.rows import files
from nanocot.rows.examples import Example
from nanocot.rows.task import Task
from nanocot.storage import read_lines, write_json, write_lines
from nanocot.tools.chain_replies import Reply

# The format says how the source was read and split, which decides the questions that the journal knows.
FORMAT = 2
FORMAT_FILE = "format.json"  # a folder of format 1 has none
JOURNAL_FILE = "journal.jsonl"
LOCK_FILE = ".lock"
WRITERS_FIELDS = ("qa", "model_written_by")


def name_of(question: str) -> str:
    return hashlib.sha256(question.encode()).hexdigest()[:32]


def format_of(folder: Path) -> int:
    """The format that the folder has, or will have if it is new."""
    journal = folder / JOURNAL_FILE
    marker = folder / FORMAT_FILE
    if not journal.exists():
        if any(path.name != LOCK_FILE for path in folder.glob("*")):
            raise InputError(f"{folder} holds other files; name a new --out")
        return FORMAT
    if not marker.exists():
        has_a_reply = b"\n" in journal.read_bytes()
        return 1 if has_a_reply else FORMAT
    try:
        number = int(json.loads(marker.read_bytes())["format"])
    except (ValueError, LookupError, TypeError):
        raise InputError(f'{marker} is damaged; it should hold {{"format": {FORMAT}}}') from None
    if number > FORMAT:
        raise InputError(f"{folder} has format {number}, and this nanocot reads up to {FORMAT}; update it")
    return number


class Journal:
    """Every reply so far, by the name of its question and in the order of arrival."""

    def __init__(self, path: Path):
        self.path = path
        self.lock = threading.Lock()
        self.replies: dict[str, list[Reply]] = {}
        try:
            for record in read_lines(path):
                reply = Reply(record["model"], record["content"], record["problem"], dict(record["usage"]))
                self.replies.setdefault(record["row"], []).append(reply)
        except (ValueError, LookupError, TypeError, RecursionError):
            raise InputError(f"{path} has a damaged line; delete that line, and its row is asked again") from None

    def add(self, name: str, reply: Reply) -> None:
        """Returns only once the reply is on the disk."""
        line = json.dumps({"row": name} | asdict(reply))
        with self.lock, self.path.open("a") as file:
            print(line, file=file, flush=True)
            os.fsync(file.fileno())
            self.replies.setdefault(name, []).append(reply)

    def answered(self) -> set[str]:
        """The names of the questions that the model has finished a reply to."""
        return {name for name, replies in self.replies.items() if not replies[-1].problem}

    def tokens(self, kind: str) -> int:
        counts = [reply.usage.get(kind) for replies in self.replies.values() for reply in replies]
        return sum(count for count in counts if isinstance(count, int))


@contextmanager
def open_journal(folder: Path) -> Iterator[Journal]:
    """The folder is locked meanwhile, because a second writer would pay for the same rows."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / LOCK_FILE).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"{folder} is locked by another chain writer that is still running") from None
    with held:
        path = folder / JOURNAL_FILE
        path.touch()
        end_of_last_line = path.read_bytes().rfind(b"\n") + 1
        os.truncate(path, end_of_last_line)  # a kill may have left half of another
        if end_of_last_line == 0:
            write_json(folder / FORMAT_FILE, {"format": FORMAT})
        yield Journal(path)


def write_splits(folder: Path, rows: list[Example], source: Task) -> None:
    """The kept rows as the training split, with the source's other two beside it."""
    records = [training_record(row, source.summaries) for row in rows]
    write_lines(folder / "train.jsonl", records)
    files.write(folder / "valid.jsonl", source.valid, source.summaries)
    files.write(folder / "test.jsonl", source.test, source.summaries)


def training_record(row: Example, summaries: bool) -> dict:
    """The writer's own fields stand beside the question, apart from the source's unused ones."""
    ours = {name: value for name, value in row.unused.items() if name in WRITERS_FIELDS}
    theirs = {name: value for name, value in row.unused.items() if name not in WRITERS_FIELDS}
    return files.as_record(replace(row, unused=theirs), summaries) | ours
