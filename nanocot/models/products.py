"""`F.linear`, for a model that reads many short passes with the same weights.

Each thought is a pass of a few rows, which costs little arithmetic. Plain PyTorch would still cast every weight for it,
and make and add a gradient of every weight's size. Here the passes that follow one question share one cast, and their
rows wait for one product that gives the weight's gradient.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"  # with AVX2 alone, MKL is as fast or faster
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")  # it is private, and some builds lack it
)
ONEDNN_BFLOAT16 = ONEDNN and torch.cpu._is_avx512_bf16_supported()
SMALL_MATRIX = 2**16  # entries
FEW_ROWS = 1024  # a pass with fewer leaves the weight's gradient for later

Waiting = list[tuple[Tensor, Tensor]]  # for each short pass, the gradient of its output and its input

shared_matrices: ContextVar[dict | None] = ContextVar("shared_matrices", default=None)


@contextmanager
def sharing(matrices: dict) -> Iterator[None]:
    """Within this block, what is prepared for a weight is kept in `matrices`. The weights must not change while that
    dict is in use, and they do not: it belongs to a State, whose cache would be out of date too."""
    token = shared_matrices.set(matrices)
    try:
        yield
    finally:
        shared_matrices.reset(token)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """From [..., width]. The products below take [tokens, width]."""
    if x.dim() > 2:
        return linear(x.flatten(0, -2), weight, bias).unflatten(0, x.shape[:-1])
    if weight.is_mkldnn:  # packing.py has laid it out
        return onednn_linear(x, weight, bias)
    if weight.numel() < SMALL_MATRIX and x.dtype == weight.dtype and not onednn_is_faster(x, weight):
        return F.linear(x, weight, bias)
    matrix = prepared(weight, bias, 1.0, x)
    x = x.to(matrix.weight.dtype)
    if torch.is_grad_enabled() and (matrix.trains or onednn_is_faster(x, matrix.weight)):
        return Product.apply(x, matrix.weight, matrix.bias, matrix)
    return multiply(x, matrix.transposed, matrix.bias)


class Matrix:
    """A weight, scaled and in the precision of the products."""

    def __init__(self, weight: Tensor, bias: Tensor | None, scale: float, precision: torch.dtype):
        self.waiting: Waiting = []
        parts = [weight] if bias is None else [weight, bias]
        self.trains = torch.is_grad_enabled() and any(part.requires_grad for part in parts)
        self.bias = bias if bias is None else bias.to(precision)
        self.weight = (weight if scale == 1 else weight * scale).to(precision)
        if self.trains:
            self.weight = AddWaitingGradient.apply(self.weight, self.waiting)
        with torch.no_grad():
            self.transposed = self.weight.T


def prepared(weight: Tensor, bias: Tensor | None, scale: float, x: Tensor) -> Matrix:
    matrices = shared_matrices.get()
    if matrices is None:
        matrices = {}
    key = (id(weight), torch.is_grad_enabled())
    if key not in matrices:
        precision = torch.bfloat16 if x.dtype == torch.bfloat16 else weight.dtype
        matrices[key] = Matrix(weight, bias, scale, precision)
    return matrices[key]


class Product(torch.autograd.Function):
    """x @ weight.T + bias"""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, matrix: Matrix) -> Tensor:
        ctx.waiting = matrix.waiting
        ctx.save_for_backward(x if matrix.trains else None, weight)  # a frozen weight needs no input kept
        return multiply(x, matrix.transposed, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        x_trains, weight_trains, bias_trains, _ = ctx.needs_input_grad
        grad = grad.contiguous()
        d_weight = gradient_or_wait(grad, x, ctx.waiting) if weight_trains else None
        d_x = multiply(grad, weight) if x_trains else None
        d_bias = grad.sum(0) if bias_trains else None
        return d_x, d_weight, d_bias, None


def gradient_or_wait(grad: Tensor, x: Tensor, waiting: Waiting) -> Tensor | None:
    """A long pass gives the weight's gradient at once. A short one joins those that wait, and gives none."""
    if x.shape[0] >= FEW_ROWS:
        return weight_gradient(grad, x)
    waiting.append((grad, x))
    return None


class AddWaitingGradient(torch.autograd.Function):
    """It stands between a weight and all its products, so autograd comes here when it has been through them all."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, waiting: Waiting) -> Tensor:
        ctx.waiting = waiting
        ctx.set_materialize_grads(False)
        return weight

    @staticmethod
    def backward(ctx: Any, of_long_passes: Tensor | None) -> tuple[Tensor | None, None]:
        if not ctx.waiting:
            return of_long_passes, None
        grad, x = (joined(pieces) for pieces in zip(*ctx.waiting, strict=True))
        ctx.waiting.clear()
        gradient = weight_gradient(grad, x)
        return gradient if of_long_passes is None else gradient.add_(of_long_passes), None


def joined(pieces: tuple[Tensor, ...]) -> Tensor:
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces)


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """grad.T @ x. oneDNN copies its left factor, so the narrower one goes there."""
    if x.is_cpu and grad.shape[1] > x.shape[1]:
        return multiply(x.T, grad).T
    return multiply(grad.T, x)


def multiply(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right + bias."""
    if onednn_is_faster(left, right) or bias_is_costly(left, bias):
        return onednn_linear(left, right.T, bias)
    return torch.mm(left, right) if bias is None else torch.addmm(bias, left, right)


def bias_is_costly(x: Tensor, bias: Tensor | None) -> bool:
    """`addmm` first copies the bias into every row of its result. oneDNN adds it in passing, but has no gradient."""
    is_long = bias is not None and x.shape[0] >= FEW_ROWS // 4 and not torch.is_grad_enabled()
    return is_long and ONEDNN_BFLOAT16 and x.is_cpu and x.dtype == torch.bfloat16


def onednn_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: str = "none", variant: str = ""
) -> Tensor:
    """Through the operator that torch.compile uses. It has no gradient."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], variant)


def onednn_is_faster(x: Tensor, matrix: Tensor) -> bool:
    """PyTorch ships two matrix libraries and sends float32 to MKL, which runs at half speed on AMD processors. Large
    products go to the other one, oneDNN."""
    if not (ONEDNN and x.is_cpu and x.dtype == torch.float32):
        return False
    multiplications = x.shape[0] * matrix.numel()
    least = 2**22 if matrix.numel() < SMALL_MATRIX else 2**18  # a small matrix pays for the call only with many rows
    return multiplications >= least
