"""Which rows are held out. A row's own question decides, so editing a file never moves its other rows."""

import hashlib
import random
from collections.abc import Sequence
from contextvars import ContextVar

from nanocot.process import InputError, say
from nanocot.rows.examples import Example, key

Splits = tuple[list[Example], list[Example], list[Example]]  # train, valid, test

HELD_OUT = {6: "valid", 7: "test"}  # by the last digit of a question's hash; run folders depend on it
IN_FORMAT_1 = ContextVar("in_format_1", default=False)  # set by format_1.rules()
MOST_SHUFFLED_OUT = 500
FEWEST_TO_LEND = 5  # training questions


def hash_of(question: str) -> int:
    return int.from_bytes(hashlib.sha256(key(question).encode()).digest())


def split_of(question: str) -> str:
    return HELD_OUT.get(hash_of(question) % 10, "train")


def set_aside(rows: Sequence[Example], names: Sequence[str]) -> dict[str, list[Example]]:
    """The rows of each split in `names`, about a tenth each, and the rest under "train".

    In a file so small that none falls to a split, that split borrows the training question with the lowest hash.
    """
    parts: dict[str, list[Example]] = {name: [] for name in ("train", *names)}
    for row in rows:
        name = split_of(row.question)
        parts[name if name in names else "train"].append(row)

    for name in names:
        if parts[name]:
            continue
        if len({key(row.question) for row in parts["train"]}) < FEWEST_TO_LEND:
            raise InputError(
                f"there are too few rows to split: none falls to {name}. "
                "Add rows, or give a folder of train, valid and test files"
            )
        parts[name] = [min(parts["train"], key=lambda row: hash_of(row.question))]
        parts["train"] = without(parts["train"], parts[name])
        say(f"So few rows leave none for {name}, which borrows one from training. A score on it says little.")
    return parts


def split(rows: Sequence[Example]) -> Splits:
    """About 80/10/10."""
    if IN_FORMAT_1.get():
        return shuffled_split(rows)
    parts = set_aside(rows, ["valid", "test"])
    return parts["train"], parts["valid"], parts["test"]


def validation_rows(train: Sequence[Example], test: Sequence[Example]) -> list[Example]:
    """Training rows to validate on, for a data set whose own validation rows are all in test."""
    candidates = without(train, test)
    if IN_FORMAT_1.get():
        _, valid = hold_out(candidates, shuffled_count(train))
        return valid
    return set_aside(candidates, ["valid"])["valid"]


def without(rows: Sequence[Example], others: Sequence[Example]) -> list[Example]:
    taken = {key(row.question) for row in others}
    return [row for row in rows if key(row.question) not in taken]


# A shuffle gives exact sizes, but any edit moves every row. It suits files that never change.


def hold_out(rows: Sequence[Example], count: int) -> tuple[list[Example], list[Example]]:
    """(the rest, `count` rows). The seed is fixed, so that every run sees the same rows."""
    if not 0 < count < len(rows):
        raise InputError(f"{len(rows)} rows are too few to split; give 10, or a folder of train, valid and test files")
    order = random.Random(0).sample(range(len(rows)), len(rows))
    rest = [rows[i] for i in sorted(order[count:])]
    chosen = [rows[i] for i in order[:count]]
    return rest, chosen


def shuffled_split(rows: Sequence[Example]) -> Splits:
    """Exactly 80/10/10."""
    rest, test = hold_out(rows, len(rows) // 10)
    train, valid = hold_out(rest, len(test))
    return train, valid, test


def shuffled_count(train: Sequence[Example]) -> int:
    """How many training rows a shuffle holds out in place of a missing split."""
    return min(len(train) // 10, MOST_SHUFFLED_OUT)
