"""LoRA (Hu et al., 2022): freeze each matrix W and train a low-rank correction, W x + (alpha / rank) B A dropout(x)."""

import copy
import math

import torch
from torch import Tensor, nn

from model import Linear, Transformer
from nanocot.models import kernels as ops


class LoRA(nn.Module):
    def __init__(self, base: Linear, rank: int, alpha: float, dropout: float):
        super().__init__()
        self.base, self.scale, self.dropout = base, alpha / rank, dropout
        bound = 1 / math.sqrt(base.in_features)
        self.a = nn.Parameter(torch.empty(rank, base.in_features).uniform_(-bound, bound))
        self.b = nn.Parameter(torch.zeros(base.out_features, rank))  # zero: training starts at the pretrained model

    def forward(self, x: Tensor) -> Tensor:
        low = ops.linear(ops.dropout(x, self.dropout * self.training), self.a)  # [N, rank]: the cheap place to scale
        return self.base(x).add_(ops.linear(low * self.scale, self.b))

    @torch.no_grad()
    def merged(self) -> Linear:
        linear = Linear(self.base.in_features, self.base.out_features, device="meta")
        weight = torch.addmm(self.base.weight, self.b, self.a, alpha=self.scale)
        linear.weight, linear.bias = nn.Parameter(weight, False), self.base.bias
        return linear


def attach(model: Transformer, rank: int, alpha: float, dropout: float) -> None:
    """Freeze all but the markers, and put a LoRA on every matrix of every block."""
    model.requires_grad_(False).markers.requires_grad_(True)
    for name, module in list(model.blocks.named_modules()):
        if isinstance(module, Linear):
            model.blocks.set_submodule(name, LoRA(module, rank, alpha, dropout))


def merged(model: Transformer) -> Transformer:
    """A model for inference, with each LoRA folded into a copy of its matrix. `model` itself can go on training."""
    shared: dict = {id(parameter): parameter for parameter in model.parameters()}
    if model.head.dtype != torch.bfloat16:  # merging into bfloat16 would round a small correction away
        shared |= {id(module): module.merged() for module in model.modules() if isinstance(module, LoRA)}
    return copy.deepcopy(model, shared).eval()  # deepcopy takes whatever `shared` lists in place of a copy


def trainable(model: nn.Module) -> dict[str, Tensor]:
    """What a checkpoint holds: LoRA, markers and a paradigm's extras; for a model trained from scratch, everything."""
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
