"""From a study's run folders to its Markdown tables and figures."""

import json
import statistics
from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from eval import score
from nanocot.models.build import load_run
from nanocot.process import join, say
from nanocot.rows import files as data_files
from nanocot.runs import folder as runs
from nanocot.scores import metrics
from nanocot.scores.bertscore import bertscore
from tools.study_plan import METHODS, Cell

Found = dict[Cell, list[dict]]  # each finished seed's results
RISE = 2  # points, over the last tenth of a run, which lies in the last stage of a curriculum
LEGEND = f"""Test scores in %: the mean ± the standard deviation over seeds. `[1/3]`: one seed of three has finished.
↑: on some seed, validation rose by {RISE} points or more over the last tenth of the run. The baseline is the most
common answer, or LEAD-3."""


def measure(folder: Path) -> dict:
    """A run's results.json, with the scores that only the study needs. They are kept in study.json."""
    results, config = json.loads((folder / "results.json").read_bytes()), runs.read_config(folder)
    if not (folder / "study.json").exists():
        records, more = runs.read_lines(folder / "predictions.jsonl"), {}
        if config["script"] in ("train_distill", "train_codi"):
            more["teacher"] = score(load_run(folder, join("auto")).as_cot(), *data_files.read(folder / "test.jsonl"))
        if config["guess"] is None:
            texts = [[record[key] for record in records] for key in ("prediction", "answer")]
            more |= bertscore(texts[0], texts[1], join("auto"))
        elif config["settings"]["data"] == "matmul":
            others = [record for record in records if record["answer"].strip("[],0")]
            texts = [[record[key] for record in others] for key in ("prediction", "answer")]
            more |= {"non_zero": metrics.exact_match(*texts)["accuracy"]} if others else {}
        runs.write_json(folder / "study.json", more)
    metric = "accuracy" if "accuracy" in results else "rouge1"
    curve = {line["step"]: line["valid"][metric] for line in runs.read_lines(folder / "log.jsonl") if "valid" in line}
    earlier = max((step for step in curve if step <= 0.9 * results["steps"]), default=min(curve))
    return results | json.loads((folder / "study.json").read_bytes()) | {"rise": curve[max(curve)] - curve[earlier]}


def spread(seeds: list[dict], name: str) -> str:
    values = [results[name] for results in seeds if name in results]
    if len(values) < 2:
        return "".join(f"{value:.1f}" for value in values)
    return f"{statistics.fmean(values):.1f} ± {statistics.stdev(values):.1f}"


def grid(found: Found, show: Callable[[Cell, list[dict]], str], baseline: bool = False) -> str:
    methods = [method for method in METHODS if any(cell.method == method for cell in found)]
    lines = [["", *["Baseline"] * baseline, *methods], ["---"] * (1 + baseline + len(methods))]
    for row in dict.fromkeys(cell.row for cell in found):
        cells = {cell.method: cell for cell in found if cell.row == row}
        guesses = [spread([each["baseline"]], cell.metric) for cell in cells.values() for each in found[cell]]
        texts = [show(cells[method], found[cells[method]]) if method in cells else "" for method in methods]
        lines.append([row, *[(guesses or [""])[0]] * baseline, *texts])
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def tables(found: Found, wanted: dict[Cell, list[Path]]) -> list[str]:
    def result(cell: Cell, seeds: list[dict]) -> str:
        if not seeds:
            return "not run"
        text = spread(seeds, cell.metric) + " ↑" * any(each["rise"] >= RISE for each in seeds)
        text += f" (teacher {statistics.fmean(each['teacher'] for each in seeds):.0f})" if "teacher" in seeds[0] else ""
        return text + f" [{len(seeds)}/{len(wanted[cell])}]" * (len(seeds) < len(wanted[cell]))

    def cost(_: Cell, seeds: list[dict]) -> str:
        return f"{seeds[0]['passes']:.0f}; {min(each['train_seconds'] for each in seeds):.0f} s" if seeds else ""

    parts = ["# Study", LEGEND]
    for table in dict.fromkeys(cell.table for cell in found):
        own = {cell: seeds for cell, seeds in found.items() if cell.table == table}
        parts += [f"## {table}", grid(own, result, baseline=True)]
        if any(cell.published for cell in own):
            parts += [f"The paper's{' (Llama-3.2-1B / GPT-2, on entries -9..9)' * (table == 'table')}:"]
            parts += [grid(own, lambda cell, _: cell.published)]
        if table == "table":
            parts += ["On products that are not zero:", grid(own, lambda _, seeds: spread(seeds, "non_zero"))]
        parts += ["Sequential passes; and the fastest seed's training time:", grid(own, cost)]
    return parts


def plot(found: Found, table: str, rows: dict[str, float | None], path: Path, **labels: object) -> None:
    """Accuracy against each row's x, or against passes where that is None. A bar spans the seeds."""
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes, floor = figure.subplots(), {}
    for i, (method, marker) in enumerate(zip(METHODS, "osv^DP*", strict=True)):
        points = []
        for cell, seeds in found.items():
            if (cell.table, cell.method) == (table, method) and cell.row in rows and seeds:
                x, scores = rows[cell.row] or seeds[0]["passes"], [each["accuracy"] for each in seeds]
                points.append((x, statistics.fmean(scores)))
                axes.vlines(x, min(scores), max(scores), color=f"C{i}", alpha=0.4)
                floor[x] = seeds[0]["baseline"]["accuracy"]
        if points:
            axes.plot(*zip(*points, strict=True), marker=marker, color=f"C{i}", ms=9, alpha=0.8, label=method)
    if floor:
        axes.plot(*zip(*sorted(floor.items()), strict=True), "k:", label="most common\nanswer")
        axes.set(ylabel="test accuracy, %", ylim=(0, 105), xticks=sorted({round(x) for x in floor}), **labels)
        figure.legend(loc="outside right upper")
        figure.savefig(path, dpi=110)


def write(folders: dict[Cell, list[Path]], out: Path) -> None:
    found = {cell: [measure(f) for f in each if (f / "results.json").exists()] for cell, each in folders.items()}
    text = "\n\n".join(tables(found, folders)) + "\n"
    out.mkdir(parents=True, exist_ok=True)
    (out / "study.md").write_text(text, encoding="utf-8")
    depths: dict[str, float | None] = {cell.row: int(cell.row[2]) for cell in found if cell.row.startswith("k=")}
    if any(cell.table == "depth" for cell in found):
        plot(found, "depth", depths, out / "depth.png", xlabel="factors, k")
    else:
        plot(found, "table", {row: k for row, k in depths.items() if "one" in row}, out / "depth.png", xlabel="k")
    plot(found, "table", {"k=4, one chain": None}, out / "passes.png", xlabel="sequential passes, at k=4")
    say(f"{text}\nThe tables and figures are in {out}.")
