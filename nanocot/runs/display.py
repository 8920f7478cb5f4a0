"""What a learner sees before training: an example token by token, and what was done to the chains."""

from collections.abc import Sequence
from typing import NamedTuple

from nanocot.model import BOT, EOT
from nanocot.process import say
from nanocot.rows.batches import Batch, gives_away
from nanocot.rows.examples import at_hand
from nanocot.rows.task import Task
from nanocot.rows.tokenizer import Tokenizer

WIDTH = 100  # columns
QUESTION_ENDS = 24  # of a long question, so many tokens are shown from either end
READ = "."
SUPERVISED = "^"
LATENT = "~"
ALIGNED = "="
LEGEND = {READ: "read", SUPERVISED: "supervised", LATENT: "latent", ALIGNED: "aligned"}


class Cell(NamedTuple):
    text: str
    mark: str


def show_example(
    title: str, batch: Batch, tokenizer: Tokenizer, latent: Sequence[int] = (), aligned: bool = False
) -> None:
    """The batch's first row as the model reads it, with each token's part in the loss beneath it.

    `latent` stands between question and chain: BOT and EOT are shown as such, and anything else as a thought.
    """
    question = cells_of(batch.question[0], READ, tokenizer)
    hidden = len(question) - 2 * QUESTION_ENDS
    if hidden > 0:
        question[QUESTION_ENDS:-QUESTION_ENDS] = [Cell(f"({hidden} more)", READ)]

    chain = cells_of(batch.chain[0], SUPERVISED, tokenizer)
    answer = cells_of([*batch.answer[0], tokenizer.eos], SUPERVISED, tokenizer)
    if not chain:
        answer[0] = answer[0]._replace(mark=READ)
    if aligned:
        start = batch.lead_in[0]
        answer[start] = answer[start]._replace(mark=ALIGNED)

    cells = question + latent_cells(latent) + chain + answer
    used = {cell.mark for cell in cells}
    legend = ", ".join(f"{mark} {word}" for mark, word in LEGEND.items() if mark in used)
    say(f"\n{title}   ({legend})")
    for line in wrapped(cells):
        say("   " + " ".join(cell.text for cell in line))
        say("   " + " ".join(cell.mark * len(cell.text) for cell in line))


def cells_of(tokens: list[int], mark: str, tokenizer: Tokenizer) -> list[Cell]:
    texts = [tokenizer.decode([token]) for token in tokens]
    return [Cell(text.replace("\n", "\\n").replace(" ", "_"), mark) for text in texts]


def latent_cells(latent: Sequence[int]) -> list[Cell]:
    markers = {BOT: "<bot>", EOT: "<eot>"}
    cells = []
    thoughts = 0
    for token in latent:
        if token in markers:
            cells.append(Cell(markers[token], READ))
        else:
            thoughts += 1
            cells.append(Cell(f"z{thoughts}", LATENT))
    return cells


def wrapped(cells: list[Cell]) -> list[list[Cell]]:
    lines: list[list[Cell]] = [[]]
    columns = 0
    for cell in cells:
        if columns + len(cell.text) > WIDTH:
            lines.append([])
            columns = 0
        lines[-1].append(cell)
        columns += len(cell.text) + 1
    return lines


def show_dropped_steps(task: Task, when: str) -> None:
    """Say how many chains `Batch.without_last_step` shortens."""
    rows = at_hand(task.train)
    if when == "always":
        shortened = [row.chains[0] for row in rows if row.chains[0]]
        reason = "whatever it says"
    else:
        shortened = [row.chains[0] for row in rows if gives_away(row.chains[0], row.answer)]
        reason = "where it gives the answer away"
    emptied = [chain for chain in shortened if len(chain) == 1]
    if shortened:
        say(
            f"Dropping the last step of {len(shortened):,} of {len(rows):,} chains, {reason}; "
            f"{len(emptied):,} are left empty, and are kept."
        )
