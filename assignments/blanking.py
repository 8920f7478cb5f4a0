"""Take answers out of a Python file's source, and leave the rest of it as it was written."""

import ast

Definition = ast.Module | ast.ClassDef | ast.FunctionDef


def find(source: str, name: str) -> Definition:
    """A function, a class or a Class.method. The name "module" stands for the whole file."""
    found: Definition = ast.parse(source)
    if name == "module":
        return found
    for part in name.split("."):
        inside = {each.name: each for each in found.body if isinstance(each, ast.ClassDef | ast.FunctionDef)}
        found = inside[part]
    return found


def without_body(source: str, name: str) -> str:
    """Only the function's signature and its docstring stay."""
    function = find(source, name)
    assert isinstance(function, ast.FunctionDef)
    lines = source.split("\n")
    first = function.body[0]
    if ast.get_docstring(function):
        kept = lines[: first.end_lineno]
    else:
        kept = lines[: first.lineno - 1]
        while is_comment_or_empty(kept[-1]):
            kept.pop()

    indent = " " * first.col_offset
    body = f'{indent}raise NotImplementedError("{name} is yours to write")'
    return "\n".join([*kept, body, *lines[function.end_lineno :]])


def without_docstring(source: str, name: str) -> str:
    """A pointer to the handout takes its place."""
    definition = find(source, name)
    if not ast.get_docstring(definition):
        return source
    lines = source.split("\n")
    docstring = definition.body[0]
    indent = " " * docstring.col_offset
    lines[docstring.lineno - 1 : docstring.end_lineno] = [f'{indent}"""See README.md and primer.md."""']
    return "\n".join(lines)


def is_comment_or_empty(line: str) -> bool:
    return not line.strip() or line.strip().startswith("#")
