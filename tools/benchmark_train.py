"""`benchmark.py train`: a table of each paradigm's seconds a step, beside the peer's and the floors."""

import tempfile
from dataclasses import dataclass

import torch

from nanocot import Batch, Settings
from nanocot.tools import benchmark_floors, benchmark_meter, benchmark_steps

PARADIGMS = ["no-cot", "cot", "icot", "distill", "coconut", "codi"]
COLUMNS = ["Paradigm", "Ours, s", "Peer, s", "Speed-up", "Floors, s", "Ours / floors", "Ours, GB", "Peer, GB", "Hours"]
TOLERANCE = {"float32": 1e-3, "bfloat16": 0.05}  # of the ratio of the two sides' losses

Side = benchmark_steps.Ours | benchmark_steps.Peer


@dataclass
class Timing:
    seconds: float  # a step
    peak_gb: float
    first_loss: float  # on which the two sides have to agree
    passes: list[benchmark_floors.Pass]  # that the timed steps need, all together
    config: Settings


def time_steps(kind: type[Side], paradigm: str, steps: int, flags: list[str]) -> Timing:
    """Take one step, and time `steps` more. As in a script's loop, the host does not wait for a GPU between them."""
    with (
        tempfile.TemporaryDirectory() as folder,
        benchmark_steps.started(paradigm, [*flags, "--out", folder]) as (run, method),
    ):
        device = run.model.head.device
        timed_steps = range(1, steps + 1)
        passes = []
        for step in timed_steps:
            batch = method.prepare(run.batch(step))
            passes += benchmark_floors.needed_passes(run.model, paradigm, batch, method.thoughts)

        side = kind(run, method)
        first_loss = loss_without_dropout(side, method.prepare(run.batch(0)))
        side.step(0)
        seconds, _ = benchmark_meter.timed(take_steps, side, timed_steps)
    return Timing(seconds / steps, benchmark_meter.peak_gb(device), first_loss, passes, run.solver.config)


def take_steps(side: Side, steps: range) -> None:
    for step in steps:
        side.step(step)


@torch.no_grad()
def loss_without_dropout(side: Side, batch: Batch) -> float:
    """Of the batch's two shortest rows."""
    side.model.eval()
    loss = side.loss(next(batch.parts(2)))
    side.model.train()
    return loss.item()


def check_same_loss(paradigm: str, ours: Timing, theirs: Timing) -> None:
    difference = abs(ours.first_loss / theirs.first_loss - 1)
    if difference > TOLERANCE[ours.config.precision]:
        raise RuntimeError(f"the two sides' losses differ for {paradigm}: {ours.first_loss} and {theirs.first_loss}")


def cells_of(ours: Timing, theirs: Timing, floors: list[float]) -> list[str]:
    hours = ours.seconds * ours.config.steps / 3600
    return [
        f"{ours.seconds:.2f}",
        f"{theirs.seconds:.2f}",
        f"{theirs.seconds / ours.seconds:.1f}",
        ", ".join(f"{floor:.2f}" for floor in floors),
        ", ".join(f"{ours.seconds / floor:.2f}" for floor in floors),
        f"{ours.peak_gb:.1f}",
        f"{theirs.peak_gb:.1f}",
        f"{hours:.1f}",
    ]


def print_row(cells: list[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_legend(rates: benchmark_floors.Rates) -> None:
    torch_matmul = f"{rates.torch_matmul / 1e9:,.0f} GFLOP/s"
    best_matmul = f"{rates.best_matmul / 1e9:,.0f} GFLOP/s"
    streaming = f"{rates.streaming / 1e9:,.0f} GB/s"
    print(f"\nFloors: at torch's matmul rate ({torch_matmul}); the same, but no pass faster than its weights stream")
    print(f"({streaming}); and that at the best matmul rate ({best_matmul}). Hours are for a whole run of ours.")


def compare(paradigms: list[str], steps: int, flags: list[str]) -> None:
    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    rates = None
    for paradigm in paradigms:
        ours = benchmark_meter.apart(time_steps, benchmark_steps.Ours, paradigm, steps, flags)
        theirs = benchmark_meter.apart(time_steps, benchmark_steps.Peer, paradigm, steps, flags)
        check_same_loss(paradigm, ours, theirs)
        if rates is None:  # only a run that has started knows its precision
            rates = benchmark_meter.apart(benchmark_floors.measure_rates, ours.config.device, ours.config.precision)
        floors = [seconds / steps for seconds in benchmark_floors.floors(ours.passes, rates)]
        print_row([paradigm, *cells_of(ours, theirs, floors)])
    if rates:
        print_legend(rates)
