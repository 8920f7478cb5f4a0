"""The probes' numbers, printed and drawn."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from nanocot.process import say


def show(found: dict, out: Path) -> None:
    say(f"\nFor example: {found['question'][:300]}\nIts chain:   {'  '.join(found['chain'])[:300]}")
    what_they_hold(found, out / "thoughts.png")
    whether_they_matter(found["interventions"], out / "interventions.png")
    where_the_student_lies(found["collapse"], out / "collapse.png")
    for i, each in enumerate(found["selectors"]):
        say("\n" * (i == 0) + f"selector {i}: score {each['score']:5.1f}, follows its chain on "
            f"{each['follows_its_chain']:5.1f}%, for example {' '.join(each['example'].split())}")  # fmt: skip


def what_they_hold(found: dict, path: Path) -> None:
    say("\nThe state after each input, through the output head (z: a thought, _: a blank or pause)")
    for name, each in zip(found["positions"], found["head"], strict=True):
        follows = f"is chain token {each['chain_token']} on {each['match']:.0f}% (chance {each['chance']:.0f}%)"
        say(f"{name:>10}  {each['example']!r:12} {follows if each['match'] > each['chance'] + 10 else ''}")
    if not found["linear"]:
        return say("\nNo linear probe: too few rows have numbers in their steps.")
    say("\nLinear probe, R^2: the mean over a product's entries, each at its best position")
    for name in found["linear"]:
        trained, untrained = (np.max(found[key][name], axis=1).mean() for key in ("linear", "linear_untrained"))
        say(f"{name:>10}  {trained:5.2f}   untrained {untrained:5.2f}")

    size = max(6, 0.45 * len(found["positions"]) + 2), 0.8 * len(found["linear"]) + 2.4
    figure = Figure(figsize=size, layout="constrained")
    pair = figure.subplots(2, 1, sharex=True)
    for axes, key, title in zip(pair, ("linear", "linear_untrained"), ("trained", "untrained"), strict=True):
        image = axes.imshow(np.concatenate(list(found[key].values())), vmin=0, vmax=1, cmap="Blues", aspect="auto")
        entries = np.array([len(each) for each in found[key].values()])
        axes.set_yticks(entries.cumsum() - (entries + 1) / 2, found[key], parse_math=False)
        axes.hlines(entries.cumsum()[:-1] - 0.5, *axes.get_xlim(), color="0.7", lw=0.6)
        axes.set_title(title, fontsize=10)
    ticks = [f"{name[:5]}\n{each['example']!a}" for name, each in zip(found["positions"], found["head"], strict=True)]
    pair[1].set_xticks(range(len(ticks)), ticks, fontsize=8, parse_math=False)
    pair[1].set_xlabel("input, and what the head reads there for one question")
    figure.colorbar(image, ax=pair, label="linear probe, $R^2$")
    figure.savefig(path, dpi=110)


def whether_they_matter(scores: dict[str, float], path: Path) -> None:
    if not scores:
        return say("\nThis run feeds back no thoughts, so there are none to zero or swap.")
    say("\nScore with thoughts: " + ", ".join(f"{name} {score:.1f}" for name, score in scores.items()))
    figure = Figure(figsize=(4, 3), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.bar(list(scores), list(scores.values())), fmt="%.1f")
    axes.set(ylim=(0, 110), xlabel="thoughts", ylabel="validation score")
    figure.savefig(path, dpi=110)


def where_the_student_lies(found: dict, path: Path) -> None:
    if not found:
        return say("\nNo collapse probe: it needs a run with a teacher, and questions with several chains.")
    say(f"\nThe teacher's state at #### differs {found['chain_spread_over_question_spread']:.2f} times as much between "
        f"chains as between questions.\nIn units of its spread over chains, the student is {found['to_mean']:.2f} from "
        f"their mean and {found['to_nearest_chain']:.2f} from the nearest.\nThe mean is the nearer on "
        f"{found['mean_is_nearest']:.0f}% of {found['questions']} questions.")  # fmt: skip
    if not found["trained_on_all"]:
        say("This run was trained on the first chain alone, so it is a control: its teacher never saw the others.")
    figure, points = Figure(figsize=(5.2, 4), layout="constrained"), np.array(found["points"])
    axes = figure.subplots()
    axes.scatter(points[:-1, 0], points[:-1, 1], s=60, label="teacher, under each chain")
    axes.scatter(0, 0, marker="+", s=160, color="k", label="their mean")
    axes.scatter(points[-1, 0], points[-1, 1], marker="*", s=160, color="C3", label="student")
    for name, point in zip(found["chains"], points, strict=False):
        axes.annotate(name, point, xytext=(0, 7), textcoords="offset points", ha="center", parse_math=False)
    axes.set(title="one question's state at ####", xlabel="first component", ylabel="second")
    axes.margins(0.2)
    axes.set_aspect("equal", "datalim")
    figure.legend(loc="outside lower center", ncols=3, fontsize=8)
    figure.savefig(path, dpi=110)
