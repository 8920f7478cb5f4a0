"""A run's rows: cut to the sizes asked for, checked, fitted to the model's context, and recognised again."""

import hashlib
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from nanocot.process import InputError, say
from nanocot.rows.examples import at_hand
from nanocot.rows.limits import (
    LONGEST_DIALOGUE,
    Limits,
    count_shortened,
    measure,
    those_that_fit,
    with_room_for_answers,
    with_room_for_chains,
)
from nanocot.rows.splits import hold_out
from nanocot.rows.task import Task
from nanocot.rows.tokenizer import Tokenizer
from nanocot.runs.folder import read_config, stored_test_rows
from nanocot.runs.settings import Settings


def cut_to_size(task: Task, config: Settings) -> None:
    if config.train_size and config.train_size < len(task.train):
        _, task.train = hold_out(task.train, config.train_size)
    task.valid = task.valid[: config.eval_limit][: config.valid_limit]
    task.test = task.test[: config.eval_limit]


def check_rows(task: Task, config: Settings, needs_chains: bool) -> None:
    """Refuse rows that lack what the method needs, and say what there is."""
    rows = at_hand(task.train)
    if not rows:
        raise InputError(f"{config.data} has no training row left")
    if task.summaries and not find_spec("rouge_score"):
        raise InputError("summaries are scored by ROUGE: pip install rouge-score")
    say(f"{len(task.train):,} training, {len(task.valid):,} validation and {len(task.test):,} test rows.")

    if config.easing and not task.easier_row:
        raise InputError(f"--easing needs easier rows, and {config.data} has none")
    if needs_chains:
        bare = [row for row in rows if not row.chains]
        if bare:
            raise InputError(
                f"{bare[0].source or 'a row'} has no chain, and only No-CoT needs none. "
                "If a field holds one, name it with --fields chain=NAME"
            )
        empty = [row for row in rows if not row.chains[0]]
        if empty:
            say(f"{len(empty):,} of {len(rows):,} training chains are empty, and are kept.")
    if config.chains == "all" and all(len(row.chains) < 2 for row in rows):
        say("--chains all has no effect: no question has more than one chain.")


def fit_to_context(task: Task, tokenizer: Tokenizer, room: int) -> Limits:
    """Leave out the training and validation rows that are too long, and measure the others. Test rows all stay."""
    shortest_cut = min(room // 4, LONGEST_DIALOGUE) if task.summaries else None
    task.train = those_that_fit("training", task.train, tokenizer, room, shortest_cut)
    limits = measure(task.train, tokenizer, room, task.summaries)
    cut_to = limits.question if task.summaries else None
    task.valid = those_that_fit("validation", task.valid, tokenizer, room, cut_to)
    if task.summaries:
        task.train = those_that_fit("training", task.train, tokenizer, room, cut_to)
        for name, rows in {"training": task.train, "validation": task.valid, "test": task.test}.items():
            count_shortened(name, rows, tokenizer, limits)

    held_out = [*task.valid, *task.test]
    limits = with_room_for_chains(limits, held_out, tokenizer, task.summaries)
    return with_room_for_answers(limits, held_out, tokenizer)


def digests(task: Task) -> dict[str, str]:
    """Of the training and validation rows: with their first chains, and of their further chains and answers."""
    rows = [*at_hand(task.train), *task.valid]
    first = ((row.question, row.chains[:1], row.answer) for row in rows)
    further = ((row.chains[1:], list(row.other_answers)) for row in rows if isinstance(row.chains, list))
    return {"data_sha256": sha256_of(first), "further_sha256": sha256_of(further)}


def sha256_of(values: Iterable[object]) -> str:
    sha256 = hashlib.sha256()
    for value in values:
        sha256.update(repr(value).encode())
    return sha256.hexdigest()


def check_unchanged(task: Task, data: str, folder: Path) -> None:
    """For --resume."""
    stored = read_config(folder)
    if any(stored.get(key, value) != value for key, value in digests(task).items()):
        raise InputError(f"{data} has changed since {folder} began, so the run cannot continue on it")
    if not (folder / "test.jsonl").exists():
        return
    before = stored_test_rows(folder)
    if [(row.question, row.answers) for row in before] != [(row.question, row.answers) for row in task.test]:
        raise InputError(
            f"the test rows of {data} have changed since {folder} began. Put them back to finish the run; "
            "eval.py can then score other rows"
        )
