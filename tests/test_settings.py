"""Where a setting's value comes from, and the flags that the first release documented."""

import ast
import math
from dataclasses import asdict
from pathlib import Path

import pytest
from conftest import QUICK, ROOT, SCRIPTS, SMALL, STORED, results_of, settings_of, steps_of, train, write_sums

import nanocot
from nanocot import DataSettings, data_matmul, lookup, parse

pytestmark = pytest.mark.usefixtures("no_curves")


def config_of(script, *flags):
    config, _ = parse(script.__file__, script.__doc__, script.Config, [str(flag) for flag in flags])
    return config


def matmul_defaults():
    return data_matmul.load(DataSettings(train_size=1)).defaults


def edited_copy(method, *fields):
    """train_mine.py: a copy of a script whose Config has `fields` in place of its own lines for them."""
    tree = ast.parse((ROOT / f"train_{method}.py").read_bytes())
    config = next(node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == "Config")
    new_lines = ast.parse("\n".join(fields)).body
    names = {line.target.id for line in new_lines}
    config.body = [line for line in config.body if not (isinstance(line, ast.AnnAssign) and line.target.id in names)]
    config.body += new_lines
    Path("train_mine.py").write_text(ast.unparse(tree), "utf-8")
    return lookup.script("train_mine")


def write_data_file(defaults, preset):
    Path("data_mine.py").write_text(f"""
from nanocot import Example, Task

def load(config):
    rows = [Example(f"{{i}}+1", [["so"]], str(i + 1)) for i in range(12)]
    preset = {preset!r} if config.preset else {{}}
    return Task(rows[:8], rows[8:10], rows[10:], defaults={{"model": "tiny"}} | {defaults!r}, preset=preset)
""")
    return ["--data", "mine"]


# ------------------------------------------------------------------------------------------------ editing a default


def test_edited_defaults_reach_the_run_also_over_the_datas():
    script = edited_copy("codi", "thoughts: int = 2", "weight: float = 0.0", "warm_up: float = 0.0", "steps: int = 3")
    script.main([*SMALL, "--train-size", "20", "--eval-limit", "2", "--out", "run"])
    assert [line["loss"]["align"] for line in steps_of("run")] == [0, 0, 0]
    assert len(nanocot.load("run").thoughts("A=[[1,0],[0,1]] B=[[1,0],[0,1]] C=[[1,0],[0,1]]")) == 2


@pytest.mark.parametrize(
    "method, name, value",
    [
        ("cot", "no_cot", True),
        ("cot", "k", 5),
        ("cot", "max_entry", 2),
        ("icot", "smoothing", 1.5),
        ("distill", "lr", 0.5),
        ("coconut", "stages", 7),
        ("coconut", "thoughts_per_step", 1),
        ("soft", "slots", 9),
    ],
)
def test_any_scripts_default_can_be_edited(method, name, value):
    script = edited_copy(method, f"{name}: {type(value).__name__} = {value}")
    assert getattr(config_of(script, "--train-size", 10), name) == value


def test_an_edited_default_for_the_data_chooses_the_rows():
    script = edited_copy("cot", "k: int = 5", "train_size: int = 7")
    _, task = parse(script.__file__, script.__doc__, script.Config, [])
    assert len(task.train) == 7
    assert len(task.train[0].question.split()) == 5


def test_a_switch_whose_default_is_on_can_be_switched_off():
    script = edited_copy("codi", "pause: bool = True")
    assert config_of(script, "--train-size", 10, "--no-pause").pause is False


def test_defaults_left_to_the_data_or_the_model_can_be_edited_too(small_gpt2):
    script = edited_copy("codi", "thoughts: int = from_data(otherwise=9)", "clip: float = by_model(0.3, 0.1)")
    on_matmul = config_of(script, "--train-size", 10)
    assert (on_matmul.thoughts, on_matmul.clip) == (matmul_defaults()["thoughts"], 0.3)
    on_text = config_of(script, "--data", write_sums("sums.jsonl"), "--model", small_gpt2)
    assert (on_text.thoughts, on_text.clip) == (9, 0.1)


# ------------------------------------------------------------------------------------------------------- precedence

SOURCES = ["flag", "preset", "script", "data", "settings.py"]  # the first that has an opinion wins


@pytest.mark.parametrize("winner", SOURCES)
@pytest.mark.parametrize("model", ["tiny", "pretrained"])
def test_the_order_of_precedence(winner, model, small_gpt2):
    batch_sizes = {"flag": 1, "preset": 2, "script": 3, "data": 4, "settings.py": 64 if model == "tiny" else 16}
    present = SOURCES[SOURCES.index(winner) :]
    opinions = {source: {"batch_size": batch_sizes[source]} if source in present else {} for source in SOURCES}

    script = edited_copy("cot", *[f"{name}: int = {value}" for name, value in opinions["script"].items()])
    flags = [*write_data_file(opinions["data"], opinions["preset"]), "--preset", "paper"]
    if opinions["flag"]:
        flags += ["--batch-size", batch_sizes["flag"]]
    if model == "pretrained":
        flags += ["--model", small_gpt2]
    assert config_of(script, *flags).batch_size == batch_sizes[winner]


@pytest.mark.parametrize(
    "flags, preset, script_field, defaults",
    [
        pytest.param(["--epochs", 2], {"steps": 3}, "", {}, id="a flag's epochs over the preset's steps"),
        pytest.param(["--steps", 2], {"epochs": 3}, "", {}, id="a flag's steps over the preset's epochs"),
        pytest.param([], {"epochs": 2}, "steps: int = 3", {}, id="the preset's epochs over the script's steps"),
        pytest.param([], {"steps": 2}, "epochs: int = 3", {}, id="the preset's steps over the script's epochs"),
        pytest.param([], {}, "epochs: int = 2", {"steps": 3}, id="the script's epochs over the data's steps"),
        pytest.param([], {}, "steps: int = 2", {"epochs": 3}, id="the script's steps over the data's epochs"),
        pytest.param([], {}, "", {"epochs": 2}, id="the data's epochs over the usual steps"),
    ],
)
def test_steps_and_epochs_are_one_setting(flags, preset, script_field, defaults):
    """An epoch of these rows is one step, and whoever has to win asks for two."""
    script = edited_copy("cot", script_field)
    config = config_of(script, *write_data_file(defaults, preset), "--preset", "paper", *flags)
    assert (config.steps or config.epochs) == 2


@pytest.mark.parametrize(
    "method, flags, expected",
    [
        ("codi", "", {"lr": 3e-3, "epochs": 40, "weight": 1, "align": "codi", "thoughts": 6, "clip": 2}),
        ("codi", "--model meta-llama/Llama-3.2-1B-Instruct", {"lr": 8e-4, "epochs": 10, "weight": 20}),
        ("distill", "--model meta-llama/Llama-3.2-1B-Instruct", {"lr": 8e-4, "weight": 1, "align": "l2"}),
        ("coconut", "--k 5", {"stages": 3, "thoughts_per_step": 2, "epochs": 15, "final_share": 0.2}),
        ("coconut", "--k 3 --lora-rank 0", {"lr": 1e-4, "stages": 1, "epochs": 9, "final_share": 1 / 3}),
    ],
)
def test_the_papers_preset_gives_each_method_and_model_its_authors_values(method, flags, expected):
    script = SCRIPTS[method]
    words = ["--preset", "paper", "--train-size", "10", *flags.split()]
    config, _ = parse(script.__file__, None, script.Config, words)
    assert vars(config).items() >= expected.items()


def test_flags_win_over_the_papers_preset(small_gpt2):
    folder = train("codi", "--preset", "paper", "--model", small_gpt2, *QUICK, "--lora-rank", 2, "--eval-limit", 1)
    expected = {"lora_rank": 2, "lora_dropout": 0.1, "max_entry": 9, "steps": 6, "thoughts": 6}
    assert settings_of(folder).items() >= expected.items()


@pytest.mark.parametrize("flags", [["--preset", "paper"], ["--preset", "paper", "--model", "tiny"], ["--model", "a/b"]])
def test_the_papers_preset_and_a_pretrained_model_have_the_published_curricula_and_no_easing(flags):
    flags = [*flags, "--k", 4, "--train-size", 10]
    coconut = config_of(SCRIPTS["coconut"], *flags)
    assert coconut.published
    assert coconut.step_tokens is None
    assert coconut.stages == 2  # one for each step
    assert coconut.easing == 0
    assert config_of(SCRIPTS["icot"], *flags).reset == "stage"


@pytest.mark.parametrize("data", ["matmul", "hops", "reach", "reach-frontier"])
@pytest.mark.parametrize("step_tokens", [1, 2])
def test_the_fine_curriculum_has_just_enough_stages_for_the_whole_chain(data, step_tokens):
    script = SCRIPTS["coconut"]
    flags = ["--data", data, "--k", "4", "--train-size", "1", "--step-tokens", str(step_tokens)]
    config, task = parse(script.__file__, script.__doc__, script.Config, flags)
    tokens = nanocot.make_tokenizer(config).encode("\n".join(task.train[0].chains[0]))
    assert not config.published
    assert config.thoughts_per_step == step_tokens
    assert config.stages == math.ceil(len(tokens) / step_tokens)


# ------------------------------------------------------------------------------------------------- the released flags

# Each with its default on tiny MATMUL, and another value that it takes.
# Of these, MATMUL's own number holds, if it has one.
TUNED = {"steps", "easing", "lr", "muon_lr", "warm_up", "thoughts"}
SHARED_FLAGS = {
    "--data": ("matmul", "matmul"),
    "--preset": (None, "paper"),
    "--k": (3, 4),
    "--n": (2, 3),
    "--max-entry": (1, 2),
    "--nodes": (None, 9),
    "--model": ("tiny", "someone/model"),
    "--layers": (2, 3),
    "--width": (64, 48),
    "--heads": (8, 4),
    "--context": (1024, 99),
    "--chains": ("1", "all"),
    "--steps": (1500, 7),
    "--epochs": (None, 1.5),
    "--batch-size": (64, 5),
    "--micro-batch": (64, 2),
    "--lr": (3e-3, 0.1),
    "--muon-lr": (0.01, 0),
    "--weight-decay": (0, 0.1),
    "--clip": (1, 2.5),
    "--warm-up": (0.6, 0.1),
    "--easing": (0, 0.1),
    "--seed": (0, 7),
    "--lora-rank": (16, 2),
    "--lora-alpha": (32, 8),
    "--lora-dropout": (0, 0.2),
    "--dropout": (None, 0.3),
    "--precision": ("float32", "bfloat16"),
    "--device": ("auto", "cpu"),
    "--evals": (10, 3),
    "--eval-limit": (None, 9),
    "--valid-limit": (None, 8),
    "--eval-batch": (500, 6),
    "--train-size": (None, 11),
    "--init-from": (None, str(STORED / "format-1" / "codi")),
    "--out": (None, "new-run"),
    "--resume": (False, True),
}
SWITCH = (False, True)
TAUGHT_FLAGS = {"--weight": (1, 20), "--teacher-weight": (1, 0.5), "--align": ("l2", "l2-layers")}
OWN_FLAGS = {
    "cot": {"--no-cot": SWITCH, "--warm-up": (0, 0.1)},
    "icot": {
        "--no-curriculum": SWITCH,
        "--final-share": (0.3, 0.5),
        "--remove-per-epoch": (None, 8),
        "--smoothing": (4, 0),
        "--reset": ("never", "epoch"),
    },
    "distill": TAUGHT_FLAGS,
    "coconut": {
        "--pause": SWITCH,
        "--no-curriculum": SWITCH,
        "--final-share": (0.3, 0.5),
        "--curriculum": ("fine", "published"),
        "--stages": (5, 2),
        "--thoughts-per-step": (1, 3),
        "--step-tokens": (1, 2),
        "--no-reset": SWITCH,
    },
    "codi": TAUGHT_FLAGS | {"--thoughts": (4, 0), "--pause": SWITCH},
    "soft": {
        "--rounds": (1, 4),
        "--slots": (5, 7),
        "--selector": (0, 3),
        "--final-share": (0.3, 0.5),
        "--argmax": SWITCH,
    },
    "cot2": {
        "--places": (5, 7),
        "--final-share": (0.3, 0.5),
        "--argmax": SWITCH,
        "--pause": SWITCH,
        "--chains": ("all", "1"),
        "--warm-up": (0, 0.1),
    },
}


def name_of(flag):
    return flag.removeprefix("--").replace("-", "_")


class Started(Exception):
    pass


@pytest.mark.parametrize("method", OWN_FLAGS)
def test_the_released_defaults_on_tiny_matmul(method, monkeypatch):
    def stop(*_):
        raise Started

    monkeypatch.setattr(nanocot.Run, "steps", stop)
    with pytest.raises(Started):
        SCRIPTS[method].main([])
    used = settings_of(f"runs/{method}-matmul-1")
    expected = {name_of(flag): default for flag, (default, _) in (SHARED_FLAGS | OWN_FLAGS[method]).items()}
    tuned = TUNED & expected.keys()
    if "--warm-up" in OWN_FLAGS[method]:  # the script's default wins over the data's
        tuned.remove("warm_up")
    expected |= {name: value for name, value in matmul_defaults().items() if name in tuned}
    expected["heads"] = 4
    if method == "coconut":
        expected["final_share"] = 0.1
    if method == "icot":
        expected |= {"steps": 1500, "easing": 0.12, "smoothing": 1.0}
    if method == "distill":
        expected |= {"steps": 1500, "easing": 0.7}
    assert {name: used[name] for name in expected} == expected


@pytest.mark.parametrize("method", OWN_FLAGS)
@pytest.mark.parametrize("without", ["--steps", "--epochs"])
def test_the_released_flags_are_taken(method, without):
    values = {flag: other for flag, (_, other) in (SHARED_FLAGS | OWN_FLAGS[method]).items()}
    del values[without]
    del values["--resume"]  # it needs a run; test_loops.py gives it to every script
    words = []
    for flag, value in values.items():
        words += [flag] if value is True else [flag, value]
    used = asdict(config_of(SCRIPTS[method], *words))
    assert {flag: used[name_of(flag)] for flag in values} == values


@pytest.mark.parametrize("method", OWN_FLAGS)
def test_help_lists_every_flag(method, capsys):
    with pytest.raises(SystemExit) as stop:
        SCRIPTS[method].main(["--help"])
    assert stop.value.code == 0
    assert set(capsys.readouterr().out.split()) >= {*SHARED_FLAGS, *OWN_FLAGS[method]}


def test_the_released_defaults_with_a_pretrained_model(small_gpt2):
    flags = ["--data", write_sums("sums.jsonl"), "--model", small_gpt2, "--device", "cpu", "--train-size", 17]
    folder = train("codi", *flags)
    expected = {
        "epochs": 1,
        "batch_size": 16,
        "micro_batch": 16,
        "lr": 3e-4,
        "muon_lr": 0,
        "warm_up": 0,
        "evals": 4,
        "eval_batch": 64,
        "valid_limit": 200,
        "thoughts": 6,
    }
    assert settings_of(folder).items() >= expected.items()
    assert results_of(folder)["steps"] == 2
