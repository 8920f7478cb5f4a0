"""MATMUL: multiply k small matrices. Depth is k, and every way to bracket the product is a valid chain.

    python data_matmul.py --k 4                          # see a few rows
    python data_matmul.py --k 4 --preset paper --out DIR # write them all

    question  A=[[1,0],[-1,1]] B=[[0,1],[1,1]] C=[[1,1],[0,-1]]
    chains    AB=[[0,1],[1,0]]   or   BC=[[0,-1],[1,0]]       the final product is left out: it is the answer
    answer    [[0,-1],[1,1]]

The signs make MATMUL a parity problem, on which a tiny model can sit for thousands of steps. So its first rows are
eased: most entries lose their sign, and then fewer and fewer do. --easing 0 shows the plateau.

With the paper's entries, --max-entry 9, the model is a little larger and the range grows too. It then spells numbers
in a fixed width, units first, as nanocot/rows/matrix_tokens.py shows. Questions and scores keep ordinary numbers.

Only the factors are stored. Text, products and chains are made when a row is asked for.
"""

import math
import sys
from functools import cache, reduce
from typing import Any

import numpy as np

from nanocot import DataSettings, Example, InputError, Task, Tokenizer, say, show_data
from nanocot.models.hub import GPT2
from nanocot.rows import matrix_tokens
from nanocot.rows.generated import (
    EMBEDDING_SIZE,
    HELD_OUT,
    OnDemand,
    curriculum_defaults,
    is_tiny_recipe,
    most_training_rows,
    three_splits,
)
from nanocot.rows.matrix_tokens import matrix_text
from nanocot.rows.recipes import FIRST_PAPER, authors_recipe

TRAIN_SIZE = 400_000
PAPERS_MAX_ENTRY = 9
MOST_IN_A_QUESTION = 2**14  # entries
MOST_UNSIGNED = 0.8  # the chance that an entry of the easiest rows loses its sign
LEARNED = 95  # at the full learning rate, a chain that is learned hovers between 96 and 100
PAPER = FIRST_PAPER | {"model": GPT2}


@cache
def bracketings(factors: int) -> int:
    return math.comb(2 * factors - 2, factors - 1) // factors  # a Catalan number


@cache
def label(start: int, stop: int) -> str:
    """The name of the product of factors start..stop-1. After Z come A1, B1, ..."""
    return "".join(chr(ord("A") + i % 26) + str(i // 26 or "") for i in range(start, stop))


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
        steps.append(f"{label(start, stop)}={matrix_text(product)}")
        return product

    multiply(0, len(factors), rank)
    return steps[:-1]


def example(factors: np.ndarray) -> Example:
    """The row for [k, n, n] factors."""
    factors = factors.astype(object)  # Python's integers cannot overflow
    question = " ".join(f"{label(i, i + 1)}={matrix_text(factor)}" for i, factor in enumerate(factors))
    count = bracketings(len(factors))
    listed = min(count, sys.maxsize)  # no list is longer, so past k = 36 the chains are an evenly spaced choice
    chains = OnDemand(listed, lambda i: chain(factors, i * count // listed))
    return Example(question, chains, matrix_text(reduce(np.matmul, factors)))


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


def with_fewer_signs(factors: np.ndarray, ease: float, rng: np.random.Generator) -> np.ndarray:
    """An easier question, from `ease` 0, the same, to 1."""
    loses_sign = rng.random(factors.shape) < MOST_UNSIGNED * ease
    return np.where(loses_sign, np.abs(factors), factors)


def with_smaller_entries(factors: np.ndarray, max_entry: int, ease: float, rng: np.random.Generator) -> np.ndarray:
    """The range grows, from -1..1 at `ease` 1 to the full one at 0. While it is -1..1, the signs come in."""
    grown = max_entry * (1 - ease)
    largest = min(1 + int(grown), max_entry)
    wrapped = (factors.astype(np.int64) + largest) % (2 * largest + 1) - largest
    return with_fewer_signs(wrapped.astype(factors.dtype), max(0, 1 - grown), rng)


def largest_entry(factors: int, n: int, max_entry: int) -> int:
    """In a product of so many."""
    return n ** (factors - 1) * max_entry**factors


def spelled_bound(factors: int, config: DataSettings, max_entry: int) -> int:
    """The entry that a product of so many is given room for. All steps get the same, and so line up in any chain."""
    is_step = 1 < factors < config.k
    return largest_entry(config.k - 1 if is_step else factors, config.n, max_entry)


def tiny_tokenizer(config: DataSettings) -> Tokenizer:
    k = config.k
    spans = [(start, stop) for start in range(k) for stop in range(start + 1, k + 1)]
    bounds = {label(start, stop): spelled_bound(stop - start, config, config.max_entry) for start, stop in spans}
    known = f"MATMUL up to k={k} and entries to {config.max_entry}"
    if getattr(config, "spelling", None) == "fixed":
        return matrix_tokens.fixed(bounds, config.n, known)
    return matrix_tokens.usual(list(bounds), config.n, max(bounds.values()), known)


def small_entry_recipe(k: int) -> dict[str, Any]:
    """Each further matrix adds five stages to a curriculum."""
    if k <= 3:
        return {"steps": 600, "easing": 0.3, "warm_up": 0.85, "warm_up_goal": LEARNED}
    return {"steps": 1000 * (k - 2), "easing": 0.15, "warm_up_goal": LEARNED}


def large_entry_recipe(k: int) -> dict[str, Any]:
    """A digit depends on a dozen others, which takes heads. The last errors go only as the learning rate falls."""
    schedule = {"steps": 7000} if k <= 3 else {"steps": 2000 * k, "decay_power": 2}
    return schedule | {
        "layers": 3,
        "width": 96,
        "heads": 12,
        "easing": 0.15,
        "lr": 5e-3,
        "muon_lr": 0.02,
        "weight_decay": 0.03,
        "muon_decay": 0.03,
        "decay_share": 0.7,
        "warm_up_goal": 35,
        "warm_up": 0.45,
        "valid_limit": 250,
    }


def load(config: DataSettings) -> Task:
    max_entry = config.max_entry or (PAPERS_MAX_ENTRY if config.preset else 1)
    if max_entry < PAPERS_MAX_ENTRY and not config.preset:
        say(f"A scaled-down setting (entries -{max_entry}..{max_entry}); for the paper's, add --preset paper.")
    factors = draw(config.k, config.n, max_entry, config.train_size)
    train, valid, test = three_splits(factors, example)
    held_out = {question.tobytes() for question in factors[: 2 * HELD_OUT]}

    def easier_row(i: int, ease: float, rng: np.random.Generator) -> Example:
        """If the easier question is a held-out one, the row stays as it was."""
        plain = factors[2 * HELD_OUT + i]
        if max_entry == 1:
            easier = with_fewer_signs(plain, ease, rng)
        else:
            easier = with_smaller_entries(plain, max_entry, ease, rng)
        return example(plain if easier.tobytes() in held_out else easier)

    task = Task(train, valid, test, defaults=defaults_of(config, max_entry), easier_row=easier_row)
    if config.preset:
        task.preset = PAPER
        task.recipe = authors_recipe
    if is_tiny_recipe(config):
        task.defaults_by_method = exceptions(config.k, max_entry, task.defaults["curriculum"])
    return task


def exceptions(k: int, max_entry: int, curriculum: str) -> dict[str, dict[str, Any]]:
    """Where one method departs from the tiny model's recipe."""
    by_method: dict[str, dict[str, Any]] = {}
    if curriculum == "fine":
        by_method["coconut"] = {"final_share": 0.1 if max_entry == 1 else 0.4}
    if max_entry == 1 and k <= 3:  # these two have to learn the product in one pass, which takes longer
        by_method["icot"] = {"steps": 1500, "easing": 0.12, "smoothing": 1.0}
        by_method["distill"] = {"steps": 1500, "easing": 0.7}
    if max_entry > 1:  # it reads the true steps until its last stage, so it need not wait for a good chain
        by_method["soft"] = {"warm_up_goal": 10, "final_share": 0.05}
    return by_method


def defaults_of(config: DataSettings, max_entry: int) -> dict[str, Any]:
    has_large_entries = max_entry > 1 and is_tiny_recipe(config)
    spelling = getattr(config, "spelling", None) or ("fixed" if has_large_entries else "usual")
    chain_steps = max(config.k - 2, 1)
    digits = matrix_tokens.width_for(spelled_bound(2, config, max_entry)) if spelling == "fixed" else 1
    chain_tokens = chain_steps * (1 + config.n**2 * digits)  # a label and its matrix, for the tiny model
    defaults = {
        "model": "tiny",
        "max_entry": max_entry,
        "spelling": spelling,
        "thoughts": chain_tokens - 1,  # with CODI's <bot>, just the places of the chain's tokens
    }
    defaults |= curriculum_defaults(config, chain_steps, chain_tokens, thoughts_per_step=config.n**2)
    if not is_tiny_recipe(config):
        return defaults

    if defaults["curriculum"] == "fine":  # it is, unless Coconut is asked for the published one
        defaults |= {"stage_rate": 0.35, "thought_scale": EMBEDDING_SIZE}
    defaults["warm_up_must_converge"] = config.n == 2 and max_entry == 1
    return defaults | (large_entry_recipe(config.k) if has_large_entries else small_entry_recipe(config.k))


if __name__ == "__main__":
    show_data("matmul")
