"""The probes' numbers, printed and drawn."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from nanocot import say

DPI = 110
TALLEST = 30  # inches
ABOVE_CHANCE = 10  # points by which a position has to beat chance before it is said to follow a token of the chain


def show(found: dict, out: Path) -> None:
    chain = "  ".join(found["chain"])
    say(f"\nFor example: {found['question'][:300]}")
    say(f"Its chain:   {chain[:300]}")
    print_head(found)

    if found["linear"]:
        print_linear_probes(found)
        draw_linear_probes(found, out / "thoughts.png")
    else:
        say("\nNo linear probe: too few rows have numbers in their steps.")

    if found["interventions"]:
        print_interventions(found["interventions"])
        draw_interventions(found["interventions"], out / "interventions.png")
    else:
        say("\nThis run feeds back no thoughts, so there are none to zero or swap.")

    if found["collapse"]:
        print_collapse(found["collapse"])
        draw_collapse(found["collapse"], out / "collapse.png")
    else:
        say("\nNo collapse probe: it needs a run with a teacher, and questions with several chains.")

    if found["selectors"]:
        print_selectors(found["selectors"])

    if found["frontier"]:
        print_frontier(found["frontier"])
        draw_frontier(found["frontier"], out / "frontier.png")


# ------------------------------------------------------------------------------------------------------------- printed


def print_head(found: dict) -> None:
    say("\nThe state after each input, through the output head (z: a thought, _: a blank or pause)")
    for name, head in zip(found["positions"], found["head"], strict=True):
        follows = ""
        if head["match"] > head["chance"] + ABOVE_CHANCE:
            follows = f"is chain token {head['chain_token']} on {head['match']:.0f}% (chance {head['chance']:.0f}%)"
        say(f"{name:>10}  {head['example']!r:12} {follows}")


def print_linear_probes(found: dict) -> None:
    say("\nLinear probe, R^2: the mean over a step's numbers, each at its best position")
    for name in found["linear"]:
        trained = np.max(found["linear"][name], axis=1).mean()
        untrained = np.max(found["linear_untrained"][name], axis=1).mean()
        say(f"{name:>10}  {trained:5.2f}   untrained {untrained:5.2f}")


def print_interventions(scores: dict[str, float]) -> None:
    listed = ", ".join(f"{name} {score:.1f}" for name, score in scores.items())
    say(f"\nScore with thoughts: {listed}")


def print_collapse(collapse: dict) -> None:
    ratio = collapse["chain_spread_over_question_spread"]
    say(f"\nThe teacher's state at #### differs {ratio:.2f} times as much between chains as between questions.")
    say(
        f"In units of its spread over chains, the student is {collapse['to_mean']:.2f} from their mean "
        f"and {collapse['to_nearest_chain']:.2f} from the nearest."
    )
    say(f"The mean is the nearer on {collapse['mean_is_nearest']:.0f}% of {collapse['questions']} questions.")
    if not collapse["trained_on_all"]:
        say("This run was trained on the first chain alone, so it is a control: its teacher never saw the others.")


def print_selectors(selectors: list[dict]) -> None:
    say("")
    for number, selector in enumerate(selectors):
        example = " ".join(selector["example"].split())
        say(
            f"selector {number}: score {selector['score']:5.1f}, "
            f"follows its chain on {selector['follows_its_chain']:5.1f}%, for example {example}"
        )


def print_frontier(frontier: dict) -> None:
    say("\nEach thought's distribution against that of all the chains: total variation, from 0 (the same) to 1")
    for number, distance in enumerate(frontier["total_variation"], 1):
        say(f"{f'thought {number}':>10}  {distance:5.3f}")


# --------------------------------------------------------------------------------------------------------------- drawn


def draw_linear_probes(found: dict, path: Path) -> None:
    width = max(6, 0.45 * len(found["positions"]) + 2)
    height = 0.8 * len(found["linear"]) + 2.4
    figure = Figure(figsize=(width, height), layout="constrained")
    upper, lower = figure.subplots(2, 1, sharex=True)
    draw_heat_map(upper, found["linear"], "trained")
    image = draw_heat_map(lower, found["linear_untrained"], "untrained")

    labels = [f"{name[:5]}\n{head['example']!a}" for name, head in zip(found["positions"], found["head"], strict=True)]
    lower.set_xticks(range(len(labels)), labels, fontsize=8, parse_math=False)
    lower.set_xlabel("input, and what the head reads there for one question")
    figure.colorbar(image, ax=[upper, lower], label="linear probe, $R^2$")
    figure.savefig(path, dpi=DPI)


def draw_heat_map(axes: Axes, scores: dict[str, list], title: str) -> AxesImage:
    """A row for each entry of each product, and a column for each position."""
    image = axes.imshow(np.concatenate(list(scores.values())), vmin=0, vmax=1, cmap="Blues", aspect="auto")
    sizes = np.array([len(entries) for entries in scores.values()])
    ends = sizes.cumsum()
    middles = ends - (sizes + 1) / 2
    axes.set_yticks(middles, list(scores), parse_math=False)
    left, right = axes.get_xlim()
    axes.hlines(ends[:-1] - 0.5, left, right, color="0.7", lw=0.6)
    axes.set_title(title, fontsize=10)
    return image


def draw_interventions(scores: dict[str, float], path: Path) -> None:
    figure = Figure(figsize=(4, 3), layout="constrained")
    axes = figure.subplots()
    bars = axes.bar(list(scores), list(scores.values()))
    axes.bar_label(bars, fmt="%.1f")
    axes.set(ylim=(0, 110), xlabel="thoughts", ylabel="validation score")
    figure.savefig(path, dpi=DPI)


def draw_collapse(collapse: dict, path: Path) -> None:
    points = np.array(collapse["points"])
    teachers = points[:-1]
    student = points[-1]

    figure = Figure(figsize=(5.2, 4), layout="constrained")
    axes = figure.subplots()
    axes.scatter(teachers[:, 0], teachers[:, 1], s=60, label="teacher, under each chain")
    axes.scatter(0, 0, marker="+", s=160, color="k", label="their mean")
    axes.scatter(student[0], student[1], marker="*", s=160, color="C3", label="student")
    for name, point in zip(collapse["chains"], teachers, strict=True):
        axes.annotate(name, point, xytext=(0, 7), textcoords="offset points", ha="center", parse_math=False)
    axes.set(title="one question's state at ####", xlabel="first component", ylabel="second")
    axes.margins(0.2)
    axes.set_aspect("equal", "datalim")
    figure.legend(loc="outside lower center", ncols=3, fontsize=8)
    figure.savefig(path, dpi=DPI)


def draw_frontier(frontier: dict, path: Path) -> None:
    """Two heat maps side by side, with a row for each thought and a column for each token."""
    labels = [ascii(token)[1:-1] for token in frontier["tokens"]]
    numbers = [str(number) for number in range(1, len(frontier["true"]) + 1)]
    width = max(7, 0.45 * len(labels) + 2)
    height = min(0.3 * len(numbers) + 2, TALLEST)
    figure = Figure(figsize=(width, height), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)

    darkest = np.max([frontier["predicted"], frontier["true"]])
    titles = {"predicted": "predicted by the model", "true": "true, over all chains"}
    for axes, (name, title) in zip((left, right), titles.items(), strict=True):
        image = axes.imshow(frontier[name], vmin=0, vmax=darkest, cmap="Blues", aspect="auto")
        axes.set_xticks(range(len(labels)), labels, fontsize=8, rotation=90, parse_math=False)
        axes.set_xlabel("token")
        axes.set_title(title, fontsize=10)
    left.set_yticks(range(len(numbers)), numbers, fontsize=8)
    left.set_ylabel("thought")
    figure.suptitle(ascii(frontier["question"][:150])[1:-1], fontsize=7, parse_math=False)
    figure.colorbar(image, ax=[left, right], label="probability")
    figure.savefig(path, dpi=DPI)
