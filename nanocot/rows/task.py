"""A data set: three splits that share no question, and the settings that suit it."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nanocot.models.hub import GPT2
from nanocot.process import say
from nanocot.rows.examples import Example
from nanocot.rows.splits import validation_rows, without


@dataclass
class Task:
    train: Sequence[Example]
    valid: Sequence[Example]
    test: Sequence[Example]
    summaries: bool = False  # scored by ROUGE, and not by exact match
    defaults: dict[str, Any] = field(default_factory=lambda: {"model": GPT2})  # settings that suit this data
    preset: dict[str, Any] = field(default_factory=dict)  # those that --preset asked for: only a flag overrules them
    # For --easing: an easier form of training row i, at an ease from 0 to 1. It must never be a held-out question.
    easier_row: Callable[[int, float, np.random.Generator], Example] | None = None
    defaults_by_method: dict[str, dict[str, Any]] = field(default_factory=dict)  # exceptions; "icot" for train_icot.py
    recipe: Callable[[str, dict[str, Any]], dict[str, Any]] | None = None  # more of the preset, by method and settings

    def __post_init__(self) -> None:
        """No held-out question is trained on, and no test question chooses weights, whatever its case and spacing."""
        if not isinstance(self.train, list):  # rows made on demand are distinct by construction
            return
        valid = without(self.valid, self.test)
        if len(valid) < len(self.valid):
            say(f"Removed {len(self.valid) - len(valid):,} validation rows whose question is in test.")
        if not valid:
            valid = validation_rows(self.train, self.test)
        self.valid = valid

        train = without(self.train, [*self.valid, *self.test])
        say(f"Removed {len(self.train) - len(train):,} training rows whose question is in validation or test.")
        self.train = train

    def sample(self, count: int) -> Sequence[Example]:
        """Up to `count` training rows that stand for all, even in a file that is sorted. Always the same ones."""
        if not isinstance(self.train, list):  # rows made on demand come in no order
            return self.train[: min(count, 1000)]
        return random.Random(0).sample(self.train, min(count, len(self.train)))
