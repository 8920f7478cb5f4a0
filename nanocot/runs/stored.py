"""The settings that a run stored, and what may be changed when it is taken up again."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

from nanocot.process import InputError
from nanocot.runs.flags import checked, flag_fields, flag_of
from nanocot.runs.folder import read_config
from nanocot.runs.settings import MAY_CHANGE, Settings

Config = TypeVar("Config", bound=Settings)


def from_values(kind: type[Config], values: dict[str, Any]) -> Config:
    """Values that are for another script are left aside."""
    names = {field.name for field in fields(kind)}
    return kind(**{name: value for name, value in values.items() if name in names})


def stored_settings(kind: type[Config], folder: Path) -> Config:
    """They are held to the same rules as flags, since the file may have been edited."""
    config = from_values(kind, read_config(folder)["settings"])
    try:
        values = {name: getattr(config, name) for name in flag_fields(kind)}
        for name, as_flag in checked(kind, values).items():
            if isinstance(values[name], str) and not isinstance(as_flag, str):
                raise InputError(f"its {name} is text")
        for name, hint in get_type_hints(Settings).items():
            may_be_unset = type(None) in get_args(hint) or name == "max_entry"
            if getattr(config, name) is None and not may_be_unset:
                raise InputError(f"it has no {name}")
    except InputError as error:
        raise InputError(f"{folder / 'config.json'} is damaged: {error}") from None
    return config


def changed(config: Config, changes: dict[str, Any], folder: Path) -> Config:
    """For --resume. Only what leaves the run the same may change: the data's new place, say, but not its rows."""
    for name, value in changes.items():
        before = getattr(config, name)
        has_moved = name == "data" and Path(before).is_absolute()
        if value != before and name not in MAY_CHANGE and name != "model" and not has_moved:
            raise InputError(f"{folder} has {flag_of(name)} {before}, which cannot change on --resume")
    config = with_model_at(config, changes.get("model"), folder)
    return replace(config, **changes)


def with_model_at(config: Config, place: str | None, folder: Path) -> Config:
    """The run's base model, in a new place. Its fingerprint is checked when it is loaded."""
    if place is None or place == config.model:
        return config
    folder_is_gone = Path(config.model).is_absolute() and not Path(config.model).exists()
    can_be_checked = config.model_sha256 is not None
    if "tiny" in (place, config.model) or not (can_be_checked or folder_is_gone):
        raise InputError(f"{folder} has --model {config.model}, which cannot change")
    return replace(config, model=place, model_revision=None)
