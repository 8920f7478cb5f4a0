"""The checks of `FusedCrossEntropy` in loss.py."""

from collections.abc import Sequence
from typing import Any
from unittest.mock import patch
from weakref import WeakValueDictionary

import torch
from checking import CHANGED, RNG, between, changed_by, check, noise
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from nanocot import loss

TOKENS = 203
WIDTH = 4
VOCAB = 50


def inputs(tokens: int = TOKENS, weighted: bool = True) -> dict[str, Tensor]:
    return {
        "hidden": noise(tokens, WIDTH),
        "head": noise(VOCAB, WIDTH),
        "targets": torch.from_numpy(RNG.integers(VOCAB, size=tokens)),
        "weights": noise(tokens).abs() if weighted else torch.ones(tokens),
    }


def run(
    size: float = 1.0,  # of the hidden states
    weighted: bool = False,
    upstream: float = 1.0,  # the gradient that backward is handed
    chunk: int = TOKENS * VOCAB,
    train: Sequence[str] = ("hidden", "head"),
    tokens: int = TOKENS,
) -> dict:
    given = inputs(tokens, weighted)
    given["hidden"] *= size
    for name in train:
        given[name].requires_grad = True

    with patch.object(loss, "CHUNK", chunk):
        total = loss.fused_cross_entropy(given["hidden"], given["head"], given["targets"], given["weights"])
        if train:
            (upstream * total).backward()
    return {"loss": total, "hidden's gradient": given["hidden"].grad, "head's gradient": given["head"].grad}


class NewTensors(TorchDispatchMode):
    """Notes every operation, every new tensor's shape, and the most numbers that logit-like ones held at once."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[str] = []
        self.shapes: list[tuple[int, ...]] = []
        self.alive: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        self.largest = 0
        self.most_at_once = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = function(*args, **kwargs or {})
        self.operations.append(function.__name__)
        if isinstance(result, Tensor) and not function.is_view:
            self.note(result)
        return result

    def note(self, tensor: Tensor) -> None:
        self.shapes.append(tensor.shape)
        if VOCAB in tensor.shape:
            self.alive[tensor.data_ptr()] = tensor
            held = sum(each.numel() for each in self.alive.values())
            self.most_at_once = max(self.most_at_once, held)
            self.largest = max(self.largest, tensor.numel())

    def count(self, part_of_a_name: str) -> int:
        return len([name for name in self.operations if part_of_a_name in name])


@check(10, "It is a sum over tokens, not a mean, in a tensor with no dimensions.")
def value() -> Tensor:
    return run(train=())["loss"]


@check(
    10,
    "Check the sign, and that 1 is taken off at the target's place alone.",
    {"calls to PyTorch's own": "Work out the loss and its gradient yourself: no cross_entropy, nll_loss or autograd."},
)
def gradients() -> dict:
    with NewTensors() as made:
        found = run()
    return found | {"calls to PyTorch's own": made.count("nll_loss") + made.count("softmax_backward")}


@check(5, "A token's weight scales its gradient as well as its loss.")
def weights() -> dict:
    given = inputs()
    given["hidden"].requires_grad = True
    given["head"].requires_grad = True
    return run(weighted=True) | {CHANGED: changed_by(loss.fused_cross_entropy, **given)}


@check(5, "backward has to multiply by the gradient that it is handed.")
def chain_rule() -> dict:
    return run(upstream=-2.5)


@check(10, "exp overflows past 88, and a tiny probability becomes 0, whose log is -inf. Avoid both.")
def large_logits() -> dict:
    return {f"size of the {name}": each.norm() for name, each in run(size=60.0).items()}


@check(10, "The last chunk may be short, a chunk has at least one token, and the head's gradient adds up over chunks.")
def chunks() -> dict:
    return {
        "5 tokens a chunk": run(weighted=True, chunk=5 * VOCAB),
        "CHUNK below the vocabulary": run(chunk=7),
    }


@check(5, "CHUNK counts logits, not tokens. Round down to whole tokens, and keep no chunk's logits for later.")
def memory() -> dict:
    tokens = 2003
    with NewTensors() as made:
        run(chunk=between(10, 49) * VOCAB + 7, tokens=tokens)
    all_logits = tokens * VOCAB
    return {
        "tokens in the largest chunk": made.largest // VOCAB,
        "old chunks are let go": made.most_at_once < all_logits // 2,
    }


@check(
    5,
    "A frozen head is huge: make no gradient and no copy of it. ctx.needs_input_grad says what is needed.",
    {"frozen hidden states save a product": "Make no gradient for `hidden` either, if it needs none."},
)
def frozen_inputs() -> dict:
    with NewTensors() as for_both:
        run()
    with NewTensors() as for_hidden:
        with_frozen_head = run(train=["hidden"])
    with NewTensors() as for_head:
        with_frozen_hidden = run(train=["head"])
    like_the_head = [shape for shape in for_hidden.shapes if shape in ((VOCAB, WIDTH), (WIDTH, VOCAB))]
    return {
        "with the head frozen": with_frozen_head,
        "tensors of the head's size": len(like_the_head),
        "with the hidden states frozen": with_frozen_hidden,
        "frozen hidden states save a product": for_head.count("mm") < for_both.count("mm"),  # also addmm and bmm
    }
