"""nanocot from Python: train a run or load one, and ask it. Bad input raises InputError, which is a ValueError."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nanocot import lookup
from nanocot.process import InputError, join
from nanocot.rows.batches import encode
from nanocot.rows.examples import Example
from nanocot.rows.files import text_of
from nanocot.rows.limits import no_room, question_fits
from nanocot.runs.flags import checked
from nanocot.runs.folder import is_finished, read_config
from nanocot.runs.parsing import configure
from nanocot.runs.settings import Settings, model_or_path
from nanocot.runs.solver import Solver, load_solver
from nanocot.storage import read_json

LONGEST_ANSWER = 1024  # tokens, to a question that comes with no answer to measure


class TrainedRun:
    """The weights that validation chose, ready to answer."""

    def __init__(self, folder: Path, solver: Solver):
        self.folder = folder
        self.solver = solver  # the model, its tokenizer and its method's `reason`

    def __fspath__(self) -> str:
        """So it can stand for its folder, as in `init_from=run`."""
        return str(self.folder)

    def __repr__(self) -> str:
        return f"nanocot.load({str(self.folder)!r})"

    @property
    def script(self) -> str:
        """The name of the script that trained it, such as train_codi."""
        return read_config(self.folder)["script"]

    @property
    def config(self) -> Settings:
        return self.solver.config

    @property
    def results(self) -> dict:
        """What results.json holds."""
        if not is_finished(self.folder):
            raise InputError(f"{self.folder} has no results yet; resume it")
        return read_json(self.folder / "results.json")

    def ask(self, question: str) -> str:
        """The answer alone. It is empty if the model did not come to one."""
        return self.record_of(question)["prediction"]

    def output(self, question: str) -> str:
        """All that the model writes: for CoT, the chain and #### too."""
        return self.record_of(question)["output"]

    @torch.no_grad()
    def thoughts(self, question: str) -> Tensor:
        """[thoughts, width] the vectors that the model feeds itself on the way to its answer, in order."""
        width = self.solver.model.config.width
        found = [torch.empty(0, width)]

        def keep(thoughts: Tensor) -> Tensor:
            found.append(thoughts.reshape(-1, width).float().cpu())
            return thoughts

        solver = self.solver.watched(change=keep)
        batch = encode([self.row_of(question)], solver.tokenizer, solver.limits)
        solver.reason(solver.model, batch.question, solver.config)
        return torch.cat(found)

    def record_of(self, question: str) -> dict:
        limits = self.solver.limits
        batch = encode([self.row_of(question)], self.solver.tokenizer, limits)
        generous = replace(limits, answer=max(limits.answer, LONGEST_ANSWER))
        return lookup.project_file("eval").answer(replace(self.solver, limits=generous), batch)[0]

    def row_of(self, question: str) -> Example:
        if not isinstance(question, str):
            raise InputError(f"a question is text, not {type(question).__name__}")
        row = Example(text_of(question, "question"), [], "", "the question")
        if not row.question:
            raise InputError("the question is empty")
        room = self.solver.limits.row
        if not self.solver.summaries and not question_fits(row, self.solver.tokenizer, room):
            raise no_room("the question is", room)
        return row


def load(folder: str | Path, device: str = "auto", model: str | Path | None = None) -> TrainedRun:
    """The run in `folder`, in float32. `model` is the new place of its base model, if that has moved."""
    model_at = model_or_path(str(model)) if model else None
    solver = load_solver(Path(folder), join(device), model_at, precision="float32")
    return TrainedRun(Path(folder), solver.for_inference())


def train(method: str, **settings: Any) -> TrainedRun:
    """`train("codi", k=3, out="runs/a")` is `python train_codi.py --k 3 --out runs/a`. It gives the loaded run."""
    script = lookup.script(f"train_{method}")
    kind = getattr(script, "Config", Settings)
    config, task = configure(str(script.__file__), kind, checked(kind, settings))
    folder = script.train(config, task)
    return load(folder, config.device)
