"""Decode greedily, score and time.

python eval.py RUN                                         # the run's own test rows
python eval.py RUN --data PATH --out DIR                   # a folder's test file, or every row of one file
python eval.py --predictions FILE --data PATH --out DIR    # any system's answers, one per line
"""

import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from tqdm import tqdm

import lora
from nanocot.models.build import Solver, load_run
from nanocot.process import RANK, InputError, command, gather, join
from nanocot.rows import files as data_files
from nanocot.rows.batches import Batch, check_lengths, encode
from nanocot.rows.examples import Example
from nanocot.runs import folder as runs
from nanocot.runs import settings
from nanocot.runs.display import show_results
from nanocot.scores import metrics
from objective import answer_loss, chain_loss


@torch.no_grad()
def answer(solver: Solver, batch: Batch, summaries: bool) -> list[dict]:
    """Let the paradigm do what it does after the question, then write until <eos>."""
    model, decode = solver.model, solver.tokenizer.decode
    state = solver.reason(model, batch.question, solver.args)
    at_answer = state.tokens[0][-1] == model.sep  # otherwise the model writes a chain, and then #### itself
    records = []
    for output in model.generate(state, solver.limits.answer + (0 if at_answer else solver.limits.chain)):
        finished = output[-1] == model.eos
        tokens = output[:-1] if finished else output
        start = 0 if at_answer else tokens.index(model.sep) + 1 if model.sep in tokens else len(output)
        records.append({
            "prediction": decode(tokens[start:]).strip() if finished or summaries else "",  # half a number is no answer
            "output": decode(tokens).strip(),
            "output_tokens": len(output),
            "passes": state.passes + start,  # from the question's pass to the answer's first token
        })  # fmt: skip
    return records


def predict(solver: Solver, rows: Sequence[Example], summaries: bool) -> list[dict]:
    """A record for each row, in order. Rows of like length are decoded together, and the processes share them."""
    batch, size = encode(rows, solver.tokenizer, solver.limits), solver.args.eval_batch
    records: dict[int, dict] = {}
    for part in tqdm(list(batch.parts(size)), "decoding", leave=False, delay=2, disable=RANK > 0 or None):
        records.update(zip(part.rows, answer(solver, part, summaries), strict=True))
    records = {i: record for share in gather(records) for i, record in share.items()}
    return [{"question": row.question, "answer": row.answer} | records[i] for i, row in enumerate(rows)]


def score(solver: Solver, rows: Sequence[Example], summaries: bool) -> float:
    predictions = [record["prediction"] for record in predict(solver, rows, summaries)]
    return metrics.score(predictions, [row.answer for row in rows], summaries)["rouge1" if summaries else "accuracy"]


@torch.no_grad()
def held_out_loss(solver: Solver, rows: Sequence[Example]) -> float:
    """CE on what the model has to write at inference: the answer, and the chain if it writes one."""
    model, total = solver.model, 0.0
    for part in encode(rows, solver.tokenizer, solver.limits).parts(solver.args.eval_batch):
        state = solver.reason(model, part.question, solver.args)
        if state.tokens[0][-1] == model.sep:
            state = model.read([tokens[1:] for tokens in part.answer], after=state)
        else:
            state = model.read(part.chain, part.answer, after=state)
            total += chain_loss(model, state, part).item()
        total += answer_loss(model, state, part).item()
    return sum(gather(total))


def evaluate(solver: Solver, rows: Sequence[Example], summaries: bool) -> tuple[list[dict], dict]:
    """Predictions, and what they cost. Throughput is in batches; latency is the median of five rows, each alone."""
    solver = replace(solver, model=lora.merged(solver.model))
    started = time.perf_counter()
    records = predict(solver, rows, summaries)
    seconds, latencies = time.perf_counter() - started, []
    for row in rows[:5]:
        started = time.perf_counter()
        answer(solver, encode([row], solver.tokenizer, solver.limits), summaries)
        latencies.append(time.perf_counter() - started)
    costs = {name: statistics.fmean(record[name] for record in records) for name in ("output_tokens", "passes")}
    return records, costs | {"latency_ms": 1000 * statistics.median(latencies), "rows_per_second": len(rows) / seconds}


def report(
    records: list[dict], costs: dict, guess: str | None, out: Path | None, more: Callable = lambda *_: {}
) -> None:
    """Score, show and save. `guess` is the most common answer, or None for summaries, whose baseline is LEAD-3."""
    if RANK > 0:
        return
    answers, summaries = [record["answer"] for record in records], guess is None
    trivial = [metrics.lead3(record["question"]) if guess is None else guess for record in records]
    texts, name = [record["prediction"] for record in records], "LEAD-3" if summaries else "most common answer"
    results = metrics.score(texts, answers, summaries) | more(texts, answers) | costs
    results["baseline"] = {"name": name} | metrics.score(trivial, answers, summaries) | more(trivial, answers)
    if out:
        runs.write_lines(out / "predictions.jsonl", records)
        runs.write_json(out / "results.json", results)  # last: a run is finished when it has this file
    show_results(records, results)


def test_rows(data: str, args: Namespace) -> tuple[Sequence[Example], str | None]:
    """The rows to score, and the baseline's guess: the most common training answer, or else the rows' own."""
    args, path = Namespace(**vars(args) | {"data": data}), Path(data)
    if data not in settings.DATASETS and (file := path if path.is_file() else data_files.find(path, "test")):
        rows, summaries = data_files.read(file)
        train = data_files.find(path, "train") if path.is_dir() and not summaries else None
        return rows, None if summaries else metrics.most_common_answer(data_files.read(train)[0] if train else rows)
    task = settings.load_task(args)
    return task.test, None if task.summaries else metrics.most_common_answer(task.train)


def outside_predictions(path: Path, rows: Sequence[Example]) -> list[dict]:
    try:
        lines = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8; save it with that encoding") from None
    if len(lines) < len(rows) or any(line.strip() for line in lines[len(rows) :]):
        raise InputError(f"{path} has {len(lines)} lines for {len(rows)} rows; give one a row, blank for no answer")
    return [{"question": r.question, "answer": r.answer, "prediction": lines[i].strip()} for i, r in enumerate(rows)]


@command()
def main(argv: list[str] | None = None) -> None:
    parser = settings.Parser(__doc__)
    parser.add_argument("run", nargs="?", type=Path, help="a run folder")
    parser.add_argument("--predictions", type=Path, metavar="FILE", help="score these lines in place of a run")
    parser.add_argument("--data", help="a data set's name, a folder or a file (the run's own test rows)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write results.json and predictions.jsonl there")
    parser.add_argument("--bertscore", action="store_true", help="add BERTScore; downloads roberta-large, 1.4 GB")
    parser.add_argument("--eval-limit", type=settings.POSITIVE, metavar="N", help="score only the first N rows")
    parser.add_argument("--eval-batch", type=settings.POSITIVE, help="rows decoded together (the run's)")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], help="(the run's)")
    parser.add_argument("--device", default="auto", help="cpu, cuda, mps (cuda if there is one, else cpu)")
    args = parser.parse_args(argv)
    if bool(args.run) == bool(args.predictions) or (args.predictions and not args.data):
        parser.error("give a run folder, or else --predictions and --data")
    if args.out and any((args.out / name).exists() for name in ("results.json", "predictions.jsonl", "config.json")):
        raise InputError(f"{args.out} already holds a run or its results; name another --out")
    device, costs = join(args.device), dict[str, float]()

    if args.predictions:
        rows, guess = test_rows(args.data, settings.add_data_flags(settings.Parser("")).parse_args([]))
        records = outside_predictions(args.predictions, rows[: args.eval_limit])
    else:
        config = runs.read_config(args.run)
        changes = {flag: value for flag in ("eval_batch", "precision") if (value := getattr(args, flag))}
        solver = load_run(args.run, device, **changes)
        rows, guess = test_rows(args.data or str(args.run / "test.jsonl"), solver.args)
        rows, guess = rows[: args.eval_limit], guess if args.data else config["guess"]
        check_lengths("test", rows, solver.tokenizer, solver.limits, cut=guess is None)
        records, costs = evaluate(solver, rows, summaries=guess is None)
        costs |= runs.training_record(args.run)
    if not args.bertscore:
        return report(records, costs, guess, args.out)
    from nanocot.scores.bertscore import bertscore

    report(records, costs, guess, args.out, lambda texts, answers: bertscore(texts, answers, device))


if __name__ == "__main__":
    main()
