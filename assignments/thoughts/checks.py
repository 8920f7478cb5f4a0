"""The checks of `think`, `replace_steps`, `loss` and `reason` in train_coconut.py. Each tries both of its forms."""

from collections.abc import Callable
from functools import partial
from typing import Any

from checking import CHANGED, between, changed_by, check, gradient_norms, noise, small_batch, small_model

import nanocot.train_coconut as train_coconut
from nanocot.model import State, Transformer

GRADIENT_HINT = {"gradient": "Each term has to train all that came before it: no detach, no .item() and no no_grad."}


def config(form: str, **changes: Any) -> train_coconut.Config:
    settings: dict[str, Any] = {"curriculum": form, "stages": 2, "thoughts_per_step": 3}
    return train_coconut.Config(**settings | changes)


def in_both_forms(result_of: Callable[[str], Any]) -> dict:
    return {f"--curriculum {form}": result_of(form) for form in ("fine", "published")}


def think(model: Transformer, count: int, form: str, **changes: Any) -> State:
    return train_coconut.think(model, small_batch().question, count, config(form, **changes))


def reason(form: str, **changes: Any) -> State:
    return train_coconut.reason(small_model(), small_batch().question, config(form, **changes))


def loss(stage: int, chain: bytes, form: str, pause: bool = False) -> dict:
    """The terms, and the gradient of each. `chain` is what each row has left at that stage."""
    model = small_model()
    batch = small_batch()
    shortened = batch.with_chain([list(chain) for _ in batch.question])
    terms = train_coconut.loss(model, shortened, stage, config(form, pause=pause))
    return {"terms": terms, "gradient": {name: gradient_norms(term, model) for name, term in terms.items()}}


def summary(state: State) -> dict:
    return {"positions read": state.lengths, "last hidden state": state.last}


@check(5, "With no thought, just the question is read, and <bot> in the published form. <eot> is not think's to read.")
def no_thoughts() -> dict:
    def state_and_changes(form: str) -> dict:
        question = small_batch().question
        changed = changed_by(train_coconut.think, model=small_model(), question=question, count=0, config=config(form))
        return summary(think(small_model(), 0, form)) | {CHANGED: changed}

    return in_both_forms(state_and_changes)


@check(
    10,
    "There are exactly `count` of them. Each reads the newest state's last hidden state, after that state.",
    {"--thought-scale 0.2": "A thought is config.thought_scale times the last hidden state."},
)
def thought_loop() -> dict:
    def states(form: str) -> dict:
        return {
            "1 thought": summary(think(small_model(), 1, form)),
            "3 thoughts": summary(think(small_model(), 3, form)),
            "--thought-scale 0.2": summary(think(small_model(), 3, form, thought_scale=0.2)),
        }

    return in_both_forms(states)


@check(5, "A thought has no loss of its own, so the gradient has to pass through every one: no detach, no no_grad.")
def gradient_through_thoughts() -> dict:
    def gradient(count: int, form: str) -> dict:
        model = small_model()
        last = think(model, count, form).last
        return gradient_norms(last * noise(*last.shape), model)

    return in_both_forms(lambda form: {f"{count} thoughts": gradient(count, form) for count in (3, 24)})


@check(5, "Each thought becomes the token PAUSE. Only the published form has <bot> before them.")
def pauses() -> dict:
    return in_both_forms(lambda form: summary(think(small_model(), 3, form, pause=True)))


@check(
    10,
    "Stage s drops the first s steps, or s times --step-tokens tokens. Only a stage past --stages drops all.",
    {CHANGED: "Return a new Batch, and leave the old one as it was, with the lists inside it."},
)
def replacing_steps() -> dict:
    def replaced(stage: int, settings: train_coconut.Config) -> dict:
        return {
            CHANGED: changed_by(train_coconut.replace_steps, batch=small_batch(), stage=stage, config=settings),
            "chains": train_coconut.replace_steps(small_batch(), stage, settings).chain,
        }

    def chains(form: str) -> dict:
        found = {}
        for step_tokens in (None, 1, 3):
            settings = config(form, step_tokens=step_tokens)
            for stage in range(4):
                found[f"stage {stage}, --step-tokens {step_tokens}"] = replaced(stage, settings)
        return found

    return in_both_forms(chains)


@check(
    5,
    "Stage s has config.thoughts_at(s) thoughts, or pauses, and then <eot> in the published form alone. "
    "An empty chain still has to predict its ####.",
    GRADIENT_HINT,
)
def loss_before_the_last_stage() -> dict:
    def losses(form: str) -> dict:
        batch = small_batch()
        return {
            CHANGED: changed_by(train_coconut.loss, model=small_model(), batch=batch, stage=1, config=config(form)),
            "stage 0": loss(0, b"1+1", form),
            "stage 1": loss(1, b"+1", form),
            "stage 2, with empty chains": loss(2, b"", form),
            "with pauses": loss(1, b"+1", form, pause=True),
        }

    return in_both_forms(losses)


@check(
    5, "The last stage has no chain term, as many thoughts as the one before, and <eot> if published.", GRADIENT_HINT
)
def loss_in_the_last_stage() -> dict:
    return in_both_forms(lambda form: loss(3, b"", form))


@check(5, "Inference has to match the last stage: all its thoughts or pauses, <eot> if published, and model.sep.")
def inference() -> dict:
    def last_states(form: str) -> dict:
        with_a_model = partial(train_coconut.reason, small_model())
        return {
            "with thoughts": reason(form).last,
            "with pauses": reason(form, pause=True).last,
            CHANGED: changed_by(with_a_model, question=small_batch().question, config=config(form)),
        }

    return in_both_forms(last_states)


@check(10, "Whatever is known beforehand can share a pass with what comes before it. Only a thought has to wait.")
def fewest_passes() -> dict:
    def passes(form: str) -> dict:
        count = between(2, 12)
        return {
            f"think, with {count} thoughts": think(small_model(), count, form).passes,
            f"with {count} pauses": think(small_model(), count, form, pause=True).passes,
            f"reason, with {count} thoughts": reason(form, stages=1, thoughts_per_step=count).passes,
        }

    return in_both_forms(passes)
