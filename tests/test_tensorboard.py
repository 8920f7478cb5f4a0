"""--tensorboard, read back with TensorBoard's own loader."""

import shutil
import sys
from pathlib import Path

import pytest
from conftest import CPU, QUICK, SMALL, STORED, error_of, events_of, log_of, settings_of, train, watching

from nanocot import train_cot
from nanocot.runs import events
from nanocot.runs.log import Log

pytestmark = pytest.mark.usefixtures("no_curves")

FLAGS = [*QUICK, *SMALL, *CPU, "--evals", 2]


def assert_events_are_the_log(folder, steps):
    found = events_of(folder)
    assert [step for step, _ in found["loss/answer"]] == list(range(1, steps + 1))
    training = [line for line in log_of(folder) if "loss" in line]
    validations = [line for line in log_of(folder) if "valid" in line]
    for tag in "stage", "gradient_norm":
        assert found[tag] == [(line["step"], pytest.approx(line[tag])) for line in training]
    for term in "chain", "answer":
        assert found[f"loss/{term}"] == [(line["step"], pytest.approx(line["loss"][term])) for line in training]
    for name in "accuracy", "loss":
        assert found[f"valid/{name}"] == [(line["step"], pytest.approx(line["valid"][name])) for line in validations]


def test_each_step_is_there_once_after_a_crash_past_the_checkpoint():
    def stop_at_step_6(step):
        if step == 6:
            raise KeyboardInterrupt

    with watching("cot", at_step=stop_at_step_6), pytest.raises(SystemExit):
        train("cot", *FLAGS, "--tensorboard")
    assert_events_are_the_log("run", steps=5)  # the checkpoint is of step 3
    assert_events_are_the_log(train("cot", "--resume"), steps=6)


def test_switched_on_at_resume_it_fills_in_the_earlier_steps():
    shutil.copytree(STORED / "format-1" / "cot-unfinished", "run")
    train("cot", "--resume", "--tensorboard")
    assert_events_are_the_log("run", steps=20)
    assert settings_of("run")["tensorboard"]


def test_numbers_at_any_depth_are_tagged_by_their_path():
    log = Log(Path())
    with events.copying(log):
        log.write({"step": 7, "norms": {"thoughts": {"first": 2.5}, "unit": "L2", "none": None}, "rate": 1})
    assert events_of(".") == {"norms/thoughts/first": [(7, 2.5)], "rate": [(7, 1)]}


def test_without_the_package_no_run_begins(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert "pip install tensorboard" in error_of(train_cot.main, *FLAGS, "--tensorboard", "--out", "run")
    assert not Path("run").exists()
