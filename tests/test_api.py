"""nanocot from Python."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from conftest import CPU, ROOT, SMALL, STORED, log_of, predictions_of, results_of, train, watching
from oracle import ROWS, Oracle, write_rows
from torch.testing import assert_close

import nanocot
from nanocot import InputError
from nanocot import eval as evaluation
from nanocot.runs.folder import chosen_weights

pytestmark = pytest.mark.usefixtures("no_curves")

TINY = {"model": "tiny", "bytes": True, "layers": 1, "width": 16, "heads": 2, "device": "cpu"}
BRIEF = TINY | {"steps": 3, "evals": 1, "train_size": 20, "eval_limit": 2, "batch_size": 4}
MATRICES = "A=[[1,0],[-1,1]] B=[[0,1],[1,1]] C=[[1,1],[0,-1]] D=[[1,0],[0,1]]"


@pytest.fixture
def stored():
    """A finished CODI run on MATMUL with four factors."""
    return shutil.copytree(STORED / "format-1" / "codi", Path("stored"))


def test_train_is_the_script_and_gives_the_loaded_run():
    run = nanocot.train("coconut", **BRIEF, k=4, no_reset=True, pause=False, dropout=None, out=Path("python"))
    flags = [*SMALL, *CPU, "--steps", 3, "--evals", 1, "--train-size", 20, "--eval-limit", 2, "--batch-size", 4]
    train("coconut", *flags, "--k", 4, "--no-reset", out="script")
    assert log_of("python") == log_of("script")
    assert run.folder == Path("python")
    assert run.script == "train_coconut"
    assert run.config.k == 4
    assert run.results == results_of("python")
    for record in predictions_of("script"):
        assert run.output(record["question"]) == record["output"]


def test_train_resumes():
    shutil.copytree(STORED / "format-1" / "soft-unfinished", "run")
    assert nanocot.train("soft", out="run", resume=True).results["steps"] == 20


def test_ask_gives_the_answer_and_output_the_chain_too():
    settings = TINY | {"width": 32, "steps": 100, "evals": 1, "lr": 0.01}
    by_heart = nanocot.train("cot", data=write_rows(), **settings)
    assert [by_heart.ask(row.question) for row in ROWS] == [row.answer for row in ROWS]
    assert by_heart.output("What is 2*3+4?") == "2*3=6\n6+4=10\n#### 10"
    assert by_heart.ask("  Half of 50?\n") == "25"


def test_a_loaded_run_answers_as_it_did_on_its_test_rows(stored):
    random_state = torch.get_rng_state()
    run = nanocot.load(str(stored), device="cpu")
    for record in predictions_of(stored):
        assert run.ask(record["question"]) == record["prediction"]
    assert torch.equal(torch.get_rng_state(), random_state)


# --------------------------------------------------------------------------------------------------------- thoughts

# The inputs that each method gives itself for a question's tokens, of which the last six are thoughts.
THINKING = {
    "coconut": ({"stages": 2, "thoughts_per_step": 3}, lambda oracle, tokens: oracle.think(tokens, 6)),
    "codi": ({"thoughts": 6}, lambda oracle, tokens: oracle.think(tokens, 6, oracle.project)),
    "soft": ({"rounds": 2, "slots": 3, "selector": 1}, lambda oracle, tokens: oracle.think_softly(tokens, 1)[0]),
}


@pytest.mark.parametrize("method", THINKING)
@pytest.mark.parametrize("model", ["tiny", "pretrained"])
def test_thoughts_are_the_vectors_that_the_method_feeds_back(method, model, small_gpt2):
    own_settings, think = THINKING[method]
    settings = BRIEF | own_settings | {"chains": "all", "warm_up": 0, "dropout": 0.1, "lr": 0.02}
    if model == "pretrained":
        settings["model"] = small_gpt2
    run = nanocot.train(method, data=write_rows(), **settings)
    oracle = Oracle(run.folder, chosen_weights(run.folder))
    expected = think(oracle, oracle.words.encode("What is 9?\n"))[-6:]

    thoughts = run.thoughts("What is 9?")
    assert_close(thoughts, expected, atol=1e-4, rtol=1e-4)
    assert not thoughts.requires_grad
    assert torch.equal(run.thoughts("What is 9?"), thoughts)


@pytest.mark.parametrize("name", ["cot", "no-cot", "icot", "distill"])
def test_a_method_without_thoughts_gives_none(name):
    shutil.copytree(STORED / "format-1" / name, "run")
    assert nanocot.load("run").thoughts(MATRICES).shape == (0, 8)


@pytest.mark.parametrize("method", ["coconut", "codi"])
def test_a_pause_is_no_thought(method):
    run = nanocot.train(method, **BRIEF, k=4, pause=True)
    assert run.thoughts(MATRICES).shape == (0, 16)


# -------------------------------------------------------------------------------------------------------- bad input


def test_input_errors_are_value_errors():
    assert issubclass(InputError, ValueError)


@pytest.mark.parametrize(
    "method, settings, message",
    [
        ("cody", {}, "train_codi"),
        ("../train_codi", {}, "not one of the training scripts"),
        ("codi", {"thougts": 3}, "no setting called thougts"),
        ("cot", {"thoughts": 3}, "no setting called thoughts"),
        ("codi", {"help": True}, "no setting called help"),
        ("codi", {"steps": 0}, "at least 1"),
        ("codi", {"steps": 2.5}, "--steps"),
        ("codi", {"steps": True}, "--steps"),
        ("codi", {"lr": float("nan")}, "--lr"),
        ("codi", {"pause": "no"}, "--pause"),
        ("codi", {"align": "l3"}, "invalid choice"),
        ("codi", {"data": "nothing"}, "not a file"),
        ("codi", {"steps": 5, "epochs": 1}, "either"),
        ("codi", {"resume": True}, "needs --out"),
        ("codi", {"device": "abacus", "train_size": 10}, "not available"),
        ("codi", {"model": "./nowhere", "train_size": 10}, "cannot load"),
    ],
)
def test_bad_settings_raise_and_leave_nothing(method, settings, message):
    with pytest.raises(InputError, match=message):
        nanocot.train(method, **settings)
    assert not Path("runs").exists()


def test_a_folder_that_cannot_be_used_raises(stored):
    with pytest.raises(InputError, match="in use"):
        nanocot.train("codi", **BRIEF, out=stored)
    with pytest.raises((InputError, OSError), match="config.json"):
        nanocot.train("codi", **BRIEF, out=stored / "config.json")


def test_an_interrupted_training_raises_and_does_not_exit():
    def interrupt(step):
        raise KeyboardInterrupt

    with watching("cot", at_step=interrupt), pytest.raises(KeyboardInterrupt):
        nanocot.train("cot", **BRIEF)


def test_only_a_run_with_chosen_weights_loads(stored):
    shutil.copytree(STORED / "format-1" / "icot-unfinished", "unfinished")
    with pytest.raises(InputError, match="not a run folder"):
        nanocot.load("nowhere")
    with pytest.raises(InputError, match="resume"):
        nanocot.load("unfinished")
    with pytest.raises(InputError, match="not available"):
        nanocot.load(stored, device="abacus")


@pytest.mark.parametrize(
    "config, message",
    [
        ("{", "is damaged"),
        ("[1, 2]", "is damaged"),
        ('{"model_type": "gpt2"}', "not a run folder"),
        ('{"format": "pt"}', "not a run folder"),
        ('{"format": 999}', "update"),
    ],
)
def test_another_programs_config_is_refused(stored, config, message):
    (stored / "config.json").write_text(config)
    with pytest.raises(InputError, match=message):
        nanocot.load(stored)


@pytest.mark.parametrize("call", ["ask", "output", "thoughts"])
@pytest.mark.parametrize(
    "question, message",
    [
        pytest.param(" \n", "empty", id="empty"),
        pytest.param(None, "text", id="none"),
        pytest.param([MATRICES], "text", id="list"),
        pytest.param("What is 2+2?", "this model knows", id="unknown words"),
        pytest.param(" ".join([MATRICES] * 10), "context", id="too long"),
        pytest.param("\ud83d", None, id="half a character"),
    ],
)
def test_a_bad_question_raises(stored, call, question, message):
    with pytest.raises(ValueError, match=message):
        getattr(nanocot.load(stored), call)(question)


@pytest.mark.parametrize("name", ["other/train_x", "./other/train_x", "{here}/other/train_x", "other.train_x", "x"])
def test_a_run_folders_script_is_a_name_and_never_a_path(stored, name, tmp_path):
    Path("other").mkdir()
    for path in "other/train_x.py", "x.py", stored / "train_x.py":
        Path(path).write_text("open('ran', 'w').close()")
    config = json.loads((stored / "config.json").read_text())
    config["script"] = name.format(here=tmp_path)
    (stored / "config.json").write_text(json.dumps(config))

    with pytest.raises(InputError, match="not one of the training scripts"):
        nanocot.load(stored)
    with pytest.raises(SystemExit, match="not one of the training scripts"):
        evaluation.main([str(stored)])
    assert not Path("ran").exists()


def test_a_users_script_is_found_by_name_and_never_stands_in_for_the_projects(stored):
    shutil.copy(ROOT / "train_cot.py", "train_mine.py")
    assert nanocot.train("mine", **BRIEF, out="run").script == "train_mine"
    Path("train_mine.py").unlink()
    with pytest.raises(InputError, match="train_mine.py is not one of"):
        nanocot.load("run")

    Path("train_codi.py").write_text("raise RuntimeError('this is not the script that made the run')")
    assert len(nanocot.load(stored).thoughts(MATRICES)) == 9
