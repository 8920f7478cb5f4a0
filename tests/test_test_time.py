"""What eval.py can ask of a trained run: other thoughts, another depth, its chain, and samples."""

import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import CPU, QUICK, SMALL, error_of, log_of, predictions_of, results_of, train, write_dialogues

import nanocot
from nanocot import data_graph
from nanocot import eval as evaluation
from nanocot.model import BOT, EOT, Transformer
from nanocot.runs import variations
from nanocot.scores import sampling

pytestmark = pytest.mark.usefixtures("no_curves")
HOPS = ["--data", "hops", "--k", 4, *QUICK, *SMALL, *CPU]


def scored(*flags):
    out = Path(f"scored-{len(list(Path().glob('scored-*')))}")
    evaluation.main([str(flag) for flag in ["run", *flags, *CPU, "--out", out]])
    return out


@pytest.mark.parametrize("method, trained", [("codi", 3), ("coconut", 3), ("cot2", 3), ("soft", 6)])
def test_a_run_reads_as_many_thoughts_as_are_asked_for(method, trained):
    train(method, *HOPS)
    assert predictions_of(scored("--thoughts", trained)) == predictions_of("run")
    run = nanocot.load("run", "cpu")
    as_trained = run.solver
    question = predictions_of("run")[0]["question"]
    first = run.thoughts(question)[:2]
    for count in 0, 2, 10:
        run.solver = variations.with_thoughts(as_trained, count)
        assert len(run.thoughts(question)) == count
        assert torch.allclose(run.thoughts(question)[:2], first[:count])
        assert results_of(scored("--thoughts", count))["thoughts"] == count


@pytest.mark.parametrize(
    "method, flags, reason",
    [
        ("cot", "--thoughts 2", "a method that has thoughts"),
        ("soft", "--thoughts 3", "2 thoughts at a time"),
        ("codi", "--thoughts 5000", "no room in the model's context"),
        ("no-cot", "--write-chain", "never trained to write a chain"),
        ("codi", "--write-chain --thoughts 1", "either --thoughts or --write-chain"),
        ("codi", "--temperature 2", "for --samples"),
        ("codi", "--samples 0", "at least 1"),
    ],
)
def test_what_a_run_cannot_serve_is_refused(method, flags, reason):
    train(method, *HOPS)
    assert reason in error_of(evaluation.main, "run", *flags.split())


def test_summaries_are_not_sampled():
    train("cot", "--data", write_dialogues("talks.json"), "--model", "tiny", *QUICK, *SMALL)
    assert "summaries" in error_of(evaluation.main, "run", "--samples", 2)


def test_another_depth_of_hops_has_untrained_questions_and_their_new_answers(capsys):
    train("codi", *HOPS)
    records = predictions_of(scored("--k", 6))
    assert "do not state k" in capsys.readouterr().out
    trained_on = {row.question for row in data_graph.load(nanocot.load("run").config).train}
    for record in records:
        table, node = (json.loads(part.partition("=")[2]) for part in record["question"].split())
        for _ in range(6):
            node = table[node]
        assert record["answer"] == str(node)
        assert record["question"] not in trained_on


def test_another_depth_of_matmul_is_served_up_to_the_models_vocabulary():
    train("cot", "--k", 4, *QUICK, *SMALL)
    assert {len(record["question"].split()) for record in predictions_of(scored("--k", 3))} == {3}
    assert "up to k=4" in error_of(evaluation.main, "run", "--k", 5)


def test_a_depth_that_the_data_ignores_is_refused():
    Path("data_mine.py").write_text(
        "from nanocot import Example, Task, split\n"
        "def load(config):\n"
        "    return Task(*split([Example(f'{i}', [['a']], 'b') for i in range(50)]), defaults={'model': 'tiny'})\n"
    )
    train("cot", "--data", "mine", *QUICK, *SMALL)
    assert "changes nothing" in error_of(evaluation.main, "run", "--k", 5)


@pytest.mark.parametrize(
    "method, flags, markers",
    [("codi", [], []), ("icot", [], []), ("coconut", ["--curriculum", "published"], [BOT, EOT])],
)
def test_a_written_chain_is_what_the_model_continues_the_question_with(method, flags, markers):
    train(method, *HOPS, *flags)
    solver = nanocot.load("run", "cpu").solver
    record = predictions_of(scored("--write-chain"))[0]
    tokens = solver.tokenizer.encode(record["question"]) + markers
    written = []
    while len(written) < record["output_tokens"]:  # with no cache
        written.append(solver.model.logits(solver.model.read([tokens + written]).last).argmax().item())
    assert solver.tokenizer.decode(written).removesuffix("<eos>").strip() == record["output"]


@pytest.mark.parametrize("method", ["cot", "coconut"])
def test_the_log_has_the_norms_of_thoughts_and_embeddings(method):
    train(method, *HOPS)
    run = nanocot.load("run", "cpu")
    expected = {"embeddings": run.solver.model.embedding.weight.norm(dim=1).mean().item()}
    if method == "coconut":
        rows = data_graph.load(run.config).valid[:8]
        expected["thoughts"] = torch.cat([run.thoughts(row.question) for row in rows]).norm(dim=1).mean().item()
    assert log_of("run")[-1]["norms"] == pytest.approx(expected, rel=1e-4)


# ------------------------------------------------------------------------------------------------------------ sampling


@pytest.mark.parametrize("vocab, temperature", [(2, 1), (11, 0.5), (16, 2)])
def test_tokens_are_drawn_from_the_softmax(vocab, temperature):
    draws = 4000
    logits = torch.randn(vocab, generator=torch.Generator().manual_seed(vocab))
    sampler = sampling.Sampler(sampling.Sampling(draws, temperature, 0), [[1]] * draws, range(draws))
    counts = Counter(sampler(logits.expand(draws, -1), np.arange(draws)).tolist())
    assert max(counts) < vocab
    for token, p in enumerate((logits / temperature).softmax(0).tolist()):
        assert abs(counts[token] - draws * p) < 4 * math.sqrt(draws * p * (1 - p)) + 1


def samples_of(folder):
    return [record["samples"] for record in predictions_of(folder)]


@pytest.mark.parametrize("method", ["cot", "codi"])
def test_samples_follow_from_the_seed_and_the_question_alone(method):
    train(method, *HOPS)
    five = scored("--samples", 5)
    assert samples_of(scored("--samples", 5, "--eval-batch", 3)) == samples_of(five)
    assert samples_of(scored("--samples", 2, "--eval-limit", 3)) == [row[:2] for row in samples_of(five)[:3]]
    assert samples_of(scored("--samples", 5, "--seed", 1)) != samples_of(five)
    assert (results_of(five)["distinct_chains"] > 1) == (method == "cot")

    cold = predictions_of(scored("--samples", 2, "--temperature", 0))
    for record, greedy in zip(cold, predictions_of("run"), strict=True):
        assert [sample["prediction"] for sample in record.pop("samples")] == [greedy["prediction"]] * 2
        assert record == greedy


def test_each_question_is_read_once_however_many_samples(monkeypatch):
    train("codi", *HOPS)
    solver = nanocot.load("run", "cpu").solver
    rows = data_graph.load(solver.config).test[:6]
    first_reads = []
    read = Transformer.read

    def counting(model, *pieces, after=None):
        first_reads.extend([] if after else pieces[0])
        return read(model, *pieces, after=after)

    monkeypatch.setattr(Transformer, "read", counting)
    solver.config.eval_batch = 4
    records = evaluation.predict(solver, rows, sampling.Sampling(9, 1, 0))
    assert len(first_reads) == len(rows)
    assert [len(record["samples"]) for record in records] == [9] * 6


def test_votes_join_equal_answers_and_the_first_wins_a_tie():
    drawn = [["4", "5.0", "5"], ["", "", "5"], ["4", "5", ""], ["", "", ""], ["3", "4", "4"]]
    records = [{"samples": [{"chain": text[:1], "prediction": text} for text in row]} for row in drawn]
    scores = sampling.scores_of([*records, {}], ["5"] * 6)
    assert scores["pass_at_n"] == pytest.approx(100 * 3 / 6)
    assert scores["majority"] == pytest.approx(100 * 2 / 6)
    assert scores["distinct_answers"] == pytest.approx((2 + 1 + 2 + 0 + 2) / 6)
    assert scores["distinct_chains"] == pytest.approx((2 + 2 + 3 + 1 + 2) / 6)
