"""The fused loss and the fast operations, against plain PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from nanocot import loss
from nanocot.loss import fused_cross_entropy
from nanocot.models import kernels
from nanocot.runs.optimizer import Muon


def inputs(tokens, width, vocab, scale=1.0):
    torch.manual_seed(tokens)
    hidden = torch.randn(tokens, width) * scale
    head = torch.randn(vocab, width) / width**0.5
    return hidden.requires_grad_(), head.requires_grad_(), torch.randint(vocab, (tokens,)), torch.rand(tokens)


def plain(hidden, head, targets, weights):
    return (F.cross_entropy(hidden.double() @ head.double().T, targets, reduction="none") * weights).sum()


@pytest.mark.parametrize(
    "tokens, width, vocab, scale", [(1, 3, 2, 1), (37, 16, 101, 1), (50, 64, 2000, 1), (20, 8, 50, 100)]
)
@pytest.mark.parametrize("chunk", [1, 1000, 2**26])
def test_value_and_gradients(monkeypatch, tokens, width, vocab, scale, chunk):
    monkeypatch.setattr(loss, "CHUNK", chunk)
    args = inputs(tokens, width, vocab, scale)
    ours = fused_cross_entropy(*args)
    expected = plain(*args)
    assert_close(ours, expected.float())
    assert_close(
        torch.autograd.grad(3 * ours, args[:2]),
        torch.autograd.grad(3 * expected, args[:2]),
        atol=2e-5 * scale,
        rtol=1e-4,
    )


@pytest.mark.parametrize("chunk", [100, 2**26])
def test_a_target_may_be_a_distribution(monkeypatch, chunk):
    monkeypatch.setattr(loss, "CHUNK", chunk)
    hidden, head, _, _ = inputs(20, 8, 30)
    tokens = torch.randint(30, (20, 6))  # some are there twice
    shares = torch.rand(20, 6) * (torch.rand(20, 6) < 0.5)
    dense = torch.zeros(20, 30).scatter_add_(1, tokens, shares)
    ours = fused_cross_entropy(hidden, head, tokens, shares)
    expected = F.cross_entropy(hidden @ head.T, dense, reduction="sum")
    assert_close(ours, expected)
    assert_close(torch.autograd.grad(ours, [hidden, head]), torch.autograd.grad(expected, [hidden, head]))


class Shapes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not function.is_view:
            self.seen.append(tuple(result.shape))
        return result


def test_it_holds_one_chunk_of_logits_and_no_gradient_of_a_frozen_head(monkeypatch):
    monkeypatch.setattr(loss, "CHUNK", 5 * 300)
    hidden, head, targets, weights = inputs(64, 16, 300)
    with Shapes() as shapes:
        fused_cross_entropy(hidden, head.detach(), targets, weights).backward()
    assert {shape for shape in shapes.seen if 300 in shape} == {(5, 300), (4, 300)}


def test_a_bfloat16_head_accumulates_in_float32():
    hidden, head, targets, _ = inputs(4000, 16, 50)
    ours = fused_cross_entropy(hidden, head.detach().bfloat16(), targets, 1.0)
    assert ours.dtype == torch.float32
    assert_close(ours, plain(hidden, head, targets, 1.0).float(), rtol=3e-4, atol=0)


def test_no_supervised_token_gives_zero_and_not_nan():
    hidden, head, targets, weights = inputs(0, 8, 10)
    value = fused_cross_entropy(hidden, head, targets, weights)
    value.backward()
    assert value == 0
    assert not head.grad.any()


@pytest.mark.parametrize("shape", [(33, 256, 512), (33, 512, 256), (600, 512, 128), (1, 512, 512)])
def test_linear(shape):
    tokens, inner, outer = shape
    torch.manual_seed(0)
    args = [torch.randn(size, requires_grad=True) for size in [(tokens, inner), (outer, inner), (outer,)]]
    grad = torch.randn(tokens, outer)
    ours = kernels.linear(*args)
    expected = F.linear(*args)
    assert_close(ours, expected, atol=2e-4, rtol=1e-4)
    assert_close(torch.autograd.grad(ours, args, grad), torch.autograd.grad(expected, args, grad), atol=2e-4, rtol=1e-4)


def test_dropout_has_its_rate_and_scale_and_follows_the_seed():
    x = torch.ones(999, 1001, requires_grad=True)
    torch.manual_seed(0)
    y = kernels.dropout(x, 0.1)
    assert (y == 0).float().mean().item() == pytest.approx(0.1, abs=1e-3)
    assert y.unique().tolist() == pytest.approx([0, 1 / 0.9])
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    assert not torch.equal(kernels.dropout(x, 0.1), y)
    torch.manual_seed(0)
    assert torch.equal(kernels.dropout(x, 0.1), y)


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muon_follows_pytorchs(shape):
    torch.manual_seed(0)
    ours = torch.zeros(shape, requires_grad=True)
    theirs = torch.zeros(shape, requires_grad=True)
    optimizers = [Muon([ours], 0.02), torch.optim.Muon([theirs], 0.02, weight_decay=0)]
    for _ in range(3):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).norm() < 0.03 * theirs.norm()  # PyTorch's rounds to bfloat16
