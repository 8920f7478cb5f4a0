"""Files that are written whole or not at all."""

import errno
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedRandom
from pathlib import Path

from nanocot.process import InputError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A full disk does not say which file it refused."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(f"cannot write {path}: {error.strerror}. What was saved before is whole") from None


@contextmanager
def atomic(path: Path) -> Iterator[BufferedRandom]:
    """A file that takes the place of `path` only once all of it is on the disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    with atomic(path) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")


def write_lines(path: Path, records: list[dict]) -> None:
    with atomic(path) as file:
        file.writelines(json.dumps(record).encode() + b"\n" for record in records)


def read_json(path: Path) -> dict:
    return json_object(path.read_bytes(), str(path))


def read_lines(path: Path) -> list[dict]:
    """The finished lines of a log. A process that was killed may have left half of another."""
    if not path.exists():
        return []
    lines = path.read_bytes().split(b"\n")[:-1]
    return [json_object(line, f"{path}, line {i},") for i, line in enumerate(lines, 1) if line.strip()]


def json_object(text: bytes, source: str) -> dict:
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, dict):
            return value
    raise InputError(f"{source} is damaged: it is not a JSON object")
