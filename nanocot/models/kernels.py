"""Operations that mean what PyTorch's do and take less time. The model is handed them as `FAST`."""

import ctypes
import platform
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from nanocot.model import Kernels
from nanocot.models.dropping import dropout
from nanocot.models.fused_lora import lora
from nanocot.models.growing import append
from nanocot.models.products import linear, sharing

M_TRIM_THRESHOLD = -1  # from malloc.h
M_MMAP_THRESHOLD = -3


def grouped(attend: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Heads that share their keys become more queries of one head, so that keys and values are never repeated."""

    def attend_in_groups(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, p: float, *, scale: float) -> Tensor:
        B, heads, T, head_dim = q.shape
        groups = heads // k.shape[1]
        if groups == 1:
            return attend(q, k, v, mask, p, scale)
        queries = q.reshape(B, -1, groups * T, head_dim)
        masks = mask if T == 1 else mask.repeat(1, 1, groups, 1)
        return attend(queries, k, v, masks, p, scale).reshape(q.shape)

    return attend_in_groups


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, p: float, scale: float) -> Tensor:
    """softmax(scale * q k^T + mask) v, with dropout `p`.

    On a CPU the fused kernel has no dropout, and is the slower way for few queries or in bfloat16. GPT-Neo's unscaled
    scores are too large for bfloat16, so they stay in the kernel's float32.
    """
    _, _, queries, head_dim = q.shape
    if q.is_cpu and queries == 1 and head_dim <= 16 and q.dtype == torch.float32:  # too small for a matrix product
        scores = torch.add(mask.mT, (q * k).sum(-1, keepdim=True), alpha=scale)  # [B, heads, S, 1]
        return (dropout(scores.softmax(-2), p) * v).sum(-2, keepdim=True)

    few_queries = queries < 64
    fused_is_slower = scale < 1 and (few_queries or q.dtype == torch.bfloat16)
    if q.is_cpu and (p or fused_is_slower):
        scores = torch.add(mask, q @ k.mT, alpha=scale)
        return dropout(scores.softmax(-1), p) @ v
    return F.scaled_dot_product_attention(q, k, v, mask, p, scale=scale)


def keep_freed_memory() -> None:
    """glibc gives freed memory back to the system, and the next step pays a page fault for every page that it takes
    again. Let it keep blocks of up to 32 MB, the most that it allows."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


FAST = Kernels(linear, dropout, grouped(attention), append, lora, sharing)
