"""The tools that take a run: ask, export and the probes."""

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


@pytest.mark.parametrize("family, method", [("gpt2", "cot"), ("gpt_neo", "cot"), ("llama", "codi"), ("qwen3", "cot")])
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
    run = nanocot.load(train_on_sums("coconut", "tiny", "--bytes", *SMALL), "cpu")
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
    assert_close(0.2 * probe_states.hidden_states(run.solver, rows)[1, :3], run.thoughts(rows[1].question))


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
