"""From a dataclass to command-line flags: a field's type checks the value, and its comment is the help."""

import argparse
import ast
import inspect
import io
import math
import os
import textwrap
import tokenize
from collections.abc import Callable
from dataclasses import MISSING, Field, fields, is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NoReturn, Union, get_args, get_origin, get_type_hints

from nanocot.process import InputError

LARGEST = 10**12  # of any number that a flag takes
LONGEST_MESSAGE = 300  # characters


class Parser(argparse.ArgumentParser):
    """It raises where argparse would exit."""

    def __init__(self, text: str | None):
        super().__init__(description=text, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        if len(message) > LONGEST_MESSAGE:
            message = message[:LONGEST_MESSAGE] + "..."
        raise InputError(f"{message} (see --help)")


def bounded(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    """A flag's type: an int or a float from `low`, up to but without `high`."""
    allowed = f"at least {low}" if high == math.inf else f"at least {low} and below {high}"

    def convert(text: str) -> Any:
        value = kind(text)
        if kind is float and not math.isfinite(value):
            raise argparse.ArgumentTypeError("must be a finite number")
        if not low <= value < high:
            raise argparse.ArgumentTypeError(f"must be {allowed}")
        if value > LARGEST:
            raise argparse.ArgumentTypeError("is too large")
        return value

    convert.__name__ = kind.__name__  # argparse's messages show it
    return convert


POSITIVE = bounded(int, 1)
COUNT = bounded(int, 0)
AMOUNT = bounded(float, 0)
SHARE = bounded(float, 0, 1)

Positive = Annotated[int, POSITIVE]
Count = Annotated[int, COUNT]
Amount = Annotated[float, AMOUNT]
Share = Annotated[float, SHARE]


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def flag_fields(settings: type) -> dict[str, Field]:
    return {field.name: field for field in fields(settings) if field.metadata.get("flag", True)}


def add_flags(parser: Parser, settings: type) -> Parser:
    """A flag for each field, grouped by the class that declares it. A flag that is not given is left out."""
    hints = get_type_hints(settings, include_extras=True)
    left = flag_fields(settings)
    for owner in filter(is_dataclass, settings.__mro__):
        assert isinstance(owner, type)
        group = parser.add_argument_group(owner.__name__)
        comments = comments_of(owner)
        for name in inspect.get_annotations(owner):
            if name in left:
                field = left.pop(name)
                text = help_of(field, comments.get(name, ""))
                options = options_of(hints[name], field.default)
                group.add_argument(flag_of(name), default=argparse.SUPPRESS, help=text, **options)
    return parser


def options_of(hint: Any, default: Any) -> dict[str, Any]:
    """What argparse needs to read a value of this type."""
    if get_origin(hint) in (Union, UnionType):
        hint = next(option for option in get_args(hint) if option is not NoneType)
    if hint is bool:
        return {"action": argparse.BooleanOptionalAction if default else "store_true"}
    if get_origin(hint) is Literal:
        choices = get_args(hint)
        return {"type": type(choices[0]), "choices": choices}
    if get_origin(hint) is Annotated:
        return {"type": get_args(hint)[1]}
    return {"type": hint}


def help_of(field: Field, comment: str) -> str:
    default = field.metadata.get("help", field.default)
    if default is None or default is False or default is MISSING:
        return comment.replace("%", "%%")
    return f"{comment} ({default})".replace("%", "%%")


def comments_of(owner: type) -> dict[str, str]:
    """The comment at the end of each field's line."""
    try:
        source = textwrap.dedent(inspect.getsource(owner))
    except (OSError, TypeError):  # a class typed into a notebook has no source
        return {}
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    by_line = {token.start[0]: token.string.lstrip("# ") for token in tokens if token.type == tokenize.COMMENT}
    declarations = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.AnnAssign)]
    return {ast.unparse(node.target): by_line.get(node.lineno, "") for node in declarations}


def checked(settings: type, values: dict[str, Any]) -> dict[str, Any]:
    """Values from Python, held to the same rules as flags. None asks for the default."""
    known = flag_fields(settings)
    switches = {}
    words = []
    for name, value in values.items():
        if name not in known:
            raise InputError(f"there is no setting called {name}; there are {', '.join(known)}")
        if isinstance(known[name].default, bool) and isinstance(value, bool):
            switches[name] = value
        elif value is not None:
            text = os.fspath(value) if isinstance(value, os.PathLike) else value
            words.append(f"{flag_of(name)}={text}")
    parser = add_flags(Parser(None), settings)
    return vars(parser.parse_args(words)) | switches
