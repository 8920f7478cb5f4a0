"""No run spoils another's folder, and none is lost to an interruption, a closed pipe or a full disk."""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from conftest import CPU, QUICK, STORED, error_of, launch, results_of

import nanocot
from nanocot import train_cot
from nanocot.runs import start
from nanocot.runs.folder import read_checkpoint
from nanocot.runs.lock import locked
from nanocot.runs.run import Run

SMALL = [*QUICK, *CPU, "--layers", "1", "--width", "8", "--heads", "2"]
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes or limits")


def unfinished(name="cot-unfinished"):
    return shutil.copytree(STORED / "format-1" / name, Path("run"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.1)


@pytest.mark.parametrize("flags", [["--resume"], SMALL])
def test_a_folder_in_use_is_refused_and_left_as_it_is(flags):
    folder = unfinished()
    before = contents(folder)
    with locked(folder):
        assert "still going" in error_of(train_cot.main, "--out", folder, *flags)
    assert contents(folder) == before


def test_of_two_runs_that_both_found_the_folder_empty_the_later_is_refused():
    first = nanocot.parse(train_cot.__file__, None, train_cot.Config, [*SMALL, "--out", "run"])
    second = nanocot.parse(train_cot.__file__, None, train_cot.Config, [*SMALL, "--out", "run"])
    with nanocot.start(train_cot.__file__, *first, train_cot.reason), pytest.raises(ValueError, match="still going"):
        train_cot.train(*second)
    with pytest.raises(ValueError, match="Add --resume"):
        train_cot.train(*second)


@pytest.mark.slow
def test_a_killed_run_leaves_no_lock():
    process = launch("train_cot.py", *SMALL, "--steps", "300", "--batch-size", "64", "--out", "run")
    wait_for(Path("run/log.jsonl"), process)
    try:
        assert "still going" in error_of(train_cot.main, "--out", "run", "--resume")
    finally:
        process.kill()
        process.communicate()
    train_cot.main(["--out", "run", "--resume"])
    assert results_of("run")["steps"] == 300


@pytest.mark.parametrize("again", ["the same command", "--resume"])
@pytest.mark.parametrize("owner, name", [(start.files, "write"), (Run, "save")])
def test_a_run_stopped_while_it_starts_can_be_begun_again_or_resumed(owner, name, again, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(owner, name, interrupt)
        train_cot.main([*SMALL, "--out", "run"])
    train_cot.main(["--out", "run", *(["--resume"] if again == "--resume" else SMALL)])
    train_cot.main([*SMALL, "--out", "unbroken"])
    assert Path("run/log.jsonl").read_text() == Path("unbroken/log.jsonl").read_text()


def test_a_run_whose_folder_is_moved_does_not_write_into_the_one_that_takes_its_name(monkeypatch):
    def move(run):
        Path("run").rename("moved")
        Path("run").mkdir()

    with monkeypatch.context() as patch:
        patch.setattr(Run, "stop_if_interrupted", move)
        assert "was moved" in error_of(train_cot.main, *SMALL, "--out", "run")
    assert not list(Path("run").glob("*"))
    train_cot.main(["--out", "moved", "--resume"])
    assert results_of("moved")["steps"] == 6


@posix_only
def test_a_closed_terminal_saves_the_run(monkeypatch):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    monkeypatch.setattr(train_cot, "seed_dropout", lambda seed, step: step == 2 and signal.raise_signal(signal.SIGHUP))
    with pytest.raises(SystemExit):
        train_cot.main([*SMALL, "--out", "run"])
    signal.signal(signal.SIGHUP, before)
    assert read_checkpoint(Path("run"))["step"] == 3


def test_a_refused_run_leaves_no_folder():
    assert "context" in error_of(train_cot.main, *SMALL, "--context", "12", "--out", "run")
    assert not Path("run").exists()


def test_a_folder_of_the_users_own_files_is_not_written_into():
    Path("mine").mkdir()
    Path("mine/test.jsonl").write_text("precious")
    assert "holds test.jsonl" in error_of(train_cot.main, *SMALL, "--out", "mine")
    assert contents(Path("mine")) == {"test.jsonl": b"precious"}


@posix_only
@pytest.mark.slow
def test_training_outlasts_the_reader_of_its_output():
    process = launch("train_cot.py", *SMALL, "--out", "run")
    process.stdout.readline()
    process.stdout.close()
    process.stderr.close()
    assert process.wait() == 0
    assert results_of("run")["steps"] == 6


@posix_only
def test_a_full_disk_names_the_file_and_keeps_the_last_checkpoint():
    import resource

    folder = unfinished()
    checkpoint = (folder / "checkpoint.pt").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(checkpoint) // 2, limits[1]))
    try:
        message = error_of(train_cot.main, "--out", folder, "--resume")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot write" in message and "checkpoint.pt" in message
    assert (folder / "checkpoint.pt").read_bytes() == checkpoint
    assert not [name for name in os.listdir(folder) if name.endswith(".partial")]
    train_cot.main(["--out", "run", "--resume"])
    assert results_of(folder)["steps"] == 20


@pytest.mark.parametrize("line", ["{oops", "[1]", '{"step": "3"}', '{"step": 3, "loss": {"a": null}}', "[" * 10**5])
def test_a_damaged_log_is_named_and_can_be_deleted(line):
    log = unfinished() / "log.jsonl"
    log.write_text(line + "\n" + log.read_text())
    assert "log.jsonl, line 1, is damaged" in error_of(train_cot.main, "--out", "run", "--resume")
    log.unlink()
    train_cot.main(["--out", "run", "--resume"])
    assert results_of("run")["steps"] == 20


@pytest.mark.parametrize(
    "damage",
    [
        lambda config: "[" * 10**5,
        lambda config: json.dumps(config)[:200],
        lambda config: "[]",
        lambda config: json.dumps(config | {"settings": 3}),
        lambda config: json.dumps(config | {"limits": {}}),
        lambda config: json.dumps(config | {"script": None}),
        lambda config: json.dumps(config | {"settings": config["settings"] | {"width": "wide"}}),
        lambda config: json.dumps(config | {"settings": config["settings"] | {"steps": None}}),
        lambda config: json.dumps(config | {"settings": config["settings"] | {"steps": "20"}}),
        lambda config: json.dumps(config).replace('"seed": 0', '"seed": ' + "9" * 5000),
    ],
)
def test_a_damaged_config_is_named(damage):
    path = unfinished() / "config.json"
    path.write_text(damage(json.loads(path.read_text())))
    assert "config.json is damaged" in error_of(train_cot.main, "--out", "run", "--resume")
    with pytest.raises(nanocot.InputError, match="config.json is damaged|no validated"):
        nanocot.load("run")


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--k", "1000"], "--k"),
        (["--k", "9" * 5000], "--k"),
        (["--k", "199", "--n", "32"], "entries"),
        (["--k", "199", "--n", "9"], "--train-size can be"),
        (["--k", "16", "--n", "32", "--train-size", "10"], "context"),
        (["--k", "30", "--train-size", "9000000000"], "--train-size can be"),
        (["--steps", "9" * 400], "too large"),
        (["--layers", "100000"], "--layers"),
    ],
)
def test_a_huge_size_is_refused_in_one_short_line(flags, message):
    error = error_of(train_cot.main, *flags)
    assert message in error
    assert len(error) < 400
