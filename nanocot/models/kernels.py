"""Operations that mean what PyTorch's do and take less time on a CPU. The model is handed them as `FAST`."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nanocot.model import Kernels

ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")  # it is private, and some builds lack it
)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` on [tokens, width].

    PyTorch ships two matrix libraries and sends float32 to MKL, which runs at half speed on AMD processors. Large
    products go to the other one, oneDNN, through the operator that torch.compile uses.
    """
    multiplications = x.numel() * len(weight)
    least = 2**18 if weight.numel() >= 2**16 else 2**22  # a small matrix pays for the call only with many rows
    large = multiplications >= least
    if not (ONEDNN and large and x.is_cpu):
        return F.linear(x, weight, bias)
    if weight.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    return OneDnnLinear.apply(x, weight, bias)


class OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        weight_trains = ctx.needs_input_grad[1]
        ctx.save_for_backward(x if weight_trains else None, weight)  # a frozen weight needs no input kept
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        x_trains, weight_trains, bias_trains = ctx.needs_input_grad
        grad = grad.contiguous()
        d_weight = None
        if weight_trains:  # the left factor gets copied, so the narrower one goes there
            fewer_outputs = len(weight) <= x.shape[1]
            d_weight = linear(grad.T, x.T) if fewer_outputs else linear(x.T, grad.T).T
        d_x = linear(grad, weight.T) if x_trains else None
        d_bias = grad.sum(0) if bias_trains else None
        return d_x, d_weight, d_bias


def dropout(x: Tensor, p: float, training: bool = True) -> Tensor:
    """`F.dropout`, whose random numbers cost a CPU several times what 16 raw bits an element do."""
    if p == 0 or not training:
        return x
    if not x.is_cpu:
        return F.dropout(x, p)
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    bits = generator.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
    kept = (bits >= round(p * 2**16)).view(np.uint8)
    mask = torch.from_numpy(kept).view(x.shape)
    return (x * mask).mul_(1 / (1 - p))


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, p: float, *, scale: float) -> Tensor:
    """softmax(scale * q k^T + mask) v, with dropout `p`.

    On a CPU the fused kernel has no dropout, and is the slower way for few queries or in bfloat16. GPT-Neo's unscaled
    scores are too large for bfloat16, so they stay in the kernel's float32.
    """
    one_narrow_query = q.shape[2] == 1 and q.shape[3] <= 8  # a tiny model's thought: too small for a matrix product
    few_queries = q.shape[2] < 64 and not one_narrow_query
    fused_is_slower = scale < 1 and (few_queries or q.dtype == torch.bfloat16)
    if q.is_cpu and (p or fused_is_slower):
        scores = ((q * scale) @ k.mT).add_(mask)
        return dropout(scores.softmax(-1), p) @ v
    return F.scaled_dot_product_attention(q, k, v, mask, p, scale=scale)


def keep_freed_memory() -> None:
    """glibc gives freed memory back to the system, and the next step pays a page fault for every page that it takes
    again. It keeps up to twice the largest block that it has seen freed, if that was under 32 MB; so free one such."""
    torch.empty(31 * 2**20, dtype=torch.uint8)


FAST = Kernels(linear, dropout, attention)
