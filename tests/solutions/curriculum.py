import math
from dataclasses import replace

import numpy as np

from nanocot import train_icot
from nanocot.train_icot import LAST_STAGE
from solutions import right, wrong


@wrong(train_icot, "stage_of", "even_pace", "before the last stage")
def a_pace_for_the_whole_run(real, step, warm_up_steps, chain_length, steps_per_epoch, config):
    return real(step, warm_up_steps, chain_length * (1 - config.final_share), steps_per_epoch, config)


@wrong(train_icot, "stage_of", "even_pace", "return an int")
def a_whole_float(real, *arguments):
    return real(*arguments) // 1.0


@wrong(train_icot, "stage_of", "after_a_warm_up", "where the warm-up ended")
def forgetting_the_warm_up(real, step, warm_up_steps, *rest):
    return real(step, 0, *rest)


@wrong(train_icot, "stage_of", "last_stage", "the very last step")
def no_rule_for_the_last_step(real, step, warm_up_steps, chain_length, steps_per_epoch, config):
    if config.final_share == 0:
        return chain_length * step // config.steps
    return real(step, warm_up_steps, chain_length, steps_per_epoch, config)


@wrong(train_icot, "stage_of", "fixed_rate", "No cap")
def capped_at_the_chain(real, step, warm_up_steps, chain_length, *rest):
    return min(real(step, warm_up_steps, chain_length, *rest), chain_length)


@wrong(train_icot, "stage_of", "fixed_rate", "0 is a rate")
def a_rate_of_0_for_none(real, *arguments):
    *others, config = arguments
    return real(*others, replace(config, remove_per_epoch=config.remove_per_epoch or None))


@wrong(train_icot, "remove", "removal", "exactly s tokens")
def removing_one_too_many(real, batch, stage, smoothing, rng):
    if stage == LAST_STAGE:
        return batch.without_chain()
    return real(batch, stage + 1, smoothing, rng)


@wrong(train_icot, "remove", "removal", "across the ends of steps")
def removing_from_each_step(real, batch, stage, smoothing, rng):
    return batch.with_steps([[step[stage:] for step in steps] for steps in batch.steps])


@wrong(train_icot, "remove", "removal_of_everything", "no index from the right")
def the_last_stage_as_an_index(real, batch, stage, smoothing, rng):
    return batch.with_chain([chain[stage:] for chain in batch.chain])


@wrong(train_icot, "remove", "nothing_else_changes", "Leave the arguments as they were")
def cutting_the_old_chains(real, batch, stage, smoothing, rng):
    for old, new in zip(batch.chain, real(batch, stage, smoothing, rng).chain, strict=True):
        del old[: len(old) - len(new)]
    return batch.with_chain(batch.chain)


@wrong(train_icot, "remove", "nothing_else_changes", "Leave the arguments as they were")
def emptying_the_old_steps(real, batch, stage, smoothing, rng):
    if stage == LAST_STAGE:
        batch.steps = [[] for _ in batch.steps]
    return real(batch, stage, smoothing, rng)


@wrong(train_icot, "remove", "smoothing", "From 0 or 1?")
def offsets_from_one(real, batch, stage, smoothing, rng):
    if smoothing:
        return removing_one_too_many(real, batch, stage, smoothing, rng)
    return real(batch, stage, smoothing, rng)


@wrong(train_icot, "remove", "smoothing", "which p is that?")
def the_other_chance(real, batch, stage, smoothing, rng):
    if smoothing:
        smoothing = -np.log(1 - np.exp(-smoothing))
    return real(batch, stage, smoothing, rng)


@wrong(train_icot, "remove", "smoothing", "its own offset")
def one_offset_for_all_rows(real, batch, stage, smoothing, rng):
    offset = rng.geometric(1 - np.exp(-smoothing)) - 1 if smoothing else 0
    return real(batch, stage + offset, 0, rng)


@wrong(train_icot, "remove", "smoothing", "Draw from `rng`")
def a_generator_of_its_own(real, batch, stage, smoothing, rng):
    return real(batch, stage, smoothing, np.random.default_rng(0))


@right(train_icot, "stage_of")
def counting_steps(real, step, warm_up_steps, chain_length, steps_per_epoch, config):
    done = step - warm_up_steps
    before_the_last_stage = (config.steps - warm_up_steps) * (1 - config.final_share)
    if config.no_curriculum or done >= before_the_last_stage or step + 1 == config.steps:
        return LAST_STAGE
    if config.remove_per_epoch is None:
        return math.floor(done / before_the_last_stage * chain_length)
    return math.floor(done / steps_per_epoch * config.remove_per_epoch)


@right(train_icot, "remove")
def offsets_by_rounding_down(real, batch, stage, smoothing, rng):
    if stage == LAST_STAGE or not smoothing:
        return real(batch, stage, 0, rng)
    chains = [chain[stage + int(rng.exponential(1 / smoothing)) :] for chain in batch.chain]
    return replace(batch, steps=[[chain] for chain in chains])


@right(train_icot, "remove")
def offsets_by_tossing_coins(real, batch, stage, smoothing, rng):
    chains = []
    for chain in batch.chain:
        removed = len(chain) if stage == LAST_STAGE else stage
        while smoothing and rng.random() < math.exp(-smoothing):
            removed += 1
        chains.append(chain[removed:])
    return batch.with_chain(chains)
