"""For inference in bfloat16 on a CPU: weights that are laid out for oneDNN once, and not again for every product.

A pass that writes one token a row does little but that, and takes about two thirds of the time without it.
"""

import torch
from torch import Tensor, nn

from nanocot.model import Block, Linear, Transformer
from nanocot.models.products import ONEDNN_BFLOAT16, onednn_linear


def pack(model: Transformer) -> None:
    """In place, on a model from `lora.merged`, whose layers are its own. Weights that it shares are untouched."""
    if not (ONEDNN_BFLOAT16 and model.head.is_cpu and model.head.dtype == torch.bfloat16):
        return
    for block in model.blocks:
        assert isinstance(block, Block)
        for name, module in list(block.named_modules()):
            if isinstance(module, Linear):
                block.set_submodule(name, Packed(module))
        activated = block.gate or block.up
        if isinstance(activated, Packed):
            activated.then = fused_name(block.activation)
            block.activation = nn.Identity()
    assert model.unembedding
    model.unembedding.weight = nn.Parameter(laid_out(model.head), requires_grad=False)


class Packed(nn.Module):
    """A `Linear`, and any activation that follows it."""

    def __init__(self, linear: Linear):
        super().__init__()
        self.weight = nn.Parameter(laid_out(linear.weight), requires_grad=False)
        self.bias = linear.bias
        self.then = ("none", "")

    def forward(self, x: Tensor) -> Tensor:
        return onednn_linear(x, self.weight, self.bias, *self.then)


def laid_out(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), None)


def fused_name(activation: nn.Module) -> tuple[str, str]:
    """What oneDNN calls it, and its variant."""
    return ("gelu", activation.approximate) if isinstance(activation, nn.GELU) else ("swish", "")
