"""The scripts as users run them, and the promise that a run is never lost."""

import json
import os
import pickle
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
from conftest import CPU, QUICK, ROOT, SMOL, error_of, launch, results_of, run_script, write_dialogues, write_sums
from torch.testing import assert_close

import eval as evaluation
import lora
import train_coconut
import train_codi
import train_cot
import train_distill
import train_icot
import train_soft
from nanocot.models import build
from nanocot.runs import folder as runs
from nanocot.runs import training

PARADIGMS = {"no-cot": (train_cot, ["--no-cot"]), "cot": (train_cot, []), "icot": (train_icot, []),
             "distill": (train_distill, []), "coconut": (train_coconut, []), "codi": (train_codi, []),
             "soft": (train_soft, [])}  # fmt: skip


def train(name, *flags, out="run"):
    script, own = PARADIGMS[name]
    script.main([*own, *map(str, flags), "--out", out])
    return Path(out)


def steps_of(folder):
    return [line for line in runs.read_lines(Path(folder, "log.jsonl")) if "loss" in line]


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.stderr.read()[-2000:]
        time.sleep(0.01)


def test_the_cards_command_learns_to_answer_through_thoughts():
    out = run_script("train_codi.py", "--data", "matmul", "--k", 3)
    folder = Path("runs/codi-matmul-1")
    results = results_of(folder)
    assert results["n"] == 1000 and results["accuracy"] >= 97 and results["baseline"]["accuracy"] < 20
    assert results["output_tokens"] == 5  # four numbers and <eos>: no chain
    assert all(word in out for word in ("--preset paper", "supervised", "latent", "aligned", "most common answer"))
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")

    run_script("eval.py", folder, "--out", "again", "--eval-batch", 37)
    assert Path("again/predictions.jsonl").read_text() == (folder / "predictions.jsonl").read_text()
    assert all(results_of("again")[name] == results[name] for name in ("accuracy", "baseline", "passes"))
    answer = run_script("tools/ask.py", folder, "A=[[1,0],[-1,1]] B=[[0,1],[1,1]] C=[[1,1],[0,-1]]")
    assert answer.strip() == "[[0,-1],[1,1]]"

    run_script("tools/probe.py", folder, "--rows", 200)
    found = json.loads((folder / "probes" / "probes.json").read_text())
    assert found["interventions"]["own"] > 95 and found["interventions"]["swapped"] < 40
    assert max(map(max, found["linear"]["AB"])) > 0.8 > 0.3 > max(map(max, found["linear_untrained"]["AB"]))


def test_a_stored_run_of_format_1_gives_the_answers_that_it_gave():
    stored = ROOT / "tests" / "stored" / "format-1"
    evaluation.main([str(stored), "--out", "again", *CPU])
    assert runs.read_lines(Path("again/predictions.jsonl")) == runs.read_lines(stored / "predictions.jsonl")


def test_the_warm_up_keeps_to_the_first_chain():
    one, five = (steps_of(train("codi", *QUICK, *CPU, "--k", 4, "--chains", c, out=c)) for c in ("1", "all"))
    assert one[:3] == five[:3] and one[3] != five[3]


@pytest.mark.parametrize("name", PARADIGMS)
@pytest.mark.parametrize("data", ["matmul", "sums", "dialogues"])
def test_every_paradigm_trains_and_is_scored_again_from_its_folder_alone(name, data, small_gpt2):
    flags = ["--k", 4, "--chains", "all"]
    if data != "matmul":
        flags = [
            "--data",
            write_sums("rows.jsonl") if data == "sums" else write_dialogues("rows.json"),
            "--model",
            small_gpt2,
        ]
    train(name, *QUICK, *flags).rename("moved")
    for file in Path().glob("rows.*"):
        file.unlink()
    evaluation.main(["moved", "--out", "again"])
    assert Path("again/predictions.jsonl").read_text() == Path("moved/predictions.jsonl").read_text()
    assert ("rougeLsum" if data == "dialogues" else "accuracy") in results_of("again")
    assert [line["step"] for line in steps_of("moved")] == [1, 2, 3, 4, 5, 6]  # the same budget, warm-up included


@pytest.mark.hub
@pytest.mark.parametrize("model", ["gpt2", SMOL])
@pytest.mark.parametrize("name", PARADIGMS)
def test_the_loss_falls_with_a_real_model(name, model):
    flags = ["--model", model, "--steps", 8, "--batch-size", 4, "--train-size", 4, "--eval-limit", 1, "--evals", 1]
    steps = steps_of(train(name, *flags, *["--no-curriculum"] * (name in ("icot", "coconut"))))
    assert sum(steps[-1]["loss"].values()) < 0.8 * sum(steps[0]["loss"].values())


@pytest.mark.parametrize("name, flags", [("icot", []), ("coconut", ["--step-tokens", 1, "--stages", 5])])
def test_killed_mid_curriculum_and_resumed_gives_the_same_weights(name, flags):
    flags = [*flags, *CPU, "--steps", 120, "--warm-up", 0.2, "--batch-size", 16, "--train-size", 300,
             "--eval-limit", 16, "--chains", "all", "--dropout", 0.1]  # fmt: skip
    train(name, *flags, out="whole")
    process = launch(f"train_{name}.py", *flags, "--out", "broken")
    wait_for(process, lambda: len(steps_of("broken")) > 62)
    process.kill()
    process.communicate()
    checkpoint = runs.read_checkpoint(Path("broken"))
    assert checkpoint["stage"] > 0 and not checkpoint["last_stage"]
    assert "no validated last stage" in error_of(evaluation.main, "broken")
    with open("broken/log.jsonl", "a") as log:
        log.write('{"step": 9')

    run_script(f"train_{name}.py", "--out", "broken", "--resume")
    whole, broken = (runs.read_checkpoint(Path(folder)) for folder in ("whole", "broken"))
    assert_close([broken["weights"], broken["best"]], [whole["weights"], whole["best"]], atol=0, rtol=0)
    assert Path("broken/log.jsonl").read_text() == Path("whole/log.jsonl").read_text()


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
@pytest.mark.parametrize("after", [3, 55])  # in the warm-up, and past it
def test_ctrl_c_saves(after):
    flags = [*CPU, "--steps", 100, "--batch-size", 8, "--eval-limit", 8, "--evals", 1]
    process = launch(
        "train_codi.py", *flags, "--out", "run", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_for(process, lambda: len(steps_of("run")) > after)
    process.send_signal(signal.SIGINT)
    out, err = process.communicate()
    assert process.returncode == 130 and "--resume" in out and "Traceback" not in err
    assert runs.read_checkpoint(Path("run"))["step"] == len(steps_of("run")) > after
    assert "cannot change" in error_of(train_codi.main, "--out", "run", "--resume", "--lr", 0.1)
    assert "made by train_codi.py" in error_of(train_cot.main, "--out", "run", "--resume")
    train("codi", *flags, "--resume")
    assert_close(
        runs.chosen_weights(Path("run")), runs.chosen_weights(train("codi", *flags, out="whole")), atol=0, rtol=0
    )


def test_a_finished_run_is_never_overwritten():
    for _ in range(2):
        train_cot.main([*QUICK, *CPU])
    first, second = sorted(Path("runs").iterdir())
    assert_close(runs.chosen_weights(first), runs.chosen_weights(second), atol=0, rtol=0)  # and a seed repeats
    before = {path: path.read_bytes() for path in first.iterdir()}
    assert "in use" in error_of(train_cot.main, *QUICK, "--out", first)
    assert "finished" in error_of(train_cot.main, "--out", first, "--resume")
    assert "already holds" in error_of(evaluation.main, second, "--out", first)
    evaluation.main([str(first), "--eval-limit", "2"])
    assert before == {path: path.read_bytes() for path in first.iterdir()}


def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(monkeypatch):
    real, factors = train_cot.loss, iter([1, 1, 1, 1, float("nan")])
    monkeypatch.setattr(train_cot, "loss", lambda *args: {"answer": real(*args)["answer"] * next(factors)})
    assert "NaN or infinite at step 5" in error_of(train_cot.main, *QUICK, "--evals", 3, "--out", "run")
    checkpoint = runs.read_checkpoint(Path("run"))
    assert checkpoint["step"] == 4 and all(weight.isfinite().all() for weight in checkpoint["weights"].values())


def test_a_failed_write_leaves_the_old_file(tmp_path):
    runs.write_json(tmp_path / "a.json", 1)
    with pytest.raises(OSError), runs.atomic(tmp_path / "a.json") as file:
        file.write(b"half")
        raise OSError("the disk is full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["1\n"]


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_loading_runs_no_code_and_misses_no_weight():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    folder = train("codi", *QUICK)
    checkpoint = runs.read_checkpoint(folder)
    del checkpoint["best"]["weights"]["extra.project.0.weight"]
    torch.save(checkpoint, folder / "checkpoint.pt")
    assert "extra.project.0.weight" in error_of(evaluation.main, folder)
    (folder / "checkpoint.pt").write_bytes(pickle.dumps(Trap()))
    assert "more than tensors" in error_of(evaluation.main, folder) and not Path("sprung").exists()


@pytest.mark.parametrize("name", ["icot", "coconut"])
def test_weights_are_chosen_on_validation_and_in_the_last_stage(name, monkeypatch):
    scored = []

    def falling(run, rows, summaries):
        scored.append(rows[0].question)
        return 90 - run.step

    monkeypatch.setattr(training, "score", falling)
    folder = train(name, *QUICK, "--steps", 20, "--evals", 10, "--warm-up", 0.2)
    last = [line["step"] for line in steps_of(folder) if "chain" not in line["loss"]]
    assert results_of(folder)["chosen_step"] == min(step for step in last if step % 2 == 0) < 20
    assert scored[0] not in (folder / "test.jsonl").read_text()


def test_the_curricula_pass_through_every_stage_and_reset_the_optimiser():
    flags = [*QUICK, "--steps", 20, "--warm-up", 0]
    assert list(dict.fromkeys(line["stage"] for line in steps_of(train("icot", *flags, out="a")))) == [
        0,
        1,
        2,
        3,
        4,
        -1,
    ]
    assert list(dict.fromkeys(line["stage"] for line in steps_of(train("coconut", *flags, "--k", 4, out="b")))) == [
        0,
        1,
        2,
        3,
    ]
    by_epoch = train("icot", *flags, "--train-size", 32, "--remove-per-epoch", 2, "--reset", "epoch", out="c")
    assert [line["stage"] for line in steps_of(by_epoch)][:8] == [0, 0, 1, 1, 2, 2, 3, 3]
    for folder, steps_since_reset in ("a", 6), ("b", 6), ("c", 4):
        assert runs.read_checkpoint(Path(folder))["optimizers"][0]["state"][0]["step"] == steps_since_reset


def test_init_from_takes_another_paradigms_weights():
    source = runs.chosen_weights(train("cot", *QUICK, out="cot"))
    folder = train("codi", *QUICK, "--init-from", "cot", "--lr", 0, "--muon-lr", 0, "--seed", 5)
    assert_close({name: runs.chosen_weights(folder)[name] for name in source}, source, atol=0, rtol=0)
    assert results_of(folder)["warm_up_steps"] == 0
    assert "--heads" in error_of(train_codi.main, *QUICK, "--init-from", "cot", "--heads", 2)


def test_bfloat16_keeps_what_trains_in_float32(small_gpt2):
    flags = [*QUICK, "--data", write_sums("sums.jsonl"), "--model", small_gpt2, "--dropout", 0]
    low, full = (train("codi", *flags, "--precision", kind, out=kind) for kind in ("bfloat16", "float32"))
    weights = runs.chosen_weights(low)
    assert {weight.dtype for weight in weights.values()} == {torch.float32}
    assert "markers.weight" in weights and "embedding.weight" not in weights
    assert steps_of(low)[-1]["loss"] == pytest.approx(steps_of(full)[-1]["loss"], rel=0.03)
    assert steps_of(low)[-1]["loss"] != steps_of(full)[-1]["loss"]
    model = build.load_run(low, torch.device("cpu")).model  # and what is scored is what was trained, unrounded
    assert torch.equal(lora.merged(model).read([[1, 2, 3]]).last, model.read([[1, 2, 3]]).last)


def test_accumulation_does_not_change_the_result():
    whole, parts = (train("codi", *QUICK, *CPU, "--micro-batch", size, out=f"m{size}") for size in (8, 3))
    assert_close(runs.chosen_weights(parts), runs.chosen_weights(whole), atol=1e-5, rtol=0)


@pytest.mark.parametrize("flags, message", [
    (["--steps", "0"], "at least 1"), (["--lr", "nan"], "--lr"), (["--k", "1"], "at least 2"),
    (["--thougts", "3"], "unrecognized"), (["--chains", "2"], "invalid choice"), (["--data", "nothing"], "not a file"),
    (["--steps", "5", "--epochs", "1"], "either"), (["--resume"], "needs --out"), (["--heads", "7"], "multiple"),
    (["--resume", "--out", "x"], "not a run folder"), (["--device", "cuda:99"], "not available"),
    (["--init-from", "x"], "not a run folder"), (["--context", "20"], "context leaves"), (["--n", "1"], "has only"),
    (["--model", "./nowhere"], "cannot load"),
])  # fmt: skip
def test_wrong_flags_fail_in_one_line_and_leave_nothing(flags, message):
    assert message in error_of(train_codi.main, *flags)
    assert not Path("runs").exists()


def test_flags_win_over_the_preset(small_gpt2):
    folder = train("codi", "--preset", "paper", "--model", small_gpt2, *QUICK, "--lora-rank", 2)
    used = runs.read_config(folder)["settings"]
    assert [used[flag] for flag in ("lora_rank", "lora_dropout", "max_entry", "steps")] == [2, 0.1, 9, 6]


def test_running_out_of_memory_names_the_flag(monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    monkeypatch.setattr(train_cot, "loss", fail)
    assert "--micro-batch" in error_of(train_cot.main, *QUICK)


def test_matmul_needs_none_of_the_optional_packages(monkeypatch, capsys):
    for name in "matplotlib", "matplotlib.figure", "rouge_score", "openai":
        monkeypatch.setitem(sys.modules, name, None)
    folder = train("codi", *QUICK)
    assert results_of(folder)["n"] == 8 and "No curves.png" in capsys.readouterr().out


TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node",
    "2",
    "--master-addr",
    "127.0.0.1",
    "--master-port",
    "29617",
]


@pytest.mark.parametrize("name", ["coconut", "codi", "soft"])
def test_two_processes_give_the_weights_and_scores_of_one(name):
    # 17 rows in batches of 8: the third step has one row, so one process has none.
    flags = ["--steps", 5, "--batch-size", 8, "--train-size", 17, "--eval-limit", 9, "--evals", 1, "--warm-up", 0.2,
             "--k", 4, "--chains", "all", *CPU]  # fmt: skip
    # Adam's first step after a reset magnifies the rounding of a gradient near zero, and here each step is a stage.
    # With resets, Coconut's weights were up to 3e-5 apart.
    flags += ["--no-reset"] * (name == "coconut")
    one = train(name, *flags, out="one")
    run_script(f"train_{name}.py", *flags, "--out", "two", python=TORCHRUN)
    assert_close(runs.chosen_weights(Path("two")), runs.chosen_weights(one), atol=1e-5, rtol=0)
    assert steps_of("two")[-1]["loss"] == pytest.approx(steps_of(one)[-1]["loss"], rel=1e-4)
    run_script("eval.py", "two", "--out", "again", *CPU, python=TORCHRUN)
    assert len({Path(folder, "predictions.jsonl").read_text() for folder in ("one", "two", "again")}) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")
def test_a_killed_worker_ends_the_job_and_it_resumes():
    flags = ["--steps", 100, "--batch-size", 8, "--eval-limit", 8, *CPU]
    process = launch("train_icot.py", *flags, "--out", "run", python=TORCHRUN)
    wait_for(process, lambda: len(steps_of("run")) > 25)
    os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[-1]), signal.SIGKILL)
    process.communicate(timeout=120)
    assert process.returncode != 0 and not Path("run/results.json").exists()
    run_script("train_icot.py", "--out", "run", "--resume", python=TORCHRUN)
    assert [line["step"] for line in steps_of("run")] == list(range(1, 101))
    assert json.loads(Path("run/results.json").read_text())["n"] == 8
