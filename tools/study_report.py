"""From a study's run folders to its report: tables in Markdown, and the figures beside them."""

import statistics

from nanocot import say
from nanocot.tools import study_figures, study_plan, study_scores
from nanocot.tools.study_plan import Cell
from nanocot.tools.study_scores import Found
from nanocot.tools.study_tuning import Study

RISE = 2  # points, over the last tenth of a run, which lies in the last stage of a curriculum
LEGEND = f"""Test scores in %: the mean ± the standard deviation over seeds. `[1/3]`: one seed of three has finished.
↑: on some seed, validation rose by {RISE} points or more over the last tenth of the run. †: on some seed, the CoT
warm-up missed its goal. The baseline is the most common answer, or LEAD-3."""
SAMPLES_CAPTION = f"""In {study_scores.SAMPLING.samples} samples at temperature 1, for each of the first
{study_scores.SAMPLED_ROWS} test rows: distinct chains, distinct answers; pass@n, and the majority's accuracy."""
TRIALS_CAPTION = "Each trial's validation score on seed 0, and the flags of the one that was chosen:"
COST_CAPTION = f"""Sequential passes; and milliseconds for one question alone on one CPU thread, as the median of
{study_scores.TIMED_ROWS}:"""


def mean(seeds: list[dict], name: str) -> float:
    return statistics.fmean(seed[name] for seed in seeds)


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
    if any(seed.get("warm_up_converged") is False for seed in seeds):
        text += " †"
    if "teacher" in seeds[0]:
        text += f" (teacher {mean(seeds, 'teacher'):.0f})"
    if len(seeds) < wanted_seeds:
        text += f" [{len(seeds)}/{wanted_seeds}]"
    return text


def samples_text(seeds: list[dict]) -> str:
    sampled = [seed for seed in seeds if "pass_at_n" in seed]
    if not sampled:
        return ""
    chains, answers, any_right, majority = (mean(sampled, name) for name in study_scores.SAMPLED_SCORES)
    return f"{chains:.1f}, {answers:.1f}; {any_right:.0f}, {majority:.0f}"


def trials_text(study: Study, cell: Cell) -> str:
    if len(cell.trials) == 1:
        return ""
    scores = ", ".join(f"{score:.0f}" for score in study.validation(cell).values())
    chosen = study.chosen_trial(cell)
    return f"{scores}: `{chosen}`" if chosen else scores


def cost_text(seeds: list[dict]) -> str:
    if not seeds:
        return ""
    return f"{mean(seeds, 'passes'):.0f}; {mean(seeds, 'latency_ms'):.1f}"


def baselines_of(found: Found) -> dict[str, str]:
    """By row, from its first finished run."""
    baselines: dict[str, str] = {}
    for cell, seeds in found.items():
        if seeds:
            baselines.setdefault(cell.row, spread([seeds[0]["baseline"]], cell.metric))
    return baselines


def grid(texts: dict[Cell, str], baselines: dict[str, str] | None = None) -> str:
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


def section(study: Study, table: str, found: Found) -> list[str]:
    """The paragraphs about one of the study's tables. `found` has its cells alone."""
    results = {cell: result_text(seeds, cell.metric, study.seeds) for cell, seeds in found.items()}
    paragraphs = [f"## {study_plan.QUESTIONS.get(table, table)}", grid(results, baselines_of(found))]

    further_tables = {
        "The paper's:": {cell: cell.published for cell in found},
        TRIALS_CAPTION: {cell: trials_text(study, cell) for cell in found},
        SAMPLES_CAPTION: {cell: samples_text(seeds) for cell, seeds in found.items()},
    }
    if table == "cost":
        further_tables[COST_CAPTION] = {cell: cost_text(seeds) for cell, seeds in found.items()}
    for caption, texts in further_tables.items():
        if any(texts.values()):
            paragraphs += [caption, grid(texts)]
    return paragraphs


def write(study: Study) -> None:
    study.out.mkdir(parents=True, exist_ok=True)
    paragraphs = ["# Study", LEGEND]
    for table in dict.fromkeys(cell.table for cell in study.cells):
        found: Found = {}
        for cell in study.cells:
            if cell.table == table:
                found[cell] = [study_scores.measure(folder, table) for folder in study.reported_folders(cell)]
        paragraphs += section(study, table, found)
        study_figures.draw(table, found, study.out)

    text = "\n\n".join(paragraphs) + "\n"
    (study.out / "study.md").write_text(text, encoding="utf-8")
    say(f"{text}\nThe tables and figures are in {study.out}.")
