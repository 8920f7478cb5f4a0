"""curves.png: a run's loss terms and its validation score, step by step."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from nanocot.process import say
from nanocot.storage import atomic

MOST_POINTS = 150  # of one curve; neighbouring steps are averaged


def plot_curves(log: list[dict], metric: str, warm_up_steps: int, path: Path) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        say("No curves.png, because matplotlib is not installed.")
        return
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    losses, scores = figure.subplots(1, 2, sharex=True)

    for term, points in points_by_term(log).items():
        chunks = np.array_split(np.array(points), min(len(points), MOST_POINTS))
        steps, values = np.array([chunk.mean(0) for chunk in chunks]).T
        losses.plot(steps, values, label=term)

    validations = [line for line in log if "valid" in line]
    steps = [line["step"] for line in validations]
    losses.plot(steps, [line["valid"]["loss"] for line in validations], "k.:", label="validation")
    scores.plot(steps, [line["valid"][metric] for line in validations], "k.-")

    if warm_up_steps:
        losses.axvspan(0, warm_up_steps, color="0.93", label="CoT warm-up")
        scores.axvspan(0, warm_up_steps, color="0.93")
    for step in stage_changes(log):
        losses.axvline(step, color="0.8", linewidth=0.6, zorder=0)
    losses.set(xlabel="step", title="loss", yscale="log")
    losses.set_ylim(bottom=max(losses.get_ylim()[0], 1e-4))
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    scores.set(xlabel="step", title=f"validation {metric}, as at inference", ylim=(0, 102))
    with atomic(path) as file:
        figure.savefig(file, format="png", dpi=110)


def stage_changes(log: list[dict]) -> list[int]:
    """The steps at which a curriculum moves on."""
    steps = [line for line in log if "stage" in line]
    return [line["step"] for before, line in pairwise(steps) if line["stage"] != before["stage"]]


def points_by_term(log: list[dict]) -> dict[str, list[tuple[int, float]]]:
    points: dict[str, list[tuple[int, float]]] = {}
    for line in log:
        for term, value in line.get("loss", {}).items():
            points.setdefault(term, []).append((line["step"], value))
    return points
