"""--init-from: another run's weights, and rows to test on that it has not seen."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nanocot import lora
from nanocot.model import Transformer
from nanocot.process import InputError
from nanocot.rows import files
from nanocot.rows.examples import Example, at_hand, key
from nanocot.rows.task import Task
from nanocot.runs import seen
from nanocot.runs.build import own_tiny_tokenizer, put_weights
from nanocot.runs.data import load_task
from nanocot.runs.flags import flag_of
from nanocot.runs.folder import chosen_weights
from nanocot.runs.settings import DataSettings, Settings
from nanocot.runs.stored import stored_settings

TINY_SHAPE = ["layers", "width", "heads", "context"]


def load_task_after(folder: Path, config: Settings) -> tuple[Task, int]:
    """The data for a run that starts from `folder`, and the format whose rules it was read by."""
    if stored_settings(Settings, folder).rows_format == 1:
        their_rows, _ = files.read_stored(folder / "test.jsonl")
        task = task_with_old_split(folder, questions_of(their_rows), config)
        if task:
            return task, 1
    return load_task(config), config.rows_format


def check_not_trained_on(test: Sequence[Example], folder: Path) -> None:
    known = seen.trained_on(test, folder)
    if known:
        raise InputError(
            f"{folder} was trained on {len(known):,} of the {len(test):,} test rows, the first at {known[0].source}. "
            "Give a folder of train, valid and test files whose test rows are new to it"
        )


def task_with_old_split(folder: Path, their_test: list[str], config: Settings) -> Task | None:
    """Format 1 shuffled its rows. Its split is taken over if the data is the same, and is lost if that was edited."""
    try:
        task = load_task(replace(config, rows_format=1, fields=None))
    except InputError:
        return None  # that run could not have read it, so it is other data
    ours_to_split = Path(config.data).is_absolute() and not has_test_file(Path(config.data))
    same_split = questions_of(task.test[: len(their_test)]) == their_test
    if same_split and not config.fields:
        return task

    suspect = [*at_hand(task.train), *task.test] if ours_to_split else at_hand(task.train)
    if set(questions_of(suspect)).intersection(their_test):
        raise split_differs(folder)
    return None


def split_differs(folder: Path) -> InputError:
    return InputError(
        f"{folder} split its rows in another way, so it may have trained on what would now be tested. Give the "
        "data as that run had it, or a folder of train, valid and test files with that run's test rows"
    )


def has_test_file(data: Path) -> bool:
    return data.is_dir() and files.find(data, "test") is not None


def questions_of(rows: Sequence[Example]) -> list[str]:
    return [key(row.question) for row in rows]


def check_same_model(folder: Path, config: Settings) -> None:
    """All that can be compared before a model is loaded."""
    theirs = stored_settings(Settings, folder)
    if "tiny" in (config.model, theirs.model):
        must_agree = ["model", *TINY_SHAPE]
        if own_tiny_tokenizer(config) or own_tiny_tokenizer(theirs):  # its vocabulary follows from these
            must_agree += ["k", "n", "max_entry", "nodes"]
    elif theirs.model_sha256:  # which is compared later, wherever the model lies
        must_agree = ["lora_rank", "lora_alpha"]
    else:
        must_agree = ["model", "lora_rank", "lora_alpha"]
    for name in must_agree:
        value = getattr(theirs, name)
        if value != getattr(config, name):
            theirs_is = f"{flag_of(name)} {value}"
            if name in vars(DataSettings()) and theirs.data != config.data:
                theirs_is = f"the vocabulary of --data {theirs.data}"
            raise InputError(f"--init-from needs the same model; {folder} has {theirs_is}")
    if config.model == "tiny":
        check_same_tokens(folder, theirs, config)
    chosen_weights(folder)  # refuses a run that has none


def check_same_tokens(folder: Path, theirs: Settings, config: Settings) -> None:
    if tokens_of(theirs) != tokens_of(config):
        raise InputError(f"--init-from needs the same tokens, and {folder} has others; see --spelling and --bytes")


def shape_of(folder: Path) -> dict[str, Any]:
    """A tiny model keeps its shape and its tokens, so no flag has to repeat them."""
    theirs = stored_settings(Settings, folder)
    if theirs.model != "tiny":
        return {}
    return {name: getattr(theirs, name) for name in [*TINY_SHAPE, "words"]} | tokens_of(theirs)


def tokens_of(config: Settings) -> dict[str, Any]:
    """The flags that give a tiny run's tokens. One that has stored neither has the usual spelling, or bytes."""
    if own_tiny_tokenizer(config):
        return {"spelling": config.spelling or "usual"}
    return {"bytes": config.bytes or config.words is None}


def pins_of(folder: Path, model: str) -> dict[str, Any]:
    """The settings that hold `model` to the base model of the run in `folder`."""
    theirs = stored_settings(Settings, folder)
    revision = theirs.model_revision if model == theirs.model else None
    return {"model_revision": revision, "model_sha256": theirs.model_sha256}


def take_weights(folder: Path, model: Transformer) -> None:
    """Modules that only one of the two methods has are left aside."""
    chosen = chosen_weights(folder)
    weights = {name: chosen.get(name, own) for name, own in lora.trainable(model).items()}
    put_weights(model, weights, folder)
