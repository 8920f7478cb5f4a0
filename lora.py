"""LoRA (Hu et al., 2022): freeze each matrix W and train a low-rank correction, W x + (alpha / rank) B A dropout(x)."""

from __future__ import annotations

import copy
import math
from typing import TYPE_CHECKING, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

if TYPE_CHECKING:
    from nanocot.model import Linear, Transformer

Module = TypeVar("Module", bound=nn.Module)


class LoRA(nn.Module):
    def __init__(self, base: Linear, rank: int, alpha: float, dropout: float):
        super().__init__()
        self.base = base
        self.scale = alpha / rank
        self.dropout = dropout
        bound = 1 / math.sqrt(base.in_features)
        self.a = nn.Parameter(torch.empty(rank, base.in_features).uniform_(-bound, bound))
        self.b = nn.Parameter(torch.zeros(base.out_features, rank))  # zero: training starts at the pretrained model

    def forward(self, x: Tensor) -> Tensor:
        fused = self.base.kernels.lora
        if fused:  # the same in fewer operations. To try a formula of your own, delete these two lines
            return fused(self, x)
        dropped = F.dropout(x, self.dropout, self.training)
        low = F.linear(dropped, self.a)  # [N, rank]: the cheap place to scale
        return self.base(x) + F.linear(low * self.scale, self.b)

    @torch.no_grad()
    def merged(self) -> Linear:
        """One plain layer that computes the same, with the weight W + (alpha / rank) B A."""
        exact = torch.addmm(self.base.weight.to(self.a.dtype), self.b, self.a, alpha=self.scale)
        weight = in_precision(exact, self.base.weight.dtype)
        return copy_with(self.base, {self.base.weight: nn.Parameter(weight, requires_grad=False)})


def attach(model: Transformer, rank: int, alpha: float, dropout: float) -> None:
    """Freeze all but the markers, and put a LoRA on every matrix of every block."""
    model.requires_grad_(False)
    model.markers.requires_grad_(True)
    for name, module in list(model.blocks.named_modules()):
        if isinstance(module, nn.Linear):
            model.blocks.set_submodule(name, LoRA(module, rank, alpha, dropout))  # type: ignore[arg-type]


def merged(model: Transformer) -> Transformer:
    """A model for inference, with each LoRA folded into a copy of its matrix. `model` itself can go on training."""
    adapters = [module for module in model.modules() if isinstance(module, LoRA)]
    return copy_with(model, {adapter: adapter.merged() for adapter in adapters}).eval()


def in_precision(weight: Tensor, precision: torch.dtype) -> Tensor:
    """bfloat16 is the upper half of a float32's bits. The nearest one to a merged weight is often the old weight, and
    the correction would be lost. So round up or down by lot, at the odds that are right on average."""
    if precision != torch.bfloat16:
        return weight
    lots = torch.randint(2**16, weight.shape, dtype=torch.int32, generator=torch.Generator().manual_seed(0))
    bits = weight.view(torch.int32) + lots.to(weight.device)
    return (bits >> 16).to(torch.int16).view(torch.bfloat16)


def trainable(model: nn.Module) -> dict[str, Tensor]:
    """What a checkpoint holds: LoRA, markers and a method's extras; for a model without LoRA, everything."""
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def copy_with(module: Module, replacements: dict) -> Module:
    """A copy of `module` with some parts replaced. It shares its other weights with the original."""
    stand_ins = {id(parameter): parameter for parameter in module.parameters()}
    stand_ins |= {id(old): new for old, new in replacements.items()}
    return copy.deepcopy(module, stand_ins)  # deepcopy takes whatever is listed there in place of a copy
