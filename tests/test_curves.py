"""curves.png."""

from conftest import SMALL, train

from nanocot.runs.curves import stage_changes
from nanocot.storage import read_lines


def test_a_curriculums_stages_are_marked_where_they_begin(no_curves):
    curriculum = ["--stages", 2, "--final-share", 0.25, "--warm-up", 0]
    folder = train("coconut", *SMALL, *curriculum, "--steps", 8, "--evals", 2, "--batch-size", 4, "--eval-limit", 2)
    assert stage_changes(read_lines(folder / "log.jsonl")) == [3, 5, 7]
