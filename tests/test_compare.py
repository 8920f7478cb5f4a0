"""tools/compare.py: which runs form a group, what the table says of them, and what is refused."""

import json
import re
import shutil
from pathlib import Path

import pytest
from conftest import STORED, error_of, results_of, write_sums
from matplotlib.image import imread

from nanocot import eval as evaluation
from nanocot.scores import report
from nanocot.storage import read_json
from nanocot.tools import compare

RUNS = STORED / "format-1"


def make_run(folder, right=10, rows=range(20), config=None, **settings):
    """A finished run that has its first `right` rows right. Its script is nowhere to be found."""
    records = [{"question": f"{i}?", "answer": str(i), "prediction": f"{i}.0" if i < right else ""} for i in rows]
    return save_run(folder, records, "0", config or {}, settings)


def save_run(folder, records, guess, config, settings):
    results = report.results_of(records, guess) | {"passes": 3, "train_seconds": 60}
    Path(folder).mkdir(parents=True)
    Path(folder, "predictions.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    Path(folder, "results.json").write_text(json.dumps(results))
    stored = read_json(RUNS / "cot" / "config.json") | {"format": 2, "script": "train_mine"} | config
    stored["settings"] |= settings
    Path(folder, "config.json").write_text(json.dumps(stored))
    return folder


@pytest.fixture
def compared(capsys):
    """Gives the rows of the table, and all that was printed."""

    def run(*words):
        capsys.readouterr()
        compare.main([str(word) for word in words])
        text = capsys.readouterr().out
        lines = [re.split(r"(?<!\\)\|", line)[1:-1] for line in text.splitlines() if line.startswith("|")]
        header, _, *rows = [[cell.strip() for cell in line] for line in lines]
        return [dict(zip(header, row, strict=True)) for row in rows], text

    return run


def column(rows, name):
    return [row[name] for row in rows]


def test_two_groups_of_seeds(compared):
    first = [make_run(f"a{seed}", right, seed=seed) for seed, right in enumerate([8, 10, 12])]
    second = [make_run(f"b{seed}", right, seed=seed, lr=0.5) for seed, right in enumerate([19, 20])]
    (a, b), text = compared(first[0], *second, *first[1:], "--out", "out")

    assert a == {
        "Group": "1",
        "Runs": "a0 and 2 more",
        "Script": "train_mine",
        "Accuracy": "50.0 ± 10.0",
        "Baseline": "5.0",
        "Difference": "",
        "95%, rows": "",
        "95%, rows and seeds": "",
        "Passes": "3.0",
        "Seconds": "60.0 ± 0.0",
        "By seed": "0: 40.0, 1: 50.0, 2: 60.0",
        "Settings": "lr=0.003",
    }
    assert b["Settings"] == "lr=0.5"
    assert b["Difference"] == "+47.50 against 1"
    low, high = map(float, b["95%, rows"].split(" to "))
    lower, higher = map(float, b["95%, rows and seeds"].split(" to "))
    assert lower < low < 47.5 < high < higher
    assert text.startswith(Path("out/compare.md").read_text("utf-8"))
    assert imread("out/compare.png").std() > 0


def test_bookkeeping_and_places_split_no_group(compared):
    sources = [Path(make_run(f"source{seed}", seed=seed)).resolve() for seed in range(2)]
    here = {"data": str(Path("rows.csv").resolve()), "model": "/models/a", "init_from": str(sources[0])}
    there = {"data": str(Path("moved.csv").resolve()), "model": "/models/b", "init_from": str(sources[1])}
    there |= {"out": "b", "device": "cuda", "precision": "bfloat16", "micro_batch": 1, "eval_batch": 2, "epochs": 1}
    there |= {"tensorboard": True, "warm_up_must_converge": True, "lora_alpha": 32.0, "easing": 0}
    [row], _ = compared(make_run("a", model_sha256="f", **here), make_run("b", model_sha256="f", seed=1, **there))
    assert row["Settings"] == "precision=float32,bfloat16"


def test_a_source_that_was_made_otherwise_splits_a_group_and_a_lost_one_does_not(compared):
    make_run("a", init_from=make_run("source0"))
    make_run("b", init_from=make_run("source1", seed=1, lr=1), seed=1)
    rows, _ = compared("a", "b")
    assert column(rows, "Settings") == ["init_from=source0", "init_from=source1"]
    shutil.rmtree("source0")
    shutil.rmtree("source1")
    rows, _ = compared("a", "b")
    assert column(rows, "Runs") == ["a and 1 more"]


def test_a_hash_is_shown_only_if_no_setting_explains_it(compared):
    make_run("a")
    rows, _ = compared("a", make_run("edited", seed=1, config={"data_sha256": "other"}))
    assert all(re.fullmatch(r"data_sha256=\w{8}", row["Settings"]) for row in rows)
    rows, _ = compared("a", make_run("fewer", train_size=50, config={"data_sha256": "other"}))
    assert column(rows, "Settings") == ["train_size=100", "train_size=50"]


def test_a_repeated_seed_is_no_new_seed(compared):
    folders = [make_run(f"{name}/{seed}", seed=seed) for seed in range(2) for name in ("before", "after")]
    rows, text = compared(*folders)
    assert column(rows, "Runs") == [f"{Path(name, '0')} and 1 more" for name in ("before", "after")]
    assert "Groups 1, 2 are kept apart" in text

    rows, text = compared(make_run("a"), make_run("b", precision="bfloat16"), make_run("c", seed=1))
    assert column(rows, "Settings") == ["precision=float32", "precision=bfloat16"]
    assert column(rows, "By seed") == ["0: 50.0, 1: 50.0", "0: 50.0"]
    assert "kept apart" not in text


def test_rows_are_paired_in_any_order_and_other_rows_are_not(compared):
    make_run("a")
    make_run("reversed", rows=range(19, -1, -1), lr=1)
    make_run("other", rows=range(15, 35))
    make_run("other-too", 20, rows=range(15, 35), lr=1)
    rows, text = compared("a", "reversed", "other", "other-too")
    assert column(rows, "Difference") == ["", "+0.00 against 1", "", "+25.00 against 3"]
    assert rows[1]["95%, rows"] == "-12.60 to +12.60"  # as when all 20 rows agree
    assert "Group 3 has no interval against group 1: their test rows differ (20 and 20 rows, 5 in common)" in text


def test_summaries_are_compared_by_rouge_1(compared):
    row = {"question": "Ola: Hi", "answer": "Ben waits", "other_answers": ["Ola fetches her keys"]}
    for name, prediction in {"a": "Ola sings", "b": "Ola fetched her key"}.items():
        save_run(name, [row | {"prediction": prediction}], None, {}, {"style": name})
    rows, text = compared("a", "b", make_run("sums"), "--out", "out")
    assert column(rows, "ROUGE-1") == ["33.3", "100.0", ""]
    assert column(rows, "Accuracy") == ["", "", "50.0"]
    assert column(rows, "Difference") == ["", "+66.67 against 1", ""]
    assert "one is scored by accuracy, and the other by ROUGE" in text


def test_folders_of_format_1(compared):
    names = ["cot", "no-cot", "codi", "own-file"]
    rows, text = compared(*[RUNS / name for name in names])
    assert column(rows, "Script") == ["train_cot", "train_cot", "train_codi", "train_cot"]
    assert column(rows, "Passes") == [f"{results_of(RUNS / name)['passes']:.1f}" for name in names]
    assert "no_cot=True" in rows[1]["Settings"].partition("warm_up")[0]  # what tells one script's runs apart is first
    assert "thoughts=9" in rows[2]["Settings"]
    assert "heads" not in text
    assert "Group 4 has no interval" in text


def test_folders_that_eval_wrote(compared):
    write_sums("sums.jsonl", count=4)
    for name, answers in {"a": "3\n0\n0\n0\n", "b": "3\n5\n7\n0\n"}.items():
        Path("answers.txt").write_text(answers)
        evaluation.main(["--predictions", "answers.txt", "--data", "sums.jsonl", "--out", name])
    rows, _ = compared("a", "b")
    assert column(rows, "Accuracy") == ["25.0", "75.0"]
    assert rows[1]["Difference"] == "+50.00 against 1"


def test_a_users_text_stays_text(compared):
    rows, _ = compared(make_run("$x^$", note="a|<b>\n*c*"), make_run("_b", note=[1]), "--out", "out")
    assert column(rows, "Runs") == [r"\$x^\$", r"\_b"]
    assert column(rows, "Settings") == [r"note=a\|\<b\>?\*c\*", r"note=\[1\]"]


def test_a_doubtful_score_gets_a_note(compared):
    results = results_of(make_run("a")) | {"accuracy": 45, "warm_up_converged": False, "trained_on": 7}
    Path("a/results.json").write_text(json.dumps(results))
    [row], text = compared("a")
    assert row["Accuracy"] == "50.0"
    for words in "45.00 in results.json", "did not converge", "trained on 7 of its test rows":
        assert words in text


@pytest.mark.parametrize(
    "file, damage, message",
    [
        ("results.json", lambda text: text[:20], "results.json is damaged"),
        ("results.json", lambda text: text.replace('"passes": 3', '"passes": "3"'), "its passes"),
        ("results.json", lambda text: text.replace("baseline", "other"), "its baseline"),
        ("config.json", lambda text: text.replace("script", "other"), "config.json is damaged"),
        ("predictions.jsonl", lambda text: text[:-5], "19 rows, and results.json counts 20"),
        ("predictions.jsonl", lambda text: text.replace('"3.0"', "null"), "row 4 lacks"),
    ],
)
def test_a_damaged_file_is_refused_by_name(file, damage, message):
    path = Path(make_run("a"), file)
    path.write_text(damage(path.read_text()))
    assert message in error_of(compare.main, "a", "--out", "out")
    assert not Path("out").exists()


def test_what_else_is_refused():
    make_run("a")
    assert "is not finished" in error_of(compare.main, "a", RUNS / "cot-unfinished")
    assert "named twice" in error_of(compare.main, "a", Path("a").resolve())
    assert "nowhere is not a folder" in error_of(compare.main, "a", "nowhere")
    assert "not a run folder" in error_of(compare.main, ".")

    Path("compare.png").write_text("mine")
    assert "exists already" in error_of(compare.main, "a", "--out", ".")
    assert "is a file" in error_of(compare.main, "a", "--out", "compare.png")
    assert Path("compare.png").read_text() == "mine"

    Path("a/predictions.jsonl").unlink()
    assert "predictions.jsonl is missing" in error_of(compare.main, "a")
