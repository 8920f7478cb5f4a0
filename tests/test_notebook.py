"""The notebook is the tutorial's page, and each of its cells can be run twice."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from conftest import ROOT, settings_of
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from nanocot import InputError
from nanocot.tools import notebook

SHORT_RUNS = """
whole_train = nanocot.train
short = {"steps": 4, "batch_size": 4, "eval_limit": 4, "evals": 1, "train_size": 60, "device": "cpu"}
nanocot.train = lambda method, **settings: whole_train(method, **settings | short)
"""


def texts_of(page):
    return [cell.text for cell in notebook.cells_of(page)]


def test_the_committed_notebook_is_what_the_page_makes():
    notebook.main(["--out", "made.ipynb"])
    made = Path("made.ipynb").read_text("utf-8")
    assert made == notebook.NOTEBOOK.read_text("utf-8"), "run python tools/notebook.py"
    nbformat.validate(nbformat.reads(made, as_version=4))


def test_a_command_becomes_a_call_with_its_settings_and_no_folder():
    [code] = texts_of("    python train_codi.py --data hops --k 8 --weight 0 --pause --out runs/my-run  # why\n")
    assert code.splitlines() == [
        'my_run = nanocot.train("codi", data="hops", k=8, weight=0.0, pause=True)',
        'Image(my_run.folder / "curves.png")',
    ]


def test_cells_replace_the_pages_outputs_and_pictures():
    paragraphs = [
        "    python tools/probe.py runs/a --rows 8",
        "```output\none\n\ntwo\n```",
        "![The loss](images/a-curves.png)",
        "![A thought](images/a-frontier.png)",
        '```python run\nimport nanocot\n\nrun = nanocot.load("runs/a")\n```',
        "```python\nquoted = 1\n\n    indented = 2\n```",
    ]
    assert texts_of("\n\n".join(paragraphs)) == [
        'probe.main([str(a.folder), "--rows", "8"])',
        'Image(a.folder / "probes" / "frontier.png")',
        "run = a",
        paragraphs[-1],
    ]


def test_a_command_that_has_no_cell_is_refused():
    with pytest.raises(InputError, match="no cell for python eval.py"):
        texts_of("    python eval.py runs/a\n")


def test_the_notebooks_links_lead_where_the_pages_do():
    def targets(path):
        links = re.findall(r"\]\((?!images/|#)([^)\s]+)\)", path.read_text("utf-8"))
        return [(path.parent / link).resolve() for link in links]

    assert targets(notebook.NOTEBOOK) == targets(notebook.PAGE) != []


def test_a_link_within_the_page_keeps_only_its_words():
    assert texts_of("[Part A](#a-part) and [more](more.md#a)") == ["Part A and [more](../docs/more.md#a)"]


def clone_here():
    for folder in "nanocot", "tools", "notebooks":
        shutil.copytree(ROOT / folder, folder)
    for file in ROOT.glob("*.py"):
        shutil.copy(file, ".")


def pictures_in(cell):
    return [output for output in cell.outputs if "image/png" in output.get("data", {})]


@pytest.mark.slow
def test_every_cell_runs_twice_with_short_runs(monkeypatch):
    """The Python page's cell for a notebook of one's own runs too."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    clone_here()
    book = nbformat.read("notebooks/tutorial.ipynb", as_version=4)
    set_up, imports, *lesson = [cell.source for cell in book.cells if cell.cell_type == "code"]
    python_page = (ROOT / "docs" / "python.md").read_text("utf-8")
    [own_cell] = [block for block in re.findall(r"```python\n(.*?)```", python_page, re.S) if "IPython" in block]
    lesson.append(own_cell)

    twice = [source for source in lesson for _ in range(2)]
    sources = [set_up, set_up, imports, imports, SHORT_RUNS, *twice]
    book.cells = [new_code_cell(source) for source in sources]
    NotebookClient(book, timeout=120).execute(cwd="notebooks")

    for cell in book.cells:
        assert len(pictures_in(cell)) == cell.source.count("Image("), cell.source
    trainings = [source for source in twice if "nanocot.train(" in source]
    folders = [path.parent for path in Path("runs").glob("*/results.json")]
    assert len(folders) == len(trainings)
    assert {settings_of(folder)["data"] for folder in folders} >= {"matmul", "hops", "reach"}
