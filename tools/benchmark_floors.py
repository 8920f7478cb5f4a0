"""The least time that a training step could take: the work that its method needs, at this machine's rates."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nanocot import Batch
from nanocot.model import Transformer
from nanocot.models import products
from nanocot.tools import benchmark_meter

MARKERS = {"codi": 1, "coconut": 2}  # in each row: <bot>, and Coconut's <eot>
STREAMED_ENTRIES = 2**28  # of a matrix that no cache can hold


@dataclass
class Rates:
    matmul: float  # FLOP/s
    streaming: float  # bytes of weights a second


@dataclass
class Pass:
    """One sequential pass through the model, with its backward."""

    flops: float
    weight_bytes: float


def measure_rates(device: torch.device, precision: torch.dtype) -> Rates:
    size = 2048 if device.type == "cpu" else 8192
    square = torch.randn(size, size, device=device, dtype=precision)
    large = torch.ones(STREAMED_ENTRIES // size, size, device=device, dtype=precision)
    return Rates(matmul=2 * size**3 / fastest(square, square), streaming=large.nbytes / fastest(square[:1], large))


def fastest(x: Tensor, weight: Tensor) -> float:
    """The seconds of their product, at the best of six tries."""
    return min(benchmark_meter.timed(products.linear, x, weight)[0] for _ in range(6))


def needed_passes(model: Transformer, paradigm: str, batch: Batch, thoughts: int) -> list[Pass]:
    """What a step cannot do without: the weights' products on real tokens, the question read once, and logits only
    where they are supervised. Attention is not counted."""
    matrices = [weight for weight in model.blocks.parameters() if weight.ndim == 2]
    # A weight takes 2 FLOPs forward and 2 backward, and 2 more for a gradient of its own.
    token_flops = sum(weight.numel() * (6 if weight.requires_grad else 4) for weight in matrices)
    logit_flops = 4 * model.head.numel()
    weight_bytes = 2 * sum(weight.numel() for weight in matrices) * model.head.element_size()

    question_tokens = sum(map(len, batch.question))
    chain_tokens = sum(map(len, batch.chain))
    answer_tokens = sum(map(len, batch.answer))
    marker_tokens = MARKERS.get(paradigm, 0) * len(batch)
    read = question_tokens + chain_tokens + answer_tokens + marker_tokens
    supervised = answer_tokens
    if chain_tokens:
        supervised += chain_tokens + len(batch)  # each row's #### too
    if paradigm in ("distill", "codi"):  # the student answers as well
        read += answer_tokens
        supervised += answer_tokens

    text = Pass(read * token_flops + supervised * logit_flops, weight_bytes)
    thought = Pass(len(batch) * token_flops, weight_bytes)
    return [text] + [thought] * thoughts


def floor(passes: list[Pass], rates: Rates) -> float:
    """Their seconds at the matmul rate, but with no pass faster than its weights stream."""
    return sum(max(each.flops / rates.matmul, each.weight_bytes / rates.streaming) for each in passes)
