"""`torch.cat` for a cache that grows by a token at a time.

A copy of the cache for each thought would be kept for the backward pass, and memory would grow with the square of their
number. So a result is the front of a larger buffer, and the first read that continues it writes into the rest.
"""

from typing import Any

import torch
from torch import Tensor

LEAST_ROOM = 16  # slots


def append(old: Tensor, new: Tensor) -> Tensor:
    """Along the slots of [B, heads, slots, head_dim]. `old` keeps its values, and may be appended to again."""
    slots = old.shape[2] + new.shape[2]
    buffer = vars(old).pop("buffer", None)  # taken, so that a second branch makes its own
    has_room = buffer is not None and buffer.to_read.shape[2] >= slots
    if not has_room and new.shape[2] > 1:  # a whole piece of text: few reads will follow
        return torch.cat([old, new], dim=2)
    if not has_room:
        buffer = Buffer(old.detach())
    both = Append.apply(old, new, buffer)
    vars(both)["buffer"] = buffer
    return both


class Buffer:
    """One memory under two names. With one, autograd would take the slots that it has saved for changed."""

    def __init__(self, front: Tensor):
        B, heads, slots, head_dim = front.shape
        room = max(LEAST_ROOM, slots // 2)
        self.to_read = front.new_empty(B, heads, slots + room, head_dim)
        self.to_write = self.to_read.data
        self.to_write.narrow(2, 0, slots).copy_(front)


class Append(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, old: Tensor, new: Tensor, buffer: Buffer) -> Tensor:
        ctx.sizes = [old.shape[2], new.shape[2]]
        buffer.to_write.narrow(2, *ctx.sizes).copy_(new)
        return buffer.to_read.narrow(2, 0, sum(ctx.sizes))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        d_old, d_new = grad.split(ctx.sizes, dim=2)
        return d_old, d_new, None
