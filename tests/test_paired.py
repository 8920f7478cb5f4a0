"""The paired intervals, against their published forms and against how often they hold a known truth."""

import math

import numpy as np
import pytest

from nanocot.scores import paired


def right_and_wrong(both, only_ours, only_theirs, neither):
    counts = [both, only_ours, only_theirs, neither]
    return np.repeat([[1.0, 1, 0, 0]], counts, axis=1), np.repeat([[1.0, 0, 1, 0]], counts, axis=1)


def coverage(draw, truth, kind="over_rows"):
    rng = np.random.default_rng(0)
    intervals = [getattr(paired.difference(*draw(rng)), kind) for _ in range(600)]
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize("counts", [(59, 16, 6, 80), (1000, 0, 0, 0), (0, 0, 0, 50), (990, 10, 0, 0), (0, 0, 20, 0)])
def test_on_right_and_wrong_rows_it_is_bonett_and_prices(counts):
    _, only_ours, only_theirs, _ = counts
    n = sum(counts)
    wins = (only_ours + 1) / (n + 2)
    losses = (only_theirs + 1) / (n + 2)
    margin = 1.96 * math.sqrt((wins + losses - (wins - losses) ** 2) / (n + 2))

    found = paired.difference(*right_and_wrong(*counts))
    low, high = found.over_rows
    assert found.mean == pytest.approx(100 * (only_ours - only_theirs) / n)
    assert low == pytest.approx(100 * max(wins - losses - margin, -1))
    assert high == pytest.approx(100 * (wins - losses + margin))
    assert low <= found.mean < high
    assert found.over_rows_and_seeds is None


@pytest.mark.parametrize("chances", [(0.5, 0.15, 0.05, 0.3), (0.99, 0.01, 0, 0), (0.9, 0.05, 0.05, 0)])
def test_accuracys_interval_holds_the_truth(chances):
    truth = 100 * (chances[1] - chances[2])
    assert coverage(lambda rng: right_and_wrong(*rng.multinomial(200, chances)), truth) > 0.93


def test_rouges_interval_holds_the_truth_and_gains_from_the_pairing():
    def draw(rng):
        ease = rng.uniform(0, 0.7, (1, 100))
        return ease + rng.uniform(0, 0.3, (1, 100)), ease + rng.uniform(0, 0.2, (1, 100))

    assert 0.93 < coverage(draw, truth=5) < 0.98


def test_rouges_interval_holds_the_truth_when_few_rows_differ():
    def draw(rng):
        differs = rng.random((1, 200)) < 0.015
        return differs * rng.random((1, 200)), np.zeros((1, 200))

    assert coverage(draw, truth=0.75) > 0.93


@pytest.mark.parametrize("our_seeds, their_seeds", [(2, 6), (5, 5)])
def test_only_the_wider_interval_covers_the_seeds(our_seeds, their_seeds):
    def draw(rng):
        hardness = rng.random(300)
        ours = hardness < rng.normal(0.6, 0.05, (our_seeds, 1))
        theirs = hardness < rng.normal(0.5, 0.01, (their_seeds, 1))
        return ours.astype(float), theirs.astype(float)

    assert 0.93 < coverage(draw, 10, "over_rows_and_seeds") < 0.99
    assert coverage(draw, 10, "over_rows") < 0.8


def test_students_t_has_its_known_values():
    known = {1: 12.706, 2: 4.303, 4: 2.776, 9: 2.262, 100: 1.984}
    assert {degrees: round(paired.student_t(degrees), 3) for degrees in known} == known
