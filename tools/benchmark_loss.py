"""`benchmark.py loss`: the fused cross-entropy beside the others, forward and backward, under a frozen head."""

import importlib
import statistics
from collections.abc import Callable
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


LOSSES = {"nanocot": fused, "plain": plain}
if hasattr(F, "linear_cross_entropy"):  # from torch 2.13 on
    LOSSES |= {"linear_cross_entropy": torch_linear, "linear_cross_entropy, chunked": torch_chunked}
if find_spec("liger_kernel"):
    LOSSES["Liger"] = liger


def compare(tokens: int, device_name: str) -> None:
    device = join(device_name)
    on_cpu = device.type == "cpu"
    dtype = torch.float32 if on_cpu else torch.bfloat16
    torch.manual_seed(0)
    hidden = torch.randn(tokens, WIDTH, device=device, dtype=dtype).mul_(0.2)
    head = torch.randn(VOCAB, WIDTH, device=device, dtype=dtype).mul_(0.2)
    targets = torch.randint(VOCAB, (tokens,), device=device)

    def forward_and_backward(loss_function: Callable) -> float:
        loss = loss_function(hidden.detach().requires_grad_(), head, targets)
        loss.backward()
        return loss.item()

    table = benchmark_meter.Table(["Loss", "Seconds", "Extra GB", "Value"])
    for name, loss_function in LOSSES.items():
        extra_bytes = benchmark_meter.most_bytes_added(device, forward_and_backward, loss_function)
        tries = [benchmark_meter.timed(forward_and_backward, loss_function) for _ in range(1 if on_cpu else 9)]
        seconds, loss = statistics.median_low(tries)
        table.add([name, f"{seconds:.3g}", f"{extra_bytes / 1e9:.2f}", f"{loss:.4f}"])
