"""Decode greedily, score and time.

python eval.py RUN                                         # the run's own test rows
python eval.py RUN --data PATH --out DIR                   # a folder's test file, or every row of one file
python eval.py --predictions FILE --data PATH --out DIR    # any system's answers, one per line
"""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from tqdm import tqdm

from nanocot import Batch, DataSettings, Example, InputError, Positive, Run, command, encode, say
from nanocot.loss import answer_loss, chain_loss
from nanocot.model import State, Transformer
from nanocot.process import RANK, gather, join
from nanocot.rows.limits import check_lengths
from nanocot.runs.curves import plot_curves
from nanocot.runs.flags import Parser, add_flags
from nanocot.runs.folder import read_config, training_record
from nanocot.runs.run import Validation
from nanocot.runs.scored_rows import outside_predictions, own_test_rows, rows_to_score
from nanocot.runs.settings import Precision
from nanocot.runs.solver import Solver, load_solver
from nanocot.scores import metrics, report

# ------------------------------------------------------------------------------------------------------------ decoding


def is_at_answer(model: Transformer, state: State) -> bool:
    """Whether the method has read #### for the model. If not, the model writes a chain, and then #### itself."""
    return state.tokens[0][-1] == model.sep


@torch.no_grad()
def answer(solver: Solver, batch: Batch) -> list[dict]:
    """Let the method do what it does after the question, then write until <eos>."""
    model = solver.model
    state = solver.reason(model, batch.question, solver.config)
    at_answer = is_at_answer(model, state)
    limit = solver.limits.answer if at_answer else solver.limits.chain + solver.limits.answer

    records = []
    for output in model.generate(state, limit):
        finished = output[-1] == model.eos
        tokens = output[:-1] if finished else output
        if at_answer:
            start = 0
        elif model.sep in tokens:
            start = tokens.index(model.sep) + 1
        else:
            start = len(output)
        counts = finished or solver.summaries  # half a summary is worth something; half a number is no answer
        record = {
            "prediction": solver.tokenizer.decode(tokens[start:]).strip() if counts else "",
            "output": solver.tokenizer.decode(tokens).strip(),
            "output_tokens": len(output),
            "passes": state.passes + start,  # from the question's pass to the answer's first token
        }
        records.append(record)
    return records


def predict(solver: Solver, rows: Sequence[Example]) -> list[dict]:
    """A record for each row, in order. Rows of like length are decoded together, and the processes share them."""
    batch = encode(rows, solver.tokenizer, solver.limits)
    parts = list(batch.parts(solver.config.eval_batch))
    own: dict[int, dict] = {}
    for part in tqdm(parts, "decoding", leave=False, delay=2, disable=RANK > 0 or None):
        own.update(zip(part.rows, answer(solver, part), strict=True))

    by_row: dict[int, dict] = {}
    for share in gather(own):
        by_row |= share
    return [{"question": row.question, "answer": row.answer} | by_row[i] for i, row in enumerate(rows)]


# ------------------------------------------------------------------------------------------------------------- scoring


def score(solver: Solver, rows: Sequence[Example]) -> float:
    """Accuracy, or ROUGE-1 on summaries, from 0 to 100."""
    predictions = [record["prediction"] for record in predict(solver, rows)]
    answers = [row.answer for row in rows]
    return metrics.score(predictions, answers, solver.summaries)[solver.metric]


@torch.no_grad()
def held_out_loss(solver: Solver, rows: Sequence[Example]) -> float:
    """CE on what the model has to write at inference: the answer, and the chain if it writes one."""
    model = solver.model
    batch = encode(rows, solver.tokenizer, solver.limits)
    total = 0.0
    for part in batch.parts(solver.config.eval_batch):
        state = solver.reason(model, part.question, solver.config)
        if is_at_answer(model, state):
            after_sep = [tokens[1:] for tokens in part.answer]
            state = model.read(after_sep, after=state)
        else:
            state = model.read(part.chain, part.answer, after=state)
            total += chain_loss(model, state, part).item()
        total += answer_loss(model, state, part).item()
    return sum(gather(total))


def evaluate(solver: Solver, rows: Sequence[Example]) -> tuple[list[dict], dict]:
    """Predictions, and what they cost. Throughput is in batches; latency is the median of five rows, each alone."""
    started = time.perf_counter()
    records = predict(solver, rows)
    seconds = time.perf_counter() - started

    latencies = []
    for row in rows[:5]:
        started = time.perf_counter()
        answer(solver, encode([row], solver.tokenizer, solver.limits))
        latencies.append(time.perf_counter() - started)

    costs = {
        "output_tokens": statistics.fmean(record["output_tokens"] for record in records),
        "passes": statistics.fmean(record["passes"] for record in records),
        "latency_ms": 1000 * statistics.median(latencies),
        "rows_per_second": len(rows) / seconds,
    }
    return records, costs


# ------------------------------------------------------------------------------------- what a training script calls


def score_as_cot(run: Run) -> float:
    """The validation score when the model writes its chain out, whatever its method."""
    return score(run.solver.for_inference().as_cot(), run.task.valid)


def validate(run: Run) -> Validation:
    """Score the validation rows as at inference, through the script's `reason`, and log it."""
    solver = run.solver.for_inference()
    step = run.progress.step
    loss = held_out_loss(solver, run.task.valid)
    if not math.isfinite(loss):
        raise InputError(f"the validation loss is NaN at step {step}. The last good checkpoint is in {run.folder}")
    validation = Validation(score(solver, run.task.valid), loss)

    run.log.write({"step": step, "valid": {solver.metric: validation.score, "loss": loss}})
    remark = "   (in the CoT warm-up)" if run.warming_up else ""
    say(f"step {step:>6,}   validation {solver.metric} {validation.score:6.2f}   loss {loss:.4f}{remark}")
    return validation


def score_on_test(run: Run) -> None:
    """Score the model's present weights on the test rows, and write the results and the curves."""
    records, costs = evaluate(run.solver.for_inference(), run.task.test)
    if RANK == 0:
        results = report.results_of(records, read_config(run.folder)["guess"])
        results |= costs | training_record(run.folder)
        plot_curves(run.log.lines(), run.solver.metric, run.warm_up_steps, run.folder / "curves.png")
        report.save(records, results, run.folder)
        report.show(records, results)
    gather("the results are written")  # no process goes on to read them too soon
    say(f"The run is in {run.folder}; its weights are those of step {run.progress.best['step']:,}.")


# ---------------------------------------------------------------------------------------------------------- the command


@dataclass
class Options:
    predictions: Path | None = None  # score this file's lines in place of a run
    data: str | None = None  # a data set's name, a folder or a file (the run's own test rows)
    out: Path | None = None  # write results.json and predictions.jsonl into this folder
    bertscore: bool = False  # add BERTScore; downloads roberta-large, 1.4 GB
    eval_limit: Positive | None = None  # score only so many rows
    eval_batch: Positive | None = None  # rows decoded together (the run's)
    precision: Precision | None = None  # (the run's)
    device: str = "auto"  # cpu, cuda or mps; auto is cuda if there is one, else cpu


def score_run(folder: Path, options: Options, device: torch.device) -> tuple[list[dict], dict, str | None]:
    """The predictions, their costs, and the baseline's guess."""
    wanted = {"eval_batch": options.eval_batch, "precision": options.precision}
    changes = {name: value for name, value in wanted.items() if value}
    solver = load_solver(folder, device, **changes)
    if options.data:
        rows, guess = rows_to_score(replace(solver.config, data=options.data))
    else:
        rows, guess = own_test_rows(folder)
    rows = rows[: options.eval_limit]

    solver = replace(solver.for_inference(), summaries=guess is None)
    check_lengths("test", rows, solver.tokenizer, solver.limits, cut=solver.summaries)
    records, costs = evaluate(solver, rows)
    return records, costs | training_record(folder), guess


@command()
def main(argv: list[str] | None = None) -> None:
    parser = add_flags(Parser(__doc__), Options)
    parser.add_argument("run", nargs="?", type=Path, help="a run folder")
    given = vars(parser.parse_args(argv))
    folder = given.pop("run")
    options = Options(**given)
    if bool(folder) == bool(options.predictions) or (options.predictions and not options.data):
        parser.error("give a run folder, or else --predictions and --data")
    taken = ("results.json", "predictions.jsonl", "config.json")
    if options.out and any((options.out / name).exists() for name in taken):
        raise InputError(f"{options.out} already holds a run or its results; name another --out")
    device = join(options.device)

    if options.predictions and options.data:
        rows, guess = rows_to_score(DataSettings(data=options.data))
        records = outside_predictions(options.predictions, rows[: options.eval_limit])
        costs: dict = {}
    else:
        records, costs, guess = score_run(folder, options, device)
    if RANK > 0:
        return

    further = None
    if options.bertscore:
        from nanocot.scores.bertscore import bertscore

        further = partial(bertscore, device=device)
    results = report.results_of(records, guess, further) | costs
    if options.out:
        report.save(records, results, options.out)
    report.show(records, results)


if __name__ == "__main__":
    main()
