"""A data set: three splits that share no question."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nanocot.process import say
from nanocot.rows.examples import Example
from nanocot.rows.splits import hold_out, without


@dataclass
class Task:
    train: Sequence[Example]
    valid: Sequence[Example]
    test: Sequence[Example]
    summaries: bool = False  # scored by ROUGE, and not by exact match
    defaults: dict = field(default_factory=lambda: {"model": "gpt2"})  # the flags' values that suit this data

    def __post_init__(self) -> None:
        """No held-out question is trained on, and no test question chooses weights, whatever its case and spacing."""
        if isinstance(self.train, list):  # rows made on demand are distinct by construction
            valid = without(self.valid, self.test)
            if len(valid) < len(self.valid):
                say(f"Removed {len(self.valid) - len(valid):,} validation rows whose question is in test.")
            self.valid = valid or hold_out(without(self.train, self.test), min(len(self.train) // 10, 500))[1]
            train = without(self.train, [*self.valid, *self.test])
            say(f"Removed {len(self.train) - len(train):,} training rows whose question is in validation or test.")
            self.train = train
