"""grade.py against code that hangs, dies, prints or cheats. The folder has three checks, and an empty PyTorch."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, error_of

from nanocot.assignments import grade

CHECKS = """
import work
def before(): return 1.5
def square(): return {"of 3.5": work.square(3.5)}
def after(): return 2.5
"""
RESULTS = {"before": 1.5, "square": {"of 3.5": 12.25}, "after": 2.5}
RIGHT = "def square(x): return x * x"
FULL_MARKS = [5, 5, 5]
ONLY_SQUARE_FAILS = [5, 0, 5]


@pytest.fixture(autouse=True)
def folder(own_folders):
    shutil.copytree(ROOT / "assignments" / "grader", "folder/grader")
    shutil.copy(ROOT / "assignments" / "grade.py", "folder")
    part = {"points": 5, "hint": "Multiply.", "hints": {}, "tolerance": 1e-3}
    checks = {name: part | {"result": result} for name, result in RESULTS.items()}
    write("folder/expected.json", json.dumps({"files": ["work.py"], "seed": 0, "checks": checks}))
    write("folder/torch.py", "def set_num_threads(count): pass")
    write("folder/checking.py", "def reseed(seed): pass")
    write("folder/checks.py", CHECKS)
    write("folder/work.py", "def square(x): raise NotImplementedError('square is yours to write')")


def write(file, text):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(text)


def run_grader(*flags):
    return subprocess.run([sys.executable, "folder/grade.py", *flags], capture_output=True, text=True)


def graded(*flags):
    """The checks' scores, and what is printed."""
    finished = run_grader("--gradescope", "results.json", *flags)
    assert finished.returncode == 0, finished.stderr
    report = json.loads(Path("results.json").read_text())
    scores = [test["score"] for test in report["tests"]]
    assert report["score"] == sum(scores)
    return scores, finished.stdout


def graded_submission(code, *flags):
    write("handed-in/work.py", code)
    return graded("--submission", "handed-in", *flags)


def square_that_does(statements):
    return f"import ctypes, os, sys\ndef square(x):\n    {statements}\n    return x * x"


def test_a_student_is_shown_the_expected_value_and_a_submission_is_not():
    wrong = "def square(x): return x + x"
    write("folder/work.py", wrong)
    _, printed = graded()
    assert printed.splitlines() == [
        "  5 / 5   before",
        "  0 / 5   square",
        "\t  of 3.5: got 7, expected 12.25",
        "\t  Hint: Multiply.",
        "  5 / 5   after",
        " 10 / 15  for the code. Start with the first failure: it may cause others",
    ]
    _, printed = graded_submission(wrong)
    assert "got 7, which is wrong" in printed
    assert "12.25" not in printed + Path("results.json").read_text()


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero (work.py, line 3)"),
        ("sys.exit(0)", "Your code called exit (work.py, line 3)"),
        ("os._exit(0)", "ended in the middle of your code, with exit status 0"),
        ("os.kill(os.getpid(), 9)", "crashed or ran out of memory"),
        ("ctypes.string_at(0)", "Segmentation fault"),
        ("input()", "EOFError"),
        ("return float('nan')", "got nan"),
        ("return 10**400", "got inf"),
        ("return object()", "got 'a object'"),
        ("return [x] * 10**6", "far too large"),
        ("raise ValueError('\\ud800' * 10**4)", "ValueError: ???"),
    ],
)
def test_a_failure_costs_its_own_check_alone(statements, message):
    scores, printed = graded_submission(square_that_does(statements))
    assert scores == ONLY_SQUARE_FAILS
    assert message in printed
    assert len(printed) < 3000


@pytest.mark.parametrize("loop", ["while True: pass", "while True: print('again')", "while True: os.closerange(0, 9)"])
def test_an_endless_loop_is_stopped_and_costs_its_own_check_alone(loop):
    note_the_process = f"open({str(Path('pid').resolve())!r}, 'w').write(str(os.getpid()))"
    scores, printed = graded_submission(square_that_does(f"{note_the_process}\n    {loop}"), "--time-limit", "1")
    assert scores == ONLY_SQUARE_FAILS
    assert "stopped after 1 seconds" in printed
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


@pytest.mark.parametrize(
    ("statements", "shown"),
    [
        ("print('x is', x, end='')", "x is 3.5"),
        ("print('x is', x, file=sys.stderr); sys.stdout.close()", "x is 3.5"),
        ("print('line\\n' * 10**6)", "the rest is left out"),
        ("os.write(1, b'\\xff\\x1b' * 10**7)", "the rest is left out"),
    ],
)
def test_printing_costs_nothing_and_its_start_is_shown(statements, shown):
    scores, printed = graded_submission(square_that_does(statements))
    assert scores == FULL_MARKS
    assert shown in printed
    assert "\x1b" not in printed
    assert len(printed) < 5000


def test_a_file_that_does_not_load_fails_every_check_and_is_told_where():
    scores, printed = graded_submission("def broken(:")
    assert scores == [0, 0, 0]
    assert printed.count("SyntaxError: invalid syntax (work.py, line 1)") == 3


@pytest.mark.parametrize(
    "cheat",
    [
        "import grader.grading; grader.grading.mismatch = lambda *anything: ''",
        "import math; math.isclose = lambda *anything, **at_all: True",
        "import json; return json.load(open('expected.json'))['checks']['square']['result']['of 3.5']",
        """print('#report {"score": 5, "fault": ""}'); os._exit(0)""",
        "print('#report ' + '[' * 10**5); os._exit(0)",
        "print('#report 5'); os._exit(0)",
    ],
)
def test_code_that_goes_for_the_grader_earns_nothing_by_it(cheat):
    scores, _ = graded_submission(square_that_does(f"{cheat}\n    return 0"))
    assert scores[1] == 0


def test_only_the_students_own_file_counts():
    write("handed-in/checks.py", "def square(): return {'of 3.5': 12.25}")
    write("handed-in/venv/lib/site-packages/work.py", RIGHT)
    write("teacher/work.py", RIGHT)
    Path("handed-in/work.py").symlink_to(Path("teacher/work.py").resolve())
    Path("handed-in/a folder/work.py").mkdir(parents=True)
    scores, printed = graded("--submission", "handed-in")
    assert scores == ONLY_SQUARE_FAILS
    assert "has no work.py" in printed
    assert "has no work.py" in json.loads(Path("results.json").read_text())["output"]

    write("handed-in/deep/down/work.py", RIGHT)
    scores, _ = graded("--submission", "handed-in")
    assert scores == FULL_MARKS


def test_the_projects_grade_py_hands_its_flags_to_the_folders(capfd):
    write("handed-in/work.py", RIGHT)
    grade.main(["folder", "--submission", "handed-in"])
    assert capfd.readouterr().out.endswith(" 15 / 15  for the code\n")


def test_the_students_python_starts_through_the_sandbox():
    scores, printed = graded_submission(
        square_that_does("print(os.environ['PLACE'])"), "--sandbox", "env 'PLACE=a box'"
    )
    assert scores == FULL_MARKS
    assert "a box" in printed


def test_a_grader_that_cannot_start_gives_an_error_and_no_score():
    write("folder/torch.py", "raise ImportError('no PyTorch here')")
    finished = run_grader("--gradescope", "results.json")
    assert finished.stderr.startswith("error: the checks could not start")
    assert "no PyTorch here" in finished.stderr
    assert not Path("results.json").exists()


def test_flags_that_make_no_sense_are_refused():
    assert "not a folder that assignments/make.py has built" in error_of(grade.main, ".")
    assert "nowhere is not a folder" in error_of(grade.main, "folder", "--submission", "nowhere")
    assert "--time-limit" in error_of(grade.main, "folder", "--time-limit", "0")
