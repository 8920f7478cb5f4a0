"""The tools that take a run: ask, export, the probes and the benchmarks."""

import io
import json
import math
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from conftest import (
    CPU,
    QUICK,
    SCRIPTS,
    SMALL,
    STORED,
    error_of,
    predictions_of,
    random_model,
    run_script,
    small_tokenizer,
    steps_of,
    train,
    write_dialogues,
    write_sums,
)
from safetensors.torch import load_file
from torch.testing import assert_close

import nanocot
from nanocot import Example, encode
from nanocot.runs.data import load_task
from nanocot.tools import (
    ask,
    benchmark,
    benchmark_floors,
    benchmark_loss,
    benchmark_meter,
    benchmark_steps,
    benchmark_train,
    export,
    probe,
    probe_frontier,
    probe_report,
    probe_rows,
    probe_states,
)

pytestmark = pytest.mark.usefixtures("no_curves")

RUNS = STORED / "format-1"
WITH_THOUGHTS = ("coconut", "codi", "soft", "cot2")


def output_of(capsys, main, *flags):
    capsys.readouterr()
    main([str(flag) for flag in flags])
    return capsys.readouterr().out


def train_on_sums(method, model, *flags):
    return train(method, "--data", write_sums("sums.jsonl"), "--model", model, *QUICK, *CPU, *flags)


# ------------------------------------------------------------------------------------------------------------------ ask


def whole_matrices(output):
    """A stored output may have been cut off within a matrix, where a question on its own is decoded further."""
    return output[: output.rindex("]]")]


@pytest.mark.parametrize("method", ["cot", "codi"])
def test_ask_prints_what_the_run_wrote_for_that_question(method, capsys):
    record = predictions_of(RUNS / method)[0]
    printed = output_of(capsys, ask.main, RUNS / method, record["question"], *CPU)
    assert printed.startswith(whole_matrices(record["output"]))


def test_ask_reads_standard_input(capsys, monkeypatch):
    def type_in(data):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))

    record = predictions_of(RUNS / "cot")[0]
    type_in(f"{record['question']}\n".encode("utf-8-sig"))
    assert output_of(capsys, ask.main, RUNS / "cot", "-", *CPU).startswith(whole_matrices(record["output"]))
    type_in("café".encode("latin-1"))
    assert "not UTF-8" in error_of(ask.main, RUNS / "cot", "-")


def test_ask_refuses_an_empty_question_and_a_folder_that_is_no_run():
    assert "empty" in error_of(ask.main, RUNS / "cot", " ")
    assert "not a run folder" in error_of(ask.main, "nowhere", "What is 1 + 2?")


# --------------------------------------------------------------------------------------------------------------- export


@pytest.mark.parametrize("family, method", [("gpt2", "cot"), ("gpt_neo", "cot"), ("llama", "codi")])
def test_an_exported_model_is_the_runs_model(family, method):
    random_model(family, "base", vocab=small_tokenizer("base"))
    folder = train_on_sums(method, "base", "--lr", 0.02, "--eval-limit", 2)
    export.main([str(folder), "exported"])

    theirs = transformers.AutoModelForCausalLM.from_pretrained("exported")
    tokenizer = transformers.AutoTokenizer.from_pretrained("exported")
    record = predictions_of(folder)[0]
    prompt = tokenizer(record["question"] + "\n", return_tensors="pt").input_ids
    ours = nanocot.load(folder, "cpu").solver.model
    hidden = ours.read(prompt.tolist()).layers[-1]
    assert_close(theirs(prompt).logits[0], ours.logits(hidden), atol=1e-4, rtol=0)

    if method == "cot":
        sequence = theirs.generate(prompt, max_new_tokens=record["output_tokens"])[0]
        written = sequence[prompt.shape[1] :]
        assert tokenizer.decode(written, skip_special_tokens=True).strip() == record["output"]
        assert not Path("exported/thoughts.safetensors").exists()
    else:
        saved = load_file("exported/thoughts.safetensors")
        assert_close(saved["extra.project.0.weight"], ours.extra["project"][0].weight)
    assert "not empty" in error_of(export.main, folder, "exported")


def test_the_tiny_model_is_not_exported():
    assert "no counterpart" in error_of(export.main, RUNS / "cot", "exported")
    assert not Path("exported").exists()


# --------------------------------------------------------------------------------------------------------------- probes


def probes_of(folder):
    return json.loads(Path(folder, "probes", "probes.json").read_text())


def test_the_linear_probe_is_ridge_regression_on_held_out_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(3, 5, (300, 20))
    y = np.stack([x[:, 0] - x[:, 1] + 9, rng.normal(size=300)], axis=1)

    # Ridge regression is least squares with a further row for each weight.
    standardised = (x - x[:200].mean(0)) / x[:200].std(0, ddof=1)
    y_mean = y[:200].mean(0)
    inputs = np.vstack([standardised[:200], 2**0.5 * np.eye(20)])
    targets = np.vstack([y[:200] - y_mean, np.zeros((20, 2))])
    guess = standardised[200:] @ np.linalg.lstsq(inputs, targets)[0] + y_mean
    expected = 1 - ((guess - y[200:]) ** 2).mean(0) / y[200:].var(0)

    found = probe.r_squared(torch.tensor(x), torch.tensor(y), 200).numpy()
    assert found == pytest.approx(expected, abs=1e-5)
    assert found[0] > 0.99
    assert found[1] < 0.05


def test_distances_tell_a_student_on_a_chain_from_one_at_the_mean():
    teachers = torch.randn(2, 5, 8)
    assert_close(probe.distances(teachers, teachers[1]), (torch.ones(5), torch.zeros(5)))
    assert_close(probe.distances(teachers, teachers.mean(0)), (torch.zeros(5), torch.ones(5)))


def test_values_are_a_products_entries_or_a_steps_last_number():
    matrices = Example("?", [["AB=[[1,-2],[0,3]]"], ["BC=[[4,5],[6,7]]"]], "[[0,1],[1,0]]")
    assert probe_rows.values(matrices) == {"AB": [1, -2, 0, 3], "BC": [4, 5, 6, 7], "answer": [0, 1, 1, 0]}

    text = Example("?", [["no number", "2*600=1,200"], ["first 3", "then 4"]], "-5")
    found = {name: math.sinh(value) for name, (value,) in probe_rows.values(text).items()}
    assert found == pytest.approx({"step 1": 3, "step 2": 1200, "answer": -5})


@pytest.mark.parametrize("value", ["1e999", "9" * 999, "-" + "9" * 999, "[[1e999,1]]", f"[[{'9' * 999}]]", "[[NaN]]"])
def test_values_stay_finite(value):
    found = probe_rows.values(Example("?", [[f"x={value}"]], "1"))
    assert all(math.isfinite(entry) for entries in found.values() for entry in entries)
    assert found["answer"] == pytest.approx([math.asinh(1)])


def test_a_number_beyond_any_float_stays_on_the_scale():
    found = probe_rows.values(Example("?", [[f"x={10**300}", f"y={-(10**400)}"]], "1"))
    assert found["step 1"][0] + found["step 2"][0] == pytest.approx(-100 * math.log(10))


def test_states_keep_their_rows_and_leave_the_model_as_it_was():
    run = nanocot.load(train_on_sums("coconut", "tiny", *SMALL), "cpu")
    solver = replace(run.solver, config=replace(run.config, eval_batch=7))
    rows = load_task(run.config).train[::-1]  # the longest first, so that batching has to reorder them

    hidden = probe_states.hidden_states(solver, rows)
    assert probe_states.position_names(solver, rows[0]) == ["question", "<bot>", *"zzzzzz", "<eot>", "####"]
    assert "read" not in vars(solver.model)
    assert_close(hidden[3, 1:7], run.thoughts(rows[3].question), atol=1e-4, rtol=1e-4)


def test_interventions_feed_the_model_zeros_and_then_another_rows_thoughts(monkeypatch):
    solver = nanocot.load(RUNS / "codi", "cpu").solver
    batch = encode(load_task(solver.config).valid[:3], solver.tokenizer, solver.limits)
    embed = solver.model.embed
    thoughts = []

    def noting_embed(tokens, vectors):
        thoughts.extend(vectors)
        return embed(tokens, vectors)

    def thoughts_that_reach_the_model(watched, rows):
        thoughts.clear()
        watched.reason(watched.model, batch.question, watched.config)
        return torch.cat(thoughts, dim=1)  # [rows, thoughts, width]

    monkeypatch.setattr(solver.model, "embed", noting_embed)
    monkeypatch.setattr(probe, "score", thoughts_that_reach_the_model)  # all scores of so short a run are 0
    found = probe.interventions(solver, [])
    assert found["own"].any()
    assert not found["zeroed"].any()
    assert torch.equal(found["swapped"], found["own"][[2, 0, 1]])


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes longer than probing a short run does."""
    for name in ("draw_linear_probes", "draw_interventions", "draw_collapse", "draw_frontier"):
        monkeypatch.setattr(probe_report, name, lambda *_: None)


@pytest.mark.parametrize("method", SCRIPTS)
def test_the_probes_suit_each_method_on_matmul(method, no_pictures):
    folder = train(method, *QUICK, *SMALL, "--steps", 2, "--k", 4, "--eval-limit", 2, "--eval-batch", 1)
    probe.main([str(folder), "--rows", "30"])
    found = probes_of(folder)
    assert len(found["head"]) == len(found["positions"])
    assert list(found["linear"]) == ["AB", "BC", "CD", "ABC", "BCD", "answer"]
    assert np.shape(found["linear"]["AB"]) == (4, len(found["positions"]))
    assert bool(found["interventions"]) == (method in WITH_THOUGHTS)
    assert bool(found["collapse"]) == (method in ("distill", "codi"))
    assert len(found["selectors"]) == (5 if method == "soft" else 0)
    assert bool(found["frontier"]) == (method == "cot2")


def test_the_fine_coconut_has_no_markers_and_its_first_thought_follows_the_question():
    run = nanocot.load(train("coconut", *QUICK, *SMALL, "--data", "hops", "--k", 4, "--steps", 2), "cpu")
    rows = load_task(run.config).valid[:2]
    assert probe_states.position_names(run.solver, rows[0]) == ["question", *"zzz", "####"]
    assert_close(probe_states.hidden_states(run.solver, rows)[1, :3], run.thoughts(rows[1].question))


def test_the_frontier_probe_holds_each_thought_against_the_share_of_walks_on_each_node():
    folder = train("cot2", *QUICK, *SMALL, *CPU, "--data", "reach", "--k", 3, "--nodes", 8, "--chains", 1)
    probe.main([str(folder), "--rows", "20", *CPU])
    found = probes_of(folder)["frontier"]
    assert (folder / "probes" / "frontier.png").read_bytes().startswith(b"\x89PNG")
    assert found["tokens"] == ["####", "<eos>", *"01234567"]

    run = nanocot.load(folder, "cpu")
    model = run.solver.model
    rows = load_task(run.config).valid[:20]
    true = np.zeros((len(rows), 3, 10))
    predicted = np.zeros_like(true)
    for i, row in enumerate(rows):
        for walk in row.chains:
            true[i, range(3), [found["tokens"].index(node) for node in walk]] += 1 / 8
        state = model.read([run.solver.tokenizer.encode(row.question)], run.thoughts(row.question)[None])
        predicted[i] = model.logits(state.tail(4)[0, :3]).softmax(-1).detach().numpy()

    assert found["question"] == rows[0].question
    assert np.array(found["true"]) == pytest.approx(true[0])
    assert np.array(found["predicted"]) == pytest.approx(predicted[0], abs=1e-5)
    overlap = np.minimum(predicted, true).sum(-1)
    assert found["total_variation"] == pytest.approx(1 - overlap.mean(0), abs=1e-5)


def test_the_frontier_picture_keeps_the_heaviest_tokens_of_a_large_vocabulary():
    mass = torch.zeros(2, 1000)
    mass[0, 700] = 1
    mass[1, 300] = 0.5
    tokens = probe_frontier.heaviest_tokens(mass)
    assert len(tokens) == probe_frontier.MOST_TOKENS
    assert {300, 700} <= set(tokens)


@pytest.mark.slow
@pytest.mark.parametrize("method", SCRIPTS)
def test_the_probes_take_summaries_and_a_pretrained_model(method, small_gpt2, no_pictures):
    folder = train(method, *QUICK, "--eval-limit", 2, "--data", write_dialogues("rows.json"), "--model", small_gpt2)
    probe.main([str(folder), "--rows", "30"])
    found = probes_of(folder)
    assert len(found["head"]) == len(found["positions"])
    assert found["positions"][0] == "question"
    assert bool(found["interventions"]) == (method in WITH_THOUGHTS)
    assert not found["linear"]  # there are too few rows
    assert not found["collapse"]  # each has one chain


@pytest.mark.slow
def test_a_model_that_has_learned_answers_and_holds_the_product():
    flags = ["--k", 2, "--thoughts", 2, "--steps", 400, "--easing", 0, "--evals", 1, "--eval-limit", 200]
    folder = train("codi", *flags, *CPU)
    answer = run_script("tools/ask.py", folder, "A=[[1,0],[-1,1]] B=[[0,1],[1,1]]")
    assert answer.strip() == "[[0,1],[1,0]]"

    probe.main([str(folder), "--rows", "200"])
    found = probes_of(folder)
    assert found["interventions"]["own"] > 95
    assert np.max(found["linear"]["answer"]) > 0.8
    assert np.max(found["linear_untrained"]["answer"]) < 0.3
    for name in ("thoughts", "interventions"):
        assert (folder / "probes" / f"{name}.png").read_bytes().startswith(b"\x89PNG")


# ----------------------------------------------------------------------------------------------------------- benchmarks


@pytest.fixture
def small_benchmarks(monkeypatch):
    """All in this process, with a small head for the loss, and rates that are given."""
    rates = benchmark_floors.Rates(torch_matmul=1e7, best_matmul=2e7, streaming=1e9)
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
    with benchmark_steps.started(paradigm, [*flags, "--out", "timed"]) as (run, method):
        benchmark_train.take_steps(benchmark_steps.Ours(run, method), range(3))

    def losses(folder):
        return [(line["loss"], line["gradient_norm"]) for line in steps_of(folder)]

    assert len(losses("timed")) == 3
    assert losses("timed") == losses(train(paradigm, *flags))


def test_the_peer_agrees_on_every_paradigms_loss(small_gpt2, small_benchmarks, capsys):
    pytest.importorskip("peft")
    flags = benchmark_flags(small_gpt2)
    rows = table_rows(output_of(capsys, benchmark.main, "train", "--timed-steps", 1, *flags))
    assert list(rows) == benchmark_train.PARADIGMS

    floors = {paradigm: float(cells[3].split(",")[0]) for paradigm, cells in rows.items()}
    assert floors["no-cot"] < floors["icot"] < floors["cot"]
    assert floors["distill"] < floors["codi"]


def test_a_peer_with_another_loss_is_caught(small_gpt2, small_benchmarks, monkeypatch):
    pytest.importorskip("peft")
    true_loss = benchmark_steps.Peer.loss
    monkeypatch.setattr(benchmark_steps.Peer, "loss", lambda self, part: 1.01 * true_loss(self, part))
    with pytest.raises(RuntimeError, match="losses differ for cot"):
        benchmark.main(["train", "--paradigms", "cot", "--timed-steps", "1", *benchmark_flags(small_gpt2)])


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
    rates = benchmark_floors.Rates(torch_matmul=10, best_matmul=20, streaming=1)
    assert benchmark_floors.floors(passes, rates) == [11, 12, 7]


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
    without_bot = ["--paradigms", "codi", "--no-bot", *benchmark_flags(small_gpt2)]
    assert "give --bot" in error_of(benchmark.main, "train", *without_bot)
    assert "leave out --dropout" in error_of(benchmark.main, "train", *benchmark_flags(small_gpt2), "--dropout", 0)


@pytest.mark.slow
def test_the_benchmark_runs_each_side_in_a_process(small_gpt2):
    pytest.importorskip("peft")
    output = run_script("tools/benchmark.py", "train", "--paradigms", "codi", *benchmark_flags(small_gpt2))
    speed_up = table_rows(output)["codi"][2]
    assert float(speed_up) > 0
    assert "GFLOP/s" in output
