"""Make the tutorial's notebook from its page. Edit the page, and never the notebook.

    python tools/notebook.py

A command becomes a cell that does the same in the notebook's own process, and a block marked `python run` becomes a
cell as it is. The page's pictures and its blocks marked `output` are left out, since the cells show their own.
"""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nanocot import InputError, command, lookup, say
from nanocot.runs.flags import Parser, add_flags
from nanocot.storage import atomic

PAGE = lookup.PROJECT / "docs" / "tutorial.md"
NOTEBOOK = lookup.PROJECT / "notebooks" / "tutorial.ipynb"
LONGEST_LINE = 120  # ruff checks notebooks too

PARAGRAPH = re.compile(r"^```.*?^```$|(?:^[^\n]+\n?)+", re.M | re.S)  # a fenced block is one, blank lines and all
PICTURE = re.compile(r"!\[.*\]\(images/.*-(?P<kind>\w+)\.png\)")  # a run's curves.png is images/NAME-curves.png
LINK = re.compile(r"\]\((?!#|\w+://)")  # to another file
LINK_WITHIN = re.compile(r"\[(?P<words>[^]]*)\]\(#.*?\)")
LOAD = re.compile(r'nanocot\.load\("(?P<folder>.*?)"\)')

SET_UP = """\
# The text writes settings as flags: `--no-cot --steps 9` is `no_cot=True, steps=9` here.
# Outside a clone, as on Colab, first run `%pip install -q git+URL` with this repository's address.
import os

if os.path.exists("../train_cot.py"):  # in a clone, work at its top
    os.chdir("..")"""

IMPORTS = """\
from IPython.display import Image

import nanocot
from nanocot.tools import probe"""


@dataclass
class Options:
    out: Path | None = None  # the file to write (notebooks/tutorial.ipynb)


@dataclass
class Cell:
    kind: str  # markdown or code
    text: str


def variable_of(folder: str) -> str:
    """The page knows a run by its folder. The notebook keeps it in a variable, and so can train it again."""
    return Path(folder).name.replace("-", "_")


def assignment(name: str, function: str, arguments: list[str]) -> str:
    one_line = f"{name} = {function}({', '.join(arguments)})"
    if len(one_line) <= LONGEST_LINE:
        return one_line
    lines = [f"    {argument}," for argument in arguments]
    return "\n".join([f"{name} = {function}(", *lines, ")"])


def training_code(script: str, flags: list[str]) -> str:
    """With no `out`, each execution gets a new folder."""
    parser = add_flags(Parser(None), lookup.script(script).Config)
    settings = vars(parser.parse_args(flags))
    method = script.removeprefix("train_")
    name = variable_of(settings.pop("out", method))

    arguments = [json.dumps(method)]
    for setting, value in settings.items():
        literal = json.dumps(value) if isinstance(value, str) else repr(value)
        arguments.append(f"{setting}={literal}")
    training = assignment(name, "nanocot.train", arguments)
    return f'{training}\nImage({name}.folder / "curves.png")'


def probing_code(name: str, flags: list[str]) -> str:
    words = [f"str({name}.folder)", *[json.dumps(flag) for flag in flags]]
    return f"probe.main([{', '.join(words)}])"


def relinked(prose: str) -> str:
    """Links start from the notebook's folder. Those within the page go, as each viewer names headings its own way."""
    prose = LINK_WITHIN.sub(r"\g<words>", prose)
    prose = LINK.sub("](../docs/", prose)
    return prose.replace("../docs/../", "../")


def cells_of(page: str) -> Iterator[Cell]:
    probed = ""  # the latest run to be probed: a probe's picture is of that one
    for match in PARAGRAPH.finditer(page):
        paragraph = match.group().rstrip()
        picture = PICTURE.fullmatch(paragraph)
        if paragraph.startswith("    "):
            for line in paragraph.splitlines():
                _, file, *flags = shlex.split(line, comments=True)
                if file.startswith("train_"):
                    yield Cell("code", training_code(Path(file).stem, flags))
                elif file == "tools/probe.py":
                    probed = variable_of(flags[0])
                    yield Cell("code", probing_code(probed, flags[1:]))
                else:
                    raise InputError(f"the notebook has no cell for {line.strip()}")
        elif paragraph.startswith("```python run\n"):
            code = paragraph.removeprefix("```python run\n").removesuffix("\n```")
            code = code.replace("import nanocot\n", "").lstrip()
            yield Cell("code", LOAD.sub(lambda load: variable_of(load["folder"]), code))
        elif picture:
            if picture["kind"] != "curves":  # the cell that trains has shown those
                yield Cell("code", f'Image({probed}.folder / "probes" / "{picture["kind"]}.png")')
        elif not paragraph.startswith("```output\n"):
            yield Cell("markdown", relinked(paragraph))


def with_prose_joined(cells: Iterator[Cell]) -> list[Cell]:
    """A cell of prose goes on until code or a heading."""
    joined: list[Cell] = []
    for cell in cells:
        follows_prose = joined and joined[-1].kind == "markdown"
        if follows_prose and cell.kind == "markdown" and not cell.text.startswith("#"):
            joined[-1].text += f"\n\n{cell.text}"
        else:
            joined.append(cell)
    return joined


def as_json(cell: Cell, number: int) -> dict[str, Any]:
    fields: dict[str, Any] = {"cell_type": cell.kind, "id": f"cell-{number}", "metadata": {}}
    if cell.kind == "code":
        fields |= {"execution_count": None, "outputs": []}
    return fields | {"source": cell.text.splitlines(keepends=True)}


def notebook_of(page: str) -> str:
    introduction, *rest = with_prose_joined(cells_of(page))
    cells = [introduction, Cell("code", SET_UP), Cell("code", IMPORTS), *rest]
    notebook = {
        "cells": [as_json(cell, number) for number, cell in enumerate(cells)],
        "metadata": {
            "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
            "language_info": {"name": "python"},
        },
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    return json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


@command()
def main(argv: list[str] | None = None) -> None:
    given = add_flags(Parser(__doc__), Options).parse_args(argv)
    out = Options(**vars(given)).out or NOTEBOOK
    text = notebook_of(PAGE.read_text("utf-8"))
    with atomic(out) as file:
        file.write(text.encode())
    say(f"The notebook is {out}.")


if __name__ == "__main__":
    main()
