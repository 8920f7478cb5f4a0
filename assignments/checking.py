"""What the checks are made of: their points, small seeded inputs, and ways to look at gradients and side effects.

Every check's result depends on the seed, so the numbers of one folder earn nothing in a folder with another seed.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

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

CHANGED = "changed by the call"  # the key for what `changed_by` finds
CHANGED_HINT = "Leave the arguments as they were: the caller goes on using them. Look for +=, del, pop or a method_()."


def check(points: int, hint: str, hints: dict[str, str] | None = None, tolerance: float = 1e-3) -> Callable:
    """Marks a function whose result is compared with the real source's.

    Where they differ under a key that `hints` has, the student gets that key's hint in place of the general one.
    """
    by_key = {CHANGED: CHANGED_HINT} | (hints or {})

    def mark(function: Callable) -> Callable:
        vars(function)["part"] = {"points": points, "hint": hint, "hints": by_key, "tolerance": tolerance}
        return function

    return mark


# -------------------------------------------------------------------------------------------------------- the inputs


def reseed(seed: int) -> None:
    RNG.bit_generator.state = np.random.PCG64(seed).state
    torch.manual_seed(seed)


def between(least: int, most: int) -> int:
    return int(RNG.integers(least, most + 1))


def noise(*shape: int) -> Tensor:
    """From numpy, so that it does not depend on how many numbers a solution has drawn from PyTorch."""
    return torch.from_numpy(RNG.standard_normal(shape, np.float32))


def randomise(module: nn.Module) -> None:
    for weight in module.parameters():
        mean = 1.0 if weight.ndim == 1 else 0.0  # a norm's gains lie around 1
        weight.data = mean + 0.3 * noise(*weight.shape)


def small_model(activation: str = "gelu") -> Transformer:
    shape = Config(TOKENIZER.size, width=16, layers=2, heads=2, kv_heads=2, head_dim=8, mlp_width=32, context=256)
    shape.activation = activation
    model = Transformer(shape)
    model.sep = TOKENIZER.sep
    model.eos = TOKENIZER.eos
    randomise(model)
    return model


def digits(count: int) -> str:
    return "".join(str(digit) for digit in RNG.integers(10, size=count))


def small_rows() -> list[Example]:
    """Of unlike lengths, with chains of two steps, none and four. The last answer has a longer lead-in."""
    return [
        Example(digits(between(10, 30)), [[digits(5), digits(3)]], digits(2)),
        Example(digits(between(2, 9)), [[]], digits(1)),
        Example(digits(between(31, 50)), [[digits(5), digits(5), digits(5), digits(3)]], f"[[{digits(3)}]]"),
    ]


def small_batch(rows: Sequence[Example] = ()) -> Batch:
    """Of those rows, or else of new ones."""
    return encode(rows or small_rows(), TOKENIZER, LIMITS)


# --------------------------------------------------------------------------------------------------------- gradients


def gradients_of(value: Any, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Zeros where no gradient arrives, also if the value is detached or a mere number."""
    if not (isinstance(value, Tensor) and value.requires_grad):
        return [torch.zeros_like(each) for each in inputs]
    return torch.autograd.grad(value.sum(), inputs, retain_graph=True, materialize_grads=True)


def gradient_norms(value: Any, model: nn.Module) -> dict[str, Tensor]:
    """For each weight, the size of the gradient that it gets from `value`."""
    weights = dict(model.named_parameters())
    gradients = gradients_of(value, list(weights.values()))
    return {name: gradient.norm() for name, gradient in zip(weights, gradients, strict=True)}


# ------------------------------------------------------------------------------------------------------ side effects


def changed_by(function: Callable, **arguments: Any) -> dict[str, bool]:
    """Call the function with the arguments, in that order, and say of each whether it is different afterwards."""
    before = {name: snapshot(value) for name, value in arguments.items()}
    function(*arguments.values())
    return {name: snapshot(value) != before[name] for name, value in arguments.items()}


def snapshot(value: Any) -> Any:
    """What the value holds now, in a form that == compares and that later changes do not reach."""
    if isinstance(value, Tensor):
        return value.requires_grad, snapshot(value.detach().numpy())
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    if isinstance(value, nn.Module):
        return value.training, snapshot(list(value.parameters()))
    if isinstance(value, list | tuple):
        return [snapshot(item) for item in value]
    if is_dataclass(value):
        cached = [value.chain] if isinstance(value, Batch) else []
        return snapshot([getattr(value, field.name) for field in fields(value)] + cached)
    return value
