"""The checks of `stage_of` and `remove` in train_icot.py."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from checking import CHANGED, between, changed_by, check, digits, small_batch

import nanocot.train_icot as train_icot
from nanocot import Batch, Example

# No stage begins exactly on a step with these primes, so the order of a solution's arithmetic does not matter.
STEPS = 101
STEPS_PER_EPOCH = 59


def stages(steps: Iterable[int], warm_up_steps: int = 0, **settings: Any) -> dict[str, int]:
    config = train_icot.Config(steps=STEPS, **settings)
    chain_length = between(5, 29)
    found = {}
    for step in steps:
        found[f"step {step}"] = train_icot.stage_of(step, warm_up_steps, chain_length, STEPS_PER_EPOCH, config)
    return found


def long_rows(count: int) -> list[Example]:
    return [Example("?", [[digits(21)]], digits(3))] * count


def remove(stage: int, smoothing: float = 0, rows: Sequence[Example] = (), seed: int = 0) -> Batch:
    return train_icot.remove(small_batch(rows), stage, smoothing, np.random.default_rng(seed))


def changed_by_remove(stage: int, smoothing: float) -> dict[str, bool]:
    rng = np.random.default_rng(0)
    return changed_by(train_icot.remove, batch=small_batch(), stage=stage, smoothing=smoothing, rng=rng)


def offsets(batch: Batch, stage: int, smoothing: float) -> dict:
    """How many tokens the rows lose beyond those of their stage. The rows are all alike."""
    without_smoothing = len(batch.chain[0]) - stage
    shortened = train_icot.remove(batch, stage, smoothing, np.random.default_rng(0))
    lost = without_smoothing - np.array([len(chain) for chain in shortened.chain])
    return {"share with no offset": (lost == 0).mean(), "mean offset": lost.mean()}


@check(
    10,
    "The stages fill the part of the run that comes before the last stage. Round down only at the end.",
    {"all are ints": "A stage is used as an index, so return an int. // on floats gives a float."},
)
def even_pace() -> dict:
    found = stages(range(70))
    return found | {"all are ints": all(isinstance(stage, Integral) for stage in found.values())}


@check(5, "The curriculum starts where the warm-up ended, and --final-share is a share of the steps that it left.")
def after_a_warm_up() -> dict:
    return stages(range(40, 90), warm_up_steps=40)


@check(10, "LAST_STAGE takes the final share, the very last step in any case, or every step with no curriculum.")
def last_stage() -> dict:
    return {
        "by default": stages([50, 69, 71, 100]),
        "--final-share 0": stages([99, 100], final_share=0.0),
        "--no-curriculum": stages([0], no_curriculum=True),
    }


@check(5, "Count fractions of an epoch since the warm-up. No cap applies, the last stage does, and 0 is a rate.")
def fixed_rate() -> dict:
    rate = between(35, 57) + 0.5  # it passes the end of the longest chain
    return {
        f"--remove-per-epoch {rate}": stages(range(20, 90), warm_up_steps=20, remove_per_epoch=rate),
        "--remove-per-epoch 0": stages([50], remove_per_epoch=0.0),
    }


@check(10, "Stage s removes exactly s tokens, from the left, across the ends of steps. A short chain is left empty.")
def removal() -> dict:
    return {f"stage {stage}": remove(stage).chain for stage in (0, 1, 7, 12)}


@check(5, "LAST_STAGE removes everything. Its -1 is no index from the right, and smoothing does not undo it.")
def removal_of_everything() -> dict:
    emptied = remove(train_icot.LAST_STAGE)
    smoothed = remove(train_icot.LAST_STAGE, smoothing=0.5, rows=long_rows(100))
    return {
        "chains": emptied.chain,
        "answers": emptied.answer,
        "left with smoothing": sum(len(chain) for chain in smoothed.chain),
    }


@check(5, "Return a new Batch, and leave the old one as it was. `chain` is computed from `steps`, so replace those.")
def nothing_else_changes() -> dict:
    after = remove(3)
    return {
        CHANGED: {
            "at stage 3": changed_by_remove(3, smoothing=0),
            "with smoothing": changed_by_remove(3, smoothing=0.1),
            "at the last stage": changed_by_remove(train_icot.LAST_STAGE, smoothing=0),
        },
        "the new steps": [sum(steps, []) for steps in after.steps],
        "questions": after.question,
        "answers": after.answer,
    }


@check(
    10,
    "Each row draws its own offset, at stage 0 too. Work out P(o = 0): which p is that? From 0 or 1?",
    {"follows rng": "Draw from `rng`, and from no other generator, so that a run can be repeated."},
    tolerance=0.1,
)
def smoothing() -> dict:
    many = small_batch(long_rows(20000))
    rows = long_rows(50)
    first = remove(2, 0.3, rows, seed=0).chain
    again = remove(2, 0.3, rows, seed=0).chain
    other = remove(2, 0.3, rows, seed=1).chain
    return {
        "smoothing 0.3": offsets(many, stage=2, smoothing=0.3),
        "smoothing 2": offsets(many, stage=0, smoothing=2.0),
        "smoothing 25, which leaves the offsets at 0": remove(2, 25.0).chain,
        "follows rng": first == again and first != other,
    }
