"""What the generated tasks share: rows that are made when they are asked for, and the tiny model's curriculum."""

import math
from collections.abc import Callable, Sequence
from typing import Any

HELD_OUT = 1000  # rows in each of validation and test
EMBEDDING_SIZE = 0.2  # of the tiny model's, as it starts. A larger thought drowns its position
MOST_ROWS = 10_000_000
MOST_ENTRIES = 2**30  # in all questions together; each takes a byte or two of memory


class OnDemand(Sequence):
    """A list whose items are made when they are asked for."""

    def __init__(self, length: int, make: Callable[[int], Any]):
        self.indices = range(length)
        self.make = make

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, i: Any) -> Any:
        if isinstance(i, slice):
            return [self.make(j) for j in self.indices[i]]
        return self.make(self.indices[i])


def three_splits(questions: Any, example: Callable) -> tuple[OnDemand, OnDemand, OnDemand]:
    """Training, validation and test rows, from an array that holds the test questions first and validation's next."""

    def rows(part: Any) -> OnDemand:
        return OnDemand(len(part), lambda i: example(part[i]))

    return rows(questions[2 * HELD_OUT :]), rows(questions[HELD_OUT : 2 * HELD_OUT]), rows(questions[:HELD_OUT])


def most_training_rows(entries: int) -> int:
    """Of so many entries each."""
    return min(MOST_ROWS, MOST_ENTRIES // entries)


def is_tiny_recipe(config: Any) -> bool:
    """Whether the run is the one that a task's own steps, rates and curriculum were tuned for."""
    return not config.preset and getattr(config, "model", None) in (None, "tiny")


def steps_for_thoughts(chain_tokens: int) -> int:
    """On HOPS. Each token is a stage of a curriculum, and CODI's first plateau is no shorter for a short chain."""
    return max(600 + 200 * chain_tokens, 2000)


def curriculum_defaults(config: Any, chain_steps: int, chain_tokens: int, thoughts_per_step: int) -> dict[str, Any]:
    """Coconut's and Implicit CoT's: enough stages to replace the whole chain, a token or a step at a time."""
    asked_for = getattr(config, "curriculum", None)
    fine = asked_for == "fine" or (asked_for is None and is_tiny_recipe(config))
    if not fine:
        return {"curriculum": "published", "stages": chain_steps, "thoughts_per_step": thoughts_per_step}
    tokens_a_stage = getattr(config, "step_tokens", None) or 1
    return {
        "curriculum": "fine",
        "step_tokens": tokens_a_stage,
        "thoughts_per_step": tokens_a_stage,
        "stages": math.ceil(chain_tokens / tokens_a_stage),
        "reset": "never",
    }
