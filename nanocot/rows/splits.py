"""Which rows are held out."""

import random
from collections.abc import Sequence

from nanocot.process import InputError
from nanocot.rows.examples import Example, key


def without(rows: Sequence[Example], others: Sequence[Example]) -> list[Example]:
    taken = {key(row.question) for row in others}
    return [row for row in rows if key(row.question) not in taken]


def hold_out(rows: Sequence[Example], count: int) -> tuple[list[Example], list[Example]]:
    """(the rest, `count` rows). The seed is fixed, so that every run sees the same split."""
    if not 0 < count < len(rows):
        raise InputError(f"{len(rows)} rows are too few to split; give 10, or a folder of train, valid and test files")
    order = random.Random(0).sample(range(len(rows)), len(rows))
    return [rows[i] for i in sorted(order[count:])], [rows[i] for i in order[:count]]


def split(rows: Sequence[Example]) -> tuple[list[Example], list[Example], list[Example]]:
    """80/10/10."""
    rest, test = hold_out(rows, len(rows) // 10)
    return *hold_out(rest, len(test)), test
