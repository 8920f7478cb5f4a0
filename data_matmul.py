"""MATMUL: multiply k small matrices. Depth is k, and every way to bracket the product is a valid chain.

    python data_matmul.py --k 4                          # see a few rows
    python data_matmul.py --k 4 --preset paper --out DIR # write them all

    question  A=[[1,0],[-1,1]] B=[[0,1],[1,1]] C=[[1,1],[0,-1]]
    chains    AB=[[0,1],[1,0]]   or   BC=[[0,-1],[1,0]]       the final product is left out: it is the answer
    answer    [[0,-1],[1,1]]

The signs make MATMUL a parity problem, on which a tiny model can sit for thousands of steps. So its first rows are
eased: most entries lose their sign, and then fewer and fewer do. --easing 0 shows the plateau.

Only the factors are stored. Text, products and chains are made when a row is asked for.
"""

import math
import re
import sys
from functools import cache, lru_cache, reduce
from typing import Any

import numpy as np

from nanocot import DataSettings, Example, InputError, Task, Tokenizer, say, show_data
from nanocot.models.hub import GPT2
from nanocot.rows.generated import (
    EMBEDDING_SIZE,
    HELD_OUT,
    OnDemand,
    curriculum_defaults,
    is_tiny_recipe,
    most_training_rows,
    three_splits,
)

TRAIN_SIZE = 400_000
MOST_IN_A_QUESTION = 2**14  # entries
MOST_UNSIGNED = 0.8  # the chance that an entry of the easiest rows loses its sign
PAPER = {
    # The paper's:
    "model": GPT2,
    "lora_rank": 128,
    "lora_alpha": 32,
    "lora_dropout": 0.1,
    "batch_size": 128,
    # CODI's and Coconut's:
    "thoughts": 6,
    "thoughts_per_step": 2,
    # CODI's, on Llama:
    "epochs": 10,
    "lr": 8e-4,
    "weight_decay": 0.1,
    "clip": 2.0,
}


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
        for middle in range(stop - 1, start, -1):  # where the outermost product divides the factors
            count = bracketings(middle - start) * bracketings(stop - middle)
            if rank < count:
                break
            rank -= count
        left_rank, right_rank = divmod(rank, bracketings(stop - middle))
        product = multiply(start, middle, left_rank) @ multiply(middle, stop, right_rank)
        steps.append(f"{label(start, stop)}={text(product)}")
        return product

    multiply(0, len(factors), rank)
    return steps[:-1]


def example(factors: np.ndarray) -> Example:
    """The row for [k, n, n] factors."""
    factors = factors.astype(object)  # Python's integers cannot overflow
    question = " ".join(f"{label(i, i + 1)}={text(factor)}" for i, factor in enumerate(factors))
    count = bracketings(len(factors))
    listed = min(count, sys.maxsize)  # no list is longer, so past k = 36 the chains are an evenly spaced choice
    chains = OnDemand(listed, lambda i: chain(factors, i * count // listed))
    return Example(question, chains, text(reduce(np.matmul, factors)))


def draw(k: int, n: int, max_entry: int, train_size: int | None) -> np.ndarray:
    """Distinct questions, [rows, k, n, n]: test, validation, then training. The first two ignore `train_size`.

    Each question has a code of its own, whose digits are its first entries. Any further entries are drawn freely.
    """
    base = 2 * max_entry + 1
    size = k * n * n
    digits = min(size, int(62 / math.log2(base)))  # so that a code fits in 64 bits
    code_count = base**digits
    spare = code_count - 2 * HELD_OUT
    train_size = train_size or max(min(TRAIN_SIZE, spare), 1)
    if train_size > spare:
        raise InputError(
            f"--k {k} --n {n} --max-entry {max_entry} has only {code_count:,} questions: too few for "
            f"{train_size:,} training rows and {2 * HELD_OUT:,} held out"
        )
    check_size(size, train_size)

    rng = np.random.default_rng(0)
    held_out = rng.choice(code_count, 2 * HELD_OUT, replace=False)
    candidates = np.random.default_rng(1).choice(code_count, train_size + 2 * HELD_OUT, replace=False)
    training = candidates[~np.isin(candidates, held_out)][:train_size]
    codes = np.concatenate([held_out, training])

    entries = rng.integers(base, size=(len(codes), size), dtype=np.min_scalar_type(-2 * base))
    for i in range(digits):
        codes, entries[:, i] = np.divmod(codes, base)
    return (entries - max_entry).reshape(-1, k, n, n)


def check_size(entries: int, train_size: int) -> None:
    if entries > MOST_IN_A_QUESTION:
        raise InputError(f"--k and --n give a question {entries:,} entries, and the most is {MOST_IN_A_QUESTION:,}")
    most_rows = most_training_rows(entries)
    if train_size > most_rows:
        raise InputError(f"with this --k and --n, --train-size can be {most_rows:,} at most, and is {train_size:,}")


def with_fewer_signs(factors: np.ndarray, held_out: set[bytes], ease: float, rng: np.random.Generator) -> np.ndarray:
    """An easier question, from `ease` 0, the same, to 1. If that is a held-out one, the question stays as it was."""
    loses_sign = rng.random(factors.shape) < MOST_UNSIGNED * ease
    easier = np.where(loses_sign, np.abs(factors), factors)
    return factors if easier.tobytes() in held_out else easier


def tiny_budget(k: int) -> dict[str, Any]:
    """Each further matrix adds five stages to a curriculum."""
    if k <= 3:
        return {"steps": 600, "easing": 0.3, "warm_up": 0.85}
    return {"steps": 1000 * (k - 2), "easing": 0.15}


def tiny_tokenizer(config: DataSettings) -> Tokenizer:
    """One token for a label or a number, and none for brackets and commas.

    Where products can pass 99, a number is its first digit and then a token for each further digit: -12 is -1 _2.
    """
    k = config.k
    n = config.n
    largest = n ** (k - 1) * config.max_entry**k
    by_digit = largest > 99
    words = ["####", "<eos>"]
    words += [label(start, stop) for start in range(k) for stop in range(start + 1, k + 1)]
    if by_digit:
        words += [str(first) for first in range(-9, 10)]
        words += [f"_{further}" for further in range(10)]
    else:
        words += [str(number) for number in range(-largest, largest + 1)]
    ids = {word: i for i, word in enumerate(words)}

    @lru_cache(maxsize=2**13)  # steps and answers repeat
    def encode(string: str) -> list[int]:
        if by_digit:
            string = re.sub(r"\b\d+", lambda number: " _".join(number[0]), string)
        try:
            return [ids[word] for word in re.findall(r"[^][,=\s]+", string)]
        except KeyError as error:
            known = f"MATMUL up to k={k} and entries to {config.max_entry}"
            raise InputError(f"this model knows {known}, not {error}") from None

    def as_matrix(numbers: re.Match) -> str:
        entries = [int(number) for number in numbers[0].split()]
        return text(np.array(entries, object).reshape(n, n))

    def decode(tokens: list[int]) -> str:
        spaced = " ".join(words[token] for token in tokens).replace(" _", "")
        numbers_of_one_matrix = rf"(?<!\S)-?\d+(?: -?\d+){{{n * n - 1}}}(?!\S)"
        bracketed = re.sub(numbers_of_one_matrix, as_matrix, spaced)
        return re.sub(r"(?<=\w) (?=\[)", "=", bracketed)  # between a label and its matrix

    return Tokenizer(lambda string: list(encode(string)), decode, len(words), sep=0, eos=1)


def load(config: DataSettings) -> Task:
    max_entry = config.max_entry or (9 if config.preset else 1)
    if not config.preset:
        say(f"A scaled-down setting (entries -{max_entry}..{max_entry}); for the paper's, add --preset paper.")
    factors = draw(config.k, config.n, max_entry, config.train_size)
    train, valid, test = three_splits(factors, example)
    held_out = {question.tobytes() for question in factors[: 2 * HELD_OUT]}

    def easier_row(i: int, ease: float, rng: np.random.Generator) -> Example:
        return example(with_fewer_signs(factors[2 * HELD_OUT + i], held_out, ease, rng))

    chain_steps = max(config.k - 2, 1)
    chain_tokens = chain_steps * (1 + config.n**2)  # a label and its matrix, for the tiny model
    defaults = {
        "model": "tiny",
        "max_entry": max_entry,
        "thoughts": chain_tokens - 1,  # with CODI's <bot>, just the places of the chain's tokens
    }
    defaults |= curriculum_defaults(config, chain_steps, chain_tokens, thoughts_per_step=config.n**2)
    if is_tiny_recipe(config):
        defaults |= tiny_budget(config.k)
        defaults["warm_up_goal"] = 95  # at the full learning rate, a chain that is learned hovers between 96 and 100
        if defaults["curriculum"] == "fine":  # it is, unless Coconut is asked for the published one
            defaults |= {"stage_rate": 0.35, "final_share": 0.1, "thought_scale": EMBEDDING_SIZE}
        is_implicit_cot = hasattr(config, "smoothing")
        if is_implicit_cot and config.k <= 3:  # each token that goes moves the others, which are learned anew
            defaults |= {"steps": 1500, "easing": 0.12, "smoothing": 1.0}
        defaults["warm_up_must_converge"] = config.n == 2 and max_entry == 1
    preset = PAPER if config.preset else {}
    return Task(train, valid, test, defaults=defaults, preset=preset, easier_row=easier_row)


if __name__ == "__main__":
    show_data("matmul")
