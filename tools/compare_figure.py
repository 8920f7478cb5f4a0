"""compare.py's picture: a line for each group, with its scores on the left and its difference on the right."""

import textwrap
from pathlib import Path

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nanocot.storage import atomic
from nanocot.tools import compare_groups, compare_report, compare_runs

LONGEST_LABEL = 44  # characters in a line


def draw(groups: list[compare_groups.Group], path: Path) -> None:
    figure = Figure(figsize=(10, 1.5 + 0.45 * len(groups)), layout="constrained")
    has_differences = any(group.difference for group in groups)
    panels = figure.subplots(1, 2 if has_differences else 1, squeeze=False)[0]
    plot_scores(panels[0], groups)
    if has_differences:
        plot_differences(panels[1], groups)

    legend: dict[str, Artist] = {}  # a label is there once, however many groups have it
    for axes in panels:
        axes.set_ylim(len(groups) + 0.6, 0.4)  # the first group is on top
        axes.grid(axis="x", color="0.93")
        axes.set_axisbelow(True)
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    figure.legend(handles=list(legend.values()), loc="outside upper right", ncols=len(legend), frameon=False)
    with atomic(path) as file:
        figure.savefig(file, format="png", dpi=110)


def plot_scores(axes: Axes, groups: list[compare_groups.Group]) -> None:
    numbers = [group.number for group in groups]
    scores = [run.score for group in groups for run in group.runs]
    owners = [group.number for group in groups for _ in group.runs]
    means = [100 * group.scores.mean() for group in groups]
    axes.plot(scores, owners, "C0o", ms=7, alpha=0.5, label="a seed")
    axes.plot(means, numbers, "k|", ms=16, label="mean")
    axes.plot([group.baseline for group in groups], numbers, "x", color="0.5", label="baseline")

    names = dict.fromkeys(compare_runs.METRICS[group.first.metric] for group in groups)
    axes.set(xlabel=f"{' or '.join(names)} on the test rows, %", xlim=(-2, None))
    axes.set_yticks(numbers, [label_of(group) for group in groups], fontsize=9, parse_math=False)


def plot_differences(axes: Axes, groups: list[compare_groups.Group]) -> None:
    has_several_tests = any(not group.against for group in groups[1:])
    reference = "the first group on the same rows" if has_several_tests else "group 1"
    axes.set(xlabel=f"points above {reference}", yticks=[])
    axes.axvline(0, color="k", linestyle=":", linewidth=1)
    for group in groups:
        difference = group.difference
        if not difference:
            continue
        axes.hlines(group.number, *difference.over_rows, color="C1", linewidth=6, label="95%, rows")
        if difference.over_rows_and_seeds:
            axes.hlines(group.number, *difference.over_rows_and_seeds, color="C1", label="95%, rows and seeds")
        axes.plot(difference.mean, group.number, "k|", ms=16)


def label_of(group: compare_groups.Group) -> str:
    """Of a long path the end says most, and of the settings the start."""
    name = group.name if len(group.name) <= LONGEST_LABEL else "..." + group.name[-LONGEST_LABEL:]
    recipe = textwrap.shorten(f"{group.first.script} {group.settings}", LONGEST_LABEL, placeholder=" ...")
    lines = [f"{group.number}. {name}", recipe]
    return "\n".join(compare_report.printable(line) for line in lines if line)
