"""A row's split depends on its question alone, and format 1 run folders and the downloads keep the rows they have."""

import hashlib
import random
from collections import Counter
from pathlib import Path

import pytest
from conftest import SHARED, needs_data

from nanocot.process import InputError
from nanocot.rows import files, format_1, splits
from nanocot.rows.examples import Example

INPUTS = Path(__file__).resolve().parent / "inputs"
NAMES = ("train", "valid", "test")


def doubles(count):
    return [Example(f"What is {i} doubled?", [], str(2 * i)) for i in range(count)]


def places(parts):
    return {row.question: name for name, rows in zip(NAMES, parts, strict=True) for row in rows}


def answers(rows):
    return [row.answer for row in rows]


def digest(parts):
    contents = [[(row.question, row.chains, row.answer) for row in rows] for rows in parts]
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:12]


def test_the_shares_are_about_80_10_10():
    sizes = Counter(places(splits.split(doubles(10_000))).values())
    assert sizes == pytest.approx({"train": 8000, "valid": 1000, "test": 1000}, abs=100)


def test_the_split_is_the_same_on_every_machine():
    _, valid, test = splits.split(doubles(30))
    assert answers(valid) == ["4", "12", "38", "54"]
    assert answers(test) == ["6", "10", "20", "30"]


@pytest.mark.parametrize("seed", range(5))
def test_adding_deleting_and_sorting_rows_moves_no_other(seed):
    rows = doubles(1000)
    some = random.Random(seed).sample(rows, 300)
    assert places(splits.split(some)).items() <= places(splits.split(rows)).items()


def test_a_deleted_row_puts_no_trained_row_in_test():
    before, _ = files.read_splits(INPUTS / "rows-before.csv")
    after, _ = files.read_splits(INPUTS / "rows-one-deleted.csv")
    assert len(places(after)) == 199
    assert places(after).items() <= places(before).items()


def test_a_question_has_one_split_whatever_its_case_and_spacing():
    rows = doubles(100)
    shouted = [Example(row.question.upper().replace(" ", "\n "), [], row.answer) for row in rows]
    assert list(map(answers, splits.split(shouted))) == list(map(answers, splits.split(rows)))


@pytest.mark.parametrize("given", [[], ["valid"], ["test"]])
def test_a_folders_missing_files_are_made_by_the_same_rule(given):
    rows = doubles(7000)  # its tenth is more than format 1 holds out
    files.write(Path("d/train.jsonl"), rows, False)
    for name in given:
        files.write(Path(f"d/{name}.jsonl"), [Example("Another?", [], "1")], False)
    parts, _ = files.read_splits(Path("d"))
    found = places(parts)
    for question, name in places(splits.split(rows)).items():
        assert found[question] == ("train" if name in given else name)


def test_validation_rows_follow_the_same_rule_and_avoid_test():
    rows = doubles(100)
    _, valid, _ = splits.split(rows)
    assert splits.validation_rows(rows, valid[:2]) == valid[2:]


@pytest.mark.parametrize("count", range(10, 30))
def test_a_small_file_always_gets_three_splits_that_share_no_row(count):
    parts = splits.split(doubles(count))
    assert all(parts)
    assert sorted(answer for part in parts for answer in answers(part)) == sorted(answers(doubles(count)))


def test_a_file_with_no_row_to_spare_is_refused():
    train, _, _ = splits.split(doubles(100))
    files.write(Path("a.jsonl"), train[:3], False)
    with pytest.raises(InputError, match="a.jsonl: there are too few rows to split: none falls to valid.*Add rows"):
        files.read_splits(Path("a.jsonl"))


def test_hold_out_takes_an_exact_count_by_a_fixed_shuffle():
    rest, chosen = splits.hold_out(doubles(30), 3)
    assert answers(chosen) == ["54", "24", "48"]
    assert rest == splits.without(doubles(30), chosen)


# Format 1. The expected values are what the release that wrote such run folders gives.


@pytest.mark.parametrize(
    "name, sizes, expected",
    [
        ("body-and-question.json", [24, 3, 3], "fae93a37ca43"),
        ("dev-split", [36, 4, 3], "66f590ca7a4e"),
        ("rows-before.csv", [160, 20, 20], "234652548159"),
        ("rows-one-deleted.csv", [161, 19, 19], "19065f113b3d"),
    ],
)
def test_format_1_keeps_its_splits(name, sizes, expected):
    with format_1.rules():
        parts, _ = files.read_splits(INPUTS / name)
    assert [len(rows) for rows in parts] == sizes
    assert digest(parts) == expected


@pytest.mark.parametrize(
    "name, expected",
    [
        ("context-and-options.jsonl", ("Is unit Q green?", [], "A")),
        ("empty-steps-full-cot.csv", ("Q?", [[]], "6")),
        ("number-forms.csv", ("Half of 5?", [], "2,5")),
        ("pandas-list-steps.csv", ("What is 2*3+4?", [["['2*3=6', '6+4=10']"]], "10")),
        ("reasoning-column.csv", ("Q?", [], "6")),
        ("solution-in-answer.jsonl", ("2*3?", [["2*3=6"]], "2*3=6\n#### 6")),
        ("word-after-hashes.jsonl", ("Is 6 even?", [], "6/2=3\n#### yes")),
    ],
)
def test_format_1_keeps_its_rows(name, expected):
    with format_1.rules():
        (row, *_), _ = files.read(INPUTS / name)
    assert (row.question, row.chains, row.answer) == expected


def test_format_1_reaches_a_data_files_own_calls_and_ends_with_its_block():
    rows = doubles(30)
    with pytest.raises(InputError, match="cannot be read"), format_1.rules():
        _, valid, test = splits.split(rows)
        stand_ins = splits.validation_rows(rows, rows[:12])
        dev = files.find(INPUTS / "dev-split", "valid")
        files.read(INPUTS / "lines.json")
    assert (answers(valid), answers(test)) == (["26", "52", "28"], ["54", "24", "48"])
    assert answers(stand_ins) == ["48", "50", "26"]
    assert dev is None
    assert files.find(INPUTS / "dev-split", "valid").name == "dev.jsonl"


def test_a_download_skips_a_bad_row_and_holds_out_500_at_most(capsys):
    Path("d").mkdir()
    Path("d/train.txt").write_text("".join(f"q{i}||<<{i}+0={i}>> #### {i}\n" for i in range(6000)) + "no answer\n")
    Path("d/test.txt").write_text("q|| #### 1\n")
    (train, valid, test), _ = files.read_download(Path("d"))
    assert (len(train), len(valid), len(test)) == (5500, 500, 1)
    assert all(row.chains == [[f"<<{row.answer}+0={row.answer}>>"]] for row in train)
    assert test[0].chains == [[]]
    assert "train.txt, line 6001" in capsys.readouterr().out


@needs_data
def test_the_real_downloads_keep_their_rows_and_splits():
    gsm8k, _ = files.read_download(SHARED / "gsm8k")
    samsum, _ = files.read_download(SHARED / "samsum")
    assert [len(rows) for rows in gsm8k] == [6973, 500, 1319]
    assert digest(gsm8k) == "74e0c8e3e410"
    assert digest(samsum) == "a9f1d11f3206"
    assert digest(splits.shuffled_split(samsum[0])) == "86a930fdbd6b"


@needs_data
@pytest.mark.parametrize("name", ["gsm8k/train.jsonl", "gsm8k_aug/test.txt", "gsm8k_aug/gsm_train_7500.json"])
def test_the_real_files_read_the_same_as_a_users_own(name):
    own, _ = files.read(SHARED / name)
    with format_1.rules():
        downloaded, _ = files.read(SHARED / name)
    assert digest([own]) == digest([downloaded])
