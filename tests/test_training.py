"""The scripts as users run them, and the promise that a run is never lost."""

import os
import pickle
import signal
import socket
import sys
import time
from itertools import cycle
from pathlib import Path

import pytest
import torch
from conftest import (
    CPU,
    GPT2,
    QUICK,
    SCRIPTS,
    SMALL,
    SMOL,
    assert_near,
    error_of,
    events_of,
    launch,
    predictions_of,
    results_of,
    run_script,
    steps_of,
    train,
    watching,
    write_dialogues,
    write_sums,
)
from torch.testing import assert_close

from nanocot import eval as evaluation
from nanocot import train_codi, train_cot
from nanocot.runs.folder import chosen_weights, read_checkpoint
from nanocot.runs.solver import load_solver
from nanocot.storage import atomic, write_json

without_curves = pytest.mark.usefixtures("no_curves")


def wait_for_steps(process, folder, count):
    while len(steps_of(folder)) <= count:
        assert process.poll() is None, process.stderr.read()[-2000:]
        time.sleep(0.01)


def stages_of(folder):
    return [line["stage"] for line in steps_of(folder)]


@without_curves
@pytest.mark.parametrize("method", SCRIPTS)
@pytest.mark.parametrize("data", ["matmul", "sums", "dialogues"])
def test_every_method_trains_and_is_scored_again_from_its_folder_alone(method, data, small_gpt2):
    flags = {
        "matmul": ["--k", 4, "--chains", "all", *SMALL],
        "sums": ["--data", write_sums("rows.jsonl"), "--model", small_gpt2],
        "dialogues": ["--data", write_dialogues("rows.json"), "--model", small_gpt2],
    }
    train(method, *QUICK, *flags[data], "--steps", 3, "--eval-limit", 2).rename("moved")
    for file in Path().glob("rows.*"):
        file.unlink()
    evaluation.main(["moved", "--out", "again"])
    assert predictions_of("again") == predictions_of("moved")
    assert ("rougeLsum" if data == "dialogues" else "accuracy") in results_of("again")
    assert [line["step"] for line in steps_of("moved")] == [1, 2, 3]  # the same budget, warm-up included


@without_curves
@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize("method, model", list(zip(SCRIPTS, cycle([SMOL, GPT2]))))
def test_the_loss_falls_with_a_real_model(method, model):
    """The models take turns, since they are slow. test_paradigms.py has every method on every family."""
    flags = ["--model", model, "--steps", 8, "--batch-size", 4, "--train-size", 4, "--eval-limit", 1, "--evals", 1]
    if method in ("icot", "coconut"):
        flags.append("--no-curriculum")
    losses = [sum(line["loss"].values()) for line in steps_of(train(method, *flags))]
    if method == "cot2":  # the loss jumps in its last stage, where the model reads its own thoughts
        losses = losses[:-2]
    assert losses[-1] < 0.8 * losses[0]


# --------------------------------------------------------------------------------------------- a run is never lost


@pytest.mark.slow
@pytest.mark.parametrize(
    "method, own_flags",
    [
        ("icot", ["--reset", "stage"]),
        ("coconut", []),
        ("coconut", ["--curriculum", "published", "--step-tokens", 1, "--stages", 5]),
    ],
)
def test_killed_mid_curriculum_and_resumed_gives_the_same_weights(method, own_flags):
    flags = [*own_flags, *CPU, "--steps", 120, "--warm-up", 0.2, "--batch-size", 16, "--train-size", 300]
    flags += ["--eval-limit", 16, "--chains", "all", "--dropout", 0.1]
    run_script(f"train_{method}.py", *flags, "--out", "whole")
    process = launch(f"train_{method}.py", *flags, "--out", "broken")
    wait_for_steps(process, "broken", 62)
    process.kill()
    process.communicate()
    checkpoint = read_checkpoint(Path("broken"))
    assert 0 < checkpoint["stage"] != stages_of("whole")[-1]
    assert "no validated last stage" in error_of(evaluation.main, "broken")
    with open("broken/log.jsonl", "a") as log:
        log.write('{"step": 9')

    run_script(f"train_{method}.py", "--out", "broken", "--resume")
    whole = read_checkpoint(Path("whole"))
    broken = read_checkpoint(Path("broken"))
    assert_close(broken["weights"], whole["weights"], atol=0, rtol=0)
    assert_close(broken["best"], whole["best"], atol=0, rtol=0)
    assert Path("broken/log.jsonl").read_text() == Path("whole/log.jsonl").read_text()


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
@pytest.mark.parametrize("after", [3, 65])  # in the warm-up, and past it
def test_ctrl_c_saves(after):
    def heed_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    flags = [*CPU, "--steps", 100, "--batch-size", 8, "--eval-limit", 8, "--evals", 1]
    process = launch("train_codi.py", *flags, "--out", "run", preexec_fn=heed_ctrl_c)
    wait_for_steps(process, "run", after)
    process.send_signal(signal.SIGINT)
    out, err = process.communicate()
    assert process.returncode == 130
    assert "--resume" in out
    assert "Traceback" not in err
    assert read_checkpoint(Path("run"))["step"] == len(steps_of("run")) > after

    resumed = train("codi", *flags, "--resume")
    whole = train("codi", *flags, out="whole")
    assert_close(chosen_weights(resumed), chosen_weights(whole), atol=0, rtol=0)


@without_curves
def test_only_the_same_script_resumes_a_run_and_with_the_same_settings():
    folder = train("codi", *QUICK, *SMALL)
    (folder / "results.json").unlink()
    assert "cannot change" in error_of(train_codi.main, "--out", folder, "--resume", "--lr", 0.1)
    assert "made by train_codi.py" in error_of(train_cot.main, "--out", folder, "--resume")
    train("codi", *QUICK, "--resume", "--micro-batch", 2)
    assert results_of(folder)["steps"] == 6


@without_curves
def test_a_finished_run_is_never_overwritten():
    for _ in range(2):
        train_cot.main([*QUICK, *SMALL, *CPU])
    first, second = sorted(Path("runs").iterdir())
    assert_close(chosen_weights(first), chosen_weights(second), atol=0, rtol=0)  # and a seed repeats

    before = {path: path.read_bytes() for path in first.iterdir()}
    assert "in use" in error_of(train_cot.main, *QUICK, "--out", first)
    assert "finished" in error_of(train_cot.main, "--out", first, "--resume")
    assert "already holds" in error_of(evaluation.main, second, "--out", first)
    evaluation.main([str(first), "--eval-limit", "2"])
    assert before == {path: path.read_bytes() for path in first.iterdir()}


def test_a_failed_write_leaves_the_old_file(tmp_path):
    write_json(tmp_path / "a.json", 1)
    with pytest.raises(OSError), atomic(tmp_path / "a.json") as file:
        file.write(b"half")
        raise OSError("the disk is full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["1\n"]


@without_curves
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_loading_runs_no_code_and_misses_no_weight():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    folder = train("codi", *QUICK, *SMALL)
    checkpoint = read_checkpoint(folder)
    del checkpoint["best"]["weights"]["extra.project.0.weight"]
    torch.save(checkpoint, folder / "checkpoint.pt")
    assert "extra.project.0.weight" in error_of(evaluation.main, folder)

    (folder / "checkpoint.pt").write_bytes(pickle.dumps(Trap()))
    assert "more than tensors" in error_of(evaluation.main, folder)
    assert not Path("sprung").exists()


# ---------------------------------------------------------------------------------------------------- what flags do


@without_curves
@pytest.mark.parametrize(
    "method, flags, stages, steps_since_reset",
    [
        ("icot", "--reset stage", [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4] + [-1] * 6, 6),
        ("icot", "", [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4] + [-1] * 6, 20),
        ("coconut", "--k 4 --curriculum published", [0] * 5 + [1] * 5 + [2] * 4 + [3] * 6, 6),
        ("coconut", "--final-share 0.42", [i // 2 for i in range(12)] + [6] * 8, 20),
        ("icot", "--train-size 32 --remove-per-epoch 2 --reset epoch", [i // 2 for i in range(14)] + [-1] * 6, 4),
    ],
)
def test_the_curricula_pass_through_every_stage_and_reset_the_optimiser(method, flags, stages, steps_since_reset):
    folder = train(method, *QUICK, *SMALL, "--steps", 20, "--warm-up", 0, "--final-share", 0.3, *flags.split())
    assert stages_of(folder) == stages
    adamw = read_checkpoint(folder)["optimizers"][0]
    assert adamw["state"][0]["step"] == steps_since_reset


@without_curves
def test_smoothing_reaches_the_rows_that_implicit_cot_trains_on():
    flags = [*QUICK, *SMALL, *CPU, "--warm-up", 0]
    sharp = steps_of(train("icot", *flags, "--smoothing", 0, out="sharp"))
    smooth = steps_of(train("icot", *flags, "--smoothing", 0.5, out="smooth"))
    assert sharp[0]["loss"]["chain"] != smooth[0]["loss"]["chain"]


@without_curves
def test_of_equal_scores_the_lower_validation_loss_is_chosen(monkeypatch):
    losses = iter([3.0, 1.0, 2.0])
    monkeypatch.setattr(evaluation, "score", lambda *_: 50.0)
    monkeypatch.setattr(evaluation, "held_out_loss", lambda *_: next(losses))
    folder = train("cot", *QUICK, *SMALL, "--evals", 3)
    assert results_of(folder)["chosen_step"] == 4


@without_curves
def test_init_from_takes_another_methods_weights():
    source = chosen_weights(train("cot", *QUICK, *SMALL, out="cot"))
    folder = train("codi", *QUICK, *SMALL, "--init-from", "cot", "--lr", 0, "--muon-lr", 0, "--seed", 5)
    taken = chosen_weights(folder)
    assert_close({name: taken[name] for name in source}, source, atol=0, rtol=0)
    assert results_of(folder)["warm_up_steps"] == 0
    assert "--heads" in error_of(train_codi.main, *QUICK, *SMALL, "--init-from", "cot", "--heads", 4)


@without_curves
def test_bfloat16_keeps_what_trains_in_float32(small_gpt2):
    flags = [*QUICK, "--data", write_sums("sums.jsonl"), "--model", small_gpt2, "--dropout", 0]
    low = train("codi", *flags, "--precision", "bfloat16", out="low")
    full = train("codi", *flags, "--precision", "float32", out="full")
    weights = chosen_weights(low)
    assert {weight.dtype for weight in weights.values()} == {torch.float32}
    assert "markers.weight" in weights
    assert "embedding.weight" not in weights
    assert steps_of(low)[-1]["loss"] == pytest.approx(steps_of(full)[-1]["loss"], rel=0.03)
    assert steps_of(low)[-1]["loss"] != steps_of(full)[-1]["loss"]

    solver = load_solver(low, torch.device("cpu"))  # and what is scored is what was trained, but for rounding
    scored = solver.for_inference().model.read([[1, 2, 3]]).last
    assert torch.allclose(scored, solver.model.read([[1, 2, 3]]).last, atol=0.1)


@without_curves
def test_accumulation_does_not_change_the_result():
    whole = train("codi", *QUICK, *CPU, "--micro-batch", 8, out="whole")
    parts = train("codi", *QUICK, *CPU, "--micro-batch", 3, out="parts")
    assert_near(chosen_weights(parts), chosen_weights(whole), 1e-4, "in parts")


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--steps 0", "at least 1"),
        ("--lr nan", "--lr"),
        ("--k 1", "at least 2"),
        ("--thougts 3", "unrecognized"),
        ("--chains 2", "invalid choice"),
        ("--data nothing", "not a file"),
        ("--steps 5 --epochs 1", "either"),
        ("--resume", "needs --out"),
        ("--heads 7", "multiple"),
        ("--resume --out x", "not a run folder"),
        ("--device cuda:99", "not available"),
        ("--init-from x --train-size 10", "not a run folder"),
        ("--context 20 --train-size 10", "context"),
        ("--n 1", "has only"),
        ("--model ./nowhere", "cannot load"),
    ],
)
def test_wrong_flags_fail_in_one_line_and_leave_nothing(flags, message):
    assert message in error_of(train_codi.main, *flags.split())
    assert not Path("runs").exists()


def test_running_out_of_memory_names_the_flag():
    def fail(step):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    with watching("cot", at_step=fail):
        assert "--micro-batch" in error_of(train_cot.main, *QUICK)


def test_matmul_needs_none_of_the_optional_packages(monkeypatch, capsys):
    for name in "matplotlib", "matplotlib.figure", "rouge_score", "openai", "tensorboard", "torch.utils.tensorboard":
        monkeypatch.setitem(sys.modules, name, None)
    folder = train("codi", *QUICK)
    assert results_of(folder)["n"] == 8
    assert "No curves.png" in capsys.readouterr().out


# ------------------------------------------------------------------------------------------------ several processes


def torchrun():
    """Python's arguments for two processes, which meet on a port that is free."""
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        _, port = own.getsockname()
    meeting = ["--master-addr", "127.0.0.1", "--master-port", str(port)]
    return ["-m", "torch.distributed.run", "--nproc-per-node", "2", *meeting]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["cot", "icot", "distill", "coconut", "codi", "soft", "cot2"])
def test_two_processes_give_the_weights_and_scores_of_one(method):
    # 17 rows in batches of 8: the third step has one row, so one process has none.
    flags = ["--steps", 5, "--batch-size", 8, "--train-size", 17, "--eval-limit", 9, "--evals", 1, "--warm-up", 0.2]
    flags += ["--k", 4, "--chains", "all", *CPU]
    # Adam's first step after a reset magnifies the rounding of a gradient near zero, and here each step is a stage.
    without_resets = {"coconut": ["--no-reset"], "icot": ["--reset", "never"]}
    flags += without_resets.get(method, [])
    one = train(method, *flags, out="one")
    run_script(f"train_{method}.py", *flags, "--out", "two", python=torchrun())
    assert_near(chosen_weights(Path("two")), chosen_weights(one), 1e-4, "in two processes")
    assert steps_of("two")[-1]["loss"] == pytest.approx(steps_of(one)[-1]["loss"], rel=1e-4)
    assert predictions_of("two") == predictions_of(one)


@pytest.mark.slow
def test_two_processes_score_a_run_as_one_does():
    folder = train("codi", *QUICK, *CPU, "--eval-limit", 9)
    run_script("eval.py", folder, "--out", "again", *CPU, python=torchrun())
    assert predictions_of("again") == predictions_of(folder)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")
def test_a_killed_worker_ends_the_job_and_it_resumes():
    flags = ["--steps", 100, "--batch-size", 8, "--eval-limit", 8, *CPU]
    process = launch("train_icot.py", *flags, "--out", "run", python=torchrun())
    wait_for_steps(process, "run", 25)
    workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    os.kill(int(workers[-1]), signal.SIGKILL)
    process.communicate(timeout=120)
    assert process.returncode != 0
    assert not Path("run/results.json").exists()

    run_script("train_icot.py", "--out", "run", "--resume", "--tensorboard", python=torchrun())
    assert [line["step"] for line in steps_of("run")] == list(range(1, 101))
    assert [step for step, _ in events_of("run")["stage"]] == list(range(1, 101))
    assert results_of("run")["n"] == 8
