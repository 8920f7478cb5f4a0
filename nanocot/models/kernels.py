"""Operations that mean what PyTorch's do and take less time on a CPU. Skip this file on a first reading."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` on [tokens, width]. PyTorch ships two matrix libraries and sends float32 to MKL, which runs at half
    speed on AMD processors. Large products go to the other one, oneDNN, through the operator that torch.compile uses.
    """
    large = weight.numel() >= 2**16 and x.numel() * len(weight) >= 2**18
    if ONEDNN and large and x.is_cpu and weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        return OneDnnLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)  # a frozen weight needs no input kept
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad, (of_x, of_weight, of_bias) = grad.contiguous(), ctx.needs_input_grad
        d_weight = None
        if of_weight:  # the left factor gets copied, so the narrower one goes there
            d_weight = linear(grad.T, x.T) if len(weight) <= x.shape[1] else linear(x.T, grad.T).T
        return linear(grad, weight.T) if of_x else None, d_weight, grad.sum(0) if of_bias else None


def dropout(x: Tensor, p: float) -> Tensor:
    """`F.dropout`, whose random numbers cost a CPU several times what 16 raw bits an element do."""
    if p == 0 or not x.is_cpu:
        return F.dropout(x, p) if p else x
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(x.numel() // 4 + 1).view(np.uint16)
    keep = (bits[: x.numel()] >= round(p * 2**16)).view(np.uint8)
    return (x * torch.from_numpy(keep).view(x.shape)).mul_(1 / (1 - p))


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float, p: float) -> Tensor:
    """softmax(scale * q k^T + mask) v. On a CPU the fused kernel has no dropout, and is the slower way for few queries
    or in bfloat16. GPT-Neo's unscaled scores are too large for bfloat16, so they stay in the kernel's float32."""
    slow = scale < 1 and (q.shape[2] < 64 or q.dtype == torch.bfloat16)
    if not (q.is_cpu and (p or slow)):
        return F.scaled_dot_product_attention(q, k, v, mask, p, scale=scale)
    return dropout(((q * scale) @ k.mT).add_(mask).softmax(-1), p) @ v


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Indices are worked out on the host and sent on their way, so that the host never waits for a GPU."""
    if device.type == "cuda":
        return torch.from_numpy(array).pin_memory().to(device, non_blocking=True)
    return torch.from_numpy(array).to(device)
