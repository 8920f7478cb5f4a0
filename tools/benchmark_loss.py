"""`benchmark.py loss`: the fused cross-entropy beside the others, forward and backward, under a frozen head."""

import importlib
from dataclasses import dataclass
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from torch import Tensor

from nanocot.loss import fused_cross_entropy
from nanocot.models import kernels
from nanocot.process import join
from nanocot.tools import benchmark_meter

WIDTH = 2048  # as in Llama-3.2-1B
VOCAB = 128256


@dataclass
class Timing:
    seconds: float
    extra_gb: float
    loss: float


def fused(hidden: Tensor, head: Tensor, targets: Tensor) -> Tensor:
    return fused_cross_entropy(hidden, head, targets, 1 / len(targets), kernels.linear)


def plain(hidden: Tensor, head: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(hidden, head).float(), targets)


def torch_linear(hidden: Tensor, head: Tensor, targets: Tensor) -> Tensor:
    return F.linear_cross_entropy(hidden, head, targets)


def torch_chunked(hidden: Tensor, head: Tensor, targets: Tensor) -> Tensor:
    return F.linear_cross_entropy(hidden, head, targets, options=torch.nn.LinearCrossEntropyOptions())


def liger(hidden: Tensor, head: Tensor, targets: Tensor) -> Tensor:
    kernels = importlib.import_module("liger_kernel.transformers")
    return kernels.LigerFusedLinearCrossEntropyLoss()(head, hidden, targets)


LOSSES = {
    "nanocot": fused,
    "plain": plain,
    "linear_cross_entropy": torch_linear,
    "linear_cross_entropy, chunked": torch_chunked,
}
if find_spec("liger_kernel"):
    LOSSES["Liger"] = liger


def time_loss(name: str, tokens: int, device_name: str) -> Timing:
    device = join(device_name)
    on_cpu = device.type == "cpu"
    dtype = torch.float32 if on_cpu else torch.bfloat16
    torch.manual_seed(0)
    hidden = torch.randn(tokens, WIDTH, device=device, dtype=dtype).mul_(0.2)
    head = torch.randn(VOCAB, WIDTH, device=device, dtype=dtype).mul_(0.2)
    targets = torch.randint(VOCAB, (tokens,), device=device)
    gb_before = benchmark_meter.peak_gb(device)

    def forward_and_backward(count: int) -> float:
        loss = LOSSES[name](hidden[:count].detach().requires_grad_(), head, targets[:count])
        loss.backward()
        return loss.item()

    forward_and_backward(8 if on_cpu else tokens)  # not timed: a GPU picks its kernels for each shape
    seconds, loss = benchmark_meter.timed(forward_and_backward, tokens)
    return Timing(seconds, benchmark_meter.peak_gb(device) - gb_before, loss)


def compare(tokens: int, device: str) -> None:
    print("| Loss | Seconds | Extra GB | Value |")
    print("| --- | --- | --- | --- |")
    for name in LOSSES:
        timing = benchmark_meter.apart(time_loss, name, tokens, device)
        print(f"| {name} | {timing.seconds:.3g} | {timing.extra_gb:.2f} | {timing.loss:.4f} |", flush=True)
