"""The checks of `think`, `replace_steps`, `loss` and `reason` in train_coconut.py."""

from typing import Any

from checking import check, gradient, small_batch, small_model
from torch import Tensor

import nanocot.train_coconut as train_coconut
from nanocot.loss import Terms
from nanocot.model import State, Transformer

WEIGHT = "blocks.1.down.weight"  # of the last layer: the cache brings it no gradient, and only a thought does


def config(**changes: Any) -> train_coconut.Config:
    return train_coconut.Config(stages=2, thoughts_per_step=3, **changes)


def think(model: Transformer, thoughts: int, pause: bool = False) -> State:
    return train_coconut.think(model, small_batch().question, thoughts, pause)


def reason(pause: bool = False) -> State:
    return train_coconut.reason(small_model(), small_batch().question, config(pause=pause))


def loss(model: Transformer, stage: int, chain: bytes, pause: bool = False) -> Terms:
    """`chain` is what each row has left at that stage."""
    batch = small_batch()
    shortened = batch.with_chain([list(chain) for _ in batch.question])
    return train_coconut.loss(model, shortened, stage, config(pause=pause))


def summary(state: State) -> dict:
    return {"positions read": state.lengths, "last hidden state": state.last}


@check(5, "With no thought, just the question and <bot> are read. <eot> is not think's to read.")
def no_thoughts() -> dict:
    return summary(think(small_model(), 0))


@check(10, "There are exactly `thoughts` of them. Each reads the newest state's last hidden state, after that state.")
def thought_loop() -> dict:
    return {
        "1 thought": summary(think(small_model(), 1)),
        "3 thoughts": summary(think(small_model(), 3)),
    }


@check(5, "A thought has no loss of its own, so the gradient has to pass through it: no detach, and no no_grad.")
def gradient_through_thoughts() -> Tensor:
    model = small_model()
    first_entries = think(model, 3).last[:, 0]
    return gradient(first_entries.sum(), model.get_parameter(WEIGHT))


@check(5, "Each thought becomes the token PAUSE.")
def pauses() -> dict:
    return summary(think(small_model(), 3, pause=True))


@check(10, "Stage s drops the first s steps, or s times --step-tokens tokens. Only a stage past --stages drops all.")
def replacing_steps() -> dict:
    found = {}
    for step_tokens in (None, 3):
        for stage in range(4):
            batch = train_coconut.replace_steps(small_batch(), stage, config(step_tokens=step_tokens))
            found[f"stage {stage}, --step-tokens {step_tokens}"] = batch.chain
    return found


@check(5, "Stage s has config.thoughts_at(s) thoughts, or pauses. An empty chain still has to predict its ####.")
def loss_before_the_last_stage() -> dict:
    return {
        "stage 0": loss(small_model(), 0, b"1+1"),
        "stage 1": loss(small_model(), 1, b"+1"),
        "stage 2, with empty chains": loss(small_model(), 2, b""),
        "with pauses": loss(small_model(), 1, b"+1", pause=True),
    }


@check(5, "The last stage has as many thoughts as the one before it, and no chain term. Its gradient reaches them.")
def loss_in_the_last_stage() -> dict:
    model = small_model()
    terms = loss(model, 3, b"")
    return terms | {"gradient": gradient(terms["answer"], model.get_parameter(WEIGHT))}


@check(5, "Inference has to match the last stage: all its thoughts or pauses, then <eot> and model.sep.")
def inference() -> dict:
    return {"with thoughts": reason().last, "with pauses": reason(pause=True).last}


@check(10, "Whatever is known beforehand can share a pass with what comes before it. Only a thought has to wait.")
def fewest_passes() -> dict:
    return {
        "think, with 3 thoughts": think(small_model(), 3).passes,
        "with 3 pauses": think(small_model(), 3, pause=True).passes,
        "reason, with 6 thoughts": reason().passes,
    }
