"""The tiny model's vocabulary on a user's own rows."""

import json
import random
from pathlib import Path

import pytest
from conftest import CPU, QUICK, SMALL, STORED, error_of, predictions_of, settings_of, train, write_splits, write_sums

import nanocot
from nanocot import DataSettings, Example, data_graph, train_coconut, train_cot
from nanocot.rows import files, words

pytestmark = pytest.mark.usefixtures("no_curves")
TINY = ["--model", "tiny", *QUICK, *SMALL, *CPU]


def test_any_text_comes_back_whatever_is_in_the_vocabulary():
    pieces = ["a", "bc", "7", "12", " ", "  ", ",", "\n", "é", "字", "####", "<eos>", "_", "-", "🙂"]
    draw = random.Random(0)
    for _ in range(500):
        texts = ["".join(draw.choices(pieces, k=draw.randrange(8))) for _ in range(6)]
        tokenizer = words.of_words(words.commonest([Example(text, [], text) for text in texts[:3]] * 2))
        for text in texts:
            tokens = tokenizer.encode(" " + text + ".")
            assert tokenizer.decode(tokens) == text + "."
            assert {tokenizer.sep, tokenizer.eos}.isdisjoint(tokens)
            assert len(tokens) <= len(text.encode()) + 1


def test_a_number_is_one_token_wherever_it_stands_and_an_unseen_one_is_bytes():
    tokenizer = words.of_words(words.commonest([Example("go 12 to 7", [["12"]], "7")] * 2))
    go, twelve, to, seven, _ = tokenizer.encode("go 12 to 7\n")
    assert tokenizer.encode("12\n") == [twelve]
    assert tokenizer.encode(" 7") == [seven]
    assert tokenizer.encode(" 13") == list(b"13")


def test_the_vocabulary_has_the_commonest_pieces(monkeypatch):
    monkeypatch.setattr(words, "MOST_WORDS", 3)
    assert words.commonest([Example("a,a,a,b,b,c,c,b,d", [], "a")]) == [",", "a", "b"]


def test_the_vocabulary_is_from_the_training_rows_and_stays_with_the_run():
    def rows(word):
        return [{"question": f"{word} {i}?", "steps": [word], "answer": word} for i in range(8)]

    train("cot", "--data", write_splits("rows", train=rows("red"), valid=rows("green"), test=rows("blue")), *TINY)
    assert settings_of("run")["words"] == [" ", "?\n", "red"]
    Path("rows").rename("moved")
    record = predictions_of("run")[0]
    assert nanocot.load("run").output(record["question"]).startswith(record["output"])

    train("cot", "--data", write_sums("sums.jsonl"), "--init-from", "run", *TINY, out="next")
    assert settings_of("next")["words"] == settings_of("run")["words"]
    flags = ["--data", "sums.jsonl", "--init-from", "run", "--bytes", *TINY]
    assert "same tokens" in error_of(train_cot.main, *flags)


def test_bytes_can_be_asked_for_and_a_run_from_a_stored_one_keeps_them():
    train("cot", "--data", write_sums("sums.jsonl"), "--bytes", *TINY)
    assert nanocot.load("run").solver.tokenizer.size == 258
    stored = STORED / "format-1"
    flags = ["--data", stored / "sums.csv", "--init-from", stored / "own-file", "--model", "tiny", *QUICK]
    assert nanocot.load(train("cot", *flags, out="next")).solver.tokenizer.size == 258


def test_a_damaged_vocabulary_is_refused():
    train("cot", "--data", write_sums("sums.jsonl"), *TINY)
    config = json.loads(Path("run/config.json").read_text())
    config["settings"]["words"][0] = 5
    Path("run/config.json").write_text(json.dumps(config))
    with pytest.raises(nanocot.InputError, match="its words"):
        nanocot.load("run")


def test_hops_in_a_file_gets_the_built_in_tasks_thoughts():
    task = data_graph.load(DataSettings(data="hops", k=8, train_size=100))
    files.write(Path("hops.jsonl"), task.train, summaries=False)
    configs = [
        nanocot.parse(
            train_coconut.__file__, None, train_coconut.Config, ["--data", data, "--k", "8", "--model", "tiny"]
        )[0]
        for data in ("hops", "hops.jsonl")
    ]
    for name in "curriculum", "stages", "thoughts_per_step", "step_tokens", "thought_scale", "muon_lr", "steps":
        assert getattr(configs[0], name) == getattr(configs[1], name)
