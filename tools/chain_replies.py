"""Which of a model's replies the chain writer keeps, and the training row that it makes of one."""

import json
import random
from dataclasses import dataclass, field, replace
from typing import Any

from nanocot.rows.batches import gives_away
from nanocot.rows.examples import Example, key
from nanocot.rows.values import same
from nanocot.tools.chain_prompts import CHAINS_SCHEMA, PLAN_SCHEMA

FEWEST_CHAINS = 2
MOST_CHAINS = 5


@dataclass
class Reply:
    model: str
    content: str  # what the model wrote, or else the start of what the server said
    problem: str | None = None  # why there is nothing to judge
    usage: dict[str, Any] = field(default_factory=dict)  # the server's counts of tokens


class Rejected(Exception):
    """A reply that makes no training row. The message is the reason."""


class Unreadable(Rejected):
    """The reply is no attempt at the task, so the fault may be the server's."""


def judge(row: Example, reply: Reply, summaries: bool) -> Example:
    """The row with the reply's chains, and with its writer's name."""
    if reply.problem:
        raise Unreadable(reply.problem)
    if summaries:
        row = with_plan(row, notes_in(reply.content, PLAN_SCHEMA))
    else:
        row = with_chains(row, notes_in(reply.content, CHAINS_SCHEMA))
    return replace(row, unused=row.unused | {"model_written_by": reply.model})


def notes_in(text: str, schema: dict) -> dict:
    """The object between the outermost braces, because models like to add a code fence."""
    try:
        braced = text[text.index("{") : text.rindex("}") + 1]
        return shaped(json.loads(braced), schema)
    except (ValueError, TypeError, KeyError, RecursionError):
        raise Unreadable("malformed") from None


def shaped(value: Any, schema: dict) -> Any:
    """The value as the schema describes it. Not every server holds a model to it."""
    if schema["type"] == "object":
        return {name: shaped(value[name], part) for name, part in schema["properties"].items()}
    if schema["type"] == "string":
        return as_text(value)
    if not isinstance(value, list):
        raise TypeError("not a list")
    return [shaped(item, schema["items"]) for item in value]


def as_text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise TypeError("not text")
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value)
    text.encode()  # JSON can spell half a character, which no tokenizer takes
    text = text.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ").strip()
    return "" if text == "..." else text  # a small model copies the prompt's placeholder


def with_chains(row: Example, notes: dict) -> Example:
    if not notes["answer"]:
        raise Unreadable("no answer")
    references = [row.answer, *row.other_answers]
    if not any(same(notes["answer"], reference) for reference in references):
        raise Rejected("wrong answer")

    distinct: dict[frozenset[str], list[str]] = {}
    for chain in notes["chains"]:
        steps = [step for step in chain if step]
        while any(gives_away(steps, reference) for reference in references):
            steps.pop()
        if steps:
            distinct.setdefault(substance(steps), steps)
    if len(distinct) < FEWEST_CHAINS:
        raise Rejected(f"fewer than {FEWEST_CHAINS} distinct chains")

    count = min(len(distinct), MOST_CHAINS)
    chains = random.Random(row.question).sample(list(distinct.values()), count)
    return replace(row, chains=chains)


def substance(steps: list[str]) -> frozenset[str]:
    """What is left of a chain without its order, case and spacing."""
    return frozenset("".join(step.casefold().split()).rstrip(".") for step in steps)


def with_plan(row: Example, notes: dict) -> Example:
    points = [f"- {point}" for point in notes["key_points"] if point]
    if not notes["plan"] or not points:
        raise Unreadable("no plan or no key points")
    complete = [pair for pair in notes["qa"] if all(pair.values())]
    grounded = [pair for pair in complete if key(pair["quote"]) in key(row.question)]
    if not grounded:
        raise Rejected("no question grounded in the dialogue")
    chain = [f"Plan: {notes['plan']}", *points]
    return replace(row, chains=[chain], unused=row.unused | {"qa": grounded})
