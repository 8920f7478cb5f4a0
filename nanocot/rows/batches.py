"""From examples to batches of tokens: which rows a step trains on, and how they are encoded."""

import math
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from nanocot.model import Questions, Tokens
from nanocot.process import RANK, WORLD
from nanocot.rows.examples import Example
from nanocot.rows.limits import LONGEST_TOKEN, Limits
from nanocot.rows.tokenizer import Tokenizer
from nanocot.rows.values import NUMBER, parse


@dataclass
class Batch:
    question: Tokens
    steps: list[Tokens]  # one chain for each row, step by step
    answer: Tokens  # begins with ####
    lead_in: list[int]  # how many tokens after #### hold only a space or an opening bracket
    texts: list[tuple[list[str], str]]  # each row's steps and answer, before they were encoded
    choices: list[int]  # which of its chains each row has
    all_chains: Sequence[Tokens] = ()  # for a method that reads many at once: each row's chains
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

    def with_steps(self, steps: list[Tokens]) -> "Batch":
        return replace(self, steps=steps)

    def with_chain(self, chain: Tokens) -> "Batch":
        """Each row's chain is replaced, and is then a single step."""
        return self.with_steps([[tokens] for tokens in chain])

    def without_chain(self) -> "Batch":
        return self.with_steps([[] for _ in self.steps])

    def without_last_step(self, when: str = "giveaway") -> "Batch":
        """Drop each chain's last step: "always", or where it is a "giveaway", one that states the answer."""
        kept = []
        for steps, (step_texts, answer) in zip(self.steps, self.texts, strict=True):
            dropped = when == "always" or gives_away(step_texts, answer)
            kept.append(steps[:-1] if dropped else steps)
        return self.with_steps(kept)

    def parts(self, size: int) -> Iterator["Batch"]:
        """This process's share in micro-batches. Rows of like length go together, so that attention pads little."""
        by_length = sorted(range(len(self)), key=lambda i: len(self.question[i]))
        mine = by_length[RANK::WORLD]
        for start in range(0, len(mine), size):
            rows = mine[start : start + size]
            yield Batch(
                question=Questions(self.question[i] for i in rows),
                steps=[self.steps[i] for i in rows],
                answer=[self.answer[i] for i in rows],
                lead_in=[self.lead_in[i] for i in rows],
                texts=[self.texts[i] for i in rows],
                choices=[self.choices[i] for i in rows],
                all_chains=[self.all_chains[i] for i in rows] if self.all_chains else (),
                part_of=self,
                rows=rows,
            )


def gives_away(steps: list[str], answer: str) -> bool:
    """The last step's last number is the answer, or its last words are. A matrix that equals the answer is chance."""
    value = parse(answer)
    if not steps or isinstance(value, list):
        return False
    if isinstance(value, str):
        return ends_with_words(steps[-1], answer.rstrip("."))

    numbers = NUMBER.findall(steps[-1])
    if not numbers:
        return False
    still_to_divide = is_fraction(numbers[-1]) and not is_fraction(answer)  # 50/2 is not yet 25
    return parse(numbers[-1]) == value and not still_to_divide


def is_fraction(number: str) -> bool:
    return "/" in number or "frac" in number


def ends_with_words(text: str, words: str) -> bool:
    """As whole words, with nothing but punctuation after them."""
    start = text.rfind(words)
    if start < 0:
        return False
    before = text[max(start - 1, 0) : start]
    after = text[start + len(words) :]
    return not re.search(r"\w", before + after)


def encode(rows: Sequence[Example], tokenizer: Tokenizer, limits: Limits, draw: random.Random | None = None) -> Batch:
    """Each row with its first chain, or a drawn one. Pieces are encoded apart, so no boundary is searched for."""
    batch = Batch(Questions(), [], [], [], [], [])
    for row in rows:
        choice = draw.randrange(len(row.chains)) if draw and row.chains else 0
        chain = row.chains[choice] if row.chains else []
        batch.question.append(encode_question(row.question, tokenizer, limits.question))
        batch.steps.append([tokenizer.encode(step + "\n") for step in chain])
        answer = tokenizer.encode(" " + row.answer)
        batch.answer.append([tokenizer.sep, *answer])
        batch.lead_in.append(count_lead_in(answer, tokenizer))
        batch.texts.append((chain, row.answer))
        batch.choices.append(choice)
    return batch


def count_lead_in(answer: list[int], tokenizer: Tokenizer) -> int:
    """An answer's last token is a real one, whatever it holds."""
    count = 0
    while count < len(answer) - 1 and tokenizer.is_lead_in(answer[count]):
        count += 1
    return count


def encode_question(question: str, tokenizer: Tokenizer, most: int) -> list[int]:
    """It ends with a newline, also where it is cut to `most` tokens."""
    tokens = tokenizer.encode(question[: (most + 2) * LONGEST_TOKEN] + "\n")
    if len(tokens) > most + 1:
        tokens = tokens[:most] + tokenizer.encode("\n")
    return tokenizer.prefix + tokens


@lru_cache(maxsize=4)
def shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def rows_of_step(count: int, size: int, seed: int, step: int) -> list[int]:
    """Which of `count` rows. A function of the seed and the step alone, so that a resumed run has nothing to replay."""
    steps_per_epoch = math.ceil(count / size)
    epoch, index = divmod(step, steps_per_epoch)
    return shuffled(count, seed, epoch)[index * size : (index + 1) * size].tolist()


def encode_chains(row: Example, tokenizer: Tokenizer, most: int, draw: random.Random) -> Tokens:
    """All of a row's chains, or a sample of `most` of them."""
    chosen: Sequence[int] = range(len(row.chains))
    if len(chosen) > most:
        chosen = draw.sample(chosen, most)
    return [[token for step in row.chains[i] for token in tokenizer.encode(step + "\n")] for i in chosen]
