"""Easy rows first, and what a run says of a warm-up that has not converged."""

import json
import re
from functools import reduce

import numpy as np
import pytest
from conftest import CPU, QUICK, SCRIPTS, SMALL, error_of, results_of, settings_of, train, watching, write_sums

from nanocot import DataSettings, data_graph, data_matmul, parse, train_codi, train_cot
from nanocot import eval as evaluation
from nanocot.rows.batches import rows_of_step

pytestmark = pytest.mark.usefixtures("no_curves")

BRIEF = [*QUICK, *SMALL, *CPU, "--steps", 2, "--eval-limit", 2]


def factors_of(row):
    return np.array([json.loads(text) for text in re.findall(r"=(\S+)", row.question)])


def questions_of(rows):
    return [row.question for row in rows]


def run_of(*flags, out="run"):
    with watching("cot") as watched:
        train("cot", *BRIEF, "--batch-size", 50, *flags, out=out)
    return watched.run


def plain_rows(run, step):
    chosen = rows_of_step(len(run.task.train), 50, run.solver.config.seed, step)
    return [run.task.train[i] for i in chosen]


def minus_signs(rows):
    return "".join(questions_of(rows)).count("-")


# --------------------------------------------------------------------------------------------------------------- easing


def test_an_eased_row_is_never_a_held_out_question():
    task = data_matmul.load(DataSettings(k=2))  # nearly a third of all questions are held out
    held_out = set(questions_of([*task.valid, *task.test]))
    rng = np.random.default_rng(0)
    eased = questions_of(task.easier_row(i, 1.0, rng) for i in range(500))
    assert not held_out.intersection(eased)
    assert len(set(eased) - set(questions_of(task.train[:500]))) > 50


@pytest.mark.parametrize("max_entry", [1, 9, 1000])
def test_an_eased_row_is_right_and_no_larger(max_entry):
    task = data_matmul.load(DataSettings(k=4, max_entry=max_entry, train_size=20))
    rng = np.random.default_rng(0)
    for i, plain in enumerate(task.train):
        row = task.easier_row(i, 0.7, rng)
        factors = factors_of(row)
        assert (abs(factors) <= abs(factors_of(plain))).all()
        if max_entry == 1:  # only signs go
            assert ((factors == factors_of(plain)) | (factors == abs(factors_of(plain)))).all()
        products = [json.loads(step.partition("=")[2]) for step in row.chains[0]]
        assert products == [reduce(np.dot, factors[:count]).tolist() for count in (2, 3)]
        assert json.loads(row.answer) == reduce(np.dot, factors).tolist()


def eased_for_100_steps(*flags, out="run"):
    """Two steps are taken. Its rows are then asked for as if there were 200."""
    run = run_of("--easing", 0.5, *flags, out=out)
    run.solver.config.steps = 200
    return run


def test_the_rows_grow_harder_and_then_are_the_plain_ones():
    run = eased_for_100_steps()
    shares = [minus_signs(run.rows(step)) / minus_signs(plain_rows(run, step)) for step in (0, 40, 80)]
    assert 0 <= shares[0] < shares[1] < shares[2] < 1
    for step in 100, 101:
        assert questions_of(run.rows(step)) == questions_of(plain_rows(run, step))


def test_eased_rows_follow_from_the_seed_and_the_step_alone():
    run = eased_for_100_steps()
    again = eased_for_100_steps(out="again")
    other_seed = eased_for_100_steps("--seed", 1, out="other")
    forwards = [questions_of(run.rows(step)) for step in range(5)]
    backwards = [questions_of(again.rows(step)) for step in reversed(range(5))]
    assert forwards == backwards[::-1]
    assert forwards[0] != questions_of(other_seed.rows(0))


def test_an_eased_walk_may_end_early_and_is_never_a_held_out_question():
    task = data_graph.load(DataSettings(data="hops", k=4, train_size=200))
    rng = np.random.default_rng(0)
    ended_early = 0
    for i, plain in enumerate(task.train):
        row = task.easier_row(i, 1.0, rng)
        *table, node = map(int, re.findall(r"\d+", row.question))
        assert row.question == plain.question or any(table[each] == each for each in table)
        for _ in range(4):
            node = table[node]
        assert row.answer == str(node)
        if table[node] == node:
            ended_early += 1
        assert task.easier_row(i, 0.0, rng).question == plain.question
    assert ended_early > 150


def test_easing_0_gives_the_plain_rows():
    run = run_of("--easing", 0)
    assert questions_of(run.rows(0)) == questions_of(plain_rows(run, 0))


def test_by_default_every_method_gets_easy_rows_first():
    for script in SCRIPTS.values():
        config, _ = parse(script.__file__, script.__doc__, script.Config, ["--train-size", "1"])
        assert 0 < config.easing < 1, script.__name__


def test_both_kinds_of_batch_hold_the_eased_rows():
    run = eased_for_100_steps()
    eased = [run.tokenizer.encode(row.question) for row in run.rows(0)]
    assert run.batch(0).question == eased
    assert run.batch_with_all_chains(0, most=2).question == eased


def test_easing_is_refused_on_data_without_easier_rows():
    flags = ["--data", write_sums("sums.jsonl"), "--model", "tiny", "--easing", 0.5]
    assert "--easing needs easier rows" in error_of(train_cot.main, *flags)


# ---------------------------------------------------------------------------------------------------------- the warm-up


def last_lines(capsys):
    return "\n".join(capsys.readouterr().out.splitlines()[-3:])


@pytest.fixture
def short_budget(monkeypatch):
    """MATMUL's own settings become far too few steps, on few rows."""
    real_load = data_matmul.load

    def load(config):
        task = real_load(config)
        task.defaults |= {"steps": 4, "batch_size": 4, "evals": 1, "eval_limit": 4}
        return task

    monkeypatch.setattr(data_matmul, "TRAIN_SIZE", 100)
    monkeypatch.setattr(data_matmul, "load", load)


@pytest.mark.parametrize("method", SCRIPTS)
def test_an_unconverged_warm_up_is_marked(method, capsys):
    results = results_of(train(method, *BRIEF, "--warm-up", 0.5))
    assert results["warm_up_converged"] is False
    assert results["warm_up_score"] < 99
    assert "did NOT converge" in last_lines(capsys)


def test_the_mark_stays_when_the_run_is_scored_again(capsys):
    train("codi", *BRIEF, "--warm-up", 0.5)
    capsys.readouterr()
    evaluation.main(["run", "--out", "again", *CPU])
    assert results_of("again")["warm_up_converged"] is False
    assert "did NOT converge" in last_lines(capsys)


def test_a_run_without_a_warm_up_has_no_mark(capsys):
    assert "warm_up_converged" not in results_of(train("codi", *BRIEF, "--warm-up", 0))
    assert "converge" not in capsys.readouterr().out


@pytest.mark.usefixtures("short_budget")
class TestWithTheTasksOwnSettings:
    @pytest.mark.parametrize("flags", [[], ["--k", 4, "--seed", 3, "--chains", "all", "--pause", *CPU]])
    def test_it_fails_the_run_and_keeps_its_results(self, flags):
        assert "warm-up did not converge" in error_of(train_codi.main, *flags, "--out", "run")
        assert results_of("run")["warm_up_converged"] is False

    @pytest.mark.parametrize("flags", [["--steps", 4], ["--easing", 0], ["--lr", 0.001], ["--width", 16]])
    def test_a_flag_that_changes_the_training_leaves_only_the_mark(self, flags):
        folder = train("codi", *flags)
        assert not settings_of(folder)["warm_up_must_converge"]
        assert results_of(folder)["warm_up_converged"] is False

    def test_a_warm_up_that_reaches_99_at_its_cap_has_converged(self, monkeypatch, capsys):
        monkeypatch.setattr(train_codi, "score_as_cot", lambda run: 99.0)
        assert results_of(train("codi"))["warm_up_converged"] is True
        assert "converge" not in capsys.readouterr().out


@pytest.mark.usefixtures("short_budget")
@pytest.mark.parametrize("flags", [["--data", "sums.jsonl"], ["--preset", "paper"]])
def test_a_users_own_rows_and_the_papers_preset_promise_no_convergence(flags):
    write_sums("sums.jsonl")
    config, _ = parse(train_codi.__file__, train_codi.__doc__, train_codi.Config, flags)
    assert not config.warm_up_must_converge
