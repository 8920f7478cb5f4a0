"""How a run begins: check all that can be checked, build the model, and open a new run folder or the one to resume."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from platform import python_version

import numpy as np
import torch

from nanocot import lookup
from nanocot.models.kernels import keep_freed_memory
from nanocot.process import RANK, gather, join, own_random_numbers, say
from nanocot.rows import files
from nanocot.rows.examples import Example
from nanocot.rows.limits import no_room, question_fits
from nanocot.rows.task import Task
from nanocot.runs import events, hardware, init_from, rows, seen
from nanocot.runs.build import Extra, context_of, make_model, make_tokenizer, pin_base_model
from nanocot.runs.folder import has_checkpoint, new_folder, refuse_if_finished, refuse_if_used
from nanocot.runs.formats import FORMAT
from nanocot.runs.lock import locked
from nanocot.runs.run import Run
from nanocot.runs.settings import Settings
from nanocot.runs.solver import Reason, Solver
from nanocot.scores.metrics import most_common_answer
from nanocot.storage import write_json

SPARE_TOKENS = 6  # of the context, for markers, #### and <eos>


@contextmanager
def start(
    script: str,
    config: Settings,
    task: Task,
    reason: Reason,
    extra: Extra | None = None,
    thoughts: int = 0,
    needs_chains: bool = True,
) -> Iterator[Run]:
    """A run that is ready for its next step. `script` is __file__, and `thoughts` the most that a row will read.

    The settings that were left to be worked out, such as `steps` from `epochs`, are filled in on `config`.
    """
    name = lookup.name_of_script(script)
    device = join(config.device)
    with ExitStack() as held:
        if config.out:
            held.enter_context(locked(Path(config.out)))
            check_folder(Path(config.out), config.resume)
        held.enter_context(own_random_numbers())

        all_test_rows = task.test
        check_before_loading(config, task, thoughts, needs_chains)
        digests = rows.digests(task)
        solver = make_solver(config, task, reason, extra, thoughts, device)
        folder = Path(config.out) if config.out else numbered_folder(name, config)
        if not config.out:
            held.enter_context(locked(folder))

        keep_freed_memory()
        run = Run(solver, task, folder, digests["data_sha256"])
        held.callback(run.close)
        open_run(run, name, digests, all_test_rows)
        if config.tensorboard and RANK == 0:
            held.enter_context(events.copying(run.log))
        count = run.optimizer.gradient.numel()
        say(f"Training {count:,} weights of {config.model} for {config.steps:,} steps on {device}, in {folder}.")
        yield run


def check_folder(folder: Path, resume: bool) -> None:
    """Once more, with the lock held: another run may have used the folder while this one read its data."""
    if resume:
        refuse_if_finished(folder)
    else:
        refuse_if_used(folder)


def check_before_loading(config: Settings, task: Task, thoughts: int, needs_chains: bool) -> None:
    """Cut the rows to size, and refuse whatever can be refused without a pretrained model's weights."""
    if config.tensorboard:
        events.refuse_without_tensorboard()
    if config.init_from and not config.resume:
        init_from.check_same_model(Path(config.init_from), config)
    made_on_demand = not isinstance(task.train, list)
    if made_on_demand:  # huge ones take minutes to make, so one is tried first
        room = room_for_rows(config, thoughts)
        if not question_fits(task.train[0], make_tokenizer(config), room):
            raise no_room("the questions are", room)
    rows.cut_to_size(task, config)
    rows.check_rows(task, config, needs_chains)
    if config.init_from and not config.resume:
        init_from.check_not_trained_on(task.test, Path(config.init_from))
    if config.resume and config.out:
        rows.check_unchanged(task, config.data, Path(config.out))


def room_for_rows(config: Settings, thoughts: int) -> int:
    return context_of(config) - thoughts - SPARE_TOKENS


def make_solver(
    config: Settings, task: Task, reason: Reason, extra: Extra | None, thoughts: int, device: torch.device
) -> Solver:
    tokenizer = make_tokenizer(config)
    hardware.refuse_wrong_gradients(tokenizer.size, device)
    limits = rows.fit_to_context(task, tokenizer, room_for_rows(config, thoughts))
    config.steps = config.steps or steps_for_epochs(config, len(task.train))
    config.precision = config.precision or hardware.fitting_precision(config, device)

    pin_base_model(config)
    model = make_model(config, tokenizer, extra, device)
    solver = Solver(model, tokenizer, limits, config, reason, task.summaries)
    config.micro_batch = config.micro_batch or hardware.fitting_micro_batch(solver, task, thoughts)
    return solver


def steps_for_epochs(config: Settings, training_rows: int) -> int:
    steps_per_epoch = math.ceil(training_rows / config.batch_size)
    return math.ceil((config.epochs or 1) * steps_per_epoch)


def numbered_folder(script: str, config: Settings) -> Path:
    name = f"{script.removeprefix('train_')}-{Path(config.data).stem}"
    return gather(new_folder(name) if RANK == 0 else None)[0]


def open_run(run: Run, script: str, digests: dict[str, str], all_test_rows: Sequence[Example]) -> None:
    """config.json is written first and the checkpoint last, so a folder can be resumed wherever this is stopped."""
    config = run.solver.config
    continues = gather(config.resume and has_checkpoint(run.folder))[0]  # all processes look before one writes
    if continues:
        run.restore()
        say(f"Resuming after step {run.progress.step:,}.")
    elif config.init_from:
        init_from.take_weights(Path(config.init_from), run.model)

    if RANK == 0:
        write_json(run.folder / "config.json", description_of(run, script) | digests)
        test_rows = [replace(row, chains=[]) for row in run.task.test]
        files.write(run.folder / "test.jsonl", test_rows, run.task.summaries)
    if RANK == 0 and not continues:
        seen.write(run.folder, questions_seen(run, all_test_rows))
    if not continues:
        run.save()


def questions_seen(run: Run, all_test_rows: Sequence[Example]) -> np.ndarray:
    """Its training questions, and those of the run that it starts from. One like a test question counts as held out."""
    hashes = np.setdiff1d(seen.hashes_of(run.task.train), seen.hashes_of(all_test_rows))
    source = run.solver.config.init_from
    return np.concatenate([hashes, seen.read(Path(source))]) if source else hashes


def description_of(run: Run, script: str) -> dict:
    versions = {package: version(package) for package in ("torch", "numpy", "transformers")}
    return {
        "format": FORMAT,
        "script": script,
        "settings": asdict(run.solver.config) | {"resume": False},
        "limits": asdict(run.solver.limits),
        "test_rows": len(run.task.test),
        "guess": None if run.task.summaries else most_common_answer(run.task.train),
        "versions": {"python": python_version()} | versions,
    }
