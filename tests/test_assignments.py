"""Each assignment's folder: it holds no answer and scores nothing, and a solution scores all, on Gradescope too."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import CPU, QUICK, ROOT, error_of
from test_assignments_checks import ASSIGNMENTS, FULL_MARKS, expected_of

from nanocot import lookup
from nanocot.assignments import blanking, make
from nanocot.runs.flags import Parser, add_flags

# ------------------------------------------------------------------------------------------------- what a folder holds


def texts_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in files}


def unsolved_texts(name, folder):
    """The student's folder, but for expected.json."""
    folder.mkdir()
    make.copy_files(ASSIGNMENTS[name], folder)
    make.remove_answers(ASSIGNMENTS[name], folder)
    return texts_in(folder)


def is_telling(line):
    """A short line or a signature may be anywhere by chance, and the handouts point to how CoT calls its two terms."""
    calls_a_term = "chain_loss(" in line or "answer_loss(" in line
    return len(line) > 30 and not line.startswith("def ") and not calls_a_term


def commands_in(text):
    """Each as the script and its flags."""
    return [shlex.split(line) for line in re.findall(r"^    python (.+)$", text, re.MULTILINE)]


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_a_folder_holds_no_answer(name, tmp_path):
    texts = unsolved_texts(name, tmp_path / "homework")
    everything = "".join(texts.values())
    for file in ASSIGNMENTS[name].blanks:
        kept = texts[file].splitlines()
        removed = [line.strip() for line in (ROOT / file).read_text("utf-8").splitlines() if line not in kept]
        telling = [line for line in removed if is_telling(line)]
        assert telling
        assert [line for line in telling if line in everything] == []

    assert (ROOT / "assignments" / name / "rubric.md").exists()
    assert not [file for file in texts if re.search(r"rubric|cot2|tests/|docs/|assignments/", file)]


def test_only_the_lora_folder_lacks_the_fused_lora(tmp_path):
    assert "FusedLoRA" not in "".join(unsolved_texts("lora", tmp_path / "lora").values())
    assert "FusedLoRA" in "".join(unsolved_texts("thoughts", tmp_path / "thoughts").values())


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_a_handout_names_only_files_and_flags_that_the_student_has(name, tmp_path):
    texts = unsolved_texts(name, tmp_path / "homework")
    pages = texts["README.md"] + texts["primer.md"]
    assert set(re.findall(r"[\w/]+\.py\b", pages)) <= set(texts)
    for script, *flags in commands_in(pages):
        if script.startswith("train_"):
            settings = lookup.script(Path(script).stem).Config
            add_flags(Parser(None), settings).parse_args(flags)


HOPS_4 = {"data": "hops", "k": 4, "steps": 1200}
HOPS_2 = {"data": "hops", "k": 2, "nodes": 8, "steps": 1200}
BRIEFLY = {"lr": 1e-3, "steps": 40, "batch_size": 8, "evals": 1, "eval_limit": 50}
GPT2 = {"no_cot": True, "k": 2, "model": "openai-community/gpt2"} | BRIEFLY
MEASURED = {  # whoever changes a run here has to measure its rubric again
    "lora": [GPT2 | {"lora_rank": 1}, GPT2 | {"lora_rank": 16}],
    "fused_loss": [{"k": 3}],
    "curriculum": [{"k": 3}, {"k": 3, "no_curriculum": True}],
    "thoughts": [HOPS_4 | {"pause": True}, HOPS_4],
    "alignment": [HOPS_2, HOPS_2 | {"weight": 1e-6}],
    "collapse": [{"k": 3}, {"k": 3, "chains": "all"}],
}


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_a_handouts_runs_are_those_that_its_rubric_measured(name):
    handout = (ROOT / "assignments" / name / "handout.md").read_text("utf-8")
    runs = []
    for script, *flags in commands_in(handout):
        if script.startswith("train_"):
            given = vars(add_flags(Parser(None), lookup.script(Path(script).stem).Config).parse_args(flags))
            given.pop("out", None)
            runs.append(given)
    assert runs == MEASURED[name]


def test_blanking_keeps_a_signature_and_a_docstring_and_no_comment_of_the_body():
    source = (
        "class Square:\n"
        "    def area(\n        self,\n        side,\n    ):\n"
        "        # the secret\n"
        "        return side * side\n\n"
        "def double(x):\n"
        '    """Twice x."""\n'
        "    return 2 * x  # another secret\n"
    )
    blanked = blanking.without_body(blanking.without_body(source, "Square.area"), "double")
    names = {}
    exec(blanked, names)
    assert "secret" not in blanked
    assert names["double"].__doc__ == "Twice x."
    with pytest.raises(NotImplementedError, match="Square.area"):
        names["Square"]().area(side=2)


def test_a_folder_or_a_zip_in_use_is_kept():
    Path("homework").mkdir()
    Path("homework/lora.py").write_text("mine")
    assert "not empty" in error_of(make.main, "lora", "homework")
    assert "exists already" in error_of(make.main, "lora", "new", "--seed", "7", "--gradescope", "homework/lora.py")
    assert Path("homework/lora.py").read_text() == "mine"


def test_a_zip_with_the_students_seed_is_refused():
    assert "--seed" in error_of(make.main, "lora", "new", "--gradescope", "autograder.zip")


# ----------------------------------------------------------------------------------- as students and teachers run it


def python(*words, **options):
    finished = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return finished.stdout


def graded(*words, **options):
    """What a grading command writes for Gradescope."""
    results = Path("results.json").resolve()
    results.unlink(missing_ok=True)
    python(*words, "--gradescope", results, **options)
    return json.loads(results.read_text())


def solve(name, folder):
    for file in ASSIGNMENTS[name].blanks:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / file, folder / file)


IN_ONE_PROCESS = """
import json, os, runpy, sys
for sys.argv in json.loads(sys.argv[1]):
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        assert not stop.code, stop.code
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_an_assignment_from_the_blank_folder_to_its_experiment(name, small_gpt2):
    folder = Path("homework")
    texts = unsolved_texts(name, folder)
    (folder / "expected.json").write_text(json.dumps(expected_of(name)))
    unsolved = graded(folder / "grade.py")
    assert unsolved["score"] == 0
    assert all("is yours to write" in test["output"] for test in unsolved["tests"])  # so every file imports

    solve(name, Path("handed-in/my work"))
    solved = graded(folder / "grade.py", "--submission", "handed-in")
    assert solved["score"] == FULL_MARKS
    assert [test["output"] for test in solved["tests"] if test["output"]] == []

    solve(name, folder)
    last_of_each_script = {script: flags for script, *flags in commands_in(texts["README.md"])}
    shorter = {"tools/probe.py": ["--rows", "30", *CPU], "tools/benchmark.py": ["--help"]}  # its head takes 1 GB
    commands = []
    for script, flags in last_of_each_script.items():
        flags = [small_gpt2 if flag == "gpt2" else flag for flag in flags]
        commands.append([script, *flags, *shorter.get(script, QUICK + CPU)])
    python("-c", IN_ONE_PROCESS, json.dumps(commands), cwd=folder)


@pytest.mark.slow
def test_the_zip_grades_as_gradescope_runs_it():
    make.main(["thoughts", "teacher", "--seed", "7", "--gradescope", "new/autograder.zip"])
    with zipfile.ZipFile("new/autograder.zip") as archive:
        archive.extractall("autograder/source")
        for script in ("setup.sh", "run_autograder"):
            assert archive.getinfo(script).external_attr >> 16 == 0o100755
            subprocess.run(["bash", "-n", f"autograder/source/{script}"], check=True)
    shutil.copy("autograder/source/run_autograder", "autograder")

    submission = Path("autograder/submission")
    solve("thoughts", submission)
    with (submission / "train_coconut.py").open("a") as file:
        file.write("\ndef replace_steps(batch, stage, config): return batch\n")
    here = os.environ | {"GRADER_PYTHON": sys.executable, "GRADER_SANDBOX": ""}
    subprocess.run(["bash", "autograder/run_autograder"], env=here, check=True)

    report = json.loads(Path("autograder/results/results.json").read_text())
    [failed] = [test for test in report["tests"] if test["score"] < test["max_score"]]
    assert report["score"] == FULL_MARKS - failed["max_score"]
    assert failed["name"] == "replacing steps"
    assert "Hint: " in failed["output"]
    assert {test["visibility"] for test in report["tests"]} == {"visible"}
    for private in ("source", "results"):
        assert Path("autograder", private).stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_installed_it_builds_the_same_folder_and_runs_the_students_code(tmp_path):
    not_source = shutil.ignore_patterns(".*", "__pycache__", "tests", "docs", "build", "*.egg-info")
    source = tmp_path / "source"  # a build leaves files behind
    source.mkdir()
    for folder in ("nanocot", "tools", "assignments"):
        shutil.copytree(ROOT / folder, source / folder, ignore=not_source)
    for file in ROOT.iterdir():
        if file.is_file():
            shutil.copy(file, source)
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--target", site, source)
    shutil.rmtree(source)
    command = site / "bin" / "nanocot"
    installed = os.environ | {"PYTHONPATH": str(site)}

    folder = Path("homework")
    python(command, "assignments/make", "collapse", folder, env=installed)
    from_the_wheel = texts_in(folder)
    from_the_clone = unsolved_texts("collapse", tmp_path / "from-the-clone")
    assert from_the_wheel.pop("expected.json")
    assert "torch" in from_the_wheel.pop("requirements.txt")
    del from_the_clone["requirements.txt"]  # a wheel does not keep its comments
    assert from_the_wheel == from_the_clone

    solve("collapse", folder)
    with (folder / "tools/probe.py").open("a") as probe:
        probe.write("\ndef distances(teachers, student): raise NotImplementedError\n")
    assert graded(command, "assignments/grade", cwd=folder, env=installed)["score"] == FULL_MARKS - 20

    with (folder / "model.py").open("a") as model:
        model.write("\nprint('this model.py is the one of the student')\n")
    for script in ("train_cot.py", "tools/probe.py"):
        assert "the one of the student" in python(script, "--help", cwd=folder, env=installed)
