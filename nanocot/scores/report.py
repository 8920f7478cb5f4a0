"""From predictions to results: the scores beside their trivial baseline, shown and saved."""

from collections.abc import Callable
from pathlib import Path

from nanocot.process import say
from nanocot.rows.examples import Example
from nanocot.scores import metrics, sampling
from nanocot.storage import write_json, write_lines

LONGEST_SHOWN = 300  # characters of one text
FAULTS = {"cut": "outputs cut off", "too_long": "questions too long for the model, and counted as wrong"}
OF_THE_MODEL = {"prediction", "output", "output_tokens", "passes", "samples", *FAULTS}
OWN_KEYS = {"question", "answer", "other_answers", *OF_THE_MODEL}
COSTS = {
    "output_tokens": "output tokens",
    "passes": "sequential passes",
    "latency_ms": "ms a row alone",
    "rows_per_second": "rows/s",
    "train_seconds": "s of training",
    "samples_per_second": "samples/s",
}


def record_of(row: Example, outcome: dict) -> dict:
    """A line of predictions.jsonl. An unused field of the row whose name is taken gets "row_" before it."""
    record: dict = {"question": row.question, "answer": row.answer}
    if row.other_answers:
        record["other_answers"] = list(row.other_answers)
    unused = {f"row_{name}" if name in OWN_KEYS else name: value for name, value in row.unused.items()}
    return record | outcome | unused


def results_of(records: list[dict], guess: str | None, further: Callable | None = None) -> dict:
    """`guess` is the most common answer, or None for summaries, whose baseline is LEAD-3.

    `further` is one more metric, a function of predictions and answers.
    """
    answers = [[record["answer"], *record.get("other_answers", [])] for record in records]

    def scores_of(predictions: list[str]) -> dict:
        scores = metrics.score(predictions, answers, summaries=guess is None)
        return scores | further(predictions, answers) if further else scores

    if guess is None:
        baseline = {"name": "LEAD-3"} | scores_of([metrics.lead3(record["question"]) for record in records])
    else:
        baseline = {"name": "most common answer"} | scores_of([guess] * len(records))
    results = scores_of([record["prediction"] for record in records])
    if any(record.get("samples") for record in records):
        results |= sampling.scores_of(records, answers)
    for fault in FAULTS:
        if fault in records[0]:
            results[fault] = len([record for record in records if record[fault]])
    return results | {"baseline": baseline}


def save(records: list[dict], results: dict, folder: Path) -> None:
    write_lines(folder / "predictions.jsonl", records)
    write_json(folder / "results.json", results)  # last: a run is finished when it has this file


def show(records: list[dict], results: dict) -> None:
    for record in records[:3]:
        written = "output" if "output" in record else "prediction"
        say("")
        for name in ("question", written, "answer"):
            say(f"{name:>10}  {in_one_line(record[name])}")

    counts = [f"{results['n']:,} test rows", f"{results['unparsed']:,} outputs unparsed"]
    counts += [f"{results[fault]:,} {words}" for fault, words in FAULTS.items() if results.get(fault)]
    say("\n" + ", ".join(counts))
    baseline = results["baseline"]
    for name in ("accuracy", *metrics.ROUGES, "bertscore"):
        if name in results:
            low, high = results[f"{name}_interval"]
            interval = f"(95%: {low:.1f} to {high:.1f})"
            say(f"{name:>10}  {results[name]:.2f}  {interval}   {baseline['name']}: {baseline[name]:.2f}")
    if "pass_at_n" in results:
        show_samples(results)
    say(", ".join(f"{results[name]:,.1f} {unit}" for name, unit in COSTS.items() if name in results))
    if results.get("warm_up_converged") is False:
        say(
            f"The CoT warm-up did NOT converge: it ended at {results['warm_up_score']:.1f}. The method had no "
            "working chain to start from, so this result says little about it."
        )
    if results.get("trained_on"):
        say(f"The run was trained on {results['trained_on']:,} of these rows, so this is not a held-out score.")


def show_samples(results: dict) -> None:
    for name in ("pass_at_n", "majority"):
        low, high = results[f"{name}_interval"]
        say(f"{name:>10}  {results[name]:.2f}  (95%: {low:.1f} to {high:.1f})")
    chains = f"{results['distinct_chains']:.2f} distinct chains"
    say(f"A question's {results['samples']:,} samples hold {chains} and {results['distinct_answers']:.2f} answers.")


def in_one_line(text: str) -> str:
    line = " ".join(text.split())
    if len(line) < LONGEST_SHOWN:
        return line
    third = LONGEST_SHOWN // 3
    return f"{line[:third]} ... {line[-third:]}"
