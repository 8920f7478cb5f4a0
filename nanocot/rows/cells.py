"""What one field's value holds: text, steps, options, or a solution that ends in its answer."""

import ast
import json
import re
import unicodedata
import warnings
from typing import Any

DEEPEST_NESTING = 20
PILE_OF_MARKS = re.compile(r"[^\w\s\x00-\x7f]{50}")
LIST_START = re.compile(r"""[\[{][\s\[\],{]*["']|\[[\s\[\],]*\]$""")
QUOTED = r"""'[^'\\]*(?:\\.[^'\\]*)*'?|"[^"\\]*(?:\\.[^"\\]*)*"?"""
QUOTED_AND_GAP = re.compile(rf"""({QUOTED})(\s+(?=["']))?""")
EQUATION = re.compile(r"<<[^<>]*>>")
ROW_OF_EQUATIONS = re.compile(rf"(?:{EQUATION.pattern}\s*)+")
BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{| +([^\s$]+))")  # TeX needs no braces around one character
BRACE = re.compile(r"\\.|[{}]")


def text_of(value: Any, name: str) -> str:
    """A value as text, the same however its spaces and accents were stored. A one-item list is its item."""
    if not isinstance(value, str):
        value = spelling_of(value, name)
    if not value.isascii():
        value = composed(value, name).replace("\xa0", " ")
    return value.replace("\r\n", "\n").strip()


def composed(text: str, name: str) -> str:
    """An accented letter is one character, where macOS may store two."""
    try:
        text.encode()
    except UnicodeEncodeError:  # JSON can spell it, and no tokenizer takes it
        raise ValueError(f"its {name} holds half of a character") from None
    if PILE_OF_MARKS.search(text):  # which would take quadratic time to sort
        return text
    return unicodedata.normalize("NFC", text)


def spelling_of(value: Any, name: str) -> str:
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list):
        raise ValueError(f"its {name} is a list of {len(value)} items, not text")
    if isinstance(value, dict):
        raise ValueError(f"its {name} is an object, not text")
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def texts_of(value: Any, name: str) -> list[str]:
    """The items of a list, or the one value, leaving out what is empty."""
    items = value if isinstance(value, list) else [value]
    texts = [text_of(item, name) for item in items]
    return [text for text in texts if text]


def unpacked(value: Any, name: str) -> Any:
    """The list or object of texts that a table's cell spells. Any other value stays as it is."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.endswith(("]", "}")) and LIST_START.match(text):
        return literal(text, name)
    return value


def literal(text: str, name: str) -> Any:
    """A value as JSON, Python or NumPy prints it."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        with_commas = QUOTED_AND_GAP.sub(comma_in_gap, text)
    try:
        with warnings.catch_warnings(action="ignore"):  # about TeX's backslashes
            return json.loads(json.dumps(ast.literal_eval(with_commas)))  # keeps only what JSON can hold
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"its {name} starts like a list, but is not one in JSON or Python; check its quotes") from None


def comma_in_gap(match: re.Match[str]) -> str:
    """NumPy prints ['a' 'b'], which Python would read as ['ab']."""
    quoted, gap = match.groups()
    return quoted + "," if gap else quoted


def steps_of(value: Any, name: str) -> list[str]:
    """A chain is a list of steps, a row of <<equations>>, or text with a step a line."""
    chain = unpacked(value, name)
    if isinstance(chain, list):
        return texts_of(chain, "step")
    text = text_of(chain, name)
    if ROW_OF_EQUATIONS.fullmatch(text):
        return EQUATION.findall(text)
    if "####" in text:
        solution, _ = split_solution(text)
        if solution != text:
            return solution_steps(solution)
    return lines_of(text)


def lines_of(text: str) -> list[str]:
    lines = [line.strip() for line in text.split("\n")]
    return [line for line in lines if line]


def chains_of(value: Any, name: str) -> list[list[str]]:
    chains = unpacked(value, name)
    if isinstance(chains, list):
        return [steps_of(chain, name) for chain in chains]
    steps = steps_of(chains, name)
    return [steps] if steps else []


def options_of(value: Any, name: str) -> list[str]:
    """A line for each option: a list's texts as they are, and labelled ones as `A) text`."""
    options = unpacked(value, name)
    if isinstance(options, dict):
        labels = options.get("label")
        texts = options.get("text")
        if not isinstance(labels, list) or not isinstance(texts, list):
            return [labelled(label, text) for label, text in options.items()]
        if len(labels) != len(texts):
            raise ValueError(f"its {name} has {len(labels)} labels for {len(texts)} texts")
        return [labelled(label, text) for label, text in zip(labels, texts, strict=True)]
    if isinstance(options, list):
        options = [labelled(option["label"], option["text"]) if has_label(option) else option for option in options]
    return texts_of(options, name)


def has_label(option: Any) -> bool:
    return isinstance(option, dict) and "label" in option and "text" in option


def labelled(label: Any, text: Any) -> str:
    return f"{text_of(label, 'label')}) {text_of(text, 'option')}"


def split_solution(text: str) -> tuple[str, str | None]:
    r"""(the working, the answer) if the text marks its answer with #### or \boxed, and otherwise (the text, None)."""
    working, hashes, answer = text.rpartition("####")
    answer = answer.strip()
    stands_apart = not working or working[-1].isspace()
    if hashes and stands_apart and answer and "\n" not in answer:
        return working.strip(), last_box(answer) or answer
    boxed = last_box(text)
    if boxed is None:
        return text, None
    is_only_a_box = BOX.match(text.lstrip("$")) and text.rstrip("$.").endswith(boxed + "}")
    return "" if is_only_a_box else text, boxed


def last_box(text: str) -> str | None:
    boxes = list(BOX.finditer(text))
    if not boxes:
        return None
    box = boxes[-1]
    if box[1]:
        return box[1]
    depth = 1
    for brace in BRACE.finditer(text, box.end()):
        if brace[0] == "{":
            depth += 1
        elif brace[0] == "}":
            depth -= 1
        if depth == 0:
            return text[box.end() : brace.start()].strip()
    return None


def solution_steps(working: str) -> list[str]:
    """GSM8K's sentences repeat their arithmetic as <<calculator notes>>, which are left out."""
    if ROW_OF_EQUATIONS.fullmatch(working):
        return EQUATION.findall(working)
    return lines_of(EQUATION.sub("", working))


def check_nesting(value: Any, name: str) -> None:
    """What is carried along must be shallow enough to write out again."""
    level = [value]
    for _ in range(DEEPEST_NESTING):
        lists = [item for item in level if isinstance(item, list)]
        lists += [list(item.values()) for item in level if isinstance(item, dict)]
        if not lists:
            return
        level = [item for items in lists for item in items]
    raise ValueError(f"its {name} is nested too deeply")
