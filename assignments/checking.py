"""What the checks are made of: their points, and small seeded inputs that are the same on every machine."""

from argparse import Namespace
from collections.abc import Callable
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from model import Config, Transformer
from nanocot.rows.batches import Batch, Limits, encode
from nanocot.rows.examples import Example
from nanocot.rows.tokenizer import of_bytes
from nanocot.runs import settings

LIMITS, RNG = Limits(200, 200, 50, 20), np.random.default_rng()
ROWS = [  # of unlike lengths, with a token for each character
    Example("What is 2*3+4?", [["2*3=6", "6+4"]], "10"),
    Example("7?", [[]], "7"),
    Example("And 1+1+1+1+1, please?", [["1+1=2", "2+1=3", "3+1=4", "4+1"]], "five"),
]


def check(points: int, hint: str, tolerance: float = 1e-3) -> Callable:
    """Marks a function whose result is compared with the real source's."""

    def mark(function: Callable) -> Callable:
        vars(function)["part"] = {"points": points, "hint": hint, "tolerance": tolerance}
        return function

    return mark


def reseed(seed: int) -> None:
    RNG.bit_generator.state = np.random.PCG64(seed).state
    torch.manual_seed(seed)


def flags_of(script: ModuleType, **changes: object) -> Namespace:
    """The script's defaults, so that flags of your own are there too."""
    parser = settings.Parser("")
    script.flags(parser.add_argument)
    settings.add_training_flags(settings.add_data_flags(parser))
    return Namespace(**vars(parser.parse_args([])) | settings.TINY | changes)


def noise(*shape: int) -> Tensor:
    return torch.from_numpy(RNG.standard_normal(shape, np.float32))


def randomised(module: torch.nn.Module) -> None:
    for weight in module.parameters():
        weight.data = 0.3 * noise(*weight.shape) + (weight.ndim == 1)


def small_model() -> Transformer:
    model = Transformer(Config(258, 16, layers=2, heads=2, kv_heads=2, head_dim=8, mlp_width=32, context=256))
    model.sep, model.eos = 256, 257
    randomised(model)
    return model


def small_batch() -> Batch:
    return encode(ROWS, of_bytes(), LIMITS)


def gradient(value: Tensor, weight: Tensor) -> Tensor:
    """The first few entries of it."""
    return torch.autograd.grad(value, weight, materialize_grads=True)[0].flatten()[:32]
