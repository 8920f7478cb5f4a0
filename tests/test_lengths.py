"""Nothing is scored wrong, cut or misaligned for the sake of a length."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from conftest import CPU, GPT2, SMOL, error_of, results_of, write_sums

import nanocot
from nanocot import Example, Task, data_matmul, train_codi, train_cot, train_icot, train_soft
from nanocot import eval as scoring
from nanocot.loss import answer_start
from nanocot.model import Transformer
from nanocot.models import vocabulary
from nanocot.rows import files
from nanocot.rows.limits import Limits
from nanocot.rows.tokenizer import of_bytes

INPUTS = Path(__file__).parent / "inputs"
TINY = [
    "--model",
    "tiny",
    "--bytes",
    "--layers",
    "1",
    "--width",
    "8",
    "--heads",
    "2",
    "--steps",
    "2",
    "--evals",
    "1",
    *CPU,
]
LIMITS = Limits(200, 200, 50, 20)


def records_of(folder):
    return [json.loads(line) for line in Path(folder, "predictions.jsonl").read_text().splitlines()]


@pytest.fixture
def parrot(monkeypatch):
    """A model that repeats what stands in quotes, as far as decoding lets it."""

    def generate(model, state, limit, sampler):
        quoted = [bytes(token for token in row if token < 256).split(b'"')[1] for row in state.tokens]
        return [[*b" ", *text, model.eos][:limit] for text in quoted]

    monkeypatch.setattr(Transformer, "generate", generate)


def test_an_answer_longer_than_any_in_training_is_decoded_to_its_end(parrot):
    train_cot.main([*TINY, "--no-cot", "--data", str(INPUTS / "short-answers"), "--out", "run"])
    scoring.main(["run", "--data", str(INPUTS / "longer-answers.jsonl"), "--out", "longer"])
    assert results_of("longer")["accuracy"] == 100
    assert results_of("longer")["cut"] == 0
    words = "bird " * 40 + "king"
    assert nanocot.load("run").ask(f'Repeat: "{words}"') == words


def test_outputs_that_are_cut_off_are_counted_and_wrong(parrot):
    train_cot.main([*TINY, "--no-cot", "--data", str(INPUTS / "short-answers"), "--out", "run"])
    rows = [Example(f'Repeat: "{"cat " * 50}"', [], "cat"), Example('Repeat: "dog"', [], "dog")]
    files.write(Path("rows.jsonl"), rows, False)
    scoring.main(["run", "--data", "rows.jsonl", "--out", "scored"])
    assert results_of("scored")["accuracy"] == 50
    assert results_of("scored")["cut"] == 1
    assert [record["cut"] for record in records_of("scored")] == [True, False]


def test_a_row_past_the_context_is_left_out_of_training_and_is_wrong_in_test(parrot, capsys):
    long = "so " * 400
    for split, count in {"train": 20, "valid": 3, "test": 3}.items():
        rows = [Example(f'Say "{split}{i}"', [], f"{split}{i}") for i in range(count)]
        files.write(Path("rows", f"{split}.jsonl"), [*rows, Example(f'Say "{split}" {long}', [], split)], False)
    train_cot.main([*TINY, "--no-cot", "--data", "rows", "--out", "run"])
    printed = capsys.readouterr().out
    assert "Left out 1 of 21 training rows" in printed
    assert "Left out 1 of 4 validation rows" in printed

    results = results_of("run")
    assert (results["n"], results["accuracy"], results["too_long"]) == (4, 75, 1)
    scoring.main(["run", "--out", "again"])
    assert records_of("again") == records_of("run")


def test_outside_predictions_are_scored_on_the_rows_that_the_data_flags_name():
    rows = data_matmul.load(nanocot.DataSettings(k=5, max_entry=2)).test
    Path("right.txt").write_text("".join(row.answer + "\n" for row in rows))
    scoring.main(["--predictions", "right.txt", "--data", "matmul", "--k", "5", "--max-entry", "2", "--out", "scored"])
    assert results_of("scored")["accuracy"] == 100


def test_outside_predictions_may_be_a_predictions_file_and_may_not_have_several_columns():
    Path("rows.csv").write_text("question,answer\na,TRUE\nb,5\nc,x\n")
    Path("theirs.jsonl").write_text('{"prediction": true}\n{"prediction": "+5"}\n{"prediction": "y"}\n')
    scoring.main(["--predictions", "theirs.jsonl", "--data", "rows.csv", "--eval-limit", "2", "--out", "scored"])
    assert results_of("scored")["accuracy"] == 100
    Path("theirs.csv").write_text("a,TRUE\nb,5\nc,x\n")
    assert "several columns" in error_of(scoring.main, "--predictions", "theirs.csv", "--data", "rows.csv")


def test_a_list_of_answers_beside_a_label_is_not_taken_for_references():
    Path("rows.jsonl").write_text('{"question": "q", "answers": ["red", "green"], "label": "red"}\n')
    with pytest.raises(nanocot.InputError, match=r"--fields question=question\+answers,answer=label"):
        files.read(Path("rows.jsonl"))


def test_any_reference_counts():
    flags = ["--predictions", INPUTS / "references.pred", "--data", INPUTS / "references.jsonl", "--out", "scored"]
    scoring.main([str(flag) for flag in flags])
    assert results_of("scored")["rougeL"] == 100


def sorted_task():
    """The first 1,500 chains have one short step, and the other 4,500 four long ones."""
    short = [Example(f"q{i}", [["1"]], "2") for i in range(1500)]
    long = [Example(f"r{i}", [["1+1+1=3"] * 4], "2") for i in range(4500)]
    return Task(short + long, [Example("v", [["1"]], "2")], [Example("t", [], "2")])


def test_soft_is_sized_on_the_whole_of_a_sorted_file():
    config = train_soft.Config(model="tiny", data="sorted.jsonl")
    train_soft.fit_sizes(config, sorted_task())
    assert (config.rounds, config.slots) == (4, len("1+1+1=3\n"))


def test_implicit_cot_takes_its_pace_from_the_whole_of_a_sorted_file():
    config = train_icot.Config(model="tiny", data="sorted.jsonl", device="cpu")
    with nanocot.start(train_icot.__file__, config, sorted_task(), train_icot.reason) as run:
        assert train_icot.long_chain_length(run) == 4 * len("1+1+1=3\n")


@pytest.mark.parametrize(
    "name", ["bytes", pytest.param(GPT2, marks=pytest.mark.hub), pytest.param(SMOL, marks=pytest.mark.hub)]
)
@pytest.mark.parametrize("answer, first", [("18", "1"), ("[[7,0],[1,1]]", "7"), ("-3", "-"), ("yes", "y"), ("(", "(")])
def test_the_aligned_state_predicts_the_answers_first_real_token(name, answer, first):
    tokenizer = of_bytes() if name == "bytes" else vocabulary.of_model(name)
    batch = nanocot.encode([Example("q", [], answer)], tokenizer, LIMITS)
    predicted = batch.answer[0][batch.lead_in[0] + 1]
    assert tokenizer.decode([predicted]).strip().startswith(first)


def test_alignment_reads_the_state_after_the_lead_in(pair):
    model, _ = pair
    batch = nanocot.encode([Example("q", [], "[[1]]"), Example("why?", [], "so")], of_bytes(), LIMITS)
    up_to_the_first_real_token = model.read(batch.question, model.sep, [list(b" [["), list(b" ")])
    state = model.read(batch.question, batch.answer)
    torch.testing.assert_close(answer_start(state, batch), up_to_the_first_real_token.last)


@pytest.mark.parametrize("flags, kept", [([], 2), (["--preset", "paper"], 1), (["--drop-last", "always"], 1)])
def test_the_papers_preset_drops_every_last_step(flags, kept):
    argv = [*TINY, "--data", write_sums("a.jsonl"), *flags]
    config, _ = nanocot.parse(train_codi.__file__, None, train_codi.Config, argv)
    row = Example("Is 3 a trog?", [["3 is a blip.", "Every blip is a trog."]], "3 is a trog.")
    batch = nanocot.encode([row, replace(row, chains=[[]])], of_bytes(), LIMITS)
    assert [len(steps) for steps in batch.without_last_step(config.drop_last).steps] == [kept, 0]


def test_the_papers_preset_takes_no_second_step_from_model_written_chains():
    rows, _ = files.read(Path(write_sums("a.jsonl")))
    files.write(Path("written.jsonl"), [replace(row, unused={"model_written_by": "m"}) for row in rows], False)
    config, _ = nanocot.parse(
        train_codi.__file__, None, train_codi.Config, ["--data", "written.jsonl", "--preset", "paper"]
    )
    assert config.drop_last == "giveaway"
