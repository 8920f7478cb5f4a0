"""The probe for train_cot2.py: whether each thought holds all of a question's chains. On REACH that is the frontier."""

import random
from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from nanocot import Batch, Example, encode, lookup
from nanocot.rows.batches import encode_chains
from nanocot.runs.solver import Solver

MOST_CHAINS = 256  # of one question: all of REACH's walks up to k = 8. Past that, a seeded sample
MOST_TOKENS = 34  # in the picture


def compare(script_name: str, solver: Solver, rows: Sequence[Example]) -> dict:
    """Each thought's mean total variation distance from the truth, and both distributions for the first row.

    The truth is over all of a row's chains, also for a run that was trained on the first alone.
    """
    script = lookup.script(script_name)
    rows = [row for row in rows if row.chains]
    if not rows:
        return {}

    distances = []
    for part in with_all_chains(solver, rows).parts(solver.config.eval_batch):
        predicted, true = distributions(script, solver, part)
        distances.append(total_variation(predicted, true))

    predicted, true = distributions(script, solver, with_all_chains(solver, rows[:1]))
    tokens = heaviest_tokens(predicted[0] + true[0])
    return {
        "questions": len(rows),
        "total_variation": torch.cat(distances).mean(0).tolist(),
        "question": rows[0].question,
        "tokens": [solver.tokenizer.decode([token]) for token in tokens],
        "predicted": predicted[0][:, tokens].tolist(),
        "true": true[0][:, tokens].tolist(),
    }


def with_all_chains(solver: Solver, rows: Sequence[Example]) -> Batch:
    draw = random.Random(0)
    all_chains = [encode_chains(row, solver.tokenizer, MOST_CHAINS, draw) for row in rows]
    return replace(encode(rows, solver.tokenizer, solver.limits), all_chains=all_chains)


def distributions(script: ModuleType, solver: Solver, batch: Batch) -> tuple[Tensor, Tensor]:
    """The predicted and the true one, each [rows, thoughts, vocab]. The model reads its own thoughts."""
    config: Any = solver.config  # that script's own
    _, hidden = script.think(solver.model, batch.question, config)
    logits = solver.model.logits(hidden.flatten(0, 1)).float().unflatten(0, hidden.shape[:2])
    true = script.true_distributions(solver.model, batch, config.places)
    return logits.softmax(-1), true


def total_variation(p: Tensor, q: Tensor) -> Tensor:
    """[..., vocab] -> [...] the share of p that would have to move to make it q: from 0 to 1."""
    return (p - q).abs().sum(-1) / 2


def heaviest_tokens(mass: Tensor) -> list[int]:
    """Those that have the most of it, [thoughts, vocab], in any one thought. In the vocabulary's order."""
    by_weight = mass.amax(0).argsort(descending=True)
    return sorted(by_weight[:MOST_TOKENS].tolist())
