"""From a command line to a script's settings and the data that they name.

A setting's value is the first of these that there is: the user's flag, the preset's, a default written in the script,
the data set's, and the default in settings.py.
"""

import inspect
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from nanocot import lookup
from nanocot.process import InputError
from nanocot.rows import files
from nanocot.rows.task import Task
from nanocot.runs.flags import Parser, add_flags, flag_of
from nanocot.runs.folder import is_finished, read_config
from nanocot.runs.settings import MAY_CHANGE, DataSettings, Settings

Config = TypeVar("Config", bound=Settings)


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
    if so_far.resume:
        config = resumed(name, kind, given)
        return config, load_task(config)

    if so_far.out and Path(so_far.out).exists() and any(Path(so_far.out).iterdir()):
        raise InputError(f"{so_far.out} is in use. Add --resume to continue its run, or name another --out")
    task = load_task(so_far)
    config = with_defaults(kind, given, task)
    if config.width % config.heads:
        raise InputError(f"--width {config.width} is not a multiple of --heads {config.heads}")
    return config, task


def with_defaults(kind: type[Config], given: dict[str, Any], task: Task) -> Config:
    own = script_defaults(kind)
    values = task.defaults | in_epochs_or_steps(own) | task.preset
    if given.get("init_from"):
        values["warm_up"] = 0
    values |= in_epochs_or_steps(given)

    if not values.get("model"):
        raise InputError("this data set names no model; give --model")
    if values["model"] != "tiny":
        by_model = [field for field in fields(kind) if "pretrained" in field.metadata]
        values = {field.name: field.metadata["pretrained"] for field in by_model} | values
    return from_values(kind, values)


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


def from_values(kind: type[Config], values: dict[str, Any]) -> Config:
    """Values that are for another script are left aside."""
    names = {field.name for field in fields(kind)}
    return kind(**{name: value for name, value in values.items() if name in names})


def resumed(script: str, kind: type[Config], given: dict[str, Any]) -> Config:
    if not given.get("out"):
        raise InputError("--resume needs --out, the folder of the run to continue")
    folder = Path(given["out"])
    stored = read_config(folder)
    if stored["script"] != script:
        raise InputError(f"{folder} was made by {stored['script']}.py")
    if is_finished(folder):
        raise InputError(f"{folder} is finished. To train on from its weights, use --init-from {folder}")

    before = from_values(kind, stored["settings"])
    for name, value in given.items():
        if name not in MAY_CHANGE and getattr(before, name) != value:
            raise InputError(f"{folder} has {flag_of(name)} {getattr(before, name)}, which cannot change on --resume")
    return from_values(kind, stored["settings"] | given)


def load_task(config: DataSettings) -> Task:
    """The rows of a data set's name, or of a file or folder."""
    data_sets = lookup.data_sets()
    if config.data in data_sets:
        return lookup.module_of(data_sets[config.data]).load(config)
    if not Path(config.data).exists():
        raise InputError(f"--data {config.data} is not a file, a folder or one of {', '.join(data_sets)}")
    splits, summaries = files.read_splits(Path(config.data))
    most_alike = lookup.project_file("data_samsum" if summaries else "data_gsm8k")
    return most_alike.make_task(*splits, paper=bool(config.preset))
