"""The probe for train_soft.py: whether each selector leads to its own chain."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from nanocot import Batch, Example, encode, lookup
from nanocot.eval import score
from nanocot.model import Tokens
from nanocot.runs.solver import Solver
from nanocot.tools import probe_rows, probe_states


def try_each(script: str, solver: Solver, rows: Sequence[Example]) -> list[dict]:
    """Under each selector: the score, and how often every step decodes to just that chain's."""
    think = lookup.script(script).think
    config: Any = solver.config  # that script's own
    most_chains = max(len(row.chains) for row in rows)

    found = []
    for selector in range(min(most_chains, probe_rows.MOST_CHAINS)):
        selected = replace(solver, config=replace(config, selector=selector))
        own_rows = probe_rows.with_chain(rows, selector)
        chains = encode(own_rows, solver.tokenizer, solver.limits).chain
        decoded = decoded_steps(think, selected, own_rows, selector)
        exact = [tokens == chain for tokens, chain in zip(decoded, chains, strict=True)]
        result = {
            "score": score(selected, own_rows),
            "follows_its_chain": 100 * np.mean(exact),
            "example": solver.tokenizer.decode(decoded[0]),
        }
        found.append(result)
    return found


def decoded_steps(think: Callable, solver: Solver, rows: Sequence[Example], selector: int) -> Tokens:
    """Each row's likeliest token in every slot of every step, without the padding."""
    model = solver.model

    def likeliest(part: Batch) -> Tensor:
        _, hidden = think(model, part.question, [selector] * len(part), model.sep, solver.config)
        logits = model.logits(hidden.flatten(0, 2)).unflatten(0, hidden.shape[:3])
        return logits.argmax(-1).flatten(1)

    padded = probe_states.by_part(solver, rows, likeliest).tolist()
    return [[token for token in row if token != model.eos] for row in padded]
