from unittest.mock import patch

import torch
from checking import LIMITS, ROWS, check, flags_of, noise, small_batch, small_model

import train_coconut
import train_distill
from nanocot.models.build import Solver
from nanocot.rows.tokenizer import of_bytes
from tools import probe


def interventions(script):
    """A random model gets every answer wrong, so the start of each thought that it reads stands in for the score."""
    model = small_model()

    def score(solver, rows, summaries):
        with patch.object(model, "embed", wraps=model.embed) as embed:
            for question in small_batch().question, small_batch().question[:2]:  # two batches
                solver.reason(solver.model, question, solver.args)
        return [z[:, 0, :2] for call in embed.call_args_list for z in call.args[1]]

    args = flags_of(script, stages=3, thoughts_per_step=1)
    with patch.object(probe, "score", score), torch.no_grad():
        return probe.interventions(Solver(model, of_bytes(), LIMITS, args, script.reason), ROWS, False)


@check(10, "Use the fitted rows' statistics alone, allow for a constant column, and mind the penalty.", 0.02)
def reads_what_is_there():
    x = noise(300, 20).double()
    y = 7 + x[:, :3] + noise(300, 3) * torch.tensor([0.1, 1, 3])
    x[:, -1], y[200:, 1] = 0, y[200:, 1] + 1
    return probe.r_squared(50 + x / 100, y, 200)


@check(10, "Fit on the first rows and score on the others, against their own variance, divided by n.", 0.05)
def finds_nothing_in_noise():
    return probe.r_squared(noise(160, 40).double(), noise(160, 2).double(), 60)


@check(5, "Score inside `watching`, once for each name. `change` has to return the thought that is to be read.")
def zeroed_thoughts():
    scores = interventions(train_coconut)
    return {name: scores[name] for name in ("own", "zeroed")}


@check(10, "They are the undisturbed run's thoughts, in their order, and not this run's. Which way do they move?")
def swapped_thoughts():
    return interventions(train_coconut)["swapped"]


@check(5, "If `change` is never called, the run has no thoughts, and the result is {}.")
def no_thoughts():
    return interventions(train_distill)


@check(10, "The mean and the spread are over chains, for each row apart. The spread is a mean of Euclidean distances.")
def distance_to_the_mean():
    return probe.distances(noise(3, 5, 8), noise(5, 8))[0]


@check(10, "Take the smallest distance over chains, for each row, in the same unit.")
def distance_to_the_nearest_chain():
    return probe.distances(noise(3, 5, 8), noise(5, 8))[1]
