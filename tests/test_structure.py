"""The top level is the lesson, and imports point one way: tools, scripts, eval.py and data, nanocot/, the network."""

import ast
import graphlib

import pytest
from conftest import ROOT

NETWORK = ["model", "lora", "loss"]


def module_name(path):
    """Wherever a file lies in a clone, it is imported from nanocot."""
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["nanocot", *[part for part in parts if part not in ("nanocot", "__init__")]])


def modules_in(pattern):
    return {module_name(path): path for path in ROOT.glob(pattern) if path.name != "nanocot.py"}


LESSON = modules_in("*.py")
LIBRARY = modules_in("nanocot/**/*.py")
TOOLS = modules_in("tools/**/*.py")
MODULES = LESSON | LIBRARY | TOOLS


def statements_that_run(node):
    """Those inside functions too, but not those that are only for a type checker."""
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and ast.unparse(child.test).endswith("TYPE_CHECKING")):
            yield child
            yield from statements_that_run(child)


def imported_names(path):
    """In full: `from a import b` gives a.b."""
    names = set()
    for node in statements_that_run(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import, which this graph does not follow"
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return names


def project_imports(path):
    found = set()
    for name in imported_names(path):
        full_name = name if name.split(".")[0] == "nanocot" else f"nanocot.{name}"
        owner, _, _ = full_name.rpartition(".")
        if full_name in MODULES:
            found.add(full_name)
        elif owner in MODULES and "." in name:
            found.add(owner)
    return found


GRAPH = {name: project_imports(path) for name, path in MODULES.items()}


def test_the_graph_sees_each_form_of_import():
    assert GRAPH["nanocot.train_codi"] >= {"nanocot", "nanocot.eval", "nanocot.loss", "nanocot.model"}
    assert "nanocot.lora" in GRAPH["nanocot.runs.optimizer"]


def test_the_top_level_holds_only_the_lesson():
    names = {path.stem for path in LESSON.values()}
    methods_and_data = {name for name in names if name.startswith(("train_", "data_"))}
    assert names - methods_and_data == {*NETWORK, "eval"}
    assert methods_and_data >= {"train_cot", "train_icot", "train_distill", "train_coconut", "train_codi", "train_soft"}
    assert methods_and_data >= {"train_cot2", "data_matmul", "data_gsm8k", "data_samsum", "data_graph"}
    assert not LESSON.keys() & LIBRARY.keys()  # installed, they share a folder


def test_there_is_no_import_cycle():
    in_order = list(graphlib.TopologicalSorter(GRAPH).static_order())  # a cycle raises, and is named
    assert set(in_order) == MODULES.keys()


def test_the_library_imports_nothing_above_it():
    allowed = {*LIBRARY, *[f"nanocot.{name}" for name in NETWORK]}
    offenders = {name: GRAPH[name] - allowed for name in LIBRARY if GRAPH[name] - allowed}
    assert offenders == {}


def test_the_lesson_imports_no_tool_and_no_script():
    above = {*TOOLS, *[name for name in LESSON if name.startswith("nanocot.train_")]}
    offenders = {name: GRAPH[name] & above for name in LESSON if GRAPH[name] & above}
    assert offenders == {}


@pytest.mark.parametrize("name", NETWORK)
def test_the_network_and_the_losses_import_nothing_of_the_project(name):
    assert GRAPH[f"nanocot.{name}"] == set()


def test_only_public_names_of_transformers_are_used():
    """Nothing can break when its internals change, and none of its language models can run inside training."""
    used = {}
    for module, path in (LESSON | LIBRARY).items():
        used[module] = {name for name in imported_names(path) if name.split(".")[0] == "transformers"}
    assert used.pop("nanocot.scores.bertscore") <= {"transformers.AutoModel", "transformers.AutoTokenizer"}
    assert set().union(*used.values()) == {"transformers.AutoTokenizer"}
