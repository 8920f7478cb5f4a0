"""Run folders that a released version wrote. Each was stopped at step 10 of 20 once, and once left to finish."""

import shutil

import pytest
from conftest import CPU, SCRIPTS, STORED, log_of, predictions_of, results_of, settings_of

from nanocot import eval as evaluation

FORMAT_1 = STORED / "format-1"
METHODS = ["cot", "no-cot", "icot", "distill", "coconut", "codi", "soft"]
SCRIPT_OF = {method: SCRIPTS[method] for method in METHODS} | {"own-file": SCRIPTS["cot"]}
TIMES = ["latency_ms", "rows_per_second"]
OTHER_CPU = 2e-3  # how far rounding may take a loss in ten steps. Other rows take it ten times as far


def assert_same_predictions(folder, stored):
    for record, old in zip(predictions_of(folder), predictions_of(stored), strict=True):
        assert {name: record[name] for name in old} == old


@pytest.mark.parametrize("name", [*SCRIPT_OF, "codi-without-teacher-weight"])
def test_a_finished_run_scores_as_it_did(name):
    shutil.copytree(FORMAT_1 / name, "run")
    evaluation.main(["run", "--out", "again", *CPU])
    assert_same_predictions("again", FORMAT_1 / name)

    results = results_of("again")
    stored = results_of(FORMAT_1 / name)
    assert results["baseline"].items() >= stored.pop("baseline").items()
    for key in stored.keys() - TIMES:
        assert results[key] == pytest.approx(stored[key]), key


@pytest.mark.usefixtures("no_curves")
@pytest.mark.parametrize("name", SCRIPT_OF)
def test_an_unfinished_run_resumes_on_its_old_rows(name):
    twin = FORMAT_1 / name
    shutil.copytree(FORMAT_1 / f"{name}-unfinished", "run")
    shutil.copy(FORMAT_1 / "sums.csv", ".")
    assert log_of("run")[-1]["step"] == 10
    SCRIPT_OF[name].main(["--out", "run", "--resume"])
    assert settings_of("run")["easing"] == 0
    assert settings_of("run").get("curriculum") != "fine"

    for line, old in zip(log_of("run"), log_of(twin), strict=True):
        assert line["step"] == old["step"]
        if "valid" in old:
            assert line["valid"]["loss"] == pytest.approx(old["valid"]["loss"], rel=OTHER_CPU)
        else:
            assert line["stage"] == old["stage"]
            assert line["loss"] == pytest.approx(old["loss"], rel=OTHER_CPU)
    for key in "n", "steps", "warm_up_steps", "chosen_step":
        assert results_of("run")[key] == results_of(twin)[key]
    questions = [record["question"] for record in predictions_of("run")]
    assert questions == [record["question"] for record in predictions_of(twin)]
