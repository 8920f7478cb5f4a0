"""From predictions to results: the scores beside their trivial baseline, shown and saved."""

from collections.abc import Callable
from pathlib import Path

from nanocot.process import say
from nanocot.scores import metrics
from nanocot.storage import write_json, write_lines

LONGEST_SHOWN = 300  # characters of one text
COSTS = {
    "output_tokens": "output tokens",
    "passes": "sequential passes",
    "latency_ms": "ms a row alone",
    "rows_per_second": "rows/s",
    "train_seconds": "s of training",
    "samples_per_second": "samples/s",
}


def results_of(records: list[dict], guess: str | None, further: Callable | None = None) -> dict:
    """`guess` is the most common answer, or None for summaries, whose baseline is LEAD-3.

    `further` is one more metric, a function of predictions and answers.
    """
    answers = [record["answer"] for record in records]

    def scores_of(predictions: list[str]) -> dict:
        scores = metrics.score(predictions, answers, summaries=guess is None)
        return scores | further(predictions, answers) if further else scores

    if guess is None:
        baseline = {"name": "LEAD-3"} | scores_of([metrics.lead3(record["question"]) for record in records])
    else:
        baseline = {"name": "most common answer"} | scores_of([guess] * len(records))
    return scores_of([record["prediction"] for record in records]) | {"baseline": baseline}


def save(records: list[dict], results: dict, folder: Path) -> None:
    write_lines(folder / "predictions.jsonl", records)
    write_json(folder / "results.json", results)  # last: a run is finished when it has this file


def show(records: list[dict], results: dict) -> None:
    for record in records[:3]:
        written = "output" if "output" in record else "prediction"
        say("")
        for name in ("question", written, "answer"):
            say(f"{name:>10}  {in_one_line(record[name])}")

    say(f"\n{results['n']:,} test rows, {results['unparsed']:,} outputs unparsed")
    baseline = results["baseline"]
    for name in ("accuracy", *metrics.ROUGES, "bertscore"):
        if name in results:
            low, high = results[f"{name}_interval"]
            interval = f"(95%: {low:.1f} to {high:.1f})"
            say(f"{name:>10}  {results[name]:.2f}  {interval}   {baseline['name']}: {baseline[name]:.2f}")
    say(", ".join(f"{results[name]:,.1f} {unit}" for name, unit in COSTS.items() if name in results))


def in_one_line(text: str) -> str:
    line = " ".join(text.split())
    if len(line) < LONGEST_SHOWN:
        return line
    third = LONGEST_SHOWN // 3
    return f"{line[:third]} ... {line[-third:]}"
