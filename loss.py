"""The output projection and cross-entropy, fused: sum_i weight_i * CE(hidden_i @ head.T, target_i).

Logits are the largest tensor in training, tokens x vocabulary, and the plain version keeps three of that size. But
their gradient is known at once: weight * (softmax - one_hot). So the forward pass takes a chunk of tokens, turns
its logits into that gradient in place, carries it back to `hidden` and `head`, and lets it go.
"""

from typing import Any

import torch
from torch import Tensor

from nanocot.models import kernels as ops

CHUNK = 2**26  # logits held at one time: 256 MB


def fused_cross_entropy(hidden: Tensor, head: Tensor, targets: Tensor, weights: Tensor | float) -> Tensor:
    """hidden [N, width] holds the supervised positions alone; head is [vocab, width]; targets and weights are [N].
    The products run in the head's precision, and everything else in float32 or better."""
    if not isinstance(weights, Tensor):
        weights = torch.full(targets.shape, weights, device=targets.device, dtype=torch.float32)
    if not torch.is_grad_enabled():
        hidden, head = hidden.detach(), head.detach()
    return FusedCrossEntropy.apply(hidden, head, targets, weights)


class FusedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, head: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        precise = torch.promote_types(head.dtype, torch.float32)
        loss = hidden.new_zeros((), dtype=precise)
        d_hidden = torch.empty_like(hidden) if ctx.needs_input_grad[0] else None
        d_head = torch.zeros_like(head, dtype=precise) if ctx.needs_input_grad[1] else None  # None when frozen
        size = max(1, CHUNK // len(head))
        for start in range(0, len(hidden), size):
            chunk = slice(start, start + size)
            x, target, weight = hidden[chunk].to(head.dtype), targets[chunk, None], weights[chunk, None]
            z = ops.linear(x, head).to(precise)  # [chunk, vocab]
            z -= z.amax(-1, keepdim=True)
            at_target = z.gather(1, target)
            total = z.clamp_(min=-60).exp_().sum(-1, keepdim=True)  # far lower values are 0 anyway, and slow a CPU
            loss += (weight * (total.log() - at_target)).sum()

            d_logits = z.scatter_add_(1, target, -total).mul_(weight / total).to(head.dtype)
            if d_hidden is not None:
                d_hidden[chunk] = ops.linear(d_logits, head.T)
            if d_head is not None:
                d_head += d_logits.T @ x
            del z, d_logits  # before the next chunk's are made
        ctx.save_for_backward(d_hidden, d_head)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if d is None else d * grad for d in ctx.saved_tensors), None, None
