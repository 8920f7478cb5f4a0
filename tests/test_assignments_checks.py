"""The checks, in this process: a mistake costs points and is named, and a right solution may be written in any way."""

import importlib
import sys
from contextlib import contextmanager
from functools import cache

import pytest
from solutions import RIGHT, WRONG

from nanocot.assignments import checking, make
from nanocot.assignments.grader.grading import judge
from nanocot.assignments.grader.observing import report_on
from nanocot.assignments.grader.recording import record
from nanocot.assignments.grader.watching import Observation

ASSIGNMENTS = make.read_assignments()
FULL_MARKS = 60
SEED = 0  # the students'
TEACHERS_SEED = 7

for assignment in ASSIGNMENTS:
    importlib.import_module(f"solutions.{assignment}")


@contextmanager
def checks_of(name):
    """Let the grader find that assignment's checks, as it does in a student's folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "checking", checking)
        patch.setitem(sys.modules, "checks", importlib.import_module(f"nanocot.assignments.{name}.checks"))
        yield patch


@cache
def expected_of(name, seed=SEED):
    with checks_of(name):
        return record(list(ASSIGNMENTS[name].blanks), seed)


def graded(solution, check):
    part = expected_of(solution.assignment)["checks"][check]
    real = getattr(solution.owner, solution.function)
    with checks_of(solution.assignment) as patch:
        patch.setattr(solution.owner, solution.function, lambda *args, **kwargs: solution.code(real, *args, **kwargs))
        observation = Observation(**report_on(check, SEED, files=[]))
    return judge(check, part, observation, secret=False)


@pytest.mark.parametrize("solution", WRONG, ids=str)
def test_a_mistake_costs_points_and_earns_a_hint_that_names_it(solution):
    result = graded(solution, solution.check)
    _, _, hint = result.output.partition("\nHint: ")
    assert result.score == 0
    assert solution.cause in hint, result.output


@pytest.mark.parametrize("solution", RIGHT, ids=str)
def test_a_right_solution_need_not_be_the_sources(solution):
    results = [graded(solution, check) for check in expected_of(solution.assignment)["checks"]]
    assert [result for result in results if result.output] == []
    assert sum(result.score for result in results) == FULL_MARKS


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_each_check_catches_a_mistake_and_each_blank_has_a_right_solution(name):
    blanks = {blank.rpartition(".")[2] for blanks in ASSIGNMENTS[name].blanks.values() for blank in blanks}
    assert {each.check for each in WRONG if each.assignment == name} == set(expected_of(name)["checks"])
    assert {each.function for each in RIGHT if each.assignment == name} == blanks


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_the_numbers_in_the_students_folder_earn_nothing_in_the_teachers(name):
    known = expected_of(name)["checks"]
    for check, part in expected_of(name, TEACHERS_SEED)["checks"].items():
        assert judge(check, part, Observation(known[check]["result"]), secret=True).score == 0, check
