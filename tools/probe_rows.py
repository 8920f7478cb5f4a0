"""What the probes take from a row: its chains one at a time, and the numbers that its steps work out."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from nanocot import Example
from nanocot.rows.values import NUMBER, parse

MOST_CHAINS = 14  # of one question: all of MATMUL's, up to k = 5
LARGEST_ENTRY = 1e100  # of a matrix. The regression squares it, and has to stay finite


def with_chain(rows: Sequence[Example], index: int) -> list[Example]:
    """The rows that have such a chain, each with no other."""
    return [replace(row, chains=[row.chains[index]]) for row in rows if index < len(row.chains)]


def with_distinct_chains(rows: Sequence[Example], count: int) -> list[Example]:
    """The rows that have `count` chains to begin with, no two of them alike."""
    return [row for row in rows if len({tuple(chain) for chain in row.chains[:count]}) == count]


def label_of(chain: list[str]) -> str:
    """What its first steps work out, such as "AB CD"."""
    left_sides = [step.partition("=")[0] for step in chain[:3]]
    return " ".join(side[:12] for side in left_sides)


def is_zero(answer: str) -> bool:
    """Whether it is 0, or a matrix of zeros."""
    return not answer.strip("[],0")


def values(row: Example) -> dict[str, list[float]]:
    """The entries of each intermediate product; or, in text, each step's last number on a log-like scale."""
    steps = []
    for chain in row.chains[:MOST_CHAINS]:
        steps += [(f"step {number}", step) for number, step in enumerate(chain, 1)]
    steps.append(("answer", f"answer={row.answer}"))

    found = {}
    for place, step in steps:
        product, _, text = step.rpartition("=")
        matrix = parse(text)
        if isinstance(matrix, list):
            entries = entries_of(matrix)
            if entries and all(abs(entry) < LARGEST_ENTRY for entry in entries):
                found[product] = [float(entry) for entry in entries]
        elif place not in found:
            number = last_number(step)
            if number is not None:
                found[place] = [log_like(number)]
    return found


def entries_of(matrix: list) -> list[float]:
    entries = []
    for item in matrix:
        if isinstance(item, list):
            entries += entries_of(item)
        elif isinstance(item, int | float):
            entries.append(item)
    return entries


def last_number(step: str) -> Fraction | None:
    numbers = NUMBER.findall(step)
    value = parse(numbers[-1]) if numbers else None
    return value if isinstance(value, Fraction) else None


def log_like(number: Fraction) -> float:
    """arcsinh, also of a number that is too large for a float. There it is log(2x)."""
    if abs(number) <= sys.float_info.max:
        return float(np.arcsinh(float(number)))
    size = math.log(2 * abs(int(number)))
    return size if number > 0 else -size
