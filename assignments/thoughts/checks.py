"""The checks of `think`, `replace_steps`, `loss` and `reason` in train_coconut.py. Each tries both of its forms."""

from collections.abc import Callable
from typing import Any

from checking import check, gradient, small_batch, small_model
from torch import Tensor

import nanocot.train_coconut as train_coconut
from nanocot.loss import Terms
from nanocot.model import State, Transformer

WEIGHT = "blocks.1.down.weight"  # of the last layer: the cache brings it no gradient, and only a thought does


def config(form: str, **changes: Any) -> train_coconut.Config:
    settings: dict[str, Any] = {"curriculum": form, "stages": 2, "thoughts_per_step": 3}
    return train_coconut.Config(**settings, **changes)


def in_both_forms(result_of: Callable[[str], Any]) -> dict:
    return {f"--curriculum {form}": result_of(form) for form in ("fine", "published")}


def think(model: Transformer, count: int, form: str, pause: bool = False) -> State:
    return train_coconut.think(model, small_batch().question, count, config(form, pause=pause))


def reason(form: str, pause: bool = False) -> State:
    return train_coconut.reason(small_model(), small_batch().question, config(form, pause=pause))


def loss(model: Transformer, stage: int, chain: bytes, form: str, pause: bool = False) -> Terms:
    """`chain` is what each row has left at that stage."""
    batch = small_batch()
    shortened = batch.with_chain([list(chain) for _ in batch.question])
    return train_coconut.loss(model, shortened, stage, config(form, pause=pause))


def summary(state: State) -> dict:
    return {"positions read": state.lengths, "last hidden state": state.last}


@check(5, "With no thought, just the question is read, and <bot> in the published form. <eot> is not think's to read.")
def no_thoughts() -> dict:
    return in_both_forms(lambda form: summary(think(small_model(), 0, form)))


@check(10, "There are exactly `count` of them. Each reads the newest state's last hidden state, after that state.")
def thought_loop() -> dict:
    def states(form: str) -> dict:
        return {
            "1 thought": summary(think(small_model(), 1, form)),
            "3 thoughts": summary(think(small_model(), 3, form)),
        }

    return in_both_forms(states)


@check(5, "A thought has no loss of its own, so the gradient has to pass through it: no detach, and no no_grad.")
def gradient_through_thoughts() -> dict:
    def gradient_of_the_last_state(form: str) -> Tensor:
        model = small_model()
        first_entries = think(model, 3, form).last[:, 0]
        return gradient(first_entries.sum(), model.get_parameter(WEIGHT))

    return in_both_forms(gradient_of_the_last_state)


@check(5, "Each thought becomes the token PAUSE. Only the published form has <bot> before them.")
def pauses() -> dict:
    return in_both_forms(lambda form: summary(think(small_model(), 3, form, pause=True)))


@check(10, "Stage s drops the first s steps, or s times --step-tokens tokens. Only a stage past --stages drops all.")
def replacing_steps() -> dict:
    def chains(form: str) -> dict:
        found = {}
        for step_tokens in (None, 1, 3):
            for stage in range(4):
                batch = train_coconut.replace_steps(small_batch(), stage, config(form, step_tokens=step_tokens))
                found[f"stage {stage}, --step-tokens {step_tokens}"] = batch.chain
        return found

    return in_both_forms(chains)


@check(
    5,
    "Stage s has config.thoughts_at(s) thoughts, or pauses, and then <eot> in the published form alone. "
    "An empty chain still has to predict its ####.",
)
def loss_before_the_last_stage() -> dict:
    def losses(form: str) -> dict:
        return {
            "stage 0": loss(small_model(), 0, b"1+1", form),
            "stage 1": loss(small_model(), 1, b"+1", form),
            "stage 2, with empty chains": loss(small_model(), 2, b"", form),
            "with pauses": loss(small_model(), 1, b"+1", form, pause=True),
        }

    return in_both_forms(losses)


@check(5, "The last stage has as many thoughts as the one before it, and no chain term. Its gradient reaches them.")
def loss_in_the_last_stage() -> dict:
    def terms_and_gradient(form: str) -> dict:
        model = small_model()
        terms = loss(model, 3, b"", form)
        return terms | {"gradient": gradient(terms["answer"], model.get_parameter(WEIGHT))}

    return in_both_forms(terms_and_gradient)


@check(5, "Inference has to match the last stage: all its thoughts or pauses, <eot> if published, and model.sep.")
def inference() -> dict:
    def last_states(form: str) -> dict:
        return {"with thoughts": reason(form).last, "with pauses": reason(form, pause=True).last}

    return in_both_forms(last_states)


@check(10, "Whatever is known beforehand can share a pass with what comes before it. Only a thought has to wait.")
def fewest_passes() -> dict:
    def passes(form: str) -> dict:
        return {
            "think, with 3 thoughts": think(small_model(), 3, form).passes,
            "with 3 pauses": think(small_model(), 3, form, pause=True).passes,
            "reason, with 6 thoughts": reason(form).passes,
        }

    return in_both_forms(passes)
