"""From a study's run folders to its report: tables in Markdown, and the figures beside them."""

import statistics
from pathlib import Path

from nanocot import say
from nanocot.runs.folder import is_finished
from nanocot.tools import study_figures, study_plan, study_scores

RISE = 2  # points, over the last tenth of a run, which lies in the last stage of a curriculum
LEGEND = f"""Test scores in %: the mean ± the standard deviation over seeds. `[1/3]`: one seed of three has finished.
↑: on some seed, validation rose by {RISE} points or more over the last tenth of the run. The baseline is the most
common answer, or LEAD-3."""
SAMPLES_CAPTION = f"""In {study_scores.SAMPLING.samples} samples at temperature 1, for each of the first
{study_scores.SAMPLED_ROWS} test rows: distinct chains, distinct answers; pass@n, and the majority's accuracy."""


def spread(seeds: list[dict], name: str) -> str:
    """The mean of that score, with its deviation if several seeds have it."""
    values = [seed[name] for seed in seeds if name in seed]
    if not values:
        return ""
    if len(values) == 1:
        return f"{values[0]:.1f}"
    return f"{statistics.fmean(values):.1f} ± {statistics.stdev(values):.1f}"


def result_text(seeds: list[dict], metric: str, wanted_seeds: int) -> str:
    if not seeds:
        return "not run"
    text = spread(seeds, metric)
    if any(seed["rise"] >= RISE for seed in seeds):
        text += " ↑"
    if "teacher" in seeds[0]:
        teacher = statistics.fmean(seed["teacher"] for seed in seeds)
        text += f" (teacher {teacher:.0f})"
    if len(seeds) < wanted_seeds:
        text += f" [{len(seeds)}/{wanted_seeds}]"
    return text


def samples_text(seeds: list[dict]) -> str:
    sampled = [seed for seed in seeds if "pass_at_n" in seed]
    if not sampled:
        return ""
    chains, answers, any_right, majority = (
        statistics.fmean(seed[name] for seed in sampled) for name in study_scores.SAMPLED_SCORES
    )
    return f"{chains:.1f}, {answers:.1f}; {any_right:.0f}, {majority:.0f}"


def cost_text(seeds: list[dict]) -> str:
    if not seeds:
        return ""
    fastest = min(seed["train_seconds"] for seed in seeds)
    return f"{seeds[0]['passes']:.0f}; {fastest:.0f} s"


def baselines_of(found: study_scores.Found) -> dict[str, str]:
    """By row, from its first finished run."""
    baselines: dict[str, str] = {}
    for cell, seeds in found.items():
        if seeds:
            baselines.setdefault(cell.row, spread([seeds[0]["baseline"]], cell.metric))
    return baselines


def grid(texts: dict[study_plan.Cell, str], baselines: dict[str, str] | None = None) -> str:
    """A Markdown table with a column for each method, after one for the baselines if they are given."""
    by_place = {(cell.row, cell.method): text for cell, text in texts.items()}
    rows = dict.fromkeys(cell.row for cell in texts)
    methods = {cell.method for cell in texts}
    columns = [method for method in study_plan.METHODS if method in methods]
    if baselines is not None:
        columns.insert(0, "Baseline")
        by_place |= {(row, "Baseline"): text for row, text in baselines.items()}

    header = ["", *columns]
    lines = [header, ["---"] * len(header)]
    for row in rows:
        lines.append([row, *(by_place.get((row, column), "") for column in columns)])
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def section(table: str, found: study_scores.Found, folders: dict[study_plan.Cell, list[Path]]) -> list[str]:
    """The paragraphs about one of the study's tables. `found` has its cells alone."""
    is_table_1 = table == "table"
    results = {cell: result_text(seeds, cell.metric, len(folders[cell])) for cell, seeds in found.items()}
    paragraphs = [f"## {table}", grid(results, baselines_of(found))]

    published = {cell: cell.published for cell in found}
    if any(published.values()):
        caption = "The paper's (Llama-3.2-1B / GPT-2, on entries -9..9):" if is_table_1 else "The paper's:"
        paragraphs += [caption, grid(published)]
    if is_table_1:
        non_zero = {cell: spread(seeds, "non_zero") for cell, seeds in found.items()}
        paragraphs += ["On products that are not zero:", grid(non_zero)]

    samples = {cell: samples_text(seeds) for cell, seeds in found.items()}
    if any(samples.values()):
        paragraphs += [SAMPLES_CAPTION, grid(samples)]

    costs = {cell: cost_text(seeds) for cell, seeds in found.items()}
    return [*paragraphs, "Sequential passes; and the fastest seed's training time:", grid(costs)]


def write(folders: dict[study_plan.Cell, list[Path]], out: Path) -> None:
    found: study_scores.Found = {}
    for cell, seed_folders in folders.items():
        found[cell] = [study_scores.measure(folder) for folder in seed_folders if is_finished(folder)]

    paragraphs = ["# Study", LEGEND]
    for table in dict.fromkeys(cell.table for cell in found):
        own = {cell: seeds for cell, seeds in found.items() if cell.table == table}
        paragraphs += section(table, own, folders)
    text = "\n\n".join(paragraphs) + "\n"

    out.mkdir(parents=True, exist_ok=True)
    (out / "study.md").write_text(text, encoding="utf-8")
    study_figures.draw(found, out)
    say(f"{text}\nThe tables and figures are in {out}.")
