"""MATMUL's rows, chains and tokens."""

import json
import random
from functools import reduce

import numpy as np
import pytest
from conftest import QUICK, SMALL, predictions_of, run_script, settings_of, train

from nanocot import DataSettings, InputError, Settings, data_matmul, encode, load
from nanocot.rows import files
from nanocot.rows.batches import rows_of_step
from nanocot.rows.limits import Limits
from nanocot.rows.values import parse


def task_of(**flags):
    return data_matmul.load(DataSettings(**flags))


def matrices(text):
    return {name: np.array(json.loads(value), object) for name, value in (part.split("=") for part in text.split())}


def test_figure_1_of_the_paper():
    factors = [[[-9, 2], [8, -2]], [[2, 6], [-1, -8]], [[7, 0], [5, -4]], [[9, 2], [-9, -3]]]
    row = data_matmul.example(np.array(factors))
    assert len(row.chains) == 5
    assert row.chains[0] == ["AB=[[-20,-70],[18,64]]", "ABC=[[-490,280],[446,-256]]"]
    assert ["AB=[[-20,-70],[18,64]]", "CD=[[63,14],[81,22]]"] in row.chains
    assert row.answer == "[[-6930,-1820],[6318,1660]]"


@pytest.mark.parametrize(
    "k, n, max_entry, catalan", [(2, 2, 1, 1), (3, 3, 2, 2), (4, 1, 9, 5), (5, 2, 100, 14), (7, 2, 1, 132)]
)
def test_every_bracketing_is_a_distinct_valid_chain(k, n, max_entry, catalan):
    for row in task_of(k=k, n=n, max_entry=max_entry, train_size=4).train:
        factors = matrices(row.question)
        assert [factor.shape for factor in factors.values()] == [(n, n)] * k
        assert max(abs(factor).max() for factor in factors.values()) <= max_entry
        assert json.loads(row.answer) == reduce(np.dot, factors.values()).tolist()
        assert len({frozenset(chain) for chain in row.chains}) == len(row.chains) == catalan
        for chain in row.chains:
            known = dict(factors)
            for name, value in matrices(" ".join(chain)).items():
                halves = [(name[:i], name[i:]) for i in range(len(name))]
                left, right = next(pair for pair in halves if set(pair) <= known.keys())
                assert (known[left].dot(known[right]) == value).all()
                known[name] = value
            assert len(chain) == k - 2
            assert "".join(factors) not in known


def test_large_k_neither_lists_its_chains_nor_overflows():
    row = task_of(k=60, max_entry=9, train_size=10).train[3]
    answer = json.loads(row.answer)
    assert answer == reduce(np.dot, matrices(row.question).values()).tolist()
    assert abs(answer[0][0]) > 2**64
    assert len(random.Random(0).choice(row.chains)) == len(row.chains[-1]) == 58


def test_splits_share_no_question_and_the_test_split_is_fixed():
    task = task_of(k=2)  # 6,561 questions in all
    questions = [row.question for rows in (task.train, task.valid, task.test) for row in rows]
    assert len(questions) == len(set(questions)) == 3**8
    assert task_of(k=2, train_size=5).test[7].question == task.test[7].question
    assert len(np.unique(data_matmul.draw(3, 2, 1, None).reshape(-1, 12), axis=0)) == 402_000


@pytest.mark.parametrize("flags", [{"n": 1}, {"train_size": 530_000}])
def test_too_small_a_space_is_refused(flags):
    with pytest.raises(InputError, match="has only .* questions"):
        task_of(**flags)


def test_the_papers_preset():
    task = task_of(preset="paper", k=4)
    entries = np.array([list(matrices(row.question).values()) for row in task.test], int)
    assert (len(task.train), len(task.test)) == (400_000, 1000)
    assert (entries.min(), entries.max()) == (-9, 9)
    the_papers = {"lora_rank": 128, "lora_alpha": 32, "lora_dropout": 0.1, "batch_size": 128}
    assert task.preset.items() >= the_papers.items()


@pytest.mark.parametrize("k, n, max_entry", [(3, 2, 1), (4, 2, 9), (3, 3, 1), (30, 2, 1)])
def test_the_tiny_tokenizer_puts_brackets_back(k, n, max_entry):
    words = data_matmul.tiny_tokenizer(DataSettings(k=k, n=n, max_entry=max_entry))
    for row in task_of(k=k, n=n, max_entry=max_entry, train_size=10).train:
        for text in row.question, row.answer, " ".join(row.chains[-1]):
            assert words.decode(words.encode(text)) == text
    for count in n * n - 1, n * n + 1, 2 * n * n:  # the wrong count of numbers is not passed off as a matrix
        assert isinstance(parse(words.decode(words.encode("1 " * count))), str)


@pytest.mark.parametrize("k, n, max_entry", [(3, 2, 9), (4, 2, 9), (3, 3, 2), (3, 2, 250), (12, 2, 9)])
def test_the_fixed_spelling_gives_all_rows_one_length_and_their_numbers_back(k, n, max_entry):
    task = task_of(k=k, n=n, max_entry=max_entry, train_size=30)
    words = data_matmul.tiny_tokenizer(Settings(k=k, n=n, max_entry=max_entry, spelling="fixed"))
    extremes = [data_matmul.example(np.full((k, n, n), max_entry) * sign) for sign in (1, -1)]
    rows = [*task.train, *extremes]
    for row in rows:
        for text in row.question, row.answer, " ".join(row.chains[-1]):
            assert words.decode(words.encode(text)) == text
    batch = encode(rows, words, Limits(9999, 9999, 9999, 9999))
    assert {len(chain) for chain in batch.chain} == {task.defaults["stages"]}
    assert len({len(answer) for answer in batch.answer}) == 1
    assert isinstance(parse(words.decode(batch.answer[0][2:])), str)  # with a digit missing, it is no matrix
    with pytest.raises(InputError, match="this model knows"):
        words.encode(f"A=[[{max_entry + 1}]]")


def test_the_fixed_spelling_has_units_first_and_no_sign():
    words = data_matmul.tiny_tokenizer(Settings(k=3, max_entry=9, spelling="fixed"))
    spelled = [words.decode([token]) for token in words.encode("AB=[[17,-3],[0,-120]]")]
    assert " ".join(spelled) == "AB -3 2 0 -3 0 0 0 0 0 0 -2 -1"


def test_the_range_of_large_entries_grows_and_no_held_out_question_is_made():
    task = task_of(k=2, max_entry=2, train_size=3000)
    held_out = {row.question for row in [*task.valid, *task.test]}
    rng = np.random.default_rng(0)
    assert held_out.isdisjoint(task.easier_row(i, 0.6, rng).question for i in range(3000))

    task = task_of(max_entry=9, train_size=50)
    for ease, largest in (1, 1), (0.5, 5), (0.01, 9):
        rows = [task.easier_row(i, ease, rng) for i in range(50)]
        assert np.abs([list(matrices(row.question).values()) for row in rows]).max() == largest


@pytest.mark.usefixtures("no_curves")
def test_a_run_that_stored_no_spelling_keeps_the_usual_one():
    folder = train("cot", "--max-entry", 9, "--spelling", "usual", *QUICK, *SMALL)
    config = json.loads((folder / "config.json").read_text())
    del config["settings"]["spelling"]
    (folder / "config.json").write_text(json.dumps(config))
    record = predictions_of(folder)[0]
    assert load(folder).output(record["question"]).startswith(record["output"])
    assert settings_of(train("cot", "--max-entry", 9, "--init-from", folder, *QUICK, out="next"))["spelling"] == "usual"


def test_an_epoch_sees_each_row_once_and_draws_chains_evenly():
    rows = task_of(k=4, train_size=1001).train
    order = [i for step in range(16) for i in rows_of_step(len(rows), 64, 0, step)]
    assert sorted(order) == list(range(len(rows)))
    assert rows_of_step(len(rows), 64, 0, 16) != order[:64]
    seen = [rows[i] for i in order]
    words = data_matmul.tiny_tokenizer(DataSettings(k=4, max_entry=1))
    batch = encode(seen, words, Limits(99, 99, 99, 99), random.Random(0))
    _, counts = np.unique([(steps[0][0], steps[1][0]) for steps in batch.steps], axis=0, return_counts=True)
    assert len(counts) == 5
    assert counts.min() > 160


@pytest.mark.slow
def test_written_rows_are_valid_data(tmp_path):
    run_script("data_matmul.py", "--k", 4, "--train-size", 20, "--out", "rows")
    written, _ = files.read(tmp_path / "rows" / "train.jsonl")
    test, _ = files.read(tmp_path / "rows" / "test.jsonl")
    assert len(test) == 1000
    assert written[5].chains == list(task_of(k=4, train_size=20).train[5].chains)
