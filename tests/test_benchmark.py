"""The benchmarks: that they time the real thing, against a peer that computes the same."""

import math
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from conftest import CPU, ROOT, error_of, random_model, small_tokenizer, steps_of, train, write_dialogues, write_sums
from test_tools import RUNS, output_of, train_on_sums
from torch.testing import assert_close

import nanocot
from nanocot import Example, encode
from nanocot.tools import (
    benchmark,
    benchmark_cost,
    benchmark_floors,
    benchmark_loss,
    benchmark_meter,
    benchmark_steps,
    benchmark_train,
)

pytestmark = pytest.mark.usefixtures("no_curves")


@pytest.fixture
def small_benchmarks(monkeypatch):
    """All in this process, with a small head for the loss, and rates that are given."""
    rates = benchmark_floors.Rates(matmul=1e7, streaming=1e9)
    monkeypatch.setattr(benchmark_meter, "apart", benchmark_meter.quietly)
    monkeypatch.setattr(benchmark_floors, "measure_rates", lambda device, precision: rates)
    monkeypatch.setattr(benchmark_loss, "WIDTH", 16)
    monkeypatch.setattr(benchmark_loss, "VOCAB", 100)


def table_rows(output):
    """By the first cell, the other cells of each row of a printed table."""
    rows = [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("|")]
    return {name: cells for name, *cells in rows[2:]}


def benchmark_flags(model):
    return ["--model", model, "--data", write_sums("sums.jsonl"), "--batch-size", "4", "--micro-batch", "3", *CPU]


@pytest.mark.parametrize(
    "paradigm, own_flags",
    [("no-cot", []), ("cot", []), ("distill", []), ("coconut", ["--no-curriculum"]), ("codi", [])],
)
def test_the_timed_step_is_the_scripts_own(paradigm, own_flags, small_gpt2):
    flags = [*benchmark_flags(small_gpt2), *own_flags, "--steps", "3", "--evals", "1", "--eval-limit", "1"]

    def losses(folder):
        return [(line["loss"], line["gradient_norm"]) for line in steps_of(folder)]

    with benchmark_steps.started([paradigm], flags) as (run, (method,)):
        for step in range(3):
            benchmark_steps.Ours(run, method).step(step)
        timed = losses(run.folder)
    assert len(timed) == 3
    assert timed == losses(train(paradigm, *flags))


@pytest.fixture(params=["gpt2", "llama", "gpt_neo", "qwen3"])
def both_sides(request):
    """The run, every paradigm's method, and the peer, with no dropout."""
    pytest.importorskip("peft")
    random_model(request.param, "model", vocab=small_tokenizer("model"))
    with benchmark_steps.started(benchmark.WITH_A_PEER, [*benchmark_flags("model"), "--dropout", "0"]) as (
        run,
        methods,
    ):
        yield run, methods, benchmark_steps.Peer(run, methods[0], benchmark_steps.Setting("float32"))


def test_the_peer_has_nanocots_loss_and_gradient_padded_and_packed(both_sides):
    """The markers' and the projection's gradients pass through every thought, so a peer with no cache would fail."""
    run, methods, peer = both_sides

    def loss_and_gradients(side, batch):
        loss = side.loss(batch)
        shared = [side.model.markers.weight, *side.model.extra.parameters()]
        return loss, torch.autograd.grad(loss, shared, materialize_grads=True)

    for method in methods:
        batch = method.batch(run, 0)
        batch = replace(batch, question=[question[i:] for i, question in enumerate(batch.question)])
        peer.method = method
        ours = loss_and_gradients(benchmark_steps.Ours(run, method), batch)
        for packed in (False, True):
            assert_close(loss_and_gradients(peer.with_setting(packed=packed), batch), ours, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("align", ["l2", "l2-layers", "codi"])
def test_the_peer_aligns_and_weighs_as_the_flags_say(align, small_gpt2):
    pytest.importorskip("peft")
    flags = [*benchmark_flags(small_gpt2), "--dropout", "0", "--align", align]
    flags += ["--weight", "20", "--teacher-weight", "0.5"]
    with benchmark_steps.started(["distill", "codi"], flags) as (run, methods):
        peer = benchmark_steps.Peer(run, methods[0], benchmark_steps.Setting("float32"))
        for method in methods:
            batch = method.batch(run, 0)
            peer.method = method
            ours = benchmark_steps.Ours(run, method).loss(batch)
            for packed in (False, True):
                assert_close(peer.with_setting(packed=packed).loss(batch), ours, atol=1e-4, rtol=1e-4)


def test_the_peer_decodes_what_nanocot_does(both_sides):
    run, methods, peer = both_sides
    batch = run.batch(0)
    batch = replace(batch, question=[question[i:] for i, question in enumerate(batch.question)])
    peer.peer.merge(peer.model)
    run.model.eos = -9
    for method in methods:
        ours = run.model.generate(method.reason(run.model, batch.question), 5)
        assert peer.peer.decode(peer.model, method.paradigm, batch, method.thoughts, 5) == ours


def test_the_tables_have_a_row_for_each_paradigm(small_gpt2, small_benchmarks, capsys):
    pytest.importorskip("peft")
    flags = ["--timed-steps", 1, "--no-compile", *benchmark_flags(small_gpt2)]
    rows = table_rows(output_of(capsys, benchmark.main, "train", *flags))
    assert list(rows) == benchmark.WITH_A_PEER
    floors = {paradigm: float(cells[3]) for paradigm, cells in rows.items()}
    assert floors["no-cot"] < floors["icot"] < floors["cot"]
    assert floors["distill"] < floors["codi"]
    assert list(table_rows(output_of(capsys, benchmark.main, "score", *flags))) == benchmark.WITH_A_PEER

    rows = table_rows(output_of(capsys, benchmark.main, "cost", *flags, "--paradigms", "cot", "codi", "soft", "cot2"))
    operations = {paradigm: int(cells[4].replace(",", "")) for paradigm, cells in rows.items()}
    assert operations["cot"] < min(operations["codi"], operations["soft"], operations["cot2"])


@pytest.mark.parametrize(
    "own_flags, expected",
    [
        ([], {"cot": "400", "coconut": "150"}),  # 40 epochs and 15, of 10 steps each
        (["--steps", "7"], {"cot": "7", "coconut": "7"}),
    ],
)
def test_each_method_costs_the_steps_of_its_own_recipe(own_flags, expected, small_gpt2, capsys):
    flags = [*benchmark_flags(small_gpt2), "--preset", "paper", "--rows", "40", "--timed-steps", "1", *own_flags]
    rows = table_rows(output_of(capsys, benchmark.main, "cost", *flags, "--paradigms", "cot", "coconut"))
    assert {paradigm: cells[1] for paradigm, cells in rows.items()} == expected


def test_the_peer_gets_its_fastest_setting(small_gpt2, monkeypatch):
    pytest.importorskip("peft")
    seconds = {"float32, padded": 5, "float32, padded in 2": 4, "float32, padded in 4": 6, "float32, packed": 4.5}
    seconds["float32, padded in 2, compiled"] = 3
    monkeypatch.setattr(benchmark_train, "trial", lambda peer: seconds[str(peer.setting)])
    with benchmark_steps.started(["cot"], benchmark_flags(small_gpt2)) as (run, (method,)):
        peer = benchmark_steps.Peer(run, method, benchmark_steps.Setting("float32"))
        fastest = benchmark_train.fastest_setting(peer, benchmark_train.changes_to_try("cot", may_compile=True))
    assert str(fastest.setting) == "float32, padded in 2, compiled"


def test_memory_is_the_most_that_tensors_held_at_one_time():
    def work():
        kept = torch.ones(1000)
        for _ in range(3):
            torch.ones(500)
        return kept

    assert benchmark_meter.most_bytes_added(torch.device("cpu"), work) == 6000


def test_operations_are_counted_forward_and_backward():
    x = torch.ones(2, 2, requires_grad=True)
    gradient = torch.ones(4, dtype=torch.bfloat16)
    with benchmark_cost.Operations() as operations:
        torch.autograd.grad(x.view(4).bfloat16(), x, gradient)
    assert operations.cells() == ["4", "2", "2"]


def test_a_peer_with_another_loss_is_caught(small_gpt2, small_benchmarks, monkeypatch):
    pytest.importorskip("peft")
    true_loss = benchmark_steps.Peer.loss
    monkeypatch.setattr(benchmark_steps.Peer, "loss", lambda self, part: 1.01 * true_loss(self, part))
    with pytest.raises(RuntimeError, match="losses differ for cot"):
        benchmark.main(["train", "--paradigms", "cot", "--no-compile", *benchmark_flags(small_gpt2)])


def test_the_floors_count_each_token_and_each_pass():
    solver = nanocot.load(RUNS / "codi", "cpu").solver
    model = solver.model.requires_grad_()
    batch = encode([Example("", [], "[[1,0],[0,1]]")], solver.tokenizer, solver.limits)
    batch = replace(batch, question=[[1] * 10], steps=[[[1] * 4]], answer=[[1] * 3])
    block_weights = 12 * model.config.width**2 * model.config.layers

    text, *thoughts = benchmark_floors.needed_passes(model, "codi", batch, thoughts=2)
    read = 10 + 4 + 3 + 1 + 3  # the question, the teacher's chain and answer, <bot>, and the student's answer
    supervised = 5 + 3 + 3
    assert text.flops == read * 6 * block_weights + supervised * 4 * model.head.numel()
    assert thoughts == [benchmark_floors.Pass(flops=6 * block_weights, weight_bytes=8 * block_weights)] * 2

    passes = [benchmark_floors.Pass(flops=100, weight_bytes=2), benchmark_floors.Pass(flops=10, weight_bytes=2)]
    assert benchmark_floors.floor(passes, benchmark_floors.Rates(matmul=20, streaming=1)) == 5 + 2


@pytest.mark.parametrize("method", ["cot", "no-cot"])
def test_generate_writes_what_nanocot_does(method, small_gpt2, small_benchmarks, capsys):
    pytest.importorskip("peft")
    folder = train_on_sums(method, small_gpt2, "--lr", 0.02, "--eval-limit", 3)
    assert "the same text on 2." in output_of(capsys, benchmark.main, "decode", folder, "--rows", 2, *CPU)


def test_the_losses_agree(small_benchmarks, capsys):
    rows = table_rows(output_of(capsys, benchmark.main, "loss", "--rows", 32, *CPU))
    losses = [float(cells[-1]) for cells in rows.values()]
    assert list(rows)[:2] == ["nanocot", "plain"]
    assert losses == pytest.approx([losses[1]] * len(losses), abs=2e-4)
    assert losses[1] == pytest.approx(math.log(100), abs=0.2)


def test_the_benchmark_refuses_what_it_cannot_compare(small_gpt2, small_benchmarks):
    pytest.importorskip("peft")
    with_thoughts = train_on_sums("coconut", small_gpt2, "--steps", 1, "--eval-limit", 1)
    assert "makes no thoughts" in error_of(benchmark.main, "decode", with_thoughts)
    assert "one run folder" in error_of(benchmark.main, "decode")
    assert "loss takes none" in error_of(benchmark.main, "loss", with_thoughts)
    assert "no counterpart" in error_of(benchmark.main, "train", "--model", "tiny")
    fine_coconut = ["--paradigms", "coconut", "--curriculum", "fine", *benchmark_flags(small_gpt2)]
    assert "published one" in error_of(benchmark.main, "train", *fine_coconut)
    clipped = ["--paradigms", "coconut", "--thought-clip", "0.2", *benchmark_flags(small_gpt2)]
    assert "nor clips" in error_of(benchmark.main, "train", *clipped)
    without_bot = ["--paradigms", "codi", "--no-bot", *benchmark_flags(small_gpt2)]
    assert "give --bot" in error_of(benchmark.main, "train", *without_bot)
    with_pauses = ["--paradigms", "codi", "--pause", *benchmark_flags(small_gpt2)]
    assert "no pause vectors" in error_of(benchmark.main, "train", *with_pauses)
    assert "no Soft" in error_of(benchmark.main, "train", "--paradigms", "soft")


def gpu_check(*words, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "REHEARSE": "1", "CUDA_VISIBLE_DEVICES": ""} | variables
    process = subprocess.run(["bash", ROOT / "tools" / "gpu_check.sh", *words], env=environment, capture_output=True)
    _, *sections = Path("gpu-check.md").read_text().split("\n## ")
    return process.returncode, dict(section.split("\n", 1) for section in sections)


@pytest.mark.slow
def test_the_gpu_check_needs_no_network_and_goes_on_past_a_failure():
    pytest.importorskip("peft")
    status, sections = gpu_check("--offline", write_sums("sums.jsonl"), write_dialogues("dialogues.json"))
    assert status == 1
    assert "**Failed:**" in sections.pop("The device")
    assert "skipped" in sections.pop("The GPU against the CPU")
    assert "| nanocot |" in sections.pop("The fused loss")
    assert len(sections) >= 7
    for title, text in sections.items():
        assert "| cot |" in text and "Done in" in text, title


@pytest.mark.slow
def test_the_check_of_learning_compares_its_three_runs(small_gpt2):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    short = ["--steps", "5", "--evals", "1", "--valid-limit", "4", "--eval-limit", "4"]
    words = ["bash", ROOT / "tools" / "learn_check.sh", small_gpt2, "runs", *short]
    table = subprocess.run(words, env=os.environ | {"PATH": path}, capture_output=True, text=True, check=True).stdout
    scripts = [line.split("|")[3].strip() for line in table.splitlines()[2:5]]
    assert scripts == ["train_cot", "train_cot", "train_coconut"]


def test_the_gpu_check_says_what_it_had_no_time_for():
    status, sections = gpu_check(LIMIT="0")
    assert status == 1
    assert all("**Not finished:**" in text for text in sections.values())
