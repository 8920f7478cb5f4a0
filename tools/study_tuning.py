"""The same tuning for every cell: its trials run in order on seed 0, and validation chooses the one for other seeds."""

import json
from dataclasses import dataclass
from pathlib import Path

from nanocot.runs.folder import is_finished
from nanocot.tools import study_runs
from nanocot.tools.study_plan import Cell

SOLVED = 99  # a trial that validates so well leaves the later ones nothing to win

Commands = dict[Path, list[str]]  # by run folder


@dataclass
class Study:
    cells: list[Cell]
    seeds: int
    flags: list[str]  # the user's, for every run
    out: Path

    def folder(self, cell: Cell, trial: str, seed: int) -> Path:
        return study_runs.folder_of(self.out, cell.command(trial) + self.flags, seed)

    def command(self, cell: Cell, trial: str, seed: int) -> list[str]:
        words = [*cell.command(trial), *self.flags, "--seed", str(seed)]
        return study_runs.command_for(self.folder(cell, trial, seed), words)

    def validation(self, cell: Cell) -> dict[str, float]:
        """The scores of the trials that count so far: up to the first that is unfinished, or that solves the task."""
        scores = {}
        for trial in cell.trials:
            folder = self.folder(cell, trial, seed=0)
            if not is_finished(folder):
                break
            scores[trial] = json.loads((folder / "results.json").read_bytes())["valid"]
            if scores[trial] >= SOLVED:
                break
        return scores

    def next_trial(self, cell: Cell) -> str | None:
        """None once the cell is tuned."""
        scores = self.validation(cell)
        is_solved = any(score >= SOLVED for score in scores.values())
        if is_solved or len(scores) == len(cell.trials):
            return None
        return cell.trials[len(scores)]

    def chosen_trial(self, cell: Cell) -> str | None:
        """None until the cell is tuned. The earlier of two trials wins a tie."""
        if len(cell.trials) == 1:
            return cell.trials[0]
        if self.next_trial(cell) is not None:
            return None
        scores = self.validation(cell)
        return max(scores, key=lambda trial: scores[trial])

    def reported_folders(self, cell: Cell) -> list[Path]:
        """Of the seeds that are finished. A cell that is not tuned yet has none."""
        trial = self.chosen_trial(cell)
        if trial is None:
            return []
        folders = [self.folder(cell, trial, seed) for seed in range(self.seeds)]
        return [folder for folder in folders if is_finished(folder)]

    def runs_due(self) -> Commands:
        """Those that wait for no other. They go seed by seed, so that a study that is stopped has whole tables."""
        due = {}
        for seed in range(self.seeds):
            for cell in self.cells:
                trial = self.chosen_trial(cell)
                if trial is None and seed == 0:
                    trial = self.next_trial(cell)
                if trial is not None and not is_finished(self.folder(cell, trial, seed)):
                    due[self.folder(cell, trial, seed)] = self.command(cell, trial, seed)
        return due
