"""`benchmark.py score`: each paradigm's reasoning and decoding, beside the peer's.

The model is untrained, and would never stop. So each row is given as many tokens as its true text has, as a trained
model would write: nanocot lets a finished row go, and the peer writes on until its batch's longest is done.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from nanocot import Batch, Run, encode
from nanocot.model import Transformer
from nanocot.tools import benchmark_meter, benchmark_steps

COLUMNS = ["Paradigm", "Ours, rows/s", "Peer, rows/s", "Speed-up", "Ours, GB", "Peer, GB", "The peer's precision"]
NO_TOKEN = -9


def true_lengths(paradigm: str, batch: Batch) -> np.ndarray:
    """The tokens to write: the answer and <eos>, and in CoT also the chain and ####."""
    lengths = np.array([len(answer) for answer in batch.answer])
    if paradigm == "cot":
        lengths += [len(chain) + 1 for chain in batch.chain]
    return lengths


@torch.no_grad()
def decode_ours(model: Transformer, method: benchmark_steps.Method, parts: list[Batch], turn: int) -> None:
    part = parts[turn]
    model.generate(method.reason(model, part.question), true_lengths(method.paradigm, part))


def decode_theirs(peer: benchmark_steps.Peer, method: benchmark_steps.Method, parts: list[Batch], turn: int) -> None:
    part = parts[turn]
    count = true_lengths(method.paradigm, part).max()
    with peer.autocast():
        peer.peer.decode(peer.model, method.paradigm, part, method.thoughts, count)


def fastest_peer(run: Run, method: benchmark_steps.Method, parts: list[Batch]) -> benchmark_steps.Peer:
    """In the faster precision, with LoRA merged."""
    seconds = {}
    for precision in ("float32", "bfloat16"):
        peer = benchmark_steps.Peer(run, method, benchmark_steps.Setting(precision))
        peer.peer.merge(peer.model)
        seconds[peer] = min(benchmark_meter.timed(decode_theirs, peer, method, parts, 0)[0] for _ in range(2))
    return min(seconds, key=seconds.__getitem__)


def compare(paradigms: list[str], flags: list[str], rows: int) -> None:
    table = benchmark_meter.Table(COLUMNS)
    with benchmark_steps.started(paradigms, flags) as (run, methods):
        benchmark_steps.refuse_what_the_peer_lacks(methods)
        batch = encode(run.task.test[:rows], run.tokenizer, run.solver.limits)
        parts = list(batch.parts(run.solver.config.eval_batch))
        ours = run.solver.for_inference().model
        ours.eos = NO_TOKEN
        peer = fastest_peer(run, methods[0], parts)

        for method in methods:
            works: list[Callable[[int], object]] = [
                partial(decode_ours, ours, method, parts),
                partial(decode_theirs, peer, method, parts),
            ]
            gigabytes = []
            for work, model in zip(works, (ours, peer.model), strict=True):  # first, as it also warms both up
                added = benchmark_meter.most_bytes_added(ours.head.device, work, len(parts) - 1)
                gigabytes.append(f"{(added + benchmark_meter.bytes_held(model)) / 1e9:.1f}")

            our_seconds, their_seconds = benchmark_meter.interleaved(works, range(len(parts)))
            ratios = [theirs / own for own, theirs in zip(our_seconds, their_seconds, strict=True)]
            rates = [f"{len(batch) / sum(seconds):,.1f}" for seconds in (our_seconds, their_seconds)]
            speed_up = benchmark_meter.with_spread(ratios, ".2f")
            table.add([method.paradigm, *rates, speed_up, *gigabytes, peer.setting.precision])
    print(f"\n{len(batch):,} rows in {len(parts)} batches. The speed-up is the batches' median, with its quartiles.")
