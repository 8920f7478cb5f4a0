"""A record becomes an Example, once its fields are chosen."""

from collections.abc import Sequence
from typing import Any

from nanocot.process import InputError
from nanocot.rows import cells, values
from nanocot.rows.examples import Example, key
from nanocot.rows.fields import IDENTIFIER, OPTION_COLUMN, OPTION_LISTS, Fields, as_flag, listing, plain_name
from nanocot.rows.records import Record

WRAPPERS = ("question", "test_example")  # CommonsenseQA and ProntoQA keep a row's fields inside these
REFERENCE_LISTS = ("answers", "summaries", "other_answers")


def flat(record: Record) -> Record:
    """The record under plain names, with the fields of a wrapper lifted out of it."""
    renamed = {plain_name(name): value for name, value in record.items()}
    if len(renamed) < len(record):
        raise ValueError(f"two of its fields differ only in case or spacing: {listing(list(map(plain_name, record)))}")
    for wrapper in WRAPPERS:
        if isinstance(renamed.get(wrapper), dict):
            inner = renamed.pop(wrapper)
            renamed |= {plain_name(name): value for name, value in inner.items()}
    return renamed


def example(record: Record, fields: Fields, source: str) -> Example:
    question = question_of(record, fields)
    answer, *other_answers = answers_of(record, fields)
    chains = chains_of(record, fields)
    if not fields.summaries:
        working, answer = final_answer(answer, fields)
        if working and not any(chains):
            chains = [cells.solution_steps(working)]
    return Example(question, chains, answer, source, tuple(other_answers), unused_of(record, fields))


def question_of(record: Record, fields: Fields) -> str:
    lines = []
    has_more_than_options = False
    for name in fields.question:
        value = record.get(name)
        option_column = OPTION_COLUMN.fullmatch(name)
        if name in OPTION_LISTS:
            lines += cells.options_of(value, name)
        elif option_column and name != fields.question[0]:
            label = name[-1].upper()
            lines += [cells.labelled(label, text) for text in cells.texts_of(value, name)]
        elif texts := cells.texts_of(value, name):
            lines += texts
            has_more_than_options = True
    may_be_empty = fields.summaries and fields.question[0] in record  # one of SAMSum's dialogues is
    if not has_more_than_options and not may_be_empty:
        raise ValueError(why_empty(record, fields.question, fields.question_role))
    return "\n".join(lines)


def answers_of(record: Record, fields: Fields) -> list[str]:
    answers = []
    for name in fields.answers:
        value = record.get(name)
        if name in REFERENCE_LISTS:
            answers += cells.texts_of(cells.unpacked(value, name), name)
        elif fields.summaries:
            answers += cells.texts_of(value, name)
        elif text := one_answer(value, name):
            answers.append(text)
    if not answers:
        raise ValueError(why_empty(record, fields.answers, fields.answer_role))
    if "other_answers" in record:
        answers += cells.texts_of(cells.unpacked(record["other_answers"], "other_answers"), "other_answers")
    return answers


def one_answer(value: Any, name: str) -> str:
    if name == "lsolutions" and isinstance(value, str) and value.startswith("["):  # MultiArith's list, in a cell
        value = cells.literal(value, name)
    if isinstance(value, list) and len(value) > 1:
        raise ValueError(f"its {name} is a list. Write it as text, or call the field answers if any item is right")
    return cells.text_of(value, name)


def why_empty(record: Record, names: list[str], role: str) -> str:
    if any(name in record for name in names):
        return f"its {role} is empty"
    return f"it has no {listing(names, ' or ')}, unlike other rows; its fields are {listing(record) or 'none'}"


def final_answer(text: str, fields: Fields) -> tuple[str, str]:
    """(the working, if the answer's field holds a whole solution; the answer)."""
    working, answer = cells.split_solution(text)
    if answer:
        return working, answer
    if answer == "":
        raise ValueError("its boxed answer is empty")
    is_a_guess = fields.answers == ["solution"] and "answer" not in fields.named
    if is_a_guess and len(text.split()) > 1:
        flag = as_flag(fields.named | {"answer": ["solution"]})
        raise ValueError(rf"its solution marks no answer with \boxed or ####. To take all of it, add {flag}")
    return "", text


def chains_of(record: Record, fields: Fields) -> list[list[str]]:
    """Those of the first field that is filled. A field that is there, but empty, gives an empty chain."""
    empty: list[list[str]] = []
    for name in fields.chains:
        value = record.get(name)
        if value is None:
            continue
        chains = cells.chains_of(value, name) if name == "chains" else [cells.steps_of(value, name)]
        if any(chains):
            return chains
        empty = empty or chains
    return empty


def unused_of(record: Record, fields: Fields) -> Record:
    unused = {}
    written = record.get("unused")
    if isinstance(written, dict):
        unused.update(written)
    elif written is not None:
        unused["unused"] = written
    if fields.unused:
        used = {*fields.question, *fields.answers, *fields.chains, "other_answers", "unused"}
        unused.update({name: value for name, value in record.items() if name not in used})
    for name, value in unused.items():
        if isinstance(value, list | dict):
            cells.check_nesting(value, name)
    return unused


def refuse_lookalikes(rows: Sequence[Example], fields: Fields) -> None:
    """One question with two answers, and an unused text that tells them apart: that text is part of the question."""
    suspects = {name for name in fields.unused if not IDENTIFIER.fullmatch(name)} - set(fields.named.get("unused", []))
    if fields.summaries or not suspects:  # a dialogue may well have two summaries
        return
    first_rows: dict[str, Example] = {}
    for row in rows:
        first = first_rows.setdefault(key(row.question), row)
        if first.answer == row.answer or values.parse(first.answer) == values.parse(row.answer):
            continue
        names = [name for name in first.unused | row.unused if name in suspects and differ_in_text(first, row, name)]
        if names:
            join = as_flag(fields.named | {"question": names + fields.question})
            leave = as_flag(fields.named | {"unused": fields.named.get("unused", []) + names})
            raise InputError(
                f"{first.source} and {row.source} have the same question and different answers, and differ in "
                f"{listing(names)}, which is not used. Join it to the question with {join}, or leave it with {leave}"
            )


def differ_in_text(first: Example, second: Example, name: str) -> bool:
    pair = [first.unused.get(name), second.unused.get(name)]
    return pair[0] != pair[1] and any(map(is_text, pair))


def is_text(value: Any) -> bool:
    """A table keeps its numbers as strings."""
    if not isinstance(value, str):
        return isinstance(value, list | dict)
    digits = value.strip().lstrip("-").replace(".", "", 1)
    return bool(digits) and not digits.isdigit()
