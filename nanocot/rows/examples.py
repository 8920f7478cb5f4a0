"""What every data set yields: a question, its chains and its answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class Example:
    question: str  # or a dialogue
    chains: Sequence[list[str]]  # each a list of steps. A chain may be empty; a row without any has none to learn from
    answer: str  # or its summary
    source: str = ""  # file and row, for error messages
    other_answers: Sequence[str] = ()  # further references, which score as well as `answer` does
    unused: dict[str, Any] = field(default_factory=dict)  # the row's other fields, such as an id

    @property
    def answers(self) -> list[str]:
        return [self.answer, *self.other_answers]


def key(question: str) -> str:
    """Two questions are the same if they differ only in case and spacing."""
    return " ".join(question.casefold().split())


def at_hand(rows: Sequence[Example]) -> Sequence[Example]:
    """For statistics and checks: all rows if they are in memory, or a sample of those that are made on demand."""
    return rows if isinstance(rows, list) else rows[:1000]
