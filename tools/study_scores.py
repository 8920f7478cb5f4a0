"""What the study's report knows of a finished run: its results, and a few scores that only the study needs."""

import json
import statistics
from collections.abc import Callable
from pathlib import Path

import torch

from nanocot.eval import predict, score, seconds_alone
from nanocot.process import join
from nanocot.runs.folder import read_config
from nanocot.runs.scored_rows import own_test_rows
from nanocot.runs.solver import load_solver
from nanocot.scores.report import results_of
from nanocot.scores.sampling import Sampling
from nanocot.storage import read_lines, write_json
from nanocot.tools import study_plan

Found = dict[study_plan.Cell, list[dict]]  # what `measure` gives for each finished seed

SAMPLING = Sampling(samples=16, temperature=1.0, seed=0)
SAMPLED_ROWS = 100
SAMPLED_SCORES = ["distinct_chains", "distinct_answers", "pass_at_n", "majority"]
TIMED_ROWS = 100


def measure(folder: Path, table: str) -> dict:
    """results.json, and what that table shows besides."""
    results = json.loads((folder / "results.json").read_bytes())
    results["rise"] = final_rise(folder, results)
    if table == "cost":
        return results | {"latency_ms": latency_ms(folder)}

    results |= kept_scores(folder, "study.json", further_scores)
    if table not in ("depth", "feedback"):
        results |= kept_scores(folder, "study-samples.json", sampled_scores)
    return results


def kept_scores(folder: Path, name: str, work_out: Callable[[Path], dict]) -> dict:
    """They take time, so they are worked out once and kept in the folder."""
    kept = folder / name
    if not kept.exists():
        write_json(kept, work_out(folder))
    return json.loads(kept.read_bytes())


def further_scores(folder: Path) -> dict:
    config = read_config(folder)
    scores = {}
    if config["script"] in ("train_distill", "train_codi"):
        scores["teacher"] = teacher_score(folder)

    summaries = config["guess"] is None
    if summaries:
        from nanocot.scores.bertscore import bertscore

        records = read_lines(folder / "predictions.jsonl")
        predictions = [record["prediction"] for record in records]
        answers = [record["answer"] for record in records]
        scores |= bertscore(predictions, answers, join("auto"))
    return scores


def sampled_scores(folder: Path) -> dict:
    """How many different chains and answers sampling finds, and what they are worth. Summaries have none."""
    rows, guess = own_test_rows(folder)
    if guess is None:
        return {}
    solver = load_solver(folder, join("auto")).for_inference()
    results = results_of(predict(solver, rows[:SAMPLED_ROWS], SAMPLING), guess)
    return {name: results[name] for name in SAMPLED_SCORES}


def teacher_score(folder: Path) -> float:
    """On the test rows, when the model writes its chain out."""
    rows, _ = own_test_rows(folder)
    return score(load_solver(folder, join("auto")).as_cot(), rows)


def latency_ms(folder: Path) -> float:
    """The median for one question alone, on one CPU thread. A run's own figure had other runs beside it."""
    rows, _ = own_test_rows(folder)
    solver = load_solver(folder, join("cpu")).for_inference()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    seconds = [seconds_alone(solver, row) for row in rows[:TIMED_ROWS]]
    torch.set_num_threads(threads)
    return 1000 * statistics.median(seconds)


def final_rise(folder: Path, results: dict) -> float:
    """The points that validation gained over the last tenth of the run."""
    metric = "accuracy" if "accuracy" in results else "rouge1"
    curve = {line["step"]: line["valid"][metric] for line in read_lines(folder / "log.jsonl") if "valid" in line}
    before_the_last_tenth = [step for step in curve if step <= 0.9 * results["steps"]]
    earlier = max(before_the_last_tenth, default=min(curve))
    return curve[max(curve)] - curve[earlier]
