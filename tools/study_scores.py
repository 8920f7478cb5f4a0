"""What the study's report knows of a finished run: its results, and a few scores that only the study needs."""

import json
from pathlib import Path

from nanocot.eval import predict, score
from nanocot.process import join
from nanocot.runs.folder import read_config
from nanocot.runs.scored_rows import own_test_rows
from nanocot.runs.solver import load_solver
from nanocot.scores.metrics import exact_match
from nanocot.scores.report import results_of
from nanocot.scores.sampling import Sampling
from nanocot.storage import read_lines, write_json
from nanocot.tools import probe_rows, study_plan

Found = dict[study_plan.Cell, list[dict]]  # what `measure` gives for each finished seed

SAMPLING = Sampling(samples=16, temperature=1.0, seed=0)
SAMPLED_ROWS = 100
SAMPLED_SCORES = ["distinct_chains", "distinct_answers", "pass_at_n", "majority"]


def measure(folder: Path) -> dict:
    """results.json, the further scores, and the rise. The further scores take time, so they are kept in the folder."""
    results = json.loads((folder / "results.json").read_bytes())
    for name, work_out in {"study.json": further_scores, "study-samples.json": sampled_scores}.items():
        kept = folder / name
        if not kept.exists():
            write_json(kept, work_out(folder))
        results |= json.loads(kept.read_bytes())
    return results | {"rise": final_rise(folder, results)}


def further_scores(folder: Path) -> dict:
    config = read_config(folder)
    records = read_lines(folder / "predictions.jsonl")
    scores = {}
    if config["script"] in ("train_distill", "train_codi"):
        scores["teacher"] = teacher_score(folder)

    summaries = config["guess"] is None
    if summaries:
        from nanocot.scores.bertscore import bertscore

        predictions, answers = predictions_and_answers(records)
        scores |= bertscore(predictions, answers, join("auto"))
    elif config["settings"]["data"] == "matmul":
        non_zero = [record for record in records if not probe_rows.is_zero(record["answer"])]
        if non_zero:
            predictions, answers = predictions_and_answers(non_zero)
            scores["non_zero"] = exact_match(predictions, answers)["accuracy"]
    return scores


def sampled_scores(folder: Path) -> dict:
    """How many different chains and answers sampling finds, and what they are worth. Summaries have none."""
    rows, guess = own_test_rows(folder)
    if guess is None:
        return {}
    solver = load_solver(folder, join("auto")).for_inference()
    results = results_of(predict(solver, rows[:SAMPLED_ROWS], SAMPLING), guess)
    return {name: results[name] for name in SAMPLED_SCORES}


def predictions_and_answers(records: list[dict]) -> tuple[list[str], list[str]]:
    return [record["prediction"] for record in records], [record["answer"] for record in records]


def teacher_score(folder: Path) -> float:
    """On the test rows, when the model writes its chain out."""
    rows, _ = own_test_rows(folder)
    return score(load_solver(folder, join("auto")).as_cot(), rows)


def final_rise(folder: Path, results: dict) -> float:
    """The points that validation gained over the last tenth of the run."""
    metric = "accuracy" if "accuracy" in results else "rouge1"
    curve = {line["step"]: line["valid"][metric] for line in read_lines(folder / "log.jsonl") if "valid" in line}
    before_the_last_tenth = [step for step in curve if step <= 0.9 * results["steps"]]
    earlier = max(before_the_last_tenth, default=min(curve))
    return curve[max(curve)] - curve[earlier]
