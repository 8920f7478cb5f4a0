"""The formula of lora.py as one step of autograd: four operations forward and four backward.

A thought passes through every LoRA of the model, and on a GPU the time goes into issuing its operations.
"""

from typing import Any

import torch
from torch import Tensor

from nanocot.lora import LoRA
from nanocot.models import dropping
from nanocot.models.products import Matrix, gradient_or_wait, multiply, onednn_is_faster, prepared


def lora(layer: LoRA, x: Tensor) -> Tensor:
    base = prepared(layer.base.weight, layer.base.bias, 1.0, x)
    a = prepared(layer.a, None, 1.0, x)
    b = prepared(layer.b, None, layer.scale, x)
    assert not base.trains, "the fused LoRA gives its base no gradient: take the formula in lora.py"
    p = layer.dropout if layer.training else 0.0
    return FusedLoRA.apply(x, a.weight, b.weight, (base, a, b), p)


class FusedLoRA(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, a: Tensor, b: Tensor, matrices: tuple[Matrix, ...], p: float) -> Tensor:
        base, of_a, of_b = matrices
        dropped, kept = dropping.with_mask(x, p) if p else (x, None)
        low = multiply(dropped, of_a.transposed)  # [N, rank]
        ctx.save_for_backward(dropped, kept, low, base.weight, a, b)
        ctx.waiting = (of_a.waiting, of_b.waiting)
        ctx.p = p
        return add_product(multiply(x, base.transposed, base.bias), low, of_b.transposed)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        dropped, kept, low, weight, a, b = ctx.saved_tensors
        x_trains, a_trains, b_trains = ctx.needs_input_grad[:3]
        waiting_for_a, waiting_for_b = ctx.waiting
        grad = grad.contiguous()
        d_low = multiply(grad, b)
        d_a = gradient_or_wait(d_low, dropped, waiting_for_a) if a_trains else None
        d_b = gradient_or_wait(grad, low, waiting_for_b) if b_trains else None

        d_x = multiply(grad, weight) if x_trains else None
        if d_x is not None and ctx.p:
            d_x.addcmul_(multiply(d_low, a), kept, value=1 / (1 - ctx.p))
        elif d_x is not None:
            add_product(d_x, d_low, a)
        return d_x, d_a, d_b, None, None


def add_product(y: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """y += left @ right"""
    if onednn_is_faster(left, right):
        return y.add_(multiply(left, right))
    return y.addmm_(left, right)
