"""The checks of `stage_of` and `remove` in train_icot.py."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from checking import RNG, ROWS, check, small_batch

import nanocot.train_icot as train_icot
from nanocot import Batch, Example
from nanocot.model import Tokens

# No stage begins exactly on a step with these primes, so the order of a solution's arithmetic does not matter.
STEPS = 101
STEPS_PER_EPOCH = 59
LONG_ROW = ROWS[2]


def stages(steps: Iterable[int], warm_up_steps: int = 0, **settings: Any) -> dict[str, int]:
    config = train_icot.Config(steps=STEPS, **settings)
    chain_length = int(RNG.integers(5, 12))
    found = {}
    for step in steps:
        found[f"step {step}"] = train_icot.stage_of(step, warm_up_steps, chain_length, STEPS_PER_EPOCH, config)
    return found


def chains(stage: int, smoothing: float = 0, rows: Sequence[Example] = ROWS, seed: int = 0) -> Tokens:
    rng = np.random.default_rng(seed)
    return train_icot.remove(small_batch(rows), stage, smoothing, rng).chain


def offsets(batch: Batch, stage: int, smoothing: float) -> dict:
    """How many tokens the rows lose beyond those of their stage. The rows are all alike."""
    without_smoothing = len(batch.chain[0]) - stage
    shortened = train_icot.remove(batch, stage, smoothing, np.random.default_rng(0))
    lost = without_smoothing - np.array([len(chain) for chain in shortened.chain])
    return {"share with no offset": (lost == 0).mean(), "mean offset": lost.mean()}


@check(10, "The stages fill the part of the run that comes before the last stage. Round down only at the end.")
def even_pace() -> dict:
    return stages(range(70))


@check(5, "The curriculum starts where the warm-up ended, and --final-share is a share of the steps that it left.")
def after_a_warm_up() -> dict:
    return stages(range(40, 90), warm_up_steps=40)


@check(10, "LAST_STAGE takes the final share, the very last step in any case, or every step with no curriculum.")
def last_stage() -> dict:
    return {
        "by default": stages([69, 71, 100]),
        "--final-share 0": stages([99, 100], final_share=0.0),
        "--no-curriculum": stages([0], no_curriculum=True),
    }


@check(5, "Count fractions of an epoch since the warm-up. No cap applies, the last stage does, and 0 is a rate.")
def fixed_rate() -> dict:
    return {
        "--remove-per-epoch 17.5": stages(range(20, 90), warm_up_steps=20, remove_per_epoch=17.5),
        "--remove-per-epoch 0": stages([50], remove_per_epoch=0.0),
    }


@check(10, "Stage s removes exactly s tokens, from the left, across the ends of steps. A short chain is left empty.")
def removal() -> dict:
    return {f"stage {stage}": chains(stage) for stage in (0, 1, 7, 12)}


@check(5, "LAST_STAGE removes everything. Its -1 is no index from the right, and smoothing does not undo it.")
def removal_of_everything() -> dict:
    smoothed = chains(train_icot.LAST_STAGE, smoothing=0.5, rows=[LONG_ROW] * 100)
    return {
        "chains": chains(train_icot.LAST_STAGE),
        "left with smoothing": sum(len(chain) for chain in smoothed),
    }


@check(5, "Return a new Batch, and leave the old one as it was. `chain` is computed from `steps`, so replace those.")
def nothing_else_changes() -> dict:
    before = small_batch()
    after = train_icot.remove(before, 3, 0, RNG)
    return {
        "the old steps": before.steps,
        "the new": [sum(steps, []) for steps in after.steps],
        "answers": after.answer,
    }


@check(10, "Each row draws from `rng`, at stage 0 too. Work out P(o = 0): which p is that? From 0 or 1?", tolerance=0.1)
def smoothing() -> dict:
    many = small_batch([LONG_ROW] * 20000)
    rows = [LONG_ROW] * 50
    first = chains(2, 0.3, rows, seed=0)
    again = chains(2, 0.3, rows, seed=0)
    other = chains(2, 0.3, rows, seed=1)
    return {
        "smoothing 0.3": offsets(many, stage=2, smoothing=0.3),
        "smoothing 2": offsets(many, stage=0, smoothing=2.0),
        "follows rng": first == again and first != other,
    }
