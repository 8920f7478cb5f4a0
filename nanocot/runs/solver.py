"""All that it takes to answer questions, and how to get it from a run folder."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nanocot import lookup, lora
from nanocot.model import Piece, State, Tokens, Transformer
from nanocot.models.packing import pack
from nanocot.process import own_random_numbers
from nanocot.rows.limits import Limits
from nanocot.rows.tokenizer import Tokenizer
from nanocot.runs.build import make_model, make_tokenizer, pin_base_model, put_weights
from nanocot.runs.folder import chosen_weights, read_config
from nanocot.runs.settings import Settings
from nanocot.runs.stored import stored_settings, with_model_at

Reason = Callable[[Transformer, Tokens, Any], State]  # a script's own: it reads all that precedes what the model writes


@dataclass
class Solver:
    model: Transformer
    tokenizer: Tokenizer
    limits: Limits
    config: Settings
    reason: Reason
    summaries: bool  # scored by ROUGE, and not by exact match

    @property
    def metric(self) -> str:
        """The score that validation chooses by."""
        return "rouge1" if self.summaries else "accuracy"

    def for_inference(self) -> "Solver":
        """The same weights, with no dropout and with LoRA merged."""
        model = lora.merged(self.model)
        pack(model)
        return replace(self, model=model)

    def as_cot(self) -> "Solver":
        """The same model, left to write its chain after the question."""
        return replace(self, reason=lambda model, question, config: model.read(question))

    def watched(
        self,
        change: Callable[[Tensor], Tensor] = lambda thoughts: thoughts,
        note: Callable[[State, int], object] = lambda state, count: None,
    ) -> "Solver":
        """The same solver, but its thoughts pass through `change`, and `note` gets each pass's state and the number of
        thoughts that a row read in it. Thoughts are the vectors that a read begins with, whatever the method."""

        def read(first: Piece, *rest: Piece, after: State | None = None) -> State:
            count = 0
            if isinstance(first, Tensor):
                count = first.shape[1] if first.ndim == 3 else 1
                first = change(first)
            state = self.model.read(first, *rest, after=after)
            note(state, count)
            return state

        model: Any = copy.copy(self.model)
        model.read = read
        return replace(self, model=model)


def load_solver(folder: Path, device: torch.device, model_at: str | None = None, **changes: Any) -> Solver:
    """A run's chosen weights, with the `reason` of the script that made it.

    `model_at` is the new place of its base model, if that has moved. `changes` are to its settings.
    """
    stored = read_config(folder)
    weights = chosen_weights(folder)
    script = lookup.script(stored["script"])
    config = stored_settings(getattr(script, "Config", Settings), folder)
    config = replace(with_model_at(config, model_at, folder), **changes)
    tokenizer = make_tokenizer(config)
    pin_base_model(config)
    with own_random_numbers():
        model = make_model(config, tokenizer, getattr(script, "extra", None), device)
    put_weights(model, weights, folder)
    summaries = stored["guess"] is None
    return Solver(model.eval(), tokenizer, Limits(**stored["limits"]), config, script.reason, summaries)
