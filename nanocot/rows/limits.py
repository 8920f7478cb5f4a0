"""How long a row may be, and how long the model may write."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nanocot.process import InputError, say
from nanocot.rows.examples import Example, at_hand
from nanocot.rows.tokenizer import Tokenizer

LONGEST_DIALOGUE = 1024  # tokens
LONGEST_TOKEN = 128  # characters. A text that is longer than so many a token need not be encoded to be too long


@dataclass
class Limits:
    """Lengths in tokens: the longest row, where a dialogue is cut, and when decoding gives up."""

    row: int
    question: int
    chain: int
    answer: int


def length_of(text: str, tokenizer: Tokenizer, most: int) -> int:
    """In tokens. Past `most`, it may be too low."""
    return len(tokenizer.encode(text[: (most + 1) * LONGEST_TOKEN]))


def longest_chain(row: Example) -> str:
    chains = row.chains if isinstance(row.chains, list) else row.chains[:1]
    texts = ["".join(step + "\n" for step in chain) for chain in chains]
    return max(texts, key=len, default="")


def longest_with_margin(texts: Iterable[str], tokenizer: Tokenizer, room: int) -> int:
    """A quarter more than the longest, of those that can be written at all."""
    candidates = heapq.nlargest(200, texts, key=len)
    lengths = [length_of(text, tokenizer, room) for text in candidates]
    longest = max((length for length in lengths if length <= room), default=0)
    return longest * 5 // 4 + 4


def enough_for_most(sizes: list[int], least: int) -> int:
    """The smallest size that 95% of them do not exceed."""
    return max(least, int(np.percentile(sizes or [0], 95, method="inverted_cdf")))


def measure(rows: Sequence[Example], tokenizer: Tokenizer, room: int, summaries: bool) -> Limits:
    """Limits from the longest training texts. `room` is the context, less what thoughts take."""
    rows = at_hand(rows)
    chain = longest_with_margin((longest_chain(row) for row in rows), tokenizer, room)
    answer = longest_with_margin((row.answer for row in rows), tokenizer, room)
    question = room
    if summaries:
        what_is_left = max(room - chain - answer, room // 4)
        question = min(what_is_left, LONGEST_DIALOGUE)
    return Limits(room, question, chain, answer)


def with_room_for_answers(limits: Limits, rows: Sequence[Example], tokenizer: Tokenizer) -> Limits:
    """So that no right answer to these rows is cut off. One limit holds for all, and tells nothing about any."""
    answers = (answer for row in rows for answer in row.answers)
    return replace(limits, answer=max(limits.answer, longest_with_margin(answers, tokenizer, limits.row)))


def with_room_for_chains(limits: Limits, rows: Sequence[Example], tokenizer: Tokenizer, summaries: bool) -> Limits:
    """The same for their chains. Where a question comes without one, its own length is the guess."""
    texts = [longest_chain(row) for row in rows]
    if not summaries:
        texts += [row.question for row in rows if not row.chains]
    return replace(limits, chain=max(limits.chain, longest_with_margin(texts, tokenizer, limits.row)))


def question_fits(row: Example, tokenizer: Tokenizer, room: int) -> bool:
    if len(row.question.encode()) <= room:  # a token is at least a byte, so most rows need no encoding
        return True
    return length_of(row.question, tokenizer, room) <= room


def row_fits(row: Example, tokenizer: Tokenizer, room: int, cut_to: int | None) -> bool:
    """With its longest chain and its answer. A dialogue is first cut to `cut_to` tokens."""
    rest = longest_chain(row) + " " + row.answer
    if len(row.question.encode()) + len(rest.encode()) <= room:
        return True
    question = length_of(row.question, tokenizer, room)
    if cut_to is not None:
        question = min(question, cut_to)
    return question + length_of(rest, tokenizer, room) <= room


def those_that_fit(
    name: str, rows: Sequence[Example], tokenizer: Tokenizer, room: int, cut_to: int | None
) -> Sequence[Example]:
    """Rows that are too long are left out, and counted. Those that are made on demand are alike, and must all fit."""
    kept = []
    too_long = []
    for row in at_hand(rows):
        if row_fits(row, tokenizer, room, cut_to):
            kept.append(row)
        elif isinstance(rows, list):
            too_long.append(row)
        else:
            raise no_room(f"the {name} rows are", room)
    if not too_long:
        return rows
    if not kept:
        raise no_room(f"every {name} row is", room)
    first = f", the first at {too_long[0].source}" if too_long[0].source else ""
    say(f"Left out {len(too_long):,} of {len(rows):,} {name} rows that are longer than {room:,} tokens{first}.")
    return kept


def no_room(subject: str, room: int) -> InputError:
    return InputError(f"{subject} longer than the {max(room, 0):,} tokens that the model's context leaves")


def count_shortened(name: str, rows: Sequence[Example], tokenizer: Tokenizer, limits: Limits) -> None:
    shortened = [row for row in at_hand(rows) if not question_fits(row, tokenizer, limits.question)]
    if shortened:
        kept = f"their first {limits.question} tokens"
        say(f"Shortened {len(shortened):,} {name} dialogues to {kept}; no summary is cut.")
