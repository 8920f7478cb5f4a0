"""seen.npy: a hash of each question that a run's weights were trained on, so that none is later taken for a test.

Rows that are made on demand are not listed. Their splits are the same in every run.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nanocot.process import InputError
from nanocot.rows.examples import Example
from nanocot.storage import atomic

FILE = "seen.npy"


def hashes_of(rows: Sequence[Example]) -> np.ndarray:
    """Case and spaces make no difference: "2+3" is "2 + 3"."""
    if not isinstance(rows, list):
        return np.empty(0, "<u8")
    texts = ("".join(row.question.casefold().split()) for row in rows)
    digests = [hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts]
    return np.frombuffer(b"".join(digests), "<u8")


def read(folder: Path) -> np.ndarray:
    """Empty for a run that kept no list."""
    path = folder / FILE
    if not path.exists():
        return hashes_of([])
    try:
        return np.load(path, allow_pickle=False)
    except (ValueError, EOFError):
        raise InputError(
            f"{path} is damaged. Delete it: it only serves to find test rows that were trained on"
        ) from None


def write(folder: Path, hashes: np.ndarray) -> None:
    if len(hashes):
        with atomic(folder / FILE) as file:
            np.save(file, np.unique(hashes))


def trained_on(rows: Sequence[Example], folder: Path) -> list[Example]:
    """Those of `rows` that the run in `folder` has seen."""
    known = np.isin(hashes_of(list(rows)), read(folder))
    return [row for row, is_known in zip(rows, known, strict=True) if is_known]
