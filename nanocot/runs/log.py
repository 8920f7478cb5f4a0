"""log.jsonl: a line for each step's loss terms, and one for each validation."""

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from nanocot.process import RANK, WORLD, InputError, gather
from nanocot.storage import read_lines, write_lines, writing


@dataclass
class UnreadStep:
    """A step whose numbers are still on the device."""

    step: int
    stage: int
    values: dict[str, Tensor]


class Log:
    def __init__(self, folder: Path):
        self.path = folder / "log.jsonl"
        self.folder_at_start = folder.stat() if RANK == 0 else None
        self.terms: dict[str, Tensor] = {}  # of the step that is under way
        self.unread: list[UnreadStep] = []
        self.copy: Callable[[dict], None] | None = None  # it is given each line too

    def add(self, terms: dict[str, Tensor]) -> None:
        """Count a micro-batch's loss terms towards this step's."""
        for name, term in terms.items():
            self.terms[name] = self.terms.get(name, 0) + term.detach()

    def end_step(self, step: int, stage: int, gradient_norm: Tensor) -> None:
        own_share = gradient_norm / WORLD  # the processes' values are added up when they are read
        self.unread.append(UnreadStep(step, stage, self.terms | {"gradient_norm": own_share}))
        self.terms = {}

    def write_unread(self) -> dict[str, float]:
        """Gives the latest step's loss terms. A NaN ends the run here, before it reaches a checkpoint."""
        own = [{name: value.item() for name, value in each.values.items()} for each in self.unread]
        by_step = zip(*gather(own), strict=True)
        for each, shares in zip(self.unread, by_step, strict=True):
            loss = {name: sum(share.get(name, 0) for share in shares) for name in shares[0]}
            if not math.isfinite(sum(loss.values())):
                raise InputError(
                    f"the loss or its gradient is NaN or infinite at step {each.step}; try a lower --lr. "
                    f"The last good checkpoint is kept in {self.path.parent}"
                )
            gradient_norm = loss.pop("gradient_norm")
            self.write({"step": each.step, "stage": each.stage, "gradient_norm": gradient_norm, "loss": loss})
        self.unread.clear()
        return loss

    def write(self, line: dict) -> None:
        if RANK == 0:
            self.check_folder()
            with writing(self.path), self.path.open("a") as file:
                file.write(json.dumps(line) + "\n")
            if self.copy:
                self.copy(line)

    def check_folder(self) -> None:
        """If the run's folder is moved while it goes on, another run may take its name."""
        folder = self.path.parent
        if self.folder_at_start and not (folder.exists() and os.path.samestat(folder.stat(), self.folder_at_start)):
            raise InputError(f"{folder} was moved or deleted during its run. Continue with --out NEW_PLACE --resume")

    def lines(self) -> list[dict]:
        advice = "Delete that line, or the file: only the curves depend on it"
        try:
            lines = read_lines(self.path)
        except InputError as error:
            raise InputError(f"{error}. {advice}") from None
        for number, line in enumerate(lines, 1):
            if not is_whole(line):
                raise InputError(f"{self.path}, line {number}, is damaged. {advice}")
        return lines

    def forget_after(self, step: int) -> None:
        """The steps after a checkpoint will be taken, and logged, again."""
        if RANK == 0:
            write_lines(self.path, [line for line in self.lines() if line["step"] <= step])


def is_whole(line: dict) -> bool:
    """It has its step, and either that step's loss terms or a validation's score and loss."""
    values = line.get("valid", line.get("loss"))
    if not isinstance(line.get("step"), int) or not isinstance(values, dict):
        return False
    if "valid" in line and ("loss" not in values or values.keys().isdisjoint(["accuracy", "rouge1"])):
        return False
    return all(isinstance(value, int | float) for value in values.values())
