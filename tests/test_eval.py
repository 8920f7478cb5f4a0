"""eval.py: what counts as an answer, what validation measures, and scoring any system's predictions."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import CPU, SHARED, SMALL, error_of, log_of, needs_data, results_of, train, watching, write_sums
from oracle import Oracle, write_rows

from nanocot import Example, Settings, encode
from nanocot import eval as evaluation
from nanocot.rows import files
from nanocot.rows.limits import Limits
from nanocot.rows.tokenizer import of_bytes
from nanocot.runs.solver import Solver

SEP = 256
EOS = 257
SEVEN = ord("7")


@pytest.mark.parametrize(
    "last_read, written, prediction, passes",
    [
        (0, [97, 98, SEP, SEVEN, EOS], "7", 4),  # a chain of two tokens, then ####
        (SEP, [SEVEN, EOS], "7", 1),
        (0, [SEVEN, EOS], "", 3),  # never began an answer
        (SEP, [SEVEN, SEVEN], "", 1),  # never ended it
    ],
)
def test_what_counts_as_the_answer(last_read, written, prediction, passes):
    model = SimpleNamespace(sep=SEP, eos=EOS, generate=lambda *_, **__: [written])
    state = SimpleNamespace(tokens=[[last_read]], passes=1)
    solver = Solver(model, of_bytes(), Limits(9, 9, 9, 9), Settings(), lambda *_: state, summaries=False)
    [record] = evaluation.answer(solver, encode([Example("q", [], "7")], solver.tokenizer, solver.limits))
    assert record["prediction"] == prediction
    assert record["passes"] == passes
    assert record["output_tokens"] == len(written)


@pytest.mark.usefixtures("no_curves")
@pytest.mark.parametrize("method, terms", [("cot", ["chain", "answer"]), ("codi", ["student"])])
def test_the_validation_loss_is_on_what_inference_writes_without_dropout(method, terms):
    flags = [
        "--data",
        write_rows(),
        "--model",
        "tiny",
        "--bytes",
        *SMALL,
        *CPU,
        "--steps",
        3,
        "--evals",
        1,
        "--dropout",
        0.3,
    ]
    with watching(method) as watched:
        train(method, *flags)
    oracle = Oracle("run", watched.weights_now())
    rows = [oracle.row(row) for row in watched.run.task.valid]
    expected = oracle.terms(getattr(Oracle, method), rows)
    assert log_of("run")[-1]["valid"]["loss"] == pytest.approx(sum(expected[name].item() for name in terms), rel=1e-5)


def test_outside_predictions():
    data = write_sums("sums.jsonl", 4, chains=False)  # 3, 5, 7, 9
    Path("p.txt").write_bytes(b"\xef\xbb\xbf3.0\r\n\r\n$7\r\n8\r\n\r\n")
    evaluation.main(["--predictions", "p.txt", "--data", data, "--out", "out"])
    results = results_of("out")
    assert results.items() >= {"n": 4, "accuracy": 50, "unparsed": 1}.items()
    assert results["baseline"]["accuracy"] == 25

    Path("p.txt").write_text("3\n5\n7\n")
    assert "3 lines for 4 rows" in error_of(evaluation.main, "--predictions", "p.txt", "--data", data)
    assert "give a run folder" in error_of(evaluation.main, "--predictions", "p.txt")


@needs_data
def test_lead3_on_samsum():
    rows, _ = files.read(SHARED / "samsum/test.json")
    Path("p.txt").write_text("".join(" ".join(row.answer.split()) + "\n" for row in rows), "utf-8")
    evaluation.main(["--predictions", "p.txt", "--data", str(SHARED / "samsum"), "--out", "out"])
    results = results_of("out")
    assert results["n"] == 819
    assert results["rouge2"] == pytest.approx(100, abs=0.2)
    lead3 = {"rouge1": 31.31, "rouge2": 8.68, "rougeL": 24.17, "rougeLsum": 27.57}
    assert {name: round(results["baseline"][name], 2) for name in lead3} == lead3
