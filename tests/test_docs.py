"""The docs' commands and examples do what their pages say, at a tiny size. Their flags and links are whole."""

import glob
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from conftest import (
    CPU,
    QUICK,
    ROOT,
    SHARED,
    needs_data,
    predictions_of,
    results_of,
    settings_of,
    steps_of,
    write_dialogues,
    write_sums,
)

import nanocot
from nanocot import eval as evaluation
from nanocot import lookup
from nanocot.model import PAUSE
from nanocot.rows import files
from nanocot.rows.values import same
from nanocot.runs.flags import Parser, add_flags
from nanocot.storage import read_json

README = ROOT / "README.md"
CHANGELOG = ROOT / "CHANGELOG.md"
DOCS = ROOT / "docs"
TUTORIAL = DOCS / "tutorial.md"
PYTHON = DOCS / "python.md"  # its commands need the files that it shows
TRAINING = DOCS / "training.md"
PAGES = [README, CHANGELOG, *sorted(DOCS.glob("*.md")), *sorted(ROOT.glob("assignments/**/*.md"))]

# These need a GPU, a server or the whole suite's time. The chain writer and the benchmark have tests of their own.
NOT_HERE = re.compile(r"--preset paper(?! --print)|-m pytest|write_chains|benchmark")
SHORT = [*QUICK, *CPU]
GENERATED = (None, "matmul", "hops", "reach", "reach-frontier")  # values of --data that get the tiny model
OWN_ROWS = 30  # in my_task.csv
RIGHT_ANSWERS = 12  # in answers.txt
NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "tests", "docs", "build", "*.egg-info")


def name_of(page):
    return str(page.relative_to(ROOT))


def commands(page):
    lines = re.findall(r"^    python (.+)", page.read_text("utf-8"), re.M)
    return [shlex.split(line, comments=True) for line in lines if not NOT_HERE.search(line)]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)


def pictures_of(page):
    return set(re.findall(r"images/([\w-]+\.png)", page.read_text("utf-8")))


def value_of(flag, words):
    return words[words.index(flag) + 1] if flag in words else None


def finished_runs():
    return {path.parent for path in Path().glob("runs/**/results.json")}


def product_of(question):
    factors = [json.loads(factor.partition("=")[2]) for factor in question.split()]
    return reduce(np.matmul, factors).tolist()


def lowest_end_of(question, moves):
    """Of all the walks through a graph. In HOPS there is one."""
    table, start = [json.loads(part.partition("=")[2]) for part in question.split()]
    nodes = [start]
    for _ in range(moves):
        nodes = np.array(table)[nodes].flatten()
    return min(nodes)


def output_of(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def blank_curves(monkeypatch):
    """Drawing them takes longer than a short run does, but tools/pictures.py needs the file."""
    monkeypatch.setattr(evaluation, "plot_curves", lambda log, metric, warm_up_steps, path: path.touch())


# --------------------------------------------------------------------------------------------------------- the commands


def check_scores(folder):
    """The results are those of the predictions beside them."""
    results = results_of(folder)
    records = predictions_of(folder)
    assert results["n"] == len(records) > 0
    if "rouge1" in results:
        assert results["baseline"]["name"] == "LEAD-3"
        assert results["baseline"]["rouge1"] > 0
    else:
        right = [record for record in records if same(record["prediction"], record["answer"])]
        assert results["accuracy"] == pytest.approx(100 * len(right) / len(records))


def check_run(folder, words):
    """That script made it, with those flags, and took every step."""
    config = read_json(folder / "config.json")
    assert config["script"] == Path(words[0]).stem

    neighbours = pairwise([*words, "--end"])
    last_value = {flag: value for flag, value in neighbours if flag.startswith("--")}
    for flag, value in last_value.items():
        stored = config["settings"][flag.removeprefix("--").replace("-", "_")]
        if value.startswith("--"):
            assert stored is True, flag
        elif isinstance(stored, str):
            assert Path(stored).name == Path(value).name, flag
        else:
            assert stored == float(value), flag

    steps = [line["step"] for line in steps_of(folder)]
    assert steps == list(range(1, config["settings"]["steps"] + 1))
    check_scores(folder)


class Reader:
    """Types a page's commands in this process, made short, and checks what each gives.

    A small model stands in for a pretrained one, and a few rows of ours for a data set's download.
    """

    def __init__(self, model, capsys):
        self.model = model
        self.capsys = capsys
        write_sums("sums.jsonl")
        write_dialogues("talks.json")
        rows = [f"{i}+1+1?,{i + 1},{i + 2}\n" for i in range(OWN_ROWS)]
        Path("my_task.csv").write_text("question,steps,answer\n" + "".join(rows))
        answers = [f"{i + 2}\n" if i < RIGHT_ANSWERS else "0\n" for i in range(OWN_ROWS)]
        Path("answers.txt").write_text("".join(answers))

    def follow(self, words):
        kind = Path(words[0]).stem.partition("_")[0]
        stand_ins = {"gsm8k": "sums.jsonl", "gsm8k-excerpt": "sums.jsonl", "samsum": "talks.json"}
        words = [stand_ins.get(word, word) for word in words if word != "--bertscore"]
        getattr(self, kind)(words)

    def run(self, words):
        """Gives what it printed."""
        self.capsys.readouterr()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", words)
            runpy.run_path(str(ROOT / words[0]), run_name="__main__")
        return self.capsys.readouterr().out

    def train(self, words):
        words = [*words, *SHORT]
        if "--model" in words or value_of("--data", words) not in GENERATED:
            words += ["--model", self.model, "--eval-limit", "2"]
        before = finished_runs()
        self.run(words)
        [folder] = finished_runs() - before
        check_run(folder, words)

    def data(self, words):
        printed = self.run(words)
        questions = re.findall(r'"question": "(.*)"', printed)
        answers = re.findall(r'"answer": "(.*)"', printed)
        assert len(questions) == 3
        k = int(value_of("--k", words))
        if words[0] == "data_graph.py":
            expected = [lowest_end_of(question, k) for question in questions]
        else:
            expected = [product_of(question) for question in questions]
            assert len(questions[0].split()) == k
        assert [json.loads(answer) for answer in answers] == expected

    def eval(self, words):
        before = finished_runs()
        printed = self.run(words)
        if "--out" in words:
            folder = Path(value_of("--out", words))
            check_scores(folder)
            assert results_of(folder)["n"] == OWN_ROWS
        else:
            assert finished_runs() == before
        if "--predictions" in words:
            assert results_of(folder)["accuracy"] == pytest.approx(100 * RIGHT_ANSWERS / OWN_ROWS)
        elif "--data" in words:
            assert f"{OWN_ROWS} test rows" in printed
        elif "--samples" in words:
            assert "pass_at_n" in printed
        else:
            assert f"accuracy  {results_of(words[1])['accuracy']:.2f}" in printed
            assert predictions_of(words[1])[0]["question"] in printed

    def probe(self, words):
        self.run([*words, "--rows", "8"])
        run = nanocot.load(words[1])
        found = read_json(Path(words[1], "probes", "probes.json"))
        assert found["positions"].count("z") == len(run.thoughts(found["question"]))
        assert found["interventions"]
        assert bool(found["collapse"]) == (run.script == "train_codi")
        assert bool(found["selectors"]) == (run.script == "train_soft")
        assert bool(found["frontier"]) == (run.script == "train_cot2")

    def ask(self, words):
        _, folder, question = words
        assert self.run(words).strip() == nanocot.load(folder).output(question)

    def compare(self, words):
        _, *folders, _, out = words
        assert self.run(words).startswith(Path(out, "compare.md").read_text("utf-8"))
        table = Path(out, "compare.md").read_text("utf-8").splitlines()[2:]
        for folder, line in zip(folders, table, strict=False):
            assert f"| {results_of(folder)['accuracy']:.1f} " in line

    def export(self, words):
        _, folder, out = words
        self.run(words)
        theirs = transformers.AutoModelForCausalLM.from_pretrained(out)
        ours = nanocot.load(folder, "cpu").solver.model
        tokens = [[5, 6, 7]]
        with torch.no_grad():
            logits = ours.logits(ours.read(tokens).last)
            torch.testing.assert_close(theirs(torch.tensor(tokens)).logits[:, -1], logits, atol=1e-4, rtol=0)

    def study(self, words):
        if "--print" in words:
            assert len(self.run(words).splitlines()) == 81
            return
        model = ["--model", self.model, "--eval-limit", "2"] if "--data" in words else []
        self.run([*words, "--seeds", "1", "--workers", "1", *SHORT, *model])
        folders = finished_runs()
        scripts = {read_json(folder / "config.json")["script"] for folder in folders}
        assert scripts >= set(lookup.files("train_*")) - {"train_cot2"}
        report = Path("runs/study/study.md").read_text("utf-8")
        has_ablations = "no alignment" in report
        assert has_ablations == (len(words) == 1)
        assert ("| my_task.csv |" in report) == ("--data" in words)

    def pictures(self, words):
        self.run([*words, *SHORT])
        drawn = {path.name for path in Path("runs/pictures").iterdir()}
        from_their_own_commands = pictures_of(README) | pictures_of(TUTORIAL)
        assert drawn >= {path.name for path in (DOCS / "images").iterdir()} - from_their_own_commands

    def make(self, words):
        _, name, folder, *_ = words
        self.run(words)
        handout = (ROOT / "assignments" / name / "handout.md").read_text("utf-8")
        assert Path(folder, "README.md").read_text("utf-8").splitlines()[0] == handout.splitlines()[0]

    def grade(self, words):
        """In a process, since it imports the modules of its own folder. Nothing is solved yet."""
        printed = output_of(sys.executable, *words)
        assert "is yours to write" in printed
        if "--gradescope" in words:
            assert read_json(Path(value_of("--gradescope", words)))["score"] == 0


def train_in_this_process(words, folder, one_thread, gpu=None):
    """For the study's many runs, which would each wait for Python to start."""
    script, *flags = words
    lookup.script(Path(script).stem).main(flags)
    return True


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page) and page != PYTHON], ids=name_of)
def test_a_pages_commands_give_what_it_says(page, small_gpt2, blank_curves, capsys, monkeypatch):
    if page.stem == "papers":
        monkeypatch.setattr("nanocot.tools.study_runs.train", train_in_this_process)
    reader = Reader(small_gpt2, capsys)
    for words in commands(page):
        reader.follow(words)


@pytest.mark.slow
def test_the_first_command_reaches_99_and_python_gets_the_right_answer_from_it():
    script, *flags = commands(README)[0]
    printed = output_of(sys.executable, ROOT / script, *flags)
    for words in "--preset paper", "supervised", "latent", "aligned", "most common answer":
        assert words in printed
    [folder] = finished_runs()
    results = results_of(folder)
    assert results["n"] == 1000
    assert results["accuracy"] >= 99
    assert results["baseline"]["accuracy"] < 20
    assert results["output_tokens"] == 5  # four numbers and <eos>: no chain
    assert results["warm_up_converged"]
    assert (folder / "curves.png").stat().st_size > 0

    output_of(sys.executable, ROOT / "eval.py", folder, "--out", "again", "--eval-batch", "37")
    assert Path("again/predictions.jsonl").read_text() == (folder / "predictions.jsonl").read_text()

    [example] = python_blocks(README)
    names = {}
    exec(example, names)
    assert json.loads(names["answer"]) == product_of(names["question"])
    assert names["thoughts"].shape == (4, 64)

    output_of(sys.executable, ROOT / "tools/probe.py", folder, "--rows", "200")
    found = json.loads((folder / "probes" / "probes.json").read_text())
    assert found["interventions"]["own"] > 95
    assert found["interventions"]["swapped"] < 40


def test_the_python_pages_example(no_curves, capsys, monkeypatch):
    short_train = partial(nanocot.train, steps=4, batch_size=4, eval_limit=4, evals=1, train_size=20)
    monkeypatch.setattr(nanocot, "train", short_train)
    example, *_ = python_blocks(PYTHON)  # test_notebook.py runs the second
    names = {}
    exec(example, names)

    run = names["run"]
    record = predictions_of(run.folder)[0]
    assert names["accuracy"] == results_of(run.folder)["accuracy"]
    assert run.ask(record["question"]).startswith(record["prediction"])
    assert isinstance(names["answer"], str)
    assert names["thoughts"].shape == (4, 64)
    assert "this model knows MATMUL" in capsys.readouterr().out.splitlines()[-1]


@needs_data
def test_the_data_pages_recipe_gives_the_excerpt():
    shutil.copytree(SHARED / "gsm8k_aug", "gsm8k-excerpt", copy_function=shutil.copyfile)
    os.chmod("gsm8k-excerpt", 0o755)
    [recipe] = python_blocks(DOCS / "data.md")
    exec(recipe, {})
    splits, _ = files.read_splits(Path("gsm8k-excerpt"))
    assert [len(rows) for rows in splits] == [10_432, 500, 1319]


def test_answers_compare_as_the_training_page_shows():
    text = TRAINING.read_text("utf-8")
    pairs = re.findall(r"`([^`]+)` ([=≠]) `([^`]+)`", text)
    assert {sign for _, sign, _ in pairs} == {"=", "≠"}
    for first, sign, second in pairs:
        assert same(first, second) == (sign == "="), (first, second)


# ---------------------------------------------------------------------------------------- a user's own script and data


def save_example_data():
    *_, data = python_blocks(PYTHON)
    Path("data_sums.py").write_text(data)


def check_sums(folder):
    for record in predictions_of(folder):
        assert int(record["answer"]) == sum(map(int, record["question"].split("+")))


def test_the_changelogs_script_trains_on_its_data(no_curves):
    script, data = [block for block in python_blocks(CHANGELOG) if "from nanocot import" in block]  # the new forms
    Path("train_pause.py").write_text(script)
    Path("data_sums.py").write_text(data)
    sizes = {"steps": 20, "batch_size": 8, "eval_limit": 4, "evals": 1, "width": 16, "heads": 2}
    run = nanocot.train("pause", data="sums", pauses=3, warm_up=0.25, **sizes)
    check_scores(run.folder)
    check_sums(run.folder)

    losses = [line["loss"] for line in steps_of(run.folder)]
    assert [sorted(loss) for loss in losses] == [["answer", "chain"]] * 5 + [["answer"]] * 15
    assert losses[-1]["answer"] < losses[0]["answer"]

    solver = run.solver
    state = solver.reason(solver.model, [[2]], run.config)
    assert state.tokens == [[2, *[PAUSE] * 3, solver.model.sep]]


def test_the_example_data_has_two_names_and_its_own_tokens():
    save_example_data()
    assert {"sums", "sums-large"} <= lookup.data_sets().keys()
    tokenizer = nanocot.make_tokenizer(nanocot.Settings(data="sums-large", model="tiny"))
    assert len(tokenizer.encode("39+39+39=117\n")) == 7
    assert tokenizer.decode(tokenizer.encode(" 117")) == "117"
    with pytest.raises(nanocot.InputError):
        tokenizer.encode("118")


def copy_source(target):
    def left_out(folder, names):
        own_runs = {"runs"} if Path(folder) == ROOT else set()
        return NOT_SOURCE(folder, names) | own_runs

    shutil.copytree(ROOT, target, ignore=left_out, dirs_exist_ok=True)


def in_a_clone():
    """Gives the function that runs a command of the docs there."""
    copy_source(".")
    environment = os.environ | {"PYTHONPATH": ""}
    return partial(output_of, sys.executable, env=environment)


def installed():
    """The same for the package, which borrows this environment's dependencies."""
    copy_source("source")
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    output_of(sys.executable, "-m", "pip", "install", *offline, "--target", "site", "./source")
    shutil.rmtree("source")
    environment = os.environ | {"PYTHONPATH": str(Path("site").resolve())}
    return partial(output_of, shutil.which("nanocot", path="site/bin"), env=environment)


@pytest.mark.slow
@pytest.mark.parametrize("set_up", [in_a_clone, installed])
def test_the_python_pages_data_set_to_the_letter(set_up):
    run = set_up()
    save_example_data()
    _, show_rows, train_on_sums = commands(PYTHON)
    assert run(*show_rows).count('"question"') == 3
    run(*train_on_sums, *SHORT)
    folder = Path("runs/codi-sums-1")
    check_run(folder, [*train_on_sums, *SHORT])
    check_sums(folder)
    assert settings_of(folder)["thoughts"] == 4  # the data file's default


@pytest.mark.slow
def test_the_python_pages_new_method_with_short_runs_outside_the_checkout():
    run = installed()
    *_, script, experiment, _ = python_blocks(PYTHON)
    Path("train_guided.py").write_text(script)
    short = "steps=6, batch_size=8, eval_limit=8, evals=1, train_size=200"
    Path("experiment.py").write_text(experiment.replace("steps=1200", short))
    words, *_ = commands(PYTHON)
    output_of(sys.executable, *words, env=run.keywords["env"])
    assert len(finished_runs()) == 12
    assert steps_of("runs/guided/0")[-1]["loss"].keys() == {"thoughts", "answer"}

    compare, *questions = [line.split() for line in re.findall(r"^    nanocot (.+)", PYTHON.read_text(), re.M)]
    run(*[found for word in compare for found in sorted(glob.glob(word)) or [word]])
    table = [line for line in Path("comparison/compare.md").read_text("utf-8").splitlines() if line.startswith("|")]
    for line, name in zip(table[2:], ["codi", "guided", "codi-pause", "guided-pause"], strict=True):
        assert f"{np.mean([results_of(f'runs/{name}/{seed}')['accuracy'] for seed in range(3)]):.1f} ±" in line
    for words in questions:
        assert "accuracy" in run(*words)
    run("probe", "runs/guided/0", "--rows", "8")
    assert read_json(Path("runs/guided/0/probes/probes.json"))["positions"].count("z") == 3


# ------------------------------------------------------------------------------------------------------ flags and links


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))


def flags_of(script, capsys):
    """Those in the usage line that its parser prints."""
    with pytest.raises(SystemExit):
        script.main(["--help"])
    usage, _, _ = capsys.readouterr().out.partition("\n\n")
    return flags_in(usage)


def flags_in_tables(*headings):
    text = TRAINING.read_text("utf-8")
    sections = dict(section.split("\n", 1) for section in text.split("\n## "))
    rows = [line for heading in headings for line in sections[heading].splitlines() if line.startswith("|")]
    cells = [cell for row in rows for cell in row.split("|") if cell.strip().startswith("`--")]
    return flags_in(" ".join(cells))


def test_the_training_page_has_the_training_scripts_flags_and_no_others(capsys):
    by_script = [flags_of(lookup.script(name), capsys) for name in lookup.files("train_*")]
    assert flags_in_tables("All training scripts") == set.intersection(*by_script)
    assert flags_in_tables("All training scripts", "Each script's own") == set.union(*by_script)


def test_the_training_page_has_evals_flags_and_no_others(capsys):
    assert flags_in_tables("eval.py") == flags_of(evaluation, capsys)


@pytest.mark.parametrize("page", [page for page in PAGES if page != PYTHON], ids=name_of)
def test_a_pages_training_commands_have_their_scripts_flags(page):
    for file, *flags in commands(page):
        if file.startswith("train_"):
            add_flags(Parser(None), lookup.script(Path(file).stem).Config).parse_args(flags)


def test_the_data_pages_graphs_have_the_right_answers(capsys):
    reader = Reader(None, capsys)
    for words in commands(DOCS / "data.md"):
        reader.follow([*words, "--train-size", "10"])


def test_the_tutorial_quotes_the_scripts_as_they_are():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("*.py"))
    lines = [line.strip() for block in python_blocks(TUTORIAL) for line in block.splitlines()]
    assert lines
    assert [line for line in lines if line not in source] == []


def test_each_of_the_tutorials_pictures_is_named_after_one_of_its_runs():
    folders = {value_of("--out", words) for words in commands(TUTORIAL)}
    pictured = {f"runs/{name.rpartition('-')[0]}" for name in pictures_of(TUTORIAL)}
    assert pictured
    assert pictured <= folders


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    is_handed_out_beside_the_primer = page.name == "handout.md"
    folder = ROOT / "assignments" if is_handed_out_beside_the_primer else page.parent
    for link in re.findall(r"\]\(([^)\s]+)\)", prose_of(page)):
        target, _, anchor = link.partition("#")
        path = folder / target if target else page
        assert path.exists(), link
        if anchor:
            assert anchor in anchors_of(path), link


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\| \[.*?\]\(docs/(.*?)\)", prose_of(README)))
    assert listed == {page.name for page in DOCS.glob("*.md")}
