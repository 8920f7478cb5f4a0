"""How long a row may be, and how long the model may write."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nanocot.process import InputError, say
from nanocot.rows.examples import Example, at_hand
from nanocot.rows.tokenizer import Tokenizer

LONGEST_DIALOGUE = 1024  # tokens


@dataclass
class Limits:
    """Lengths in tokens: the longest row, where a dialogue is cut, and when decoding gives up."""

    row: int
    question: int
    chain: int
    answer: int


def longest_chain(row: Example) -> str:
    chains = row.chains if isinstance(row.chains, list) else row.chains[:1]
    texts = ["".join(step + "\n" for step in chain) for chain in chains]
    return max(texts, key=len, default="")


def longest_with_margin(texts: Iterable[str], tokenizer: Tokenizer) -> int:
    candidates = heapq.nlargest(200, texts, key=len)
    longest = max(len(tokenizer.encode(text)) for text in candidates)
    return longest * 5 // 4 + 4


def measure(rows: Sequence[Example], tokenizer: Tokenizer, room: int, summaries: bool) -> Limits:
    """Limits from the longest training texts. `room` is the context, less what thoughts take."""
    rows = at_hand(rows)
    chain = longest_with_margin((longest_chain(row) for row in rows), tokenizer)
    answer = longest_with_margin((row.answer for row in rows), tokenizer)
    question = room
    if summaries:
        what_is_left = max(room - chain - answer, room // 4)
        question = min(what_is_left, LONGEST_DIALOGUE)
    return Limits(room, question, chain, answer)


def check_lengths(name: str, rows: Sequence[Example], tokenizer: Tokenizer, limits: Limits, cut: bool) -> None:
    """Refuse rows that do not fit in the model's context. If they may be `cut`, count those whose question will be."""
    shortened = 0
    for row in at_hand(rows):
        rest = longest_chain(row) + " " + row.answer
        question_bytes = len(row.question.encode())
        if question_bytes <= limits.question and question_bytes + len(rest.encode()) <= limits.row:
            continue  # a token is at least a byte, so most rows need no encoding
        question = len(tokenizer.encode(row.question))
        if cut and question > limits.question:
            shortened += 1
            question = limits.question
        length = question + len(tokenizer.encode(rest))
        if length > limits.row:
            source = row.source or "a row"
            raise InputError(f"{source} takes {length} tokens, and the model's context leaves {limits.row}")
    if shortened:
        say(f"Shortened {shortened:,} {name} dialogues to their first {limits.question} tokens; no summary is cut.")
