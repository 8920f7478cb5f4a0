"""What the checks are made of: their points, and small seeded inputs that are the same on every machine."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from nanocot import Batch, Example, encode
from nanocot.model import Config, Transformer
from nanocot.rows.limits import Limits
from nanocot.rows.tokenizer import of_bytes

RNG = np.random.default_rng()
TOKENIZER = of_bytes()  # a token for each character
LIMITS = Limits(row=200, question=200, chain=50, answer=20)
ROWS = (  # of unlike lengths
    Example("What is 2*3+4?", [["2*3=6", "6+4"]], "10"),
    Example("7?", [[]], "7"),
    Example("And 1+1+1+1+1, please?", [["1+1=2", "2+1=3", "3+1=4", "4+1"]], "five"),
)


def check(points: int, hint: str, tolerance: float = 1e-3) -> Callable:
    """Marks a function whose result is compared with the real source's."""

    def mark(function: Callable) -> Callable:
        vars(function)["part"] = {"points": points, "hint": hint, "tolerance": tolerance}
        return function

    return mark


def reseed(seed: int) -> None:
    RNG.bit_generator.state = np.random.PCG64(seed).state
    torch.manual_seed(seed)


def noise(*shape: int) -> Tensor:
    """From numpy, so that it does not depend on how many numbers a solution has drawn from PyTorch."""
    return torch.from_numpy(RNG.standard_normal(shape, np.float32))


def randomise(module: nn.Module) -> None:
    for weight in module.parameters():
        mean = 1.0 if weight.ndim == 1 else 0.0  # a norm's gains lie around 1
        weight.data = mean + 0.3 * noise(*weight.shape)


def small_model() -> Transformer:
    shape = Config(TOKENIZER.size, width=16, layers=2, heads=2, kv_heads=2, head_dim=8, mlp_width=32, context=256)
    model = Transformer(shape)
    model.sep = TOKENIZER.sep
    model.eos = TOKENIZER.eos
    randomise(model)
    return model


def small_batch(rows: Sequence[Example] = ROWS) -> Batch:
    return encode(rows, TOKENIZER, LIMITS)


def gradient(value: Tensor, weight: Tensor) -> Tensor:
    """The first few entries of it."""
    whole = torch.autograd.grad(value, weight, materialize_grads=True)[0]
    return whole.flatten()[:32]
