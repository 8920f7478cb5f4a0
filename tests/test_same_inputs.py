"""A run goes on with the model and the rows that it began with, wherever they now lie, and with no others."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from conftest import CPU, STORED, error_of, results_of, write_sums
from safetensors.torch import load_file, save_file

import nanocot
from nanocot import eval as scoring
from nanocot import train_cot
from nanocot.models import hub
from nanocot.rows import files, splits
from nanocot.runs import build
from nanocot.runs.folder import read_config
from nanocot.runs.run import Run

INPUTS = Path(__file__).parent / "inputs"
SHORT = ["--steps", "4", "--batch-size", "4", "--evals", "2", "--warm-up", "0", *CPU]
TINY = ["--model", "tiny", "--layers", "1", "--width", "8", "--heads", "2"]
COMMIT = "a" * 40


def train_half(monkeypatch, *flags):
    def stop_at_step_2(run):
        if run.progress.step == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Run, "stop_if_interrupted", stop_at_step_2)
        train_cot.main([*SHORT, *flags, "--out", "run"])


def write_folder(folder):
    rows, _ = files.read(Path(write_sums("all.jsonl", 30)))
    for name, part in {"train": rows[:24], "valid": rows[24:27], "test": rows[27:]}.items():
        files.write(Path(folder, f"{name}.jsonl"), part, False)
    return folder


def change_a_weight(folder):
    path = Path(folder, "model.safetensors")
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    next(iter(weights.values())).add_(1)
    save_file(weights, path)


def questions(rows):
    return {row.question for row in rows}


def test_a_moved_model_and_moved_data_can_be_pointed_to_again(small_gpt2, monkeypatch):
    shutil.copytree(small_gpt2, "base")
    flags = ["--model", "base", "--data", write_folder("rows")]
    train_cot.main([*SHORT, *flags, "--out", "unbroken"])
    train_half(monkeypatch, *flags)
    Path("base").rename("new-base")
    Path("rows").rename("new-rows")

    resume = ["--out", "run", "--resume"]
    assert "give --data its new place" in error_of(train_cot.main, *resume)
    assert "give --model its new place" in error_of(train_cot.main, *resume, "--data", "new-rows")
    train_cot.main([*resume, "--data", "new-rows", "--model", "new-base"])
    assert Path("run/log.jsonl").read_text() == Path("unbroken/log.jsonl").read_text()

    assert "give --model its new place" in error_of(scoring.main, "unbroken")
    scoring.main(["unbroken", "--model", "new-base", "--out", "again", *CPU])
    assert Path("again/predictions.jsonl").read_text() == Path("unbroken/predictions.jsonl").read_text()
    assert nanocot.load("unbroken", model="new-base").output("2?") == nanocot.load("run").output("2?")


def test_a_changed_model_is_refused_for_resuming_scoring_and_starting_from(small_gpt2, monkeypatch):
    shutil.copytree(small_gpt2, "base")
    flags = ["--model", "base", "--data", write_folder("rows")]
    train_half(monkeypatch, *flags)
    change_a_weight("base")
    refusal = "is not the model that the run was trained on"
    assert refusal in error_of(train_cot.main, "--out", "run", "--resume")
    assert refusal in error_of(scoring.main, "run")
    assert refusal in error_of(train_cot.main, *SHORT, *flags, "--init-from", "run")


@pytest.fixture
def cache(small_gpt2, tmp_path, monkeypatch):
    """A Hub cache that has GPT-2 under its short name alone, and a Hub that fails the test if it is asked."""
    repository = tmp_path / "hub" / "models--gpt2"
    shutil.copytree(small_gpt2, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    download = hub.snapshot_download

    def from_the_cache(name, local_files_only=False, **options):
        assert local_files_only, "the network was used"
        return download(name, cache_dir=tmp_path / "hub", local_files_only=True, **options)

    monkeypatch.setattr(hub, "snapshot_download", from_the_cache)
    return repository


def test_a_cached_model_needs_no_network_and_a_run_keeps_its_revision(cache):
    train_cot.main([*SHORT, "--data", write_folder("rows"), "--out", "run"])
    settings = read_config(Path("run"))["settings"]
    assert settings["model"] == "openai-community/gpt2"
    assert settings["model_revision"] == COMMIT
    before = nanocot.load("run").solver.model.state_dict()

    newer = shutil.copytree(cache / "snapshots" / COMMIT, cache / "snapshots" / ("b" * 40))
    change_a_weight(newer)
    (cache / "refs" / "main").write_text(newer.name)
    torch.testing.assert_close(nanocot.load("run").solver.model.state_dict(), before)


def test_a_run_of_format_1_finds_gpt2_by_its_short_name_and_not_in_a_folder_of_that_name(cache):
    train_cot.main([*SHORT, "--data", write_folder("rows"), "--out", "run"])
    expected = nanocot.load("run").output("2?")
    config = read_config(Path("run")) | {"format": 1}
    config["settings"]["model"] = "gpt2"
    for added in ("model_revision", "model_sha256", "rows_format", "fields"):
        del config["settings"][added]
    Path("run/config.json").write_text(json.dumps(config))
    checkpoint = torch.load("run/checkpoint.pt")
    del checkpoint["trained_with"]
    torch.save(checkpoint, "run/checkpoint.pt")
    Path("gpt2").mkdir()
    assert nanocot.load("run").output("2?") == expected


def test_bad_rows_are_refused_before_any_weights_are_read(small_gpt2, monkeypatch):
    monkeypatch.setattr(build.hub, "with_weights", lambda name: pytest.fail("the weights were asked for"))
    bare = write_sums("bare.jsonl", chains=False)
    assert "--fields chain=" in error_of(train_cot.main, "--model", small_gpt2, "--data", bare)
    Path("long.txt").write_text("".join(f"{i} {'? ' * 300}||1 #### 1\n" for i in range(40)))
    assert "every training row" in error_of(train_cot.main, "--model", small_gpt2, "--data", "long.txt")


@pytest.mark.parametrize("split", ["train", "valid", "test"])
def test_resume_notices_a_change_to_any_file(split, monkeypatch):
    train_half(monkeypatch, *TINY, "--data", write_folder("rows"))
    path = Path("rows", f"{split}.jsonl")
    path.write_text(path.read_text().replace('"answer": "', '"answer": "1', 1))
    assert "changed since run began" in error_of(train_cot.main, "--out", "run", "--resume")


def test_a_run_remembers_its_fields(monkeypatch):
    rows = [{"riddle": f"{i}+1?", "why": f"{i}+1", "gold": i + 1, "id": f"r{i}", "output": "x"} for i in range(60)]
    Path("a.json").write_text(json.dumps(rows))
    train_half(monkeypatch, *TINY, "--data", "a.json", "--fields", "question=riddle,answer=gold,chain=why")
    train_cot.main(["--out", "run", "--resume"])
    scoring.main(["run", "--data", "a.json", "--out", "all"])
    assert results_of("all")["n"] == 60
    for folder in ("run", "all"):
        for line in Path(folder, "predictions.jsonl").read_text().splitlines():
            record = json.loads(line)
            assert record["id"] == f"r{int(record['answer']) - 1}"
            assert record["row_output"] == "x"


def test_starting_from_a_run_on_an_edited_file_tests_on_no_row_that_it_trained_on():
    flags = [*SHORT, *TINY, "--no-cot"]
    train_cot.main([*flags, "--data", str(INPUTS / "rows-before.csv"), "--out", "first"])
    train_cot.main([*flags, "--data", str(INPUTS / "rows-one-deleted.csv"), "--init-from", "first", "--out", "second"])
    (trained_on, _, _), _ = files.read_splits(INPUTS / "rows-before.csv")
    tested, _ = files.read_stored(Path("second/test.jsonl"))
    assert tested
    assert not questions(trained_on) & questions(tested)


def test_starting_from_a_run_does_not_test_on_a_borrowed_row_that_it_trained_on():
    rows, _ = files.read(Path(write_sums("before.jsonl", 60)))
    train, valid, _ = splits.split(rows)
    files.write(Path("after.jsonl"), train + valid, False)
    train_cot.main([*SHORT, *TINY, "--data", "before.jsonl", "--out", "first"])
    assert "trained on 1 of the 1" in error_of(train_cot.main, *TINY, "--data", "after.jsonl", "--init-from", "first")


def test_rows_that_were_trained_on_are_known_again_however_they_are_spaced_or_split(capsys):
    train_cot.main([*SHORT, *TINY, "--data", write_folder("rows"), "--out", "first"])
    Path("other.jsonl").write_text(Path(write_sums("other.jsonl", 60)).read_text().replace("What is", "Find"))
    train_cot.main([*SHORT, *TINY, "--data", "other.jsonl", "--init-from", "first", "--out", "second"])
    Path("rows/test.jsonl").write_text(Path("rows/train.jsonl").read_text().replace(" + ", "+"))
    assert "trained on 24 of the 24" in error_of(train_cot.main, *TINY, "--data", "rows", "--init-from", "second")

    scoring.main(["first", "--data", "all.jsonl", "--out", "scored"])
    assert results_of("scored")["trained_on"] == 24
    assert "not a held-out score" in capsys.readouterr().out
    assert "name other rows with --data" in error_of(scoring.main, "second", "--train-size", "5")


def test_files_of_a_run_that_do_not_belong_together_are_refused():
    flags = [*SHORT, *TINY, "--data", write_folder("rows")]
    train_cot.main([*flags, "--out", "run"])
    train_cot.main([*flags, "--seed", "1", "--out", "other"])
    shutil.copy("run/checkpoint.pt", "other")
    assert "trained with seed 0, but config.json says 1" in error_of(scoring.main, "other")
    Path("run/test.jsonl").write_text(Path("run/test.jsonl").read_text().split("\n", 1)[1])
    assert "has 2 rows of the run's 3" in error_of(scoring.main, "run")


def test_starting_from_a_run_of_format_1_keeps_its_split_or_is_refused():
    old = STORED / "format-1" / "own-file"
    text = (STORED / "format-1" / "sums.csv").read_text()
    flags = [*SHORT, *TINY, "--k", "4", "--context", "64", "--eval-limit", "4", "--init-from", str(old)]
    Path("same.csv").write_text(text)
    train_cot.main([*flags, "--data", "same.csv", "--out", "run"])
    assert Path("run/test.jsonl").read_text() == (old / "test.jsonl").read_text()

    Path("edited.csv").write_text("".join(text.splitlines(keepends=True)[:-9]))
    assert "may have trained on" in error_of(train_cot.main, *flags, "--data", "edited.csv")
