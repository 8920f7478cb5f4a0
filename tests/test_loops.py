"""Each script has its own copy of the training loop. This holds them together by what they do."""

import random
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import CPU, SCRIPTS, SMALL, error_of, log_of, results_of, steps_of, train, watching
from oracle import write_rows
from torch.testing import assert_close

from nanocot import eval as evaluation
from nanocot.runs.folder import chosen_weights, read_checkpoint

# No-CoT stands for train_cot.py, because it differs from its warm-up.
LOOPS = ["no-cot", "icot", "distill", "coconut", "codi", "soft", "cot2"]
WITH_STAGES = ["icot", "coconut", "soft", "cot2"]

ROWS = ["--data", "rows", "--model", "tiny", "--bytes", "--batch-size", 3]
FLAGS = [*ROWS, *SMALL, *CPU, "--chains", "all", "--dropout", 0.1, "--steps", 12, "--warm-up", 0.25, "--evals", 2]
SIGNALS = [signal.SIGINT, signal.SIGTERM]


def numbers_of(line):
    return line["loss"] | {"gradient_norm": line["gradient_norm"]}


def python_and_numpy_states():
    return random.getstate(), np.random.get_state()[1].tolist()


@pytest.fixture(autouse=True)
def rows(own_folders):
    write_rows("rows")


@pytest.fixture
def own_handler():
    def handler(number, frame):
        raise AssertionError("the loop let a signal through to its caller")

    before = {number: signal.signal(number, handler) for number in SIGNALS}
    yield handler
    for number, old in before.items():
        signal.signal(number, old)


@pytest.mark.usefixtures("no_curves")
@pytest.mark.parametrize("method", LOOPS)
class TestEveryLoop:
    def test_the_warm_up_is_plain_cot_on_first_chains_up_to_its_cap(self, method):
        flags = [*FLAGS, "--steps", 40, "--warm-up", 0.1, "--weight-decay", 0.1, "--clip", 0.5]

        def enough(step):
            if step == 6:
                raise KeyboardInterrupt

        with watching("cot", at_step=enough), pytest.raises(SystemExit):
            train("cot", *flags, "--warm-up", 0, "--chains", 1, out="plain")
        with watching(method, at_step=enough) as watched, pytest.raises(SystemExit):
            train(method, *flags)

        *warm_up, first_of_its_own = [numbers_of(line) for line in steps_of("run")]
        *expected, next_of_cot = [pytest.approx(numbers_of(line), rel=1e-5) for line in steps_of("plain")]
        assert watched.run.warm_up_steps == 4
        assert warm_up == expected
        assert first_of_its_own != next_of_cot

    def test_the_warm_up_is_checked_every_50_steps_and_ends_at_99(self, method, monkeypatch):
        scores = {50: 98.9, 100: 99.0}
        asked_at = []

        def score_as_cot(run):
            asked_at.append(run.progress.step)
            return scores[run.progress.step]

        monkeypatch.setattr(SCRIPTS[method], "score_as_cot", score_as_cot)
        train(method, *FLAGS, "--steps", 103, "--warm-up", 0.995, "--batch-size", 1, "--muon-lr", 0)
        assert asked_at == [50, 100]
        assert results_of("run")["warm_up_steps"] == 100

    def test_weights_are_chosen_on_validation_after_the_warm_up_and_in_the_last_stage(self, method, monkeypatch):
        questions = set()

        def ever_lower(solver, rows):
            questions.update(row.question for row in rows)
            return 90 - watched.run.progress.step

        monkeypatch.setattr(evaluation, "score", ever_lower)
        with watching(method) as watched:
            train(method, *FLAGS, "--evals", 12)

        # Three steps warm up. Of the other nine, the last two are the last stage.
        first_allowed = 11 if method in WITH_STAGES else 4
        assert results_of("run")["chosen_step"] == first_allowed
        assert questions == {row.question for row in watched.run.task.valid}
        after_that_step = watched.weights[first_allowed]
        assert_close(chosen_weights(Path("run")), after_that_step, atol=0, rtol=0)
        assert_close(watched.weights_now(), after_that_step, atol=0, rtol=0)  # what the test rows were scored with

    def test_interrupted_and_resumed_is_bit_for_bit(self, method, own_handler):
        train(method, *FLAGS, out="whole")
        interruptions = {
            2: signal.SIGINT,  # in the warm-up
            3: signal.SIGTERM,  # at its end
            7: signal.SIGINT,  # on the way
            11: signal.SIGTERM,  # in the last stage
        }

        def interrupt(step):
            if step in interruptions:
                signal.raise_signal(interruptions[step])

        flags = FLAGS
        for step in interruptions:
            with watching(method, at_step=interrupt), pytest.raises(SystemExit) as stop:
                train(method, *flags, out="broken")
            assert stop.value.code == 130
            assert read_checkpoint(Path("broken"))["step"] == step
            flags = ["--resume"]
        train(method, "--resume", out="broken")

        whole = read_checkpoint(Path("whole"))
        broken = read_checkpoint(Path("broken"))
        assert log_of("broken") == log_of("whole")
        assert_close(broken["weights"], whole["weights"], atol=0, rtol=0)
        assert_close(broken["best"], whole["best"], atol=0, rtol=0)

    def test_it_runs_twice_and_in_a_thread_and_leaves_the_caller_as_it_was(self, method, own_handler):
        torch.manual_seed(123)
        torch_state = torch.get_rng_state()
        other_states = python_and_numpy_states()

        train(method, *FLAGS, out="first")
        with ThreadPoolExecutor() as pool:
            pool.submit(train, method, *FLAGS, out="second").result()

        assert [line["step"] for line in steps_of("first")] == list(range(1, 13))
        assert [line["step"] for line in log_of("first") if "valid" in line] == [6, 12]
        assert log_of("second") == log_of("first")
        assert [signal.getsignal(number) for number in SIGNALS] == [own_handler, own_handler]
        assert torch.equal(torch.get_rng_state(), torch_state)
        assert python_and_numpy_states() == other_states

    def test_a_nan_stops_it_and_keeps_the_last_good_checkpoint(self, method, own_handler):
        def spoil(step):
            if step == 7:
                watched.run.model.norm.weight.data.fill_(float("nan"))

        script = SCRIPTS[method]
        with watching(method, at_step=spoil) as watched:
            message = error_of(script.main, *FLAGS, "--out", "run")
        checkpoint = read_checkpoint(Path("run"))
        assert "NaN or infinite at step 8" in message
        assert checkpoint["step"] == 6
        assert all(weight.isfinite().all() for weight in checkpoint["weights"].values())
        assert [signal.getsignal(number) for number in SIGNALS] == [own_handler, own_handler]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_a_run_leaves_the_callers_random_numbers_on_a_gpu():
    torch.cuda.manual_seed(123)
    before = torch.cuda.get_rng_state()
    train("cot", *FLAGS, "--device", "cuda")
    assert torch.equal(torch.cuda.get_rng_state(), before)
