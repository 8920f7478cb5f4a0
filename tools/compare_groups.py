"""Which runs are seeds of one experiment, what tells such groups apart, and how far apart they score."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from nanocot import DataSettings
from nanocot.scores import paired
from nanocot.tools import compare_runs

Runs = list[compare_runs.Scored]
Key = Callable[[compare_runs.Scored], Hashable]

# Runs that share their settings and a seed are no new seeds: a script may have been edited between them. These keep
# them apart, and each is used only if those before it were not enough.
TIE_BREAKS: list[Key] = [
    lambda run: run.settings.get("precision"),
    lambda run: run.place.parent,
    lambda run: run.folder,
]

# A hash is worth showing only if it differs where these settings do not: a file was edited, say.
CAUSES = {
    "data_sha256": [*(field.name for field in fields(DataSettings)), "eval_limit", "valid_limit"],
    "model_sha256": ["model"],
    "init_from_sha256": ["init_from"],
}


@dataclass
class Group:
    number: int  # from 1
    name: str
    runs: Runs
    settings: str  # those that set it apart
    against: "Group | None" = None  # the first group with the same test rows, unless it is that one itself
    difference: paired.Difference | None = None

    @property
    def first(self) -> compare_runs.Scored:
        """It stands for all in their script, metric and test rows."""
        return self.runs[0]

    @property
    def scores(self) -> np.ndarray:
        """[seeds, rows]"""
        return np.stack([run.scores for run in self.runs])

    @property
    def baseline(self) -> float:
        return self.first.results["baseline"][self.first.metric]


def groups_of(runs: Runs) -> list[Group]:
    """In the order in which their first runs were named."""
    experiments = split_by(experiment_of, runs)
    parts = [part for each in experiments for part in with_each_seed_once(each, TIE_BREAKS)]
    as_named = [run.folder for run in runs]
    parts.sort(key=lambda part: as_named.index(part[0].folder))

    root = Path(os.path.commonpath([run.place.parent for run in runs]))
    shown = settings_to_show([run for run in runs if run.settings])
    groups = []
    first_by_test: dict[Hashable, Group] = {}
    for number, part in enumerate(parts, 1):
        group = Group(number, name_of(part, root), part, settings_text(part, shown))
        reference = first_by_test.setdefault(test_of(group.first), group)
        if reference is not group:
            group.against = reference
            group.difference = paired.difference(group.scores, reference.scores)
        groups.append(group)
    return groups


def test_of(run: compare_runs.Scored) -> Hashable:
    return run.metric, run.rows


def experiment_of(run: compare_runs.Scored) -> Hashable:
    if not run.settings:
        return run.folder  # nothing says how it was made
    return run.script, compare_runs.recipe_of(run.settings), test_of(run)


def split_by(key: Key, runs: Runs) -> list[Runs]:
    parts: dict[Hashable, Runs] = {}
    for run in runs:
        parts.setdefault(key(run), []).append(run)
    return list(parts.values())


def with_each_seed_once(runs: Runs, keys: list[Key]) -> list[Runs]:
    seeds = {run.seed for run in runs}
    if len(seeds) == len(runs):
        return [runs]
    key, *further_keys = keys
    return [smaller for part in split_by(key, runs) for smaller in with_each_seed_once(part, further_keys)]


def name_of(runs: Runs, root: Path) -> str:
    first = runs[0].place.relative_to(root)
    return f"{first} and {len(runs) - 1} more" if len(runs) > 1 else str(first)


# ------------------------------------------------------------------------------------------ the settings that differ


def settings_to_show(runs: Runs) -> list[str]:
    """Those that tell one script's runs apart come first. One that only some scripts have counts, unless it is off."""
    names = dict.fromkeys(name for run in runs for name in run.settings if name != "seed")
    within_a_script = []
    between_scripts = []
    for name in names:
        having = [run for run in runs if name in run.settings]
        by_script = split_by(lambda run: run.script, having)
        is_off = having[0].settings[name] in ("False", "None")
        if any(differs(name, part) for part in by_script):
            within_a_script.append(name)
        elif differs(name, having) or (len(having) < len(runs) and not is_off):
            between_scripts.append(name)
    return within_a_script + between_scripts


def differs(name: str, runs: Runs) -> bool:
    if name in CAUSES:
        return count_distinct([name, *CAUSES[name]], runs) > count_distinct(CAUSES[name], runs)
    if name in compare_runs.PLACES and count_distinct([compare_runs.PLACES[name]], runs) == 1:
        return False  # the same thing in several places
    return count_distinct([name], runs) > 1


def count_distinct(names: Sequence[str], runs: Runs) -> int:
    """How many combinations of those settings there are."""
    return len({tuple(run.settings[name] for name in names) for run in runs})


def settings_text(runs: Runs, names: list[str]) -> str:
    """Such as "lr=0.01 thoughts=4". Where the seeds differ, in a place or the precision, each value is given."""
    words = []
    for name in names:
        if name in runs[0].settings:
            values = dict.fromkeys(run.settings[name] for run in runs)
            words.append(f"{name}={','.join(values)}")
    return " ".join(words)
