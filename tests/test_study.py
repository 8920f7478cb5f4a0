"""The study: its plan, its run folders, its report and the docs' pictures."""

import shlex
import statistics
import threading
from pathlib import Path

import pytest
import torch
from conftest import QUICK, SMALL, error_of, results_of, train

from nanocot import lookup, parse
from nanocot.runs.flags import Parser, add_flags
from nanocot.storage import write_json, write_lines
from nanocot.tools import pictures, study, study_papers, study_plan, study_report, study_runs, study_scores
from nanocot.tools.study_tuning import Study

SHORT = [*QUICK, *SMALL, "--k", "3"]
REPORT = Path("runs/study/study.md")


def commands(capsys, *flags):
    capsys.readouterr()
    study.main(["--print", *flags])
    return [shlex.split(line) for line in capsys.readouterr().out.splitlines()]


def folders_left(capsys, *flags):
    return [Path(words[-1]) for words in commands(capsys, *flags)]


def is_png(path):
    return Path(path).read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def two_cells(monkeypatch):
    cells = [study_plan.Cell("depth", "k=3", method, (), "ours") for method in ("CoT", "CODI")]
    monkeypatch.setattr(study_plan, "tiny_cells", lambda: cells)


def measured_run(folder, accuracy, valid=0, rise=0, warm_up_converged=True, **further):
    """A folder with all that the report reads."""
    results = {"accuracy": accuracy, "valid": valid, "baseline": {"accuracy": 12}, "passes": 7, "steps": 10}
    write_json(folder / "results.json", results | {"warm_up_converged": warm_up_converged})
    write_json(folder / "study.json", further)
    sampled = {"distinct_chains": 1, "distinct_answers": 2, "pass_at_n": 100, "majority": accuracy}
    write_json(folder / "study-samples.json", sampled)
    curve = [{"step": 9, "valid": {"accuracy": 0}}, {"step": 10, "valid": {"accuracy": rise}}]
    write_lines(folder / "log.jsonl", curve)


# ------------------------------------------------------------------------------------------------------------- the plan


def test_a_study_of_other_data_is_labelled_by_its_name_and_quotes_no_paper():
    study.main(["--data", "hops", "--seeds", "1", "--report"])
    report = REPORT.read_text()
    assert "| hops |  | not run |" in report
    assert "k=3" not in report and "paper" not in report


def test_a_study_of_other_data_leaves_each_method_its_defaults(capsys):
    found = commands(capsys, "--data", "mine.csv", "--quick")
    assert len(found) == 7
    assert found[0][:-2] == ["python", "train_cot.py", "--data", "mine.csv", "--seed", "0"]


def test_every_trial_of_every_cell_is_a_command_that_its_script_takes():
    parsers = {}
    for cell in study_plan.tiny_cells() + study_papers.cells("mine"):
        for trial in cell.trials:
            file, *flags = cell.command(trial)
            if file not in parsers:
                script = lookup.script(file.removesuffix(".py"))
                parsers[file] = add_flags(Parser(None), script.Config)
            assert vars(parsers[file].parse_args(flags))


def test_in_a_row_all_methods_have_the_same_steps_and_trials():
    budgets = {}
    for cell in study_plan.tiny_cells():
        steps = cell.flags[cell.flags.index("--steps") + 1]
        budgets.setdefault((cell.table, cell.row), set()).add((steps, cell.trials))
    assert {len(each) for each in budgets.values()} == {1}
    assert {len(cell.trials) for cell in study_plan.tiny_cells()} == {2}


def test_the_quick_study_is_a_part_of_the_whole(capsys):
    assert set(folders_left(capsys, "--quick")) < set(folders_left(capsys))


def test_cells_quote_the_papers(capsys):
    assert len(commands(capsys, "--preset", "paper")) == 2 * (7 * 6 - 3) + 3
    paper = {(cell.table, cell.row, cell.method): cell for cell in study_papers.cells("mine")}
    cell = paper[study_papers.LLAMA, "GSM8K 100k, all chains", "Coconut"]
    assert cell.published == "16.1"
    assert cell.flags[-4:] == ("--data", "mine", "--chains", "all")
    assert (study_papers.LLAMA, "k=3, two chains", "No-CoT") not in paper


def test_the_presets_folders_keep_their_names_and_no_tiny_run_of_an_earlier_release_is_taken_for_a_new_one(capsys):
    assert folders_left(capsys, "--preset", "paper")[-4] == Path(
        "runs/study-paper/codi-preset-paper-model-gpt2-k-4-chains-all-2b9ced/seed-0"
    )
    assert Path("runs/study/cot-k-3-steps-1500-1ee7ca/seed-0") not in folders_left(capsys)


def config_of(cell):
    file, *flags = cell.command("")
    script = lookup.script(file.removesuffix(".py"))
    config, _ = parse(script.__file__, script.__doc__, script.Config, [*flags, "--train-size", "10"])
    return config


def test_the_published_row_has_the_published_forms():
    configs = {cell.method: config_of(cell) for cell in study_plan.quick_cells() if cell.condition == "published"}
    assert configs["No-CoT"].easing == 0
    assert configs["Implicit"].reset == "stage"
    assert configs["CODI"].thought_scale == configs["Coconut"].thought_scale == 1
    coconut = configs["Coconut"]
    assert coconut.published
    assert (coconut.stages, coconut.thoughts_per_step, coconut.step_tokens) == (1, 4, None)


def test_each_cell_on_chains_has_those_of_its_row():
    for cell in study_plan.chain_cells():
        assert config_of(cell).chains == {"one chain": "1", "all chains": "all"}[cell.condition]


def test_only_a_setting_that_changes_results_changes_the_folder():
    def folder(*flags):
        return study_runs.folder_of(Path("study"), ["train_cot.py", "--k", "3", *flags], seed=0)

    assert folder("--micro-batch", "1", "--device=cpu") == folder()
    assert folder("--layers", "1") != folder()


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--seed", 5], "--seeds"),
        (["--resume"], "resumes by itself"),
        (["--quick", "--preset", "paper"], "--quick or --preset"),
        (["--tables", "none"], "invalid choice"),
        (["--workers", 0], "at least 1"),
    ],
)
def test_bad_flags_are_refused(flags, words):
    assert words in error_of(study.main, *flags)


# ----------------------------------------------------------------------------------------------------------- the tuning

TUNED = study_plan.Cell("depth", "k=3", "CoT", (), "ours", trials=("", "--lr 1", "--lr 2"))


def runs_made(monkeypatch, scores):
    """Runs a study of one cell and two seeds. Each trial gets its validation and test score from `scores`."""
    made = []

    def train(words, folder, one_thread, gpu):
        rate = words[words.index("--lr") + 1] if "--lr" in words else "0"
        valid, test = scores[int(rate)]
        measured_run(folder, test, valid)
        made.append((int(rate), folder.name))
        return True

    monkeypatch.setattr(study_plan, "tiny_cells", lambda: [TUNED])
    monkeypatch.setattr(study_runs, "train", train)
    study.main(["--seeds", "2", "--workers", "2"])
    return made


def test_validation_chooses_the_trial_whatever_the_test_scores(monkeypatch):
    made = runs_made(monkeypatch, [(50, 90), (70, 10), (70, 95)])
    assert made == [(0, "seed-0"), (1, "seed-0"), (2, "seed-0"), (1, "seed-1")]
    report = REPORT.read_text("utf-8")
    assert "| k=3, ours | 12.0 | 10.0 ± 0.0 |" in report
    assert "| k=3, ours | 50, 70, 70: `--lr 1` |" in report


def test_a_trial_that_solves_the_task_is_the_last(monkeypatch):
    assert runs_made(monkeypatch, [(99, 98), (100, 100), (100, 100)]) == [(0, "seed-0"), (0, "seed-1")]


def test_a_cell_that_is_half_tuned_reports_nothing():
    half_done = Study([TUNED], 2, [], Path("out"))
    measured_run(half_done.folder(TUNED, "", 0), 50, valid=50)
    assert half_done.reported_folders(TUNED) == []
    assert list(half_done.runs_due()) == [half_done.folder(TUNED, "--lr 1", 0)]


def test_the_runs_go_seed_by_seed(capsys, two_cells):
    assert [folder.name for folder in folders_left(capsys, "--seeds", "2")] == ["seed-0"] * 2 + ["seed-1"] * 2


# ------------------------------------------------------------------------------------------------------------- the runs


@pytest.mark.slow
def test_the_study_runs_resumes_and_reports_what_the_runs_hold(capsys, two_cells):
    flags = ["--seeds", "2", "--workers", "2", *SHORT]
    finished, nearly_finished, hardly_begun, _ = folders_left(capsys, *flags)
    train("cot", *SHORT, out=finished)
    train("codi", *SHORT, out=nearly_finished)
    (nearly_finished / "results.json").unlink()
    hardly_begun.mkdir(parents=True)
    (hardly_begun / "test.jsonl").touch()
    saved_at = (finished / "checkpoint.pt").stat().st_mtime_ns

    study.main(["--report", *flags])
    assert "[1/2] | not run |" in REPORT.read_text("utf-8")
    assert ["--resume" in words for words in commands(capsys, *flags)] == [True, False, False]

    study.main(flags)
    assert (finished / "checkpoint.pt").stat().st_mtime_ns == saved_at
    assert not commands(capsys, *flags)
    scores = [results_of(folder)["accuracy"] for folder in (finished, hardly_begun)]
    report = REPORT.read_text("utf-8")
    assert f"| {statistics.fmean(scores):.1f} ± {statistics.stdev(scores):.1f}" in report
    assert "(teacher" in report
    assert is_png("runs/study/depth.png")


@pytest.mark.slow
def test_a_failed_run_is_explained_and_the_others_are_reported(capsys, two_cells):
    message = error_of(study.main, "--seeds", 1, "--workers", 2, *SHORT, "--thoughts", 2)  # CoT has no such flag
    assert "1 of 2 runs failed" in message
    assert "unrecognized arguments: --thoughts" in capsys.readouterr().out
    assert "| not run | 0.0" in REPORT.read_text("utf-8")


@pytest.mark.slow
def test_the_pictures_come_from_the_studys_own_runs(capsys):
    flags = [*QUICK, *SMALL, "--eval-limit", "40"]
    pictures.main(["--out", "images", *flags])
    assert all(is_png(f"images/{name}.png") for name in pictures.PICTURES)

    study.main(["--tables", "chains", "--seeds", "1", "--report", *flags])
    rows = [line for line in REPORT.read_text("utf-8").splitlines() if "(teacher" in line]
    assert [row.split("|")[1].strip() for row in rows] == [row for row, _ in pictures.PICTURES.values()]


# ----------------------------------------------------------------------------------------------------------- the report


def test_a_rise_is_measured_over_the_last_tenth_and_samples_are_kept(no_curves):
    folder = train("no-cot", *SHORT, "--steps", 10)
    curve = {6: 0, 8: 90, 9: 40, 10: 47}
    write_lines(folder / "log.jsonl", [{"step": step, "valid": {"accuracy": score}} for step, score in curve.items()])

    found = study_scores.measure(folder, "chains")
    assert found["rise"] == 7
    assert found["distinct_chains"] == 1  # No-CoT writes none
    assert (folder / "study-samples.json").exists()


def test_latency_is_measured_anew_and_leaves_the_threads_as_they_were(no_curves):
    folder = train("no-cot", *SHORT)
    write_json(folder / "results.json", results_of(folder) | {"latency_ms": -1})
    threads = torch.get_num_threads()
    assert study_scores.measure(folder, "cost")["latency_ms"] > 0
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("table", ["chains", "cost"])
def test_the_report_gives_means_marks_and_costs(table, monkeypatch):
    monkeypatch.setattr(study_scores, "latency_ms", lambda folder: 3)
    cot, codi, soft = (study_plan.Cell(table, "k=3", name, (), published="9.9") for name in ("CoT", "CODI", "Soft"))
    made = Study([codi, cot, soft], 2, [], Path("out"))
    measured_run(made.folder(codi, "", 0), 50, rise=2, warm_up_converged=False, teacher=99)
    measured_run(made.folder(cot, "", 0), 90)
    measured_run(made.folder(cot, "", 1), 100, rise=1)

    study_report.write(made)
    lines = Path("out/study.md").read_text("utf-8").splitlines()
    assert "|  | Baseline | CoT | CODI | Soft |" in lines
    expected = {
        "chains": [
            "| k=3 | 12.0 | 95.0 ± 7.1 | 50.0 ↑ † (teacher 99) [1/2] | not run |",
            "| k=3 | 9.9 | 9.9 | 9.9 |",
            "| k=3 | 1.0, 2.0; 100, 95 | 1.0, 2.0; 100, 50 |  |",
        ],
        "cost": [
            "| k=3 | 12.0 | 95.0 ± 7.1 | 50.0 ↑ † [1/2] | not run |",
            "| k=3 | 9.9 | 9.9 | 9.9 |",
            "| k=3 | 7; 3.0 | 7; 3.0 |  |",
        ],
    }
    assert [line for line in lines if line.startswith("| k=3")] == expected[table]
    assert [path.name for path in Path("out").glob("*.png")] == [f"{table}.png"]


def test_runs_are_spread_over_the_gpus_and_no_two_share_one(monkeypatch):
    both_have_begun = threading.Barrier(2, timeout=30)
    busy = set()
    used = []

    def train(words, folder, one_thread, gpu):
        assert gpu not in busy
        busy.add(gpu)
        used.append(gpu)
        both_have_begun.wait()
        busy.remove(gpu)
        return True

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr(study_runs, "train", train)
    three_cells = Study(study_papers.cells("mine")[:3], 2, [], Path("out"))
    assert study.train_all(three_cells, study.Options(preset="paper")) == [True] * 6
    assert sorted(used) == ["2"] * 3 + ["5"] * 3
