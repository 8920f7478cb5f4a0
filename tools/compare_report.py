"""compare.py's text, in Markdown that also reads well in a terminal: the table, its legend, and what to beware of."""

import re
import statistics
from collections.abc import Iterator

from nanocot.scores.paired import Interval
from nanocot.tools import compare_groups, compare_runs, study_report

COLUMNS = [
    "Group",
    "Runs",
    "Script",
    *compare_runs.METRICS.values(),
    "Baseline",
    "Difference",
    "95%, rows",
    "95%, rows and seeds",
    "Passes",
    "Seconds",
    "By seed",
    "Settings",
]
LEGEND = """Test scores in %: the mean ± the standard deviation over seeds. The baseline is the most common answer, or
LEAD-3. Passes are sequential ones at inference, and seconds are those of training."""
LEGENDS = {
    "95%, rows": """"95%, rows" is a paired interval for the difference between these very models. It covers the
choice of test rows, and says nothing of other seeds. Each interval holds on its own, not all of them at once.""",
    "95%, rows and seeds": """"95%, rows and seeds" covers the seeds too, if their scores spread normally. It cannot
foresee a failure that none of these seeds had.""",
}
MARKUP = re.compile(r"[\\|*`<>\[\]$~&]|\b_|_\b")


def report_of(groups: list[compare_groups.Group]) -> str:
    rows = [cells_of(group) for group in groups]
    columns = [column for column in COLUMNS if any(row.get(column) for row in rows)]
    legends = [LEGEND, *(LEGENDS[column] for column in columns if column in LEGENDS)]
    paragraphs = [table_of(columns, rows), *legends]

    notes = [f"- {as_markdown(note)}" for note in notes_on(groups)]
    if notes:
        paragraphs.append("\n".join(notes))
    return "\n\n".join(paragraphs) + "\n"


# ------------------------------------------------------------------------------------------------------------ the table


def cells_of(group: compare_groups.Group) -> dict[str, str]:
    results = [run.results | {"score": run.score} for run in group.runs]
    passes = [each["passes"] for each in results if "passes" in each]
    by_seed = [f"{run.seed}: {run.score:.1f}" for run in group.runs if run.seed is not None]
    cells = {
        "Group": str(group.number),
        "Runs": group.name,
        "Script": group.first.script,
        compare_runs.METRICS[group.first.metric]: study_report.spread(results, "score"),
        "Baseline": f"{group.baseline:.1f}",
        "Passes": f"{statistics.fmean(passes):.1f}" if passes else "",
        "Seconds": study_report.spread(results, "train_seconds"),
        "By seed": ", ".join(by_seed),
        "Settings": group.settings,
    }
    if group.against and group.difference:
        cells["Difference"] = f"{group.difference.mean:+z.2f} against {group.against.number}"
        cells["95%, rows"] = interval_text(group.difference.over_rows)
        cells["95%, rows and seeds"] = interval_text(group.difference.over_rows_and_seeds)
    return cells


def interval_text(interval: Interval | None) -> str:
    if not interval:
        return ""
    low, high = interval
    return f"{low:+.2f} to {high:+.2f}"


def table_of(columns: list[str], rows: list[dict[str, str]]) -> str:
    """Each column is as wide as its longest cell, but for the last, which can be long."""
    body = [[as_markdown(row.get(column, "")) for column in columns] for row in rows]
    lines = [columns, ["---"] * len(columns), *body]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    widths[-1] = 0
    padded = [map(str.ljust, line, widths) for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def as_markdown(text: str) -> str:
    """A folder's name or a setting stays plain text, whatever it holds."""
    return MARKUP.sub(r"\\\g<0>", printable(text))


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


# ------------------------------------------------------------------------------------------------------------ the notes


def notes_on(groups: list[compare_groups.Group]) -> Iterator[str]:
    for group in groups[1:]:
        if not group.against:
            yield f"Group {group.number} has no interval against group 1: {why_unpaired(group.first, groups[0].first)}."
    for numbers in repeated_experiments(groups):
        yield f"Groups {', '.join(numbers)} are kept apart: their settings would make them one, but a seed repeats."
    for group in groups:
        for run in group.runs:
            yield from notes_on_run(run)


def why_unpaired(ours: compare_runs.Scored, theirs: compare_runs.Scored) -> str:
    if ours.metric != theirs.metric:
        return "one is scored by accuracy, and the other by ROUGE"
    shared = set(ours.rows) & set(theirs.rows)
    return f"their test rows differ ({len(ours.rows):,} and {len(theirs.rows):,} rows, {len(shared):,} in common)"


def repeated_experiments(groups: list[compare_groups.Group]) -> list[list[str]]:
    """The numbers of groups that a tie-break has split."""
    numbers: dict[object, list[str]] = {}
    for group in groups:
        experiment = compare_groups.experiment_of(group.first)
        numbers.setdefault((experiment, group.settings), []).append(str(group.number))
    return [each for each in numbers.values() if len(each) > 1]


def notes_on_run(run: compare_runs.Scored) -> Iterator[str]:
    stored = run.results[run.metric]
    if abs(stored - run.score) >= 0.005:
        yield f"{run.folder} has {stored:.2f} in results.json. Its predictions score {run.score:.2f}, which is used."
    if run.results.get("warm_up_converged") is False:
        yield f"The CoT warm-up of {run.folder} did not converge, so its score says little about its method."
    if run.results.get("trained_on"):
        yield f"{run.folder} was trained on {run.results['trained_on']:,} of its test rows."
