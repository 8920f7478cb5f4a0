"""MATMUL: multiply k small matrices. Depth is k, and every way to bracket the product is a valid chain.

    python data_matmul.py --k 4                          # see a few rows
    python data_matmul.py --k 4 --preset paper --out DIR # write them all

    question  A=[[1,0],[-1,1]] B=[[0,1],[1,1]] C=[[1,1],[0,-1]]
    chains    AB=[[0,1],[1,0]]   or   BC=[[0,-1],[1,0]]       the final product is left out: it is the answer
    answer    [[0,-1],[1,1]]

Only the factors are stored. Text, products and chains are made when a row is asked for.
"""

import math
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np

from nanocot.process import InputError, say
from nanocot.rows.examples import Example
from nanocot.rows.task import Task
from nanocot.rows.tokenizer import Tokenizer

HELD_OUT = 1000  # rows in each of validation and test
PAPER = {"model": "gpt2", "lora_rank": 128, "lora_alpha": 32, "lora_dropout": 0.1, "batch_size": 128,  # the paper's
         "thoughts": 6, "thoughts_per_step": 2,  # CODI's and Coconut's
         "epochs": 10, "lr": 8e-4, "weight_decay": 0.1, "clip": 2.0}  # CODI's, on Llama  # fmt: skip


class OnDemand(Sequence):
    """A list whose items are made when they are asked for."""

    def __init__(self, length: int, make: Callable[[int], Any]):
        self.indices, self.make = range(length), make

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, i: Any) -> Any:
        return [self.make(j) for j in self.indices[i]] if isinstance(i, slice) else self.make(self.indices[i])


@cache
def bracketings(factors: int) -> int:
    return math.comb(2 * factors - 2, factors - 1) // factors  # a Catalan number


@cache
def label(start: int, stop: int) -> str:
    """The name of the product of factors start..stop-1. After Z come A1, B1, ..."""
    return "".join(chr(ord("A") + i % 26) + str(i // 26 or "") for i in range(start, stop))


def text(matrix: np.ndarray) -> str:
    return str(matrix.tolist()).replace(" ", "")


def chain(factors: np.ndarray, rank: int) -> list[str]:
    """The steps of bracketing number `rank`, found without listing the others. Number 0 goes from left to right."""
    steps = []

    def multiply(start: int, stop: int, rank: int) -> np.ndarray:
        if stop - start == 1:
            return factors[start]
        middle = stop - 1
        while rank >= (count := bracketings(middle - start) * bracketings(stop - middle)):
            middle, rank = middle - 1, rank - count
        left, right = divmod(rank, bracketings(stop - middle))
        product = multiply(start, middle, left) @ multiply(middle, stop, right)
        steps.append(f"{label(start, stop)}={text(product)}")
        return product

    multiply(0, len(factors), rank)
    return steps[:-1]


def example(factors: np.ndarray) -> Example:
    """The row for [k, n, n] factors."""
    factors, count = factors.astype(object), bracketings(len(factors))  # Python's integers cannot overflow
    length = min(count, sys.maxsize)  # no list is longer, so past k = 36 the chains are an evenly spaced choice
    question = " ".join(f"{label(i, i + 1)}={text(factor)}" for i, factor in enumerate(factors))
    chains = OnDemand(length, lambda i: chain(factors, i * count // length))
    return Example(question, chains, text(reduce(np.matmul, factors)))


def draw(k: int, n: int, max_entry: int, train_size: int | None) -> np.ndarray:
    """Distinct questions, [rows, k, n, n]: test, validation, then training. The first two ignore `train_size`."""
    rng, base, size = np.random.default_rng(0), 2 * max_entry + 1, k * n * n
    digits = min(size, int(62 / math.log2(base)))  # a question's first entries are the digits of a distinct number
    spare = base**digits - 2 * HELD_OUT
    train_size = train_size or max(min(400_000, spare), 1)
    if train_size > spare:
        raise InputError(f"--k {k} --n {n} --max-entry {max_entry} has only {base**digits:,} questions: too few for "
                         f"{train_size:,} training rows and {2 * HELD_OUT:,} held out")  # fmt: skip
    held_out = rng.choice(base**digits, 2 * HELD_OUT, replace=False)
    others = np.random.default_rng(1).choice(base**digits, train_size + 2 * HELD_OUT, replace=False)
    codes = np.concatenate([held_out, others[~np.isin(others, held_out)][:train_size]])
    entries = rng.integers(base, size=(len(codes), size), dtype=np.min_scalar_type(-2 * base))
    for i in range(digits):
        codes, entries[:, i] = np.divmod(codes, base)
    return (entries - max_entry).reshape(-1, k, n, n)


def tiny_tokenizer(k: int, n: int, max_entry: int) -> Tokenizer:
    """One token for a label or a number, and none for brackets and commas. Where products can pass 99, a number is its
    first digit and then a token for each further digit."""
    bound = n ** (k - 1) * max_entry**k
    words = ["####", "<eos>", *(label(i, j) for i in range(k) for j in range(i + 1, k + 1))]
    digits = [*map(str, range(-9, 10)), *(f"_{digit}" for digit in range(10))]
    words += map(str, range(-bound, bound + 1)) if bound <= 99 else digits
    ids = {word: i for i, word in enumerate(words)}

    def encode(string: str) -> list[int]:
        if bound > 99:
            string = re.sub(r"\b\d+", lambda number: " _".join(number[0]), string)
        try:
            return [ids[word] for word in re.findall(r"[^][,=\s]+", string)]
        except KeyError as error:
            raise InputError(f"this model knows MATMUL up to k={k} and entries to {max_entry}, not {error}") from None

    def decode(tokens: list[int]) -> str:
        spaced = " ".join(words[token] for token in tokens).replace(" _", "")
        matrix = rf"(?<!\S)-?\d+(?: -?\d+){{{n * n - 1}}}(?!\S)"
        bracketed = re.sub(matrix, lambda m: text(np.array([*map(int, m[0].split())], object).reshape(n, n)), spaced)
        return re.sub(r"(?<=\w) (?=\[)", "=", bracketed)

    return Tokenizer(encode, decode, len(words), sep=0, eos=1)


def load(args: Namespace) -> Task:
    max_entry = args.max_entry or (9 if args.preset else 1)
    factors = draw(args.k, args.n, max_entry, args.train_size)
    rows = OnDemand(len(factors), lambda i: example(factors[i]))
    train = OnDemand(len(factors) - 2 * HELD_OUT, lambda i: rows[2 * HELD_OUT + i])
    # Ours: a stage for each step, and CODI's <bot> and thoughts take just the places of the chain's tokens.
    defaults = {"model": "tiny", "max_entry": max_entry, "stages": max(args.k - 2, 1),
                "thoughts_per_step": args.n**2, "thoughts": max(args.k - 2, 1) * (args.n**2 + 1) - 1}  # fmt: skip
    if not args.preset:
        say(f"A scaled-down setting (entries -{max_entry}..{max_entry}); for the paper's, add --preset paper.")
    defaults |= PAPER if args.preset else {}
    return Task(train, rows[HELD_OUT : 2 * HELD_OUT], rows[:HELD_OUT], defaults=defaults)


if __name__ == "__main__":
    from nanocot.runs.show_data import show_data

    show_data("matmul")
