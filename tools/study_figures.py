"""The study's two figures: accuracy against the depth of the task, and against sequential passes."""

import statistics
from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from nanocot.tools import study_plan, study_scores

MARKERS = "osv^DP*"  # one for each method

Place = Callable[[study_plan.Cell, list[dict]], float]  # a cell's x, given its seeds


def draw(found: study_scores.Found, out: Path) -> None:
    table_1 = {cell: seeds for cell, seeds in found.items() if cell.table == "table"}
    depth_table = {cell: seeds for cell, seeds in found.items() if cell.table == "depth"}
    if depth_table:
        plot(depth_table, depth_of, "factors, k", out / "depth.png")
    else:
        one_chain = {cell: seeds for cell, seeds in table_1.items() if "one chain" in cell.row}
        plot(one_chain, depth_of, "k", out / "depth.png")

    at_depth_4 = {cell: seeds for cell, seeds in table_1.items() if cell.row == "k=4, one chain"}
    plot(at_depth_4, passes_of, "sequential passes, at k=4", out / "passes.png")


def depth_of(cell: study_plan.Cell, seeds: list[dict]) -> float:
    """From a row's name, such as "k=4, one chain"."""
    first_part = cell.row.partition(",")[0]
    return int(first_part.removeprefix("k="))


def passes_of(cell: study_plan.Cell, seeds: list[dict]) -> float:
    return seeds[0]["passes"]


def plot(found: study_scores.Found, x_of: Place, x_label: str, path: Path) -> None:
    """A line for each method's mean accuracy, and a bar that spans its seeds. With no finished run, no picture."""
    if not any(found.values()):
        return
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    baseline = {}  # by x
    for number, (method, marker) in enumerate(zip(study_plan.METHODS, MARKERS, strict=True)):
        colour = f"C{number}"
        finished = {cell: seeds for cell, seeds in found.items() if cell.method == method and seeds}
        xs = []
        means = []
        for cell, seeds in finished.items():
            x = x_of(cell, seeds)
            scores = [seed["accuracy"] for seed in seeds]
            axes.vlines(x, min(scores), max(scores), color=colour, alpha=0.4)
            xs.append(x)
            means.append(statistics.fmean(scores))
            baseline[x] = seeds[0]["baseline"]["accuracy"]
        if finished:
            axes.plot(xs, means, marker=marker, color=colour, ms=9, alpha=0.8, label=method)

    every_x = sorted(baseline)
    axes.plot(every_x, [baseline[x] for x in every_x], "k:", label="most common\nanswer")
    ticks = sorted({round(x) for x in every_x})
    axes.set(xlabel=x_label, xticks=ticks, ylabel="test accuracy, %", ylim=(0, 105))
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=110)
