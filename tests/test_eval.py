import json
from argparse import Namespace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from conftest import CPU, QUICK, SHARED, error_of, needs_data, random_model, results_of, write_sums
from safetensors.torch import load_file
from torch.testing import assert_close

import eval as evaluation
import train_codi
import train_cot
from nanocot.models import build
from nanocot.rows import files as data_files
from nanocot.rows import tokenizer
from nanocot.rows.batches import Limits, encode
from nanocot.rows.examples import Example
from nanocot.scores import metrics
from nanocot.scores.bertscore import bertscore
from tools import export


@pytest.mark.parametrize(
    "a, b",
    [
        ("2,125", "2125"),
        ("36.", "36"),
        ("$18", "18.0"),
        ("-3", " -3"),
        ("2/5", ".4"),
        ("-$5", "-5"),
        ("[[1, -2], [0, 3]]", "[[1,-2],[0,3]]"),
        ("New  York", "New York"),
        ("5:45", "5:45"),
    ],
)
def test_equal_answers(a, b):
    assert metrics.exact_match([a], [b])["accuracy"] == 100


@pytest.mark.parametrize(
    "a, b",
    [
        ("-3", "3"),
        ("1,2", "12"),
        ("0011", "11"),
        ("1/0", "1"),
        ("18 or 19", "18"),
        ("", "0"),
        ("12345678901234567890", "12345678901234567891"),
        ("[[1,2]]", "[[1],[2]]"),
    ],
)
def test_different_answers(a, b):
    assert metrics.exact_match([a], [b])["accuracy"] == 0


def test_unparsed_outputs_are_counted_and_wrong_and_the_interval_is_wilsons():
    results = metrics.exact_match(["1"] * 6 + ["2", "", "one", "[[1"], ["1"] * 9 + ["[[1]]"])
    assert (results["accuracy"], results["unparsed"]) == (60, 3)
    assert results["accuracy_interval"] == pytest.approx([31.27, 83.18], abs=0.01)


@pytest.mark.parametrize("last_read, written, prediction, passes", [
    (0, [97, 98, 256, 55, 257], "7", 4),  # a chain of two tokens, then ####
    (256, [55, 257], "7", 1),
    (0, [55, 257], "", 3),  # never began an answer
    (256, [55, 55], "", 1),  # never ended it
])  # fmt: skip
def test_what_counts_as_the_answer(last_read, written, prediction, passes):
    model = SimpleNamespace(sep=256, eos=257, generate=lambda *_: [written])
    state, words, limits = SimpleNamespace(tokens=[[last_read]], passes=1), tokenizer.of_bytes(), Limits(9, 9, 9, 9)
    solver = build.Solver(model, words, limits, Namespace(), lambda *_: state)
    [record] = evaluation.answer(solver, encode([Example("q", [], "7")], words, limits), summaries=False)
    assert (record["prediction"], record["passes"], record["output_tokens"]) == (prediction, passes, len(written))


def test_outside_predictions():
    data = write_sums("sums.jsonl", 4, chains=False)  # 3, 5, 7, 9
    Path("p.txt").write_bytes(b"\xef\xbb\xbf3.0\r\n\r\n$7\r\n8\r\n\r\n")
    evaluation.main(["--predictions", "p.txt", "--data", data, "--out", "out"])
    results = results_of("out")
    assert (results["n"], results["accuracy"], results["unparsed"], results["baseline"]["accuracy"]) == (4, 50, 1, 25)
    Path("p.txt").write_text("3\n5\n7\n")
    assert "3 lines for 4 rows" in error_of(evaluation.main, "--predictions", "p.txt", "--data", data)
    assert "give a run folder" in error_of(evaluation.main, "--predictions", "p.txt")


@needs_data
def test_lead3_on_samsum():
    rows, _ = data_files.read(SHARED / "samsum/test.json")
    Path("p.txt").write_text("".join(" ".join(row.answer.split()) + "\n" for row in rows), "utf-8")
    evaluation.main(["--predictions", "p.txt", "--data", str(SHARED / "samsum"), "--out", "out"])
    results = results_of("out")
    assert results["n"] == 819 and results["rouge2"] == pytest.approx(100, abs=0.2)
    assert [round(results["baseline"][name], 2) for name in metrics.ROUGES] == [31.31, 8.68, 24.17, 27.57]


@pytest.mark.hub
def test_bertscore_gives_the_published_values():
    """The pairs and values are from the tests of bert_score (Zhang et al., 2020)."""
    chef = "A 28-year-old chef who {}recently moved to San Francisco was found dead in the {}."
    cases = [
        (
            "28-year-old chef found dead in San Francisco mall",
            "28-Year-Old Chef Found Dead at San Francisco Mall",
            98.3356,
        ),
        (
            chef.format("", "staircase of a local shopping center"),
            chef.format("had ", "stairwell of a local mall this week"),
            97.8230,
        ),
        ("", "Nothing was said.", 0),
    ]
    for prediction, answer, expected in cases:
        assert bertscore([prediction], [answer], torch.device("cpu"))["bertscore"] == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("family, script", [("gpt2", train_cot), ("gpt_neo", train_cot), ("llama", train_codi)])
def test_an_exported_model_is_the_runs_model(family, script, tmp_path):
    random_model(family, tmp_path / "base", vocab=50257)
    transformers.AutoTokenizer.from_pretrained("gpt2").save_pretrained("base")
    script.main(["--data", write_sums("sums.jsonl"), "--model", "base", *QUICK, *CPU, "--lr", "0.02", "--out", "run"])
    export.main(["run", "exported"])
    theirs, words = (
        transformers.AutoModelForCausalLM.from_pretrained("exported"),
        transformers.AutoTokenizer.from_pretrained("exported"),
    )
    record = json.loads(Path("run/predictions.jsonl").read_text().split("\n")[0])
    prompt, ours = (
        words(record["question"] + "\n", return_tensors="pt"),
        build.load_run(Path("run"), torch.device("cpu")).model,
    )
    assert_close(
        theirs(**prompt).logits[0], ours.logits(ours.read(prompt.input_ids.tolist()).layers[-1]), atol=1e-4, rtol=0
    )
    if script is train_cot:
        written = theirs.generate(**prompt, max_new_tokens=record["output_tokens"])[0, prompt.input_ids.shape[1] :]
        assert words.decode(written, skip_special_tokens=True).strip() == record["output"]
    else:
        assert "extra.project.0.weight" in load_file("exported/thoughts.safetensors")
    assert "not empty" in error_of(export.main, "run", "exported")
