"""How a run begins: check the rows, build the model, and open a new run folder or the one to resume."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from platform import python_version

import torch

from nanocot import lookup, lora
from nanocot.model import Transformer
from nanocot.process import RANK, InputError, gather, join, say
from nanocot.rows import files
from nanocot.rows.examples import at_hand
from nanocot.rows.limits import check_lengths, measure
from nanocot.rows.splits import hold_out
from nanocot.rows.task import Task
from nanocot.runs.build import Extra, make_model, make_tokenizer, put_weights
from nanocot.runs.flags import flag_of
from nanocot.runs.folder import FORMAT, chosen_weights, new_folder, read_config
from nanocot.runs.run import Run
from nanocot.runs.settings import Precision, Settings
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
    cut_to_size(task, config)
    check_rows(task, config, needs_chains)

    with torch.random.fork_rng(devices=[]):  # a run seeds PyTorch, and the caller's random numbers are its own
        solver = make_solver(config, task, reason, extra, thoughts, device)
        run = Run(solver, task, choose_folder(name, config))
        if config.resume:
            resume(run)
        else:
            write_first_files(run, name)
        count = run.optimizer.gradient.numel()
        say(f"Training {count:,} weights of {config.model} for {config.steps:,} steps on {device}, in {run.folder}.")
        try:
            yield run
        finally:
            run.close()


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

    if needs_chains:
        bare = [row for row in rows if not row.chains]
        if bare:
            raise InputError(f"{bare[0].source} has no chain (steps, cot or chains); only No-CoT needs none")
        empty = [row for row in rows if not row.chains[0]]
        if empty:
            say(f"{len(empty):,} of {len(rows):,} training chains are empty, and are kept.")
    if config.chains == "all" and all(len(row.chains) < 2 for row in rows):
        say("--chains all has no effect: no question has more than one chain.")


def make_solver(
    config: Settings, task: Task, reason: Reason, extra: Extra | None, thoughts: int, device: torch.device
) -> Solver:
    config.steps = config.steps or steps_for_epochs(config, task)
    config.precision = config.precision or fitting_precision(config, device)
    tokenizer = make_tokenizer(config)
    model = make_model(config, tokenizer, extra, device)
    config.micro_batch = config.micro_batch or fitting_micro_batch(config, model.config.width, device)

    room = model.config.context - thoughts - SPARE_TOKENS
    limits = measure(task.train, tokenizer, room, task.summaries)
    for split, rows in {"training": task.train, "validation": task.valid, "test": task.test}.items():
        check_lengths(split, rows, tokenizer, limits, cut=task.summaries)
    if config.init_from and not config.resume:
        take_weights(Path(config.init_from), model, config)
    return Solver(model, tokenizer, limits, config, reason, task.summaries)


def steps_for_epochs(config: Settings, task: Task) -> int:
    steps_per_epoch = math.ceil(len(task.train) / config.batch_size)
    return math.ceil((config.epochs or 1) * steps_per_epoch)


def fitting_precision(config: Settings, device: torch.device) -> Precision:
    has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if has_bfloat16 and config.model != "tiny" else "float32"


def fitting_micro_batch(config: Settings, width: int, device: torch.device) -> int:
    if config.model == "tiny":
        return config.batch_size
    if device.type != "cuda":
        return 16
    return 64 if width < 1024 else 32


def take_weights(folder: Path, model: Transformer, config: Settings) -> None:
    """--init-from. Modules that only one of the two methods has are left aside."""
    theirs = read_config(folder)["settings"]
    must_agree = ["model", "lora_rank", "lora_alpha"]
    if config.model == "tiny":  # its vocabulary follows from the data
        must_agree = ["model", "layers", "width", "heads", "context", "k", "n", "max_entry"]
    for name in must_agree:
        if theirs[name] != getattr(config, name):
            raise InputError(f"--init-from needs the same model; {folder} has {flag_of(name)} {theirs[name]}")
    chosen = chosen_weights(folder)
    weights = {name: chosen.get(name, own) for name, own in lora.trainable(model).items()}
    put_weights(model, weights, folder)


def choose_folder(script: str, config: Settings) -> Path:
    if config.out:
        return Path(config.out)
    name = f"{script.removeprefix('train_')}-{Path(config.data).stem}"
    return gather(new_folder(name) if RANK == 0 else None)[0]


def write_first_files(run: Run, script: str) -> None:
    if RANK > 0:
        return
    task = run.task
    test_rows = [replace(row, chains=[]) for row in task.test]
    files.write(run.folder / "test.jsonl", test_rows, task.summaries)
    run.save()
    versions = {package: version(package) for package in ("torch", "numpy", "transformers")}
    description = {
        "format": FORMAT,
        "script": script,
        "settings": asdict(run.solver.config),
        "limits": asdict(run.solver.limits),
        "guess": None if task.summaries else most_common_answer(task.train),
        "data_sha256": digest(task),
        "versions": {"python": python_version()} | versions,
    }
    write_json(run.folder / "config.json", description)


def resume(run: Run) -> None:
    if read_config(run.folder)["data_sha256"] != digest(run.task):
        data = run.solver.config.data
        raise InputError(f"{data} has changed since {run.folder} began, so the run cannot continue on it")
    run.restore()
    say(f"Resuming after step {run.progress.step:,}.")


def digest(task: Task) -> str:
    sha256 = hashlib.sha256()
    for row in (*at_hand(task.train), *task.valid):
        sha256.update(repr((row.question, row.chains[:1], row.answer)).encode())
    return sha256.hexdigest()
