"""`F.dropout`, whose random numbers cost a CPU several times what 16 raw bits an element do."""

import numpy as np
import torch
from torch import Tensor


def dropout(x: Tensor, p: float, training: bool = True) -> Tensor:
    if p == 0 or not training:
        return x
    dropped, _ = with_mask(x, p)
    return dropped


def with_mask(x: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """Also gives which entries were kept."""
    if not x.is_cpu:
        return torch.native_dropout(x, p, True)
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    bits = generator.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
    kept = torch.empty(x.shape, dtype=torch.uint8)
    np.greater_equal(bits, round(p * 2**16), out=kept.numpy().reshape(-1).view(bool))
    return (x * kept).mul_(1 / (1 - p)), kept
