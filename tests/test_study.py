"""The study: its plan, its run folders, its report and the docs' pictures."""

import json
import shlex
import shutil
import statistics
import threading
from pathlib import Path

import pytest
from conftest import QUICK, SMALL, STORED, error_of, results_of, train

from nanocot import lookup, parse
from nanocot.runs.flags import Parser, add_flags
from nanocot.storage import write_json, write_lines
from nanocot.tools import pictures, study, study_plan, study_report, study_runs, study_scores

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
    cells = [study_plan.Cell("table", "k=4, one chain", method, (), "1.0") for method in ("CoT", "CODI")]
    monkeypatch.setattr(study_plan, "tiny_cells", lambda: cells)


# ------------------------------------------------------------------------------------------------------------- the plan


def test_a_study_of_other_data_is_labelled_by_its_name_and_quotes_no_paper():
    study.main(["--data", "hops", "--seeds", "1", "--report"])
    report = REPORT.read_text()
    assert "| hops |  | not run |" in report
    assert "k=3" not in report and "paper" not in report


def test_a_study_of_other_data_leaves_each_method_its_defaults(capsys):
    found = commands(capsys, "--data", "mine.csv", "--quick")
    assert len(found) == len(study_plan.METHODS)
    assert found[0][:-2] == ["python", "train_cot.py", "--data", "mine.csv", "--seed", "0"]


def test_every_cell_is_a_command_that_its_script_takes(capsys):
    tiny = commands(capsys, "--seeds", "1")
    paper = commands(capsys, "--preset", "paper")
    assert len(commands(capsys, "--quick")) == 2 * 7
    assert len(paper) == 2 * (7 * 6 - 3) + 3

    parsers = {}
    for _, file, *flags in tiny + paper:
        if file not in parsers:
            script = lookup.script(file.removesuffix(".py"))
            parsers[file] = add_flags(Parser(None), script.Config)
        assert parsers[file].parse_args(flags).seed == 0


def test_the_runs_go_seed_by_seed_and_capacity_has_one(capsys):
    folders = folders_left(capsys, "--tables", "capacity", "feedback", "--seeds", "2")
    assert [folder.name for folder in folders] == ["seed-0"] * 5 + ["seed-1"] * 2


def test_cells_quote_the_papers():
    tiny = {(cell.row, cell.method): cell.published for cell in study_plan.table_cells()}
    assert tiny["k=3, two chains", "Distill"] == "27.7 / 0.0"
    assert tiny["k=3, two chains", "Soft"] == ""
    assert ("k=3, two chains", "No-CoT") not in tiny

    paper = {(cell.table, cell.row, cell.method): cell for cell in study_plan.paper_cells("mine")}
    cell = paper[study_plan.LLAMA, "GSM8K 100k, all chains", "Coconut"]
    assert cell.published == "16.1"
    assert cell.command[-4:] == ["--data", "mine", "--chains", "all"]


def test_the_folders_of_an_earlier_release_keep_their_names(capsys):
    assert folders_left(capsys, "--quick")[0] == Path("runs/study/cot-k-3-steps-1500-1ee7ca/seed-0")
    assert folders_left(capsys, "--preset", "paper")[-4] == Path(
        "runs/study-paper/codi-preset-paper-model-gpt2-k-4-chains-all-2b9ced/seed-0"
    )


def configs_left(capsys, *flags):
    """By script, the settings of its first run."""
    configs = {}
    for _, file, *own_flags in commands(capsys, *flags, "--train-size", "10"):
        if file not in configs:
            script = lookup.script(file.removesuffix(".py"))
            configs[file], _ = parse(script.__file__, script.__doc__, script.Config, own_flags)
    return configs


def test_tiny_cells_have_no_easing_and_the_published_curricula_unless_a_flag_says_so(capsys):
    configs = configs_left(capsys, "--quick")
    assert {config.easing for config in configs.values()} == {0}
    assert {file for file, config in configs.items() if config.warm_up != 0.6} == {"train_cot.py"}
    assert configs["train_icot.py"].reset == "stage"
    assert configs["train_codi.py"].thought_scale == configs["train_coconut.py"].thought_scale == 1
    coconut = configs["train_coconut.py"]
    assert coconut.published
    assert (coconut.stages, coconut.thoughts_per_step, coconut.step_tokens) == (1, 4, None)

    eased = configs_left(capsys, "--quick", "--easing", "0.7")
    assert {config.easing for config in eased.values()} == {0.7}
    assert not {config.out for config in eased.values()} & {config.out for config in configs.values()}


def test_the_papers_cells_keep_their_presets_schedule(capsys):
    words = {word for command in commands(capsys, "--preset", "paper") for word in command}
    assert not words & {"--easing", "--reset", "--curriculum"}


def test_a_run_of_format_1_is_resumed_with_its_own_schedule(no_curves):
    folder = Path(shutil.copytree(STORED / "format-1" / "coconut-unfinished", "run"))
    _, *flags = study_runs.command_for(folder, ["train_coconut.py"], study_plan.reported_schedule("Coconut"))
    lookup.script("train_coconut").main(flags)
    assert results_of(folder)["steps"] == 20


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
    assert is_png("runs/study/passes.png")


@pytest.mark.slow
def test_a_failed_run_is_explained_and_the_others_are_reported(capsys, two_cells):
    message = error_of(study.main, "--seeds", 1, "--workers", 2, *SHORT, "--thoughts", 2)  # CoT has no such flag
    assert "1 of 2 runs failed" in message
    assert "unrecognized arguments: --thoughts" in capsys.readouterr().out
    assert "| not run | 0.0" in REPORT.read_text("utf-8")


@pytest.mark.slow
def test_the_pictures_come_from_the_studys_own_runs(capsys):
    flags = [*QUICK, *SMALL, "--eval-limit", "40"]
    table_1 = ["--tables", "table", "--seeds", "1", *flags]
    before = commands(capsys, *table_1)
    pictured = [words for words in before if words[1] == "train_codi.py" and "codi-k-3-" in words[-1]]
    _, _, *own_flags = pictured[0]
    lookup.script("train_codi").main(own_flags)

    pictures.main(["--out", "images", *flags])
    assert capsys.readouterr().out.count("  done  ") == 1  # CODI's other run, which was not there yet
    assert len(commands(capsys, *table_1)) == len(before) - 2
    assert all(is_png(f"images/{name}.png") for name in pictures.PICTURES)


# ----------------------------------------------------------------------------------------------------------- the report


def test_zero_products_and_a_rising_curve_are_told_apart(no_curves):
    folder = train("no-cot", *SHORT, "--steps", 10)
    records = [
        {"answer": "[[0,0],[0,0]]", "prediction": "[[0,0],[0,0]]"},
        {"answer": "[[0,10],[0,0]]", "prediction": "[[0,0],[0,0]]"},
        {"answer": "[[1,0],[0,0]]", "prediction": "[[1,0],[0,0]]"},
    ]
    write_lines(folder / "predictions.jsonl", records)
    curve = {6: 0, 8: 90, 9: 40, 10: 47}
    write_lines(folder / "log.jsonl", [{"step": step, "valid": {"accuracy": score}} for step, score in curve.items()])

    found = study_scores.measure(folder)
    assert found["non_zero"] == 50
    assert found["rise"] == 7
    assert found["distinct_chains"] == 1  # No-CoT writes none
    assert json.loads((folder / "study.json").read_text()) == {"non_zero": 50}


def measured_run(name, accuracy, seconds, rise=0, **further):
    """A folder with all that the report reads."""
    folder = Path(name)
    results = {"accuracy": accuracy, "baseline": {"accuracy": 12}, "passes": 7, "train_seconds": seconds, "steps": 10}
    write_json(folder / "results.json", results)
    write_json(folder / "study.json", further)
    sampled = {"distinct_chains": 1, "distinct_answers": 2, "pass_at_n": 100, "majority": accuracy}
    write_json(folder / "study-samples.json", sampled)
    curve = [{"step": 9, "valid": {"accuracy": 0}}, {"step": 10, "valid": {"accuracy": rise}}]
    write_lines(folder / "log.jsonl", curve)
    return folder


def test_the_report_gives_means_marks_and_costs():
    def cell(method):
        return study_plan.Cell("table", "k=3, one chain", method, (), published="9.9")

    folders = {
        cell("CODI"): [measured_run("a", 50, 30, rise=2, teacher=99), Path("not-begun")],
        cell("CoT"): [measured_run("b", 90, 20, non_zero=80), measured_run("c", 100, 10, rise=1, non_zero=80)],
        cell("Soft"): [Path("not-begun")],
    }
    study_report.write(folders, Path("out"))
    lines = Path("out/study.md").read_text("utf-8").splitlines()
    assert "|  | Baseline | CoT | CODI | Soft |" in lines
    assert [line for line in lines if line.startswith("| k=3")] == [
        "| k=3, one chain | 12.0 | 95.0 ± 7.1 | 50.0 ↑ (teacher 99) [1/2] | not run |",
        "| k=3, one chain | 9.9 | 9.9 | 9.9 |",
        "| k=3, one chain | 80.0 ± 0.0 |  |  |",
        "| k=3, one chain | 1.0, 2.0; 100, 95 | 1.0, 2.0; 100, 50 |  |",
        "| k=3, one chain | 7; 10 s | 7; 30 s |  |",
    ]
    assert is_png("out/depth.png")
    assert not Path("out/passes.png").exists()  # it needs runs at k=4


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
    assert study.train_all({Path(str(i)): [] for i in range(6)}, study.Options(preset="paper")) == 0
    assert sorted(used) == ["2"] * 3 + ["5"] * 3
