"""From examples to batches of tokens: which rows a step trains on, how they are encoded, and how long they may be."""

import heapq
import math
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from model import Tokens
from nanocot.process import RANK, WORLD, InputError, say
from nanocot.rows.examples import Example, at_hand
from nanocot.rows.tokenizer import Tokenizer
from nanocot.rows.values import NUMBER, parse


@dataclass
class Batch:
    question: Tokens
    steps: list[Tokens]  # one chain for each row, step by step
    answer: Tokens  # begins with ####
    texts: list[tuple[list[str], str]]  # each row's steps and answer, before they were encoded
    choices: list[int]  # which of its chains each row has
    part_of: "Batch | None" = None
    rows: Sequence[int] = ()  # which rows of that batch these are

    def __len__(self) -> int:
        return len(self.question)

    @cached_property
    def chain(self) -> Tokens:
        return [[token for step in steps for token in step] for steps in self.steps]

    @property
    def whole(self) -> "Batch":
        """The batch of one optimiser step, over all micro-batches and processes. Losses are means over it."""
        return self.part_of or self

    def without_chain(self) -> "Batch":
        return replace(self, steps=[[] for _ in self.steps])

    def without_giveaway(self) -> "Batch":
        """Drop a last step that states the answer. A teacher would just copy it, and hold nothing worth aligning to."""
        pairs = zip(self.steps, self.texts, strict=True)
        return replace(self, steps=[steps[:-1] if gives_away(*texts) else steps for steps, texts in pairs])

    def parts(self, size: int) -> Iterator["Batch"]:
        """This process's share in micro-batches. Rows of like length go together, so that attention pads little."""
        mine = sorted(range(len(self)), key=lambda i: len(self.question[i]))[RANK::WORLD]
        for start in range(0, len(mine), size):
            rows = mine[start : start + size]
            columns: list[Sequence] = [self.question, self.steps, self.answer, self.texts, self.choices]
            question, steps, answer, texts, choices = ([column[i] for i in rows] for column in columns)
            yield Batch(question, steps, answer, texts, choices, self, rows)


def gives_away(steps: list[str], answer: str) -> bool:
    """The last step's last number is the answer, or its last words are. A matrix that equals the answer is chance."""
    if not steps or isinstance(value := parse(answer), list):
        return False
    if isinstance(value, str):
        return re.search(rf"(?<!\w){re.escape(answer.rstrip('.'))}\W*$", steps[-1]) is not None
    last = NUMBER.findall(steps[-1])[-1:]
    return any(parse(number) == value and ("/" in answer or "/" not in number) for number in last)  # 50/2 is not yet 25


@dataclass
class Limits:
    """Lengths in tokens: the longest row, where a dialogue is cut, and when decoding gives up."""

    row: int
    question: int
    chain: int
    answer: int


def encode(rows: Sequence[Example], tokenizer: Tokenizer, limits: Limits, draw: random.Random | None = None) -> Batch:
    """Each row with its first chain, or a drawn one. Pieces are encoded apart, so no boundary is searched for."""
    choices = [draw.randrange(len(row.chains)) if draw and row.chains else 0 for row in rows]
    chains = [row.chains[i] if row.chains else [] for row, i in zip(rows, choices, strict=True)]
    whole, most = (tokenizer.encode(row.question + "\n") for row in rows), limits.question
    questions = [tokenizer.prefix + (q[:most] + tokenizer.encode("\n") if len(q) > most + 1 else q) for q in whole]
    steps = [[tokenizer.encode(step + "\n") for step in chain] for chain in chains]
    answers = [[tokenizer.sep, *tokenizer.encode(" " + row.answer)] for row in rows]
    texts = [(chain, row.answer) for chain, row in zip(chains, rows, strict=True)]
    return Batch(questions, steps, answers, texts, choices)


@lru_cache(maxsize=1)
def shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def rows_of_step(rows: Sequence[Example], size: int, seed: int, step: int) -> list[Example]:
    """A function of the seed and the step alone, so that a resumed run has nothing to replay."""
    epoch, index = divmod(step, math.ceil(len(rows) / size))
    return [rows[i] for i in shuffled(len(rows), seed, epoch)[index * size : (index + 1) * size]]


def longest_chain(row: Example) -> str:
    chains = row.chains if isinstance(row.chains, list) else row.chains[:1]
    return max(("".join(step + "\n" for step in chain) for chain in chains), key=len, default="")


def measure(rows: Sequence[Example], tokenizer: Tokenizer, room: int, summaries: bool) -> Limits:
    """Limits from the longest training texts, with a margin. `room` is the context, less what thoughts take."""
    chains, answers = map(longest_chain, at_hand(rows)), (row.answer for row in at_hand(rows))
    longest = (heapq.nlargest(200, texts, key=len) for texts in (chains, answers))
    chain, answer = (max(len(tokenizer.encode(text)) for text in texts) * 5 // 4 + 4 for texts in longest)
    return Limits(room, min(max(room - chain - answer, room // 4), 1024) if summaries else room, chain, answer)


def check_lengths(name: str, rows: Sequence[Example], tokenizer: Tokenizer, limits: Limits, cut: bool) -> None:
    """Refuse rows that do not fit in the model's context. If they may be `cut`, count those whose question will be."""
    shortened, room = 0, limits.row
    for row in at_hand(rows):
        rest = longest_chain(row) + " " + row.answer
        if len(row.question.encode()) <= limits.question and len((row.question + rest).encode()) <= room:
            continue  # a token is at least a byte, so most rows need no encoding
        question = len(tokenizer.encode(row.question))
        shortened += question > limits.question
        length = (min(question, limits.question) if cut else question) + len(tokenizer.encode(rest))
        if length > room:
            raise InputError(f"{row.source or 'a row'} takes {length} tokens, and the model's context leaves {room}")
    if shortened:
        say(f"Shortened {shortened:,} {name} dialogues to their first {limits.question} tokens; no summary is cut.")
