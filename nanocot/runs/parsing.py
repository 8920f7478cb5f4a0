"""From a command line to a script's settings and the data that they name.

A setting's value is the first of these that there is: the user's flag, the preset's, a default written in the script,
the data set's, and the default in settings.py.
"""

import inspect
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from nanocot import lookup
from nanocot.models.hub import ALIASES
from nanocot.process import InputError
from nanocot.rows.task import Task
from nanocot.runs import init_from, tiny_text
from nanocot.runs.data import load_task
from nanocot.runs.flags import Parser, add_flags
from nanocot.runs.folder import has_checkpoint, read_checkpoint, read_config, refuse_if_finished, refuse_if_used
from nanocot.runs.lock import refuse_if_locked
from nanocot.runs.log import Log
from nanocot.runs.settings import MAY_CHANGE, DataSettings, Settings
from nanocot.runs.stored import Config, changed, from_values, stored_settings

DATA = {field.name for field in fields(DataSettings)} - {"train_size"}
FULL_FINE_TUNING_LR = 1e-4  # Coconut's. A rate that suits LoRA, a preset's too, would wreck the pretrained weights
TRAINING = {field.name for field in fields(Settings)} - DATA - MAY_CHANGE - {"seed", "chains", "evals", "model"}


def parse(script: str, doc: str | None, kind: type[Config], argv: list[str] | None = None) -> tuple[Config, Task]:
    """Read the flags of the dataclass `kind`, and load the data. `script` and `doc` are __file__ and __doc__."""
    given = add_flags(Parser(doc), kind).parse_args(argv)
    return configure(script, kind, vars(given))


def configure(script: str, kind: type[Config], given: dict[str, Any]) -> tuple[Config, Task]:
    """The same, from the values that the user gave."""
    name = lookup.name_of_script(script)
    if ("steps" in given and "epochs" in given) or given.get("epochs") == 0:
        raise InputError("give either --steps or --epochs, above 0")
    so_far = kind(**given)
    if so_far.out:
        refuse_if_locked(Path(so_far.out))
    if so_far.resume:
        config = resumed(name, kind, given)
        return config, load_task(config)

    if so_far.out:
        refuse_if_used(Path(so_far.out))
    method = name.removeprefix("train_")
    if not so_far.init_from:
        task = load_task(so_far)
        return with_defaults(method, kind, given, task), task

    source = Path(so_far.init_from)
    given = init_from.shape_of(source) | given
    task, rows_format = init_from.load_task_after(source, kind(**given))
    config = with_defaults(method, kind, given, task)
    return replace(config, rows_format=rows_format, **init_from.pins_of(source, config.model)), task


def with_defaults(method: str, kind: type[Config], given: dict[str, Any], task: Task) -> Config:
    own = script_defaults(kind)
    of_the_data = task.defaults | task.defaults_by_method.get(method, {})
    so_far = of_the_data | own | task.preset | given
    if not so_far.get("model"):
        raise InputError("this data set names no model; give --model")
    model = ALIASES.get(so_far["model"], so_far["model"])
    of_the_text = tiny_text.defaults_of(method, replace(kind(**given), model=model), task)
    preset = task.preset | (task.recipe(method, so_far) if task.recipe else {})

    values: dict[str, Any] = {}
    for opinion in (of_the_text, of_the_data, own, preset):  # the later ones win
        values |= in_epochs_or_steps(opinion)
    if given.get("init_from"):
        values["warm_up"] = 0
    values |= in_epochs_or_steps(given) | {"model": model}

    if TRAINING.intersection(given):
        values["warm_up_must_converge"] = False  # the task's promise is for its own settings

    if model != "tiny":
        by_model = [field for field in fields(kind) if "pretrained" in field.metadata]
        values = {field.name: field.metadata["pretrained"] for field in by_model} | values
        if values.get("lora_rank") == 0 and "lr" not in own | given:
            values["lr"] = FULL_FINE_TUNING_LR
    config = from_values(kind, values)
    if config.width % config.heads:
        raise InputError(f"--width {config.width} is not a multiple of --heads {config.heads}")
    return config


def script_defaults(kind: type[Settings]) -> dict[str, Any]:
    """The defaults that a script has written out, as opposed to those that it leaves to the data."""
    own_classes = [each for each in kind.__mro__ if each not in Settings.__mro__]
    declared = {name for each in own_classes for name in inspect.get_annotations(each)}
    defaults = kind()
    fixed = [field.name for field in fields(kind) if field.name in declared and "from_data" not in field.metadata]
    return {name: getattr(defaults, name) for name in fixed if getattr(defaults, name) is not None}


def in_epochs_or_steps(values: dict[str, Any]) -> dict[str, Any]:
    """Whoever chooses the epochs overrules any default for the steps."""
    return {"steps": None} | values if values.get("epochs") else values


def resumed(script: str, kind: type[Config], given: dict[str, Any]) -> Config:
    if not given.get("out"):
        raise InputError("--resume needs --out, the folder of the run to continue")
    folder = Path(given["out"])
    if not (folder / "config.json").exists() and not has_checkpoint(folder):
        raise InputError(f"{folder} is not a run folder, so there is nothing to continue. To begin, leave out --resume")
    made_by = read_config(folder)["script"]
    if made_by != script:
        raise InputError(f"{folder} was made by {made_by}.py")
    refuse_if_finished(folder)

    if has_checkpoint(folder):  # both refuse a damaged file, before the data and the model are loaded
        read_checkpoint(folder)
        Log(folder).lines()
    return changed(stored_settings(kind, folder), given, folder)
