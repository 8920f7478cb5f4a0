"""The hidden states that the probes look at, and what the output head reads in them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nanocot import Batch, Example, encode
from nanocot.loss import answer_start
from nanocot.model import BOT, EOT, State
from nanocot.runs.solver import Solver


@dataclass
class Read:
    """One pass of a method's `reason`."""

    state: State
    tokens: list[int]  # the first row's. Of the question, only the last token counts
    thoughts: int  # how many of them are thoughts, which come first


def by_part(solver: Solver, rows: Sequence[Example], work: Callable[[Batch], Tensor]) -> Tensor:
    """Do `work` on one evaluation batch at a time, and put what it gives back in the rows' order."""
    batch = encode(rows, solver.tokenizer, solver.limits)
    results = []
    order: list[int] = []
    for part in batch.parts(solver.config.eval_batch):
        results.append(work(part).cpu())
        order += part.rows
    return torch.cat(results)[np.argsort(order)]


def reads_of(solver: Solver, batch: Batch) -> list[Read]:
    """The passes from the question to the answer's start."""
    reads = []

    def note(state: State, thoughts: int) -> None:
        reads.append(Read(state, state.tokens[0], thoughts))

    solver.reason(solver.watched(note=note).model, batch.question, solver.config)
    end_of_question = len(batch.question[0]) - 1
    reads[0].tokens = reads[0].tokens[end_of_question:]
    return reads


def hidden_states(solver: Solver, rows: Sequence[Example]) -> Tensor:
    """[rows, positions, width] from the question's last token to the answer's start."""

    def states_of(part: Batch) -> Tensor:
        by_read = [read.state.tail(len(read.tokens)) for read in reads_of(solver, part)]
        return torch.cat(by_read, dim=1)

    return by_part(solver, rows, states_of)


def position_names(solver: Solver, row: Example) -> list[str]:
    """What each of those positions reads: z for a thought, and _ for a blank or a pause."""
    markers = {BOT: "<bot>", EOT: "<eot>", solver.model.sep: "####"}
    names = []
    for read in reads_of(solver, encode([row], solver.tokenizer, solver.limits)):
        names += ["z"] * read.thoughts
        names += [markers.get(token, "_") for token in read.tokens[read.thoughts :]]
    return ["question", *names[1:]]


def student_states(solver: Solver, rows: Sequence[Example]) -> Tensor:
    """[rows, width] where the answer starts, after the method's own reasoning."""

    def states_of(part: Batch) -> Tensor:
        at_sep = solver.reason(solver.model, part.question, solver.config)
        after_sep = [answer[1:] for answer in part.answer]
        return answer_start(solver.model.read(after_sep, after=at_sep), part)

    return by_part(solver, rows, states_of)


def teacher_states(solver: Solver, rows: Sequence[Example]) -> Tensor:
    """[rows, width] where the answer starts, after each row's first chain."""
    drop_last = getattr(solver.config, "drop_last", "giveaway")

    def states_of(part: Batch) -> Tensor:
        chain = part.without_last_step(drop_last).chain
        return answer_start(solver.model.read(part.question, chain, part.answer), part)

    return by_part(solver, rows, states_of)


def through_the_head(solver: Solver, rows: Sequence[Example], hidden: Tensor) -> list[dict]:
    """For each position: the first row's likeliest token, and the token of the chain that it follows best. Chance is
    how often it matches that token of another question's chain."""
    model = solver.model
    chains = encode(rows, solver.tokenizer, solver.limits).chain
    longest = max(1, *map(len, chains))
    own_chains = np.array([chain + [-1] * (longest - len(chain)) for chain in chains])  # [rows, longest]
    other_chains = np.roll(own_chains, 1, axis=0)

    found = []
    for states in hidden.unbind(1):
        logits = model.logits(states.to(model.head.device))
        tokens = logits.argmax(-1).cpu().numpy()
        match = 100 * (tokens[:, None] == own_chains).mean(0)  # [longest]
        chance = 100 * (tokens[:, None] == other_chains).mean(0)
        best = int((match - chance).argmax())
        position = {
            "example": solver.tokenizer.decode([int(tokens[0])]),
            "chain_token": best + 1,
            "match": match[best],
            "chance": chance[best],
        }
        found.append(position)
    return found
