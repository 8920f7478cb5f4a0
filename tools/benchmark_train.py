"""`benchmark.py train`: each paradigm's seconds and memory a step, beside those of the peer in its fastest setting."""

import math
import statistics
import sys
from typing import Any

import torch

from nanocot import Batch, Run
from nanocot.tools import benchmark_floors, benchmark_meter, benchmark_steps

COLUMNS = ["Paradigm", "Ours, s", "Peer, s", "Speed-up", "Floor, s", "Ours, GB", "Peer, GB", "The peer's setting"]
TOLERANCE = {"float32": 1e-4, "bfloat16": 0.05}  # of the ratio of the two sides' losses
TRIAL_STEPS = range(2)

Side = benchmark_steps.Ours | benchmark_steps.Peer


def trial(peer: benchmark_steps.Peer) -> float:
    """Its seconds for TRIAL_STEPS, once anything has been compiled. A setting that cannot run here takes for ever."""
    try:
        for step in TRIAL_STEPS if peer.setting.compiled else TRIAL_STEPS[:1]:
            peer.step(step)
        seconds = sum(benchmark_meter.timed(peer.step, step)[0] for step in TRIAL_STEPS)
    except RuntimeError as error:  # out of memory, or no compiler
        print(f"{peer.method.paradigm}, the peer in {peer.setting}: {str(error).splitlines()[0]}", file=sys.stderr)
        return math.inf
    print(f"{peer.method.paradigm}, the peer in {peer.setting}: {seconds / len(TRIAL_STEPS):.3g} s", file=sys.stderr)
    return seconds


def fastest_setting(peer: benchmark_steps.Peer, changes: list[dict[str, Any]]) -> benchmark_steps.Peer:
    """Try one change after another, and keep each that helps."""
    best_seconds = trial(peer)
    for change in changes:
        other = peer.with_setting(**change)
        seconds = best_seconds if other.setting == peer.setting else trial(other)
        if seconds < best_seconds:
            peer = other
            best_seconds = seconds
    return peer


def changes_to_try(paradigm: str, may_compile: bool) -> list[dict[str, Any]]:
    changes: list[dict[str, Any]] = [{"parts": 2}, {"parts": 4}]
    if paradigm != "coconut":  # all its passes use the cache, which transformers cannot pack
        changes.append({"parts": 1, "packed": True})
    if may_compile:
        changes.append({"compiled": True})
    return changes


@torch.no_grad()
def loss_without_dropout(side: Side, batch: Batch) -> float:
    """Of the batch's three shortest rows."""
    side.model.eval()
    loss = side.loss(next(batch.parts(3)))
    side.model.train()
    return loss.item()


def check_same_losses(run: Run, methods: list[benchmark_steps.Method], peer: benchmark_steps.Peer) -> None:
    """Before either side has taken a step."""
    for method in methods:
        batch = method.batch(run, 0)
        ours = loss_without_dropout(benchmark_steps.Ours(run, method), batch)
        for packed in (False, True):
            side = peer.with_setting(packed=packed)
            side.method = method
            theirs = loss_without_dropout(side, batch)
            if not abs(ours / theirs - 1) < TOLERANCE[run.solver.config.precision]:
                raise RuntimeError(f"the two sides' losses differ for {method.paradigm}: {ours} and {theirs}")


def peak_gb(side: Side, steps: range) -> float:
    """Of its tensors, at the step with the most tokens."""
    batches = {step: side.method.batch(side.run, step) for step in steps}
    heaviest = max(steps, key=lambda step: sum(map(len, batches[step].question + batches[step].chain)))
    added = benchmark_meter.most_bytes_added(side.run.model.head.device, side.step, heaviest)
    return (added + benchmark_meter.bytes_held(side.model, side.optimizers)) / 1e9


def median_floor(ours: benchmark_steps.Ours, steps: range, rates: benchmark_floors.Rates) -> float:
    method = ours.method
    floors = []
    for step in steps:
        batch = method.batch(ours.run, step)
        passes = benchmark_floors.needed_passes(ours.model, method.paradigm, batch, method.thoughts)
        floors.append(benchmark_floors.floor(passes, rates))
    return statistics.median(floors)


def row_of(ours: benchmark_steps.Ours, peer: benchmark_steps.Peer, steps: range, floor: float) -> list[str]:
    gigabytes = [peak_gb(side, steps) for side in (ours, peer)]  # first, as it also warms both up
    our_seconds, their_seconds = benchmark_meter.interleaved([ours.step, peer.step], steps)
    ratios = [theirs / own for own, theirs in zip(our_seconds, their_seconds, strict=True)]
    return [
        ours.method.paradigm,
        f"{statistics.median(our_seconds):.3g}",
        f"{statistics.median(their_seconds):.3g}",
        benchmark_meter.with_spread(ratios, ".2f"),
        f"{floor:.3g}",
        *(f"{each:.1f}" for each in gigabytes),
        str(peer.setting),
    ]


def compare(paradigms: list[str], flags: list[str], timed_steps: int, may_compile: bool) -> None:
    """A --precision among the flags holds for both sides. Otherwise the peer tries both, on the first paradigm."""
    steps = range(len(TRIAL_STEPS), len(TRIAL_STEPS) + timed_steps)
    table = benchmark_meter.Table(COLUMNS)
    with benchmark_steps.started(paradigms, flags) as (run, methods):
        benchmark_steps.refuse_what_the_peer_lacks(methods)
        rates = benchmark_floors.measure_rates(run.model.head.device, run.model.head.dtype)
        peer = benchmark_steps.Peer(run, methods[0], benchmark_steps.Setting(run.solver.config.precision))
        check_same_losses(run, methods, peer)
        if not any(flag.partition("=")[0] == "--precision" for flag in flags):
            peer = fastest_setting(peer, [{"precision": precision} for precision in TOLERANCE])

        for method in methods:
            peer.method = method
            fastest = fastest_setting(peer, changes_to_try(method.paradigm, may_compile))
            ours = benchmark_steps.Ours(run, method)
            ours.step(0)
            table.add(row_of(ours, fastest, steps, median_floor(ours, steps, rates)))

    config = run.solver.config
    print(
        f"\nMedians of {timed_steps} steps, and quartiles. Ours: {config.precision}, {config.micro_batch} rows a pass."
    )
    print(f"The floor is at {rates.matmul / 1e9:,.0f} GFLOP/s, and {rates.streaming / 1e9:,.0f} GB/s of weights.")
