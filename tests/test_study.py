"""The study and the probes."""

import json
import shlex
import statistics
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import QUICK, error_of, results_of, write_dialogues, write_sums
from test_training import PARADIGMS, train
from torch.testing import assert_close

from nanocot.models import build
from nanocot.runs import folder as runs
from nanocot.runs import settings
from tools import probe, study, study_plan, study_report

SHORT = [*QUICK, "--k", "3"]


def commands(capsys, *flags):
    capsys.readouterr()
    study.main(["--print", *flags])
    return [shlex.split(line) for line in capsys.readouterr().out.splitlines()]


def test_the_study_runs_resumes_and_reports_what_the_runs_hold(capsys, monkeypatch):
    cells = [study_plan.Cell("table", "k=4, one chain", method, (), "1.0") for method in ("CoT", "CODI")]
    monkeypatch.setattr(study_plan, "tiny_cells", lambda: cells)
    first, second, third, _ = (Path(words[-1]) for words in commands(capsys, "--seeds", "2", *SHORT))
    train("cot", *SHORT, out=str(first))
    train("codi", *SHORT, out=str(second))
    (second / "results.json").unlink()  # stopped just before its end
    third.mkdir(parents=True)
    (third / "test.jsonl").touch()  # stopped before its first step
    before = (first / "checkpoint.pt").stat().st_mtime_ns

    study.main(["--seeds", "2", "--report", *SHORT])
    assert "[1/2] | not run |" in Path("runs/study/study.md").read_text("utf-8")
    study.main(["--seeds", "2", *SHORT])
    assert (first / "checkpoint.pt").stat().st_mtime_ns == before and not commands(capsys, "--seeds", "2", *SHORT)
    scores = [results_of(folder)["accuracy"] for folder in (first, third)]
    text = Path("runs/study/study.md").read_text("utf-8")
    assert f"| {statistics.fmean(scores):.1f} ± {statistics.stdev(scores):.1f}" in text and "(teacher" in text
    assert all(Path("runs/study", name).read_bytes().startswith(b"\x89PNG") for name in ("depth.png", "passes.png"))
    assert len(commands(capsys, "--seeds", "2", *SHORT, "--layers", "1")) == 4  # other settings, other folders
    assert not commands(capsys, "--seeds", "2", *SHORT, "--micro-batch", "1", "--device=cpu")
    assert "--seeds" in error_of(study.main, "--seed", 5)
    assert "1 of 2 runs failed" in error_of(study.main, "--seeds", 1, *SHORT, "--thoughts", 2)  # CoT has no such flag


def test_zero_products_and_a_rising_curve_are_told_apart():
    folder = train("no-cot", *SHORT, "--steps", 10)
    answers = [("[[0,0],[0,0]]", "[[0,0],[0,0]]"), ("[[0,10],[0,0]]", "[[0,0],[0,0]]"), ("[[1,0],[0,0]]",) * 2]
    runs.write_lines(folder / "predictions.jsonl", [{"answer": a, "prediction": p} for a, p in answers])
    curve = {6: 0, 8: 90, 9: 40, 10: 47}
    runs.write_lines(folder / "log.jsonl", [{"step": step, "valid": {"accuracy": a}} for step, a in curve.items()])
    found = study_report.measure(folder)
    assert (found["non_zero"], found["rise"]) == (50, 7)


def test_every_cell_is_a_command_that_its_script_takes(capsys):
    tiny, paper = commands(capsys, "--seeds", "1"), commands(capsys, "--preset", "paper")
    assert len(commands(capsys, "--quick")) == 2 * 7 and len(paper) == 2 * (7 * 6 - 3) + 3
    for _, script, *flags in tiny + paper:
        parser = settings.Parser("")
        __import__(script.removesuffix(".py")).flags(parser.add_argument)
        settings.add_training_flags(settings.add_data_flags(parser))
        assert parser.parse_args(flags).seed == 0


def test_the_linear_probe_is_ridge_regression_on_held_out_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(3, 5, (300, 20))
    y = np.stack([x[:, 0] - x[:, 1] + 9, rng.normal(size=300)], axis=1)
    z = (x - x[:200].mean(0)) / x[:200].std(0, ddof=1)
    padded = np.vstack([z[:200], 2**0.5 * np.eye(20)]), np.vstack([y[:200] - y[:200].mean(0), np.zeros((20, 2))])
    guess = z[200:] @ np.linalg.lstsq(*padded)[0] + y[:200].mean(0)
    found = probe.r_squared(torch.tensor(x), torch.tensor(y), 200).numpy()
    assert found == pytest.approx(1 - ((guess - y[200:]) ** 2).mean(0) / y[200:].var(0), abs=1e-5)
    assert found[0] > 0.99 and found[1] < 0.05


def test_distances_tell_a_student_on_a_chain_from_one_at_the_mean():
    teachers = torch.randn(2, 5, 8)
    assert_close(probe.distances(teachers, teachers[1]), (torch.ones(5), torch.zeros(5)))
    assert_close(probe.distances(teachers, teachers.mean(0)), (torch.zeros(5), torch.ones(5)))


def test_states_keep_their_rows_and_leave_the_model_as_it_was():
    solver = build.load_run(train("coconut", *QUICK, "--data", write_sums("sums.jsonl"), "--model", "tiny"), "cpu")
    rows, solver.args.eval_batch = settings.load_task(Namespace(**vars(solver.args))).train[::-1], 7
    hidden, names = probe.hidden_states(solver, rows)
    assert names == ["question", "<bot>", *"zzzzzz", "<eot>", "####"] and "read" not in vars(solver.model)
    alone = solver.reason(solver.model, [solver.tokenizer.encode(rows[3].question + "\n")], solver.args)
    assert_close(hidden[3, -1], alone.last[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", PARADIGMS)
@pytest.mark.parametrize("data", ["matmul", "dialogues"])
def test_the_probes_run_on_any_folder(name, data, small_gpt2):
    flags = (
        ["--k", 4, "--eval-batch", 1]
        if data == "matmul"
        else ["--data", write_dialogues("rows.json"), "--model", small_gpt2]
    )
    probe.main([str(train(name, *QUICK, "--eval-limit", 2, *flags)), "--rows", "30"])
    found = json.loads(Path("run/probes/probes.json").read_text())
    assert len(found["head"]) == len(found["positions"]) >= 1
    assert bool(found["interventions"]) == (name in ("coconut", "codi", "soft"))
    if data == "matmul":
        assert list(found["linear"]) == ["AB", "BC", "CD", "ABC", "BCD", "answer"]
        assert len(found["selectors"]) == 5 * (name == "soft") and bool(found["collapse"]) == (
            name in ("distill", "codi")
        )
