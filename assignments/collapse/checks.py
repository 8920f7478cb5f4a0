"""The checks of `r_squared`, `interventions` and `distances` in tools/probe.py."""

from collections.abc import Sequence
from unittest.mock import patch

import torch
from checking import CHANGED, LIMITS, TOKENIZER, changed_by, check, noise, small_batch, small_model, small_rows
from torch import Tensor

import nanocot.train_coconut as train_coconut
import nanocot.train_distill as train_distill
from nanocot import Example, Settings
from nanocot.runs.solver import Reason, Solver
from nanocot.tools import probe


@torch.no_grad()
def interventions(reason: Reason, config: Settings) -> dict:
    """A random model gets every answer wrong, so the start of each thought that it reads stands in for the score."""
    model = small_model()

    def thoughts_read(solver: Solver, rows: Sequence[Example]) -> list[Tensor]:
        with patch.object(model, "embed", wraps=model.embed) as embed:
            for batch in (small_batch(rows), small_batch(rows[:2])):
                solver.reason(solver.model, batch.question, solver.config)
        thoughts = [vectors for call in embed.call_args_list for vectors in call.args[1]]  # each [B, 1, width]
        return [thought[:, 0, :2] for thought in thoughts]

    solver = Solver(model, TOKENIZER, LIMITS, config, reason, summaries=False)
    with patch.object(probe, "score", thoughts_read):
        return probe.interventions(solver, small_rows())


def interventions_on_coconut() -> dict:
    return interventions(train_coconut.reason, train_coconut.Config(stages=3, thoughts_per_step=1))


def distances() -> tuple[Tensor, Tensor]:
    teachers = noise(3, 5, 8)
    student = noise(5, 8)
    return probe.distances(teachers, student)


@check(10, "Standardise x and centre y by the fitted rows alone, and allow for a constant column.", tolerance=0.02)
def reads_what_is_there() -> dict:
    fitted = 200
    x = noise(300, 20).double()
    y = 7 + x[:, :3] + noise(300, 3) * torch.tensor([0.1, 1, 3])
    x[:, -1] = 0  # a constant column
    x[fitted:, 0] += 1  # shifts that the fitted rows know nothing of
    y[fitted:, :2] += 1
    return {
        "R^2": probe.r_squared(50 + x / 100, y.clone(), fitted),
        CHANGED: changed_by(probe.r_squared, x=x, y=y, fitted=fitted),
    }


@check(
    10,
    "Fit on the first rows, with a penalty of width / 10. Score on the others, by their own variance, divided by n.",
    tolerance=0.03,
)
def finds_nothing_in_noise() -> dict:
    fitted = 60
    x = noise(fitted + 10, 40).double()  # so few are scored that n and n - 1 differ
    y = noise(fitted + 10, 4).double()
    x[fitted:] *= 4  # a spread that the fitted rows know nothing of
    return {"1 - R^2": 1 - probe.r_squared(x, y, fitted)}


@check(5, "Score `solver.watched(change)`, once for each name. `change` has to return the thought that is to be read.")
def zeroed_thoughts() -> dict:
    scores = interventions_on_coconut()
    return {"own": scores["own"], "zeroed": scores["zeroed"]}


@check(10, "They are the undisturbed run's thoughts, in their order, and not this run's. Which way do they move?")
def swapped_thoughts() -> list:
    return interventions_on_coconut()["swapped"]


@check(5, "If `change` is never called, the run has no thoughts, and the result is {}. Any other run has its scores.")
def no_thoughts() -> dict:
    return {
        "Distill": interventions(train_distill.reason, train_distill.Config()),
        "Coconut, with its own thoughts": interventions_on_coconut().get("own"),
    }


@check(10, "The mean and the spread are over chains, for each row apart. The spread is a mean of Euclidean distances.")
def distance_to_the_mean() -> dict:
    to_mean, _ = distances()
    return {"distances": to_mean, CHANGED: changed_by(probe.distances, teachers=noise(3, 5, 8), student=noise(5, 8))}


@check(10, "Take the smallest distance over chains, for each row, in the same unit.")
def distance_to_the_nearest_chain() -> Tensor:
    _, to_nearest = distances()
    return to_nearest
