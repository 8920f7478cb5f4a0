"""The checks of `FusedCrossEntropy` in loss.py."""

from collections.abc import Sequence
from typing import Any
from unittest.mock import patch
from weakref import WeakValueDictionary

import torch
from checking import RNG, check, noise
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from nanocot import loss

TOKENS = 203
WIDTH = 4
VOCAB = 50


def run(
    size: float = 1.0,  # of the hidden states
    weighted: bool = False,
    upstream: float = 1.0,  # the gradient that backward is handed
    chunk: int = TOKENS * VOCAB,
    train: Sequence[str] = ("hidden", "head"),
) -> dict:
    hidden = size * noise(TOKENS, WIDTH)
    hidden.requires_grad = "hidden" in train
    head = noise(VOCAB, WIDTH)
    head.requires_grad = "head" in train
    targets = torch.from_numpy(RNG.integers(VOCAB, size=TOKENS))
    token_weights = noise(TOKENS).abs() if weighted else torch.ones(TOKENS)

    with patch.object(loss, "CHUNK", chunk):
        total = loss.fused_cross_entropy(hidden, head, targets, token_weights)
        if train:
            (upstream * total).backward()
    return {"loss": total, "hidden's gradient": hidden.grad, "head's gradient": head.grad}


class NewTensors(TorchDispatchMode):
    """Notes the shape of every new tensor, and the most numbers that logit-like ones held at once."""

    def __init__(self) -> None:
        super().__init__()
        self.shapes: list[tuple[int, ...]] = []
        self.alive: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        self.largest = 0
        self.most_at_once = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = function(*args, **kwargs or {})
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


@check(10, "It is a sum over tokens, not a mean, in a tensor with no dimensions.")
def value() -> Tensor:
    return run(train=())["loss"]


@check(10, "Check the sign, and that 1 is taken off at the target's place alone.")
def gradients() -> dict:
    return run()


@check(5, "A token's weight scales its gradient as well as its loss.")
def weights() -> dict:
    return run(weighted=True)


@check(5, "backward has to multiply by the gradient that it is handed.")
def chain_rule() -> dict:
    return run(upstream=-2.5)


@check(10, "exp overflows past 88, and a tiny probability becomes 0, whose log is -inf. Avoid both.")
def large_logits() -> Tensor:
    return run(size=60.0, train=())["loss"]


@check(10, "The last chunk may be short, a chunk has at least one token, and the head's gradient adds up over chunks.")
def chunks() -> dict:
    return {
        "5 tokens a chunk": run(weighted=True, chunk=5 * VOCAB),
        "CHUNK below the vocabulary": run(chunk=7),
    }


@check(5, "CHUNK counts logits, not tokens. Round down to whole tokens, and keep no chunk's logits for later.")
def memory() -> dict:
    with NewTensors() as made:
        run(chunk=5 * VOCAB + 7)
    all_logits = TOKENS * VOCAB
    return {
        "tokens in the largest chunk": made.largest // VOCAB,
        "old chunks are let go": made.most_at_once < all_logits // 2,
    }


@check(5, "A frozen head is huge: make no gradient and no copy of it. ctx.needs_input_grad says what is needed.")
def frozen_inputs() -> dict:
    with NewTensors() as made:
        with_frozen_head = run(train=["hidden"])
    like_the_head = [shape for shape in made.shapes if shape in ((VOCAB, WIDTH), (WIDTH, VOCAB))]
    return {
        "with the head frozen": with_frozen_head,
        "tensors of the head's size": len(like_the_head),
        "with the hidden states frozen": run(train=["head"]),
    }
