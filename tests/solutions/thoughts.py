from dataclasses import replace

import torch

from nanocot import train_coconut
from nanocot.loss import answer_loss, chain_loss
from nanocot.model import BOT, EOT, PAUSE
from solutions import right, wrong


def one_more_thought(model, state, config):
    return model.read(state.last * config.thought_scale, after=state)


@wrong(train_coconut, "think", "thought_loop", "exactly `count`")
def a_thought_too_few(real, model, question, count, config):
    return real(model, question, max(0, count - 1), config)


@wrong(train_coconut, "think", "thought_loop", "the newest state's")
def the_first_thought_again(real, model, question, count, config):
    state = real(model, question, 0, config)
    thought = state.last * config.thought_scale
    for _ in range(count):
        state = model.read(thought, after=state)
    return state


@wrong(train_coconut, "think", "thought_loop", "config.thought_scale")
def unscaled_thoughts(real, model, question, count, config):
    return real(model, question, count, replace(config, thought_scale=1.0))


@wrong(train_coconut, "think", "gradient_through_thoughts", "no detach")
def detached_thoughts(real, model, question, count, config):
    state = real(model, question, 0, config)
    for _ in range(count):
        state = model.read(state.last.detach() * config.thought_scale, after=state)
    return state


@wrong(train_coconut, "think", "gradient_through_thoughts", "no detach")
def the_first_thought_detached(real, model, question, count, config):
    state = real(model, question, 0, config)
    for index in range(count):
        last = state.last if index else state.last.detach()
        state = model.read(last * config.thought_scale, after=state)
    return state


@wrong(train_coconut, "think", "gradient_through_thoughts", "no no_grad")
def all_but_the_last_eight_under_no_grad(real, model, question, count, config):
    state = real(model, question, 0, config)
    for index in range(count):
        with torch.set_grad_enabled(index >= count - 8):
            state = one_more_thought(model, state, config)
    return state


@wrong(train_coconut, "think", "gradient_through_thoughts", "no no_grad")
@torch.no_grad()
def all_under_no_grad(real, *arguments):
    return real(*arguments)


@wrong(train_coconut, "think", "no_thoughts", "Leave the arguments as they were")
def adding_bot_to_the_question(real, model, question, count, config):
    if config.published:
        for row in question:
            row.append(BOT)
    return real(model, question, count, replace(config, curriculum="fine"))


@wrong(train_coconut, "think", "fewest_passes", "share a pass")
def a_pass_for_bot_alone(real, model, question, count, config):
    if config.pause or not config.published:
        return real(model, question, count, config)
    state = model.read(BOT, after=model.read(question))
    for _ in range(count):
        state = one_more_thought(model, state, config)
    return state


@wrong(train_coconut, "think", "no_thoughts", "<bot> in the published form")
@wrong(train_coconut, "loss", "loss_before_the_last_stage", "in the published form alone")
@wrong(train_coconut, "reason", "inference", "<eot> if published")
def markers_in_both_forms(real, *arguments):
    *others, config = arguments
    return real(*others, replace(config, curriculum="published"))


@wrong(train_coconut, "think", "pauses", "the published form has <bot>")
@wrong(train_coconut, "loss", "loss_in_the_last_stage", "<eot> if published")
def markers_in_neither_form(real, *arguments):
    *others, config = arguments
    return real(*others, replace(config, curriculum="fine"))


@wrong(train_coconut, "replace_steps", "replacing_steps", "--step-tokens")
def always_whole_steps(real, batch, stage, config):
    return real(batch, stage, replace(config, step_tokens=None))


@wrong(train_coconut, "replace_steps", "replacing_steps", "leave the old one as it was")
def changing_the_old_batch(real, batch, stage, config):
    batch.steps = real(batch, stage, config).steps
    return replace(batch)


@wrong(train_coconut, "loss", "loss_before_the_last_stage", "no detach")
def a_detached_chain_loss(real, *arguments):
    terms = real(*arguments)
    return {name: term.detach() if name == "chain" else term for name, term in terms.items()}


@wrong(train_coconut, "loss", "loss_in_the_last_stage", "no .item()")
def plain_numbers(real, *arguments):
    return {name: term.item() for name, term in real(*arguments).items()}


@wrong(train_coconut, "loss", "loss_before_the_last_stage", "no no_grad")
def thinking_under_no_grad_until_the_last_stage(real, model, batch, stage, config):
    if stage == config.last_stage:
        return real(model, batch, stage, config)
    with torch.no_grad():
        state = train_coconut.think(model, batch.question, config.thoughts_at(stage), config)
    state = model.read(*[EOT] * config.published, batch.chain, batch.answer, after=state)
    return {"chain": chain_loss(model, state, batch), "answer": answer_loss(model, state, batch)}


@wrong(train_coconut, "loss", "loss_in_the_last_stage", "no chain term")
def a_chain_term_in_the_last_stage(real, model, batch, stage, config):
    return real(model, batch, min(stage, config.stages), config)


@wrong(train_coconut, "reason", "inference", "thoughts or pauses")
def no_pauses_at_inference(real, model, question, config):
    return real(model, question, replace(config, pause=False))


@right(train_coconut, "think")
def by_recursion(real, model, question, count, config):
    if count and not config.pause:
        return one_more_thought(model, by_recursion(real, model, question, count - 1, config), config)
    markers = [BOT] * config.published + [PAUSE] * count
    return model.read([row + markers for row in question])


@right(train_coconut, "replace_steps")
def cutting_the_chain_into_steps(real, batch, stage, config):
    steps = batch.steps
    size = config.step_tokens
    if size:
        steps = [[chain[start : start + size] for start in range(0, len(chain), size)] for chain in batch.chain]
    return replace(batch, steps=[[] if stage > config.stages else row[stage:] for row in steps])


@right(train_coconut, "loss")
def a_pass_for_eot_alone(real, model, batch, stage, config):
    state = train_coconut.think(model, batch.question, config.thoughts_at(stage), config)
    if config.published:
        state = model.read(EOT, after=state)
    state = model.read(batch.chain, batch.answer, after=state)
    terms = {"answer": answer_loss(model, state, batch)}
    if stage <= config.stages:
        terms["chain"] = chain_loss(model, state, batch)
    return terms


@right(train_coconut, "reason")
@torch.no_grad()
def inference_under_no_grad(real, model, question, config):
    return real(model.eval(), question, config)
