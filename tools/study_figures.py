"""A figure for each of the study's questions. A method keeps its colour and marker, and a bar spans its seeds."""

import statistics
import textwrap
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nanocot.tools.study_plan import METHODS, QUESTIONS, Cell
from nanocot.tools.study_scores import Found

MARKERS = "osv^DP*X"  # one for each method
BASELINE = "most common\nanswer"
NUDGE = 0.08  # of the way to the next tick, between methods that would hide each other
COSTS = {"passes": "sequential passes", "latency_ms": "milliseconds a question"}

Name = Callable[[Cell], str]
TASK = attrgetter("task")
CONDITION = attrgetter("condition")


def draw(table: str, found: Found, out: Path) -> None:
    """With no finished run, no picture."""
    finished = {cell: seeds for cell, seeds in found.items() if seeds}
    if table not in QUESTIONS or not finished:
        return
    figure = Figure(figsize=(9, 5.6 if table == "cost" else 3.6), layout="constrained")
    if table == "cost":
        plot_costs(figure, finished)
    elif table == "depth":
        plot_panels(figure, finished, panel_of=CONDITION, tick_of=TASK, line="-")
    else:
        plot_panels(figure, finished, panel_of=TASK, tick_of=CONDITION, line="-" if table == "chains" else "")

    handles = {}
    for axes in figure.axes:
        axes.set_ylim(0, 105)
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            handles[label] = handle
    labels = [label for label in [*METHODS, BASELINE] if label in handles]
    figure.legend([handles[label] for label in labels], labels, loc="outside right upper")
    figure.supylabel("test accuracy, %")
    figure.savefig(out / f"{table}.png", dpi=100)


def grouped(found: Found, name_of: Name) -> dict[str, Found]:
    groups: dict[str, Found] = {}
    for cell, seeds in found.items():
        groups.setdefault(name_of(cell), {})[cell] = seeds
    return groups


def plot_method(axes: Axes, method: str, xs: list[float], found: Found, line: str = "") -> None:
    """Its cells' mean accuracies at `xs`."""
    number = list(METHODS).index(method)
    colour = f"C{number}"
    scores = [[seed["accuracy"] for seed in seeds] for seeds in found.values()]
    means = [statistics.fmean(each) for each in scores]
    axes.vlines(xs, [min(each) for each in scores], [max(each) for each in scores], color=colour, alpha=0.5)
    axes.plot(xs, means, linestyle=line, marker=MARKERS[number], color=colour, ms=8, alpha=0.85, label=method)


def plot_baseline(axes: Axes, seeds: list[dict], left: float, right: float) -> None:
    axes.hlines(seeds[0]["baseline"]["accuracy"], left, right, "k", ":", label=BASELINE)


def plot_panels(figure: Figure, found: Found, panel_of: Name, tick_of: Name, line: str) -> None:
    panels = grouped(found, panel_of)
    widths = [len(grouped(panel, tick_of)) for panel in panels.values()]
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False, width_ratios=widths)[0]
    for axes, (title, panel) in zip(row, panels.items(), strict=True):
        ticks = list(grouped(panel, tick_of))
        by_method = grouped(panel, attrgetter("method"))
        for number, (method, own) in enumerate(by_method.items()):
            nudge = NUDGE * (number - (len(by_method) - 1) / 2)
            plot_method(axes, method, [ticks.index(tick_of(cell)) + nudge for cell in own], own, line)
        for cell, seeds in panel.items():
            x = ticks.index(tick_of(cell))
            plot_baseline(axes, seeds, x - 0.5, x + 0.5)
        axes.set(title=title, xlim=(-0.5, len(ticks) - 0.5))
        axes.set_xticks(range(len(ticks)), [textwrap.fill(tick, 10) for tick in ticks], fontsize=9)


def plot_costs(figure: Figure, found: Found) -> None:
    tasks = grouped(found, TASK)
    rows = figure.subplots(len(COSTS), len(tasks), sharey=True, squeeze=False)
    for row, (cost, label) in zip(rows, COSTS.items(), strict=True):
        for axes, (task, panel) in zip(row, tasks.items(), strict=True):
            costs = {cell: statistics.fmean(seed[cost] for seed in seeds) for cell, seeds in panel.items()}
            for cell, seeds in panel.items():
                plot_method(axes, cell.method, [costs[cell]], {cell: seeds})
            right = 1.1 * max(costs.values())
            plot_baseline(axes, next(iter(panel.values())), 0, right)
            axes.set(title=task, xlabel=label, xlim=(0, right))
