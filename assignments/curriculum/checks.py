from dataclasses import replace

import numpy as np
from checking import LIMITS, RNG, ROWS, check, flags_of, small_batch

import train_icot
from nanocot.rows.batches import encode
from nanocot.rows.tokenizer import of_bytes
from nanocot.runs.run import Run


def stages(steps, warm_up_end=None, **flags):
    args = flags_of(train_icot, steps=101, **flags)
    run = Run(*[None] * 3, args, *[None] * 5, steps_per_epoch=13, metric="accuracy", warm_up_end=warm_up_end)
    length = int(RNG.integers(5, 12))
    return {f"step {step}": train_icot.stage_of(replace(run, step=step), length) for step in steps}


def chains(stage, smoothing=0, rows=1, seed=0):
    batch = encode(ROWS[2:] * rows if rows > 1 else ROWS, of_bytes(), LIMITS)
    return train_icot.remove(batch, stage, smoothing, np.random.default_rng(seed)).chain


@check(10, "Work from run.progress and round down at the end. The stages fill the part before the last stage.")
def even_pace():
    return stages(range(70))


@check(5, "The curriculum starts where the warm-up ended; run.progress already allows for that.")
def after_a_warm_up():
    return stages(range(40, 80), warm_up_end=40)


@check(10, "The last stage is -1. It takes the final share, the very last step in any case, or all with no curriculum.")
def last_stage():
    return [stages([69, 71, 100]), stages([99, 100], final_share=0.0), stages([0], no_curriculum=True)]


@check(5, "Count fractions of an epoch since the warm-up. No cap applies, the last stage does, and 0 is a rate.")
def fixed_rate():
    return [stages(range(20, 90), 20, remove_per_epoch=2.5), stages([50], remove_per_epoch=0.0)]


@check(10, "Stage s removes exactly s tokens, from the left, across the ends of steps. A short chain is left empty.")
def removal():
    return {f"stage {stage}": chains(stage) for stage in (0, 1, 7, 12)}


@check(5, "Stage -1 removes everything. It is no index from the right, and smoothing does not undo it.")
def removal_of_everything():
    return {"chains": chains(-1), "left with smoothing": sum(map(len, chains(-1, 0.5, 100)))}


@check(5, "Return a new Batch, and leave the old one as it was. `chain` is computed from `steps`, so replace those.")
def nothing_else_changes():
    before = small_batch()
    after = train_icot.remove(before, 3, 0, RNG)
    return {
        "the old steps": before.steps,
        "the new": [sum(steps, []) for steps in after.steps],
        "answers": after.answer,
    }


@check(
    10, "Each row draws from `rng`, at stage 0 too. Work out P(o = 0) by hand: which p is that, and from 0 or 1?", 0.1
)
def smoothing():
    found, whole = {}, len(small_batch().chain[2])
    for stage, rate in (2, 0.3), (0, 2.0):
        offsets = np.array([whole - stage - len(chain) for chain in chains(stage, rate, 20000)])
        found[f"smoothing {rate}"] = {"share with no offset": (offsets == 0).mean(), "mean offset": offsets.mean()}
    first, again, other = (chains(2, 0.3, 50, seed) for seed in (0, 0, 1))
    return found | {"follows rng": first == again != other}
