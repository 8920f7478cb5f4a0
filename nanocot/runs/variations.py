"""A trained run, made to reason otherwise than it was trained to: with more or fewer thoughts, or in writing."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from nanocot.model import BOT, EOT
from nanocot.process import InputError
from nanocot.runs.log import Log
from nanocot.runs.solver import Solver


def with_thoughts(solver: Solver, count: int) -> Solver:
    """A script of the user's own is served if it has one of these settings."""
    config: Any = solver.config
    if hasattr(config, "thoughts"):  # CODI
        trained = config.thoughts
        changes = {"thoughts": count}
    elif hasattr(config, "thoughts_per_step"):  # Coconut
        trained = config.stages * config.thoughts_per_step
        changes = {"stages": count, "thoughts_per_step": 1}
    elif hasattr(config, "places"):  # CoT2
        trained = config.places
        changes = {"places": count}
    elif hasattr(config, "rounds"):  # Soft
        if count % config.slots:
            raise InputError(f"this run thinks {config.slots} thoughts at a time, so --thoughts must be a multiple")
        trained = config.rounds * config.slots
        changes = {"rounds": count // config.slots}
    else:
        raise InputError("--thoughts needs a method that has thoughts; a script says so by a setting of that name")

    room = solver.limits.row + trained - count
    if room <= solver.limits.answer:
        raise InputError(f"{count:,} thoughts leave no room in the model's context of {solver.model.config.context:,}")
    limits = replace(solver.limits, row=room, question=min(solver.limits.question, room))
    solver = replace(solver, config=replace(config, **changes), limits=limits)
    needs_one_pass = "places" in changes or "rounds" in changes
    if count == 0 and needs_one_pass:
        return replace(solver, reason=lambda model, question, config: model.read(question, model.sep))
    return solver


def writing_its_chain(solver: Solver, folder: Path) -> Solver:
    """As its teacher does, or as it did in its warm-up or its first stage."""
    if not has_learned_chains(solver, folder):
        raise InputError(f"{folder} was never trained to write a chain, so --write-chain has nothing to show")
    if getattr(solver.config, "published", False):  # that Coconut's first stage has the markers, with nothing between
        return replace(solver, reason=lambda model, question, config: model.read(question, BOT, EOT))
    return solver.as_cot()


def has_learned_chains(solver: Solver, folder: Path) -> bool:
    """Where nothing says, as with a deleted log or weights from another run, it may have."""
    lines = Log(folder).lines()
    return bool(solver.config.init_from) or not lines or any("chain" in line.get("loss", {}) for line in lines)
