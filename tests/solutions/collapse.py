import torch
import torch.nn.functional as F

from nanocot.tools import probe
from solutions import right, wrong


def standardised(x, by, correction=1):
    return (x - by.mean(0)) / (by.std(0, correction=correction) + 1e-6)


def ridge_r_squared(x, y, fitted, penalty):
    """By least squares on extra rows. `x` is standardised already."""
    y = y - y[:fitted].mean(0)
    width = x.shape[1]
    inputs = torch.cat([x[:fitted], torch.eye(width) * penalty**0.5])
    outputs = F.pad(y[:fitted], (0, 0, 0, width))
    guess = x[fitted:] @ torch.linalg.lstsq(inputs, outputs).solution
    return 1 - F.mse_loss(guess, y[fitted:], reduction="none").mean(0) / y[fitted:].var(0, correction=0)


@wrong(probe, "r_squared", "reads_what_is_there", "the fitted rows alone")
def standardising_by_all_rows(real, x, y, fitted):
    return ridge_r_squared(standardised(x, by=x), y, fitted, penalty=x.shape[1] / 10)


@wrong(probe, "r_squared", "reads_what_is_there", "a constant column")
def dividing_by_zero(real, x, y, fitted):
    return real(x / x[:fitted].std(0), y, fitted)


@wrong(probe, "r_squared", "reads_what_is_there", "Leave the arguments as they were")
def centring_in_place(real, x, y, fitted):
    y -= y[:fitted].mean(0)
    return real(x, y, fitted)


@wrong(probe, "r_squared", "finds_nothing_in_noise", "Score on the others")
def scoring_the_fitted_rows(real, x, y, fitted):
    return real(x[:fitted].repeat(2, 1), y[:fitted].repeat(2, 1), fitted)


@wrong(probe, "r_squared", "finds_nothing_in_noise", "a penalty of width / 10")
def a_penalty_of_one(real, x, y, fitted):
    return ridge_r_squared(standardised(x, by=x[:fitted]), y, fitted, penalty=1)


@wrong(probe, "r_squared", "finds_nothing_in_noise", "divided by n")
def a_variance_over_n_minus_1(real, x, y, fitted):
    scored = len(x) - fitted
    return 1 - (1 - real(x, y, fitted)) * (scored - 1) / scored


@wrong(probe, "interventions", "zeroed_thoughts", "has to return the thought")
def zeroing_a_copy(real, solver, rows):
    def change(thoughts):
        thoughts.clone().zero_()
        return thoughts

    return real(solver, rows) | {"zeroed": probe.score(solver.watched(change), rows)}


@wrong(probe, "interventions", "swapped_thoughts", "the undisturbed run's thoughts")
def swapping_the_disturbed_thoughts(real, solver, rows):
    return real(solver, rows) | {"swapped": probe.score(solver.watched(lambda thoughts: thoughts.roll(1, 0)), rows)}


@wrong(probe, "interventions", "no_thoughts", "the result is {}")
def scores_without_thoughts(real, solver, rows):
    return real(solver, rows) or {"own": probe.score(solver, rows)}


@wrong(probe, "interventions", "no_thoughts", "Any other run has its scores")
def never_a_score(real, solver, rows):
    return {}


@wrong(probe, "distances", "distance_to_the_mean", "a mean of Euclidean distances")
def a_root_mean_square_spread(real, teachers, student):
    from_the_mean = (teachers - teachers.mean(0)).norm(dim=-1)
    factor = from_the_mean.mean(0) / from_the_mean.square().mean(0).sqrt()
    return [factor * distance for distance in real(teachers, student)]


@wrong(probe, "distances", "distance_to_the_mean", "Leave the arguments as they were")
def moving_the_mean_to_zero_in_place(real, teachers, student):
    student -= teachers.mean(0)
    teachers -= teachers.mean(0)
    return real(teachers, student)


@wrong(probe, "distances", "distance_to_the_nearest_chain", "the smallest distance")
def the_mean_for_the_nearest(real, teachers, student):
    to_mean, _ = real(teachers, student)
    return to_mean, to_mean


@right(probe, "r_squared")
def with_least_squares_and_a_deviation_over_n(real, x, y, fitted):
    return ridge_r_squared(standardised(x, by=x[:fitted], correction=0), y, fitted, penalty=x.shape[1] / 10)


@right(probe, "interventions")
def with_an_iterator(real, solver, rows):
    swapped = []

    def keep(thoughts):
        swapped.append(torch.cat([thoughts[-1:], thoughts[:-1]]))
        return thoughts

    scores = {"own": probe.score(solver.watched(keep), rows)}
    in_order = iter(swapped)
    scores["swapped"] = probe.score(solver.watched(lambda thoughts: next(in_order)), rows)
    scores["zeroed"] = probe.score(solver.watched(lambda thoughts: thoughts * 0), rows)
    return scores if swapped else {}


@right(probe, "distances")
def with_cdist(real, teachers, student):
    by_row = teachers.transpose(0, 1)
    centre = by_row.mean(1, keepdim=True)
    spread = torch.cdist(centre, by_row).mean((1, 2))
    return torch.cdist(student[:, None], centre)[:, 0, 0] / spread, torch.cdist(student[:, None], by_row).amin(
        (1, 2)
    ) / spread
