"""Decode greedily, score and time.

python eval.py RUN                                         # the run's own test rows
python eval.py RUN --data PATH --out DIR                   # a folder's test file, or every row of one file
python eval.py RUN --thoughts 2                            # with other thoughts than in training; or --write-chain
python eval.py RUN --samples 16 --temperature 1            # also pass@16, and the majority's accuracy
python eval.py --predictions FILE --data PATH --out DIR    # any system's answers, one per line

The data flags, such as --k, choose the rows to score. With a run, those that are not given are the run's own.
"""

import math
import statistics
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from tqdm import tqdm

from nanocot import (
    Amount,
    Batch,
    Count,
    DataSettings,
    Example,
    InputError,
    Positive,
    Run,
    Settings,
    bounded,
    command,
    encode,
    say,
)
from nanocot.loss import answer_loss, chain_loss
from nanocot.model import State, Transformer
from nanocot.process import RANK, gather, join
from nanocot.rows.files import read_predictions
from nanocot.rows.limits import count_shortened, question_fits, with_room_for_answers, with_room_for_chains
from nanocot.runs import seen, variations
from nanocot.runs.curves import plot_curves
from nanocot.runs.flags import Parser, add_flags
from nanocot.runs.folder import read_config, training_record
from nanocot.runs.lock import locked
from nanocot.runs.norms import ThoughtNorms
from nanocot.runs.run import Validation
from nanocot.runs.scored_rows import check_new_rows, other_data, own_test_rows, rows_to_score
from nanocot.runs.settings import Precision, model_or_path
from nanocot.runs.solver import Solver, load_solver
from nanocot.runs.stored import stored_settings
from nanocot.scores import metrics, report
from nanocot.scores.sampling import Sampler, Sampling

NOT_DECODED = {"prediction": "", "output": "", "output_tokens": 0, "passes": 0, "cut": False, "too_long": True}

# ------------------------------------------------------------------------------------------------------------ decoding


def is_at_answer(model: Transformer, state: State) -> bool:
    """Whether the method has read #### for the model. If not, the model writes a chain, and then #### itself."""
    return state.tokens[0][-1] == model.sep


@torch.no_grad()
def answer(solver: Solver, batch: Batch, sampling: Sampling | None = None) -> list[dict]:
    """Let the method do what it does after the question, then write until <eos>: greedily, and for any samples."""
    state = solver.reason(solver.model, batch.question, solver.config)
    at_answer = is_at_answer(solver.model, state)
    records = write(solver, state, at_answer)
    if not sampling:
        return records

    # Every sample starts from the same state. So a method that thinks has one trajectory, however many are drawn.
    wanted = [(row, number) for row in range(len(batch)) for number in range(sampling.samples)]
    for first in range(0, len(wanted), solver.config.eval_batch):
        rows, numbers = zip(*wanted[first : first + solver.config.eval_batch], strict=True)
        sampler = Sampler(sampling, [batch.question[row] for row in rows], numbers)
        copies = state.of_rows(np.array(rows))
        for row, sample in zip(rows, write(solver, copies, at_answer, sampler), strict=True):
            records[row].setdefault("samples", []).append({key: sample[key] for key in ("chain", "prediction")})
    return records


def write(solver: Solver, state: State, at_answer: bool, sampler: Sampler | None = None) -> list[dict]:
    """A record of what the model writes after `state`, for each row."""
    model = solver.model
    decode = solver.tokenizer.decode
    limit = solver.limits.answer if at_answer else solver.limits.chain + solver.limits.answer

    records = []
    for output in model.generate(state, limit, sampler):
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
            "prediction": decode(tokens[start:]).strip() if counts else "",
            "output": decode(tokens).strip(),
            "output_tokens": len(output),
            "passes": state.passes + start,  # from the question's pass to the answer's first token
            "cut": not finished,
            "too_long": False,
        }
        if sampler:
            record["chain"] = decode([token for token in tokens[:start] if token != model.sep]).strip()
        records.append(record)
    return records


def can_be_read(solver: Solver, row: Example) -> bool:
    """A dialogue is cut to fit the model's context. A question is not, and goes unanswered."""
    return solver.summaries or question_fits(row, solver.tokenizer, solver.limits.row)


def predict(solver: Solver, rows: Sequence[Example], sampling: Sampling | None = None) -> list[dict]:
    """A record for each row, in order. Rows of like length are decoded together, and the processes share them."""
    readable = [i for i, row in enumerate(rows) if can_be_read(solver, row)]
    batch = encode([rows[i] for i in readable], solver.tokenizer, solver.limits)
    parts = list(batch.parts(solver.config.eval_batch))
    own: dict[int, dict] = {}
    for part in tqdm(parts, "decoding", leave=False, delay=2, disable=RANK > 0 or None):
        for i, outcome in zip(part.rows, answer(solver, part, sampling), strict=True):
            own[readable[i]] = outcome

    outcomes: dict[int, dict] = {}
    for share in gather(own):
        outcomes |= share
    return [report.record_of(row, outcomes.get(i, NOT_DECODED)) for i, row in enumerate(rows)]


# ------------------------------------------------------------------------------------------------------------- scoring


def score(solver: Solver, rows: Sequence[Example]) -> float:
    """Accuracy, or ROUGE-1 on summaries, from 0 to 100."""
    predictions = [record["prediction"] for record in predict(solver, rows)]
    answers = [row.answers for row in rows]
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


def seconds_alone(solver: Solver, row: Example) -> float:
    """From the question's text to the answer's, with no other row in the batch."""
    started = time.perf_counter()
    answer(solver, encode([row], solver.tokenizer, solver.limits))
    return time.perf_counter() - started


def evaluate(solver: Solver, rows: Sequence[Example], sampling: Sampling | None = None) -> tuple[list[dict], dict]:
    """Predictions, and what they cost. Throughput is in batches; latency is the median of five rows, each alone."""
    solver = replace(solver, limits=with_room_for_answers(solver.limits, rows, solver.tokenizer))
    readable = [row for row in rows if can_be_read(solver, row)]
    started = time.perf_counter()
    records = predict(solver, rows, sampling)
    seconds = time.perf_counter() - started
    if not readable:
        return records, {}

    latencies = [seconds_alone(solver, row) for row in readable[:5]]
    decoded = [record for record in records if not record["too_long"]]
    costs = {
        "output_tokens": statistics.fmean(record["output_tokens"] for record in decoded),
        "passes": statistics.fmean(record["passes"] for record in decoded),
        "latency_ms": 1000 * statistics.median(latencies),
        "rows_per_second": len(decoded) / seconds,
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
    norms = ThoughtNorms(solver.model)
    loss = held_out_loss(solver.watched(change=norms.add), run.task.valid)
    if not math.isfinite(loss):
        raise InputError(f"the validation loss is NaN at step {step}. The last good checkpoint is in {run.folder}")
    validation = Validation(score(solver, run.task.valid), loss)

    run.log.write({"step": step, "valid": {solver.metric: validation.score, "loss": loss}, "norms": norms.means()})
    remark = "   (in the CoT warm-up)" if run.warming_up else ""
    say(f"step {step:>6,}   validation {solver.metric} {validation.score:6.2f}   loss {loss:.4f}{remark}")
    return validation


def score_on_test(run: Run) -> None:
    """Score the model's present weights on the test rows, and write the results and the curves."""
    records, costs = evaluate(run.solver.for_inference(), run.task.test)
    if RANK == 0:
        run.log.check_folder()
        results = report.results_of(records, read_config(run.folder)["guess"])
        results |= costs | training_record(run.folder)
        plot_curves(run.log.lines(), run.solver.metric, run.warm_up_steps, run.folder / "curves.png")
        report.save(records, results, run.folder)
        report.show(records, results)
    gather("the results are written")  # no process goes on to read them too soon
    say(f"The run is in {run.folder}; its weights are those of step {run.progress.best['step']:,}.")
    if run.solver.config.warm_up_must_converge and training_record(run.folder).get("warm_up_converged") is False:
        raise InputError("the run failed: its CoT warm-up did not converge. This task needs more --steps or --easing")


# ---------------------------------------------------------------------------------------------------------- the command


@dataclass
class Options:
    predictions: Path | None = None  # score this file's lines in place of a run
    model: Annotated[str, model_or_path] | None = None  # the new place of the run's base model, if it has moved
    out: Path | None = None  # write results.json and predictions.jsonl into this folder
    thoughts: Count | None = None  # reason with so many thoughts (the run's)
    write_chain: bool = False  # write the chain out, as the run's teacher or first stage does
    samples: Annotated[int, bounded(int, 1, 10_001)] | None = None  # draw so many for each question
    temperature: Amount | None = None  # of the samples (1)
    seed: Annotated[int, bounded(int, 0, 2**31)] | None = None  # of the samples (0)
    bertscore: bool = False  # add BERTScore; downloads roberta-large, 1.4 GB
    eval_limit: Positive | None = None  # score only so many rows
    eval_batch: Positive | None = None  # rows decoded together (the run's)
    precision: Precision | None = None  # (the run's)
    device: str = "auto"  # cpu, cuda or mps; auto is cuda if there is one, else cpu

    @property
    def sampling(self) -> Sampling | None:
        if not self.samples:
            return None
        temperature = 1.0 if self.temperature is None else self.temperature
        return Sampling(self.samples, temperature, self.seed or 0)

    @property
    def asked(self) -> dict:
        """What results.json says of a run that was not scored in the way that it was trained."""
        asked: dict = asdict(self.sampling) if self.sampling else {}
        if self.thoughts is not None:
            asked["thoughts"] = self.thoughts
        if self.write_chain:
            asked["write_chain"] = True
        return asked


Scored = tuple[list[dict], dict, str | None]  # the predictions, their costs, and the baseline's guess


def score_run(folder: Path, options: Options, data_flags: dict, device: torch.device) -> Scored:
    """On the run's own test rows, unless a data flag asks for others."""
    own_settings = stored_settings(Settings, folder)
    if data_flags:
        rows, guess = rows_to_score(other_data(own_settings, data_flags))
        check_new_rows(rows, folder, own_settings, data_flags)
    else:
        rows, guess = own_test_rows(folder)
    if options.samples and guess is None:
        raise InputError("--samples counts right answers and votes, and summaries have neither")
    if options.eval_limit and options.eval_limit > len(rows) and not data_flags:
        say(f"The run stored {len(rows):,} test rows. For more, name its data with --data.")
    rows = rows[: options.eval_limit]

    wanted = {"eval_batch": options.eval_batch, "precision": options.precision}
    changes = {name: value for name, value in wanted.items() if value}
    solver = load_solver(folder, device, options.model, **changes).for_inference()
    solver.summaries = guess is None
    if options.thoughts is not None:
        solver = variations.with_thoughts(solver, options.thoughts)
    if options.write_chain:
        solver = variations.writing_its_chain(solver, folder)
    if data_flags:
        solver.limits = with_room_for_chains(solver.limits, rows, solver.tokenizer, solver.summaries)
    if solver.summaries:
        count_shortened("test", rows, solver.tokenizer, solver.limits)
    records, costs = evaluate(solver, rows, options.sampling)
    overlap = {"trained_on": len(seen.trained_on(rows, folder))}
    return records, costs | training_record(folder) | overlap | options.asked, guess


def score_file(path: Path, options: Options, data_flags: dict) -> Scored:
    rows, guess = rows_to_score(DataSettings(**data_flags))
    predictions = read_predictions(path, len(rows), options.eval_limit)
    rows = rows[: options.eval_limit]
    records = [report.record_of(row, {"prediction": text}) for row, text in zip(rows, predictions, strict=True)]
    return records, {}, guess


def score_and_report(folder: Path, options: Options, data_flags: dict) -> None:
    taken = ("results.json", "predictions.jsonl", "config.json")
    if options.out and any((options.out / name).exists() for name in taken):
        raise InputError(f"{options.out} already holds a run or its results; name another --out")
    device = join(options.device)
    if options.predictions:
        records, costs, guess = score_file(options.predictions, options, data_flags)
    else:
        records, costs, guess = score_run(folder, options, data_flags, device)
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


@command()
def main(argv: list[str] | None = None) -> None:
    parser = Parser(__doc__)
    parser.add_argument("run", nargs="?", type=Path, help="a run folder")
    add_flags(parser, Options)
    add_flags(parser, DataSettings)
    given = vars(parser.parse_args(argv))
    folder = given.pop("run")
    data_flags = {each.name: given.pop(each.name) for each in fields(DataSettings) if each.name in given}
    options = Options(**given)

    if bool(folder) == bool(options.predictions) or (options.predictions and "data" not in data_flags):
        parser.error("give a run folder, or else --predictions and --data")
    if options.predictions and options.asked:
        parser.error("--thoughts, --write-chain and --samples need a run")
    if options.write_chain and options.thoughts is not None:
        parser.error("give either --thoughts or --write-chain")
    if not options.samples and given.keys() & {"temperature", "seed"}:
        parser.error("--temperature and --seed are for --samples")
    if options.out and options.out.is_file():
        raise InputError(f"--out {options.out} is a file, and results need a folder")
    with locked(options.out) if options.out else nullcontext():
        score_and_report(folder, options, data_flags)


if __name__ == "__main__":
    main()
