from types import SimpleNamespace

import torch
import torch.nn.functional as F

from nanocot import loss
from nanocot.loss import FusedCrossEntropy
from solutions import right, wrong


def by_chunks(ctx, hidden, head, targets, weights, loss_and_gradient):
    """A forward pass around a function that turns a chunk's logits into its loss and their gradient."""
    total = torch.zeros(())
    d_hidden = torch.zeros_like(hidden) if ctx.needs_input_grad[0] else None
    d_head = torch.zeros_like(head) if ctx.needs_input_grad[1] else None
    for rows in torch.arange(len(hidden)).split(max(1, loss.CHUNK // len(head))):
        value, d_logits = loss_and_gradient(hidden[rows] @ head.T, targets[rows], weights[rows])
        total += value
        if d_hidden is not None:
            d_hidden[rows] = d_logits @ head
        if d_head is not None:
            d_head.addmm_(d_logits.T, hidden[rows])
    ctx.save_for_backward(d_hidden, d_head)
    return total


def by_the_book(logits, targets, weights):
    one_hot = F.one_hot(targets, logits.shape[1])
    losses = logits.logsumexp(-1) - (logits * one_hot).sum(-1)
    return weights @ losses, weights[:, None] * (logits.softmax(-1) - one_hot)


def for_each_chunk(loss_and_gradient):
    def forward(real, ctx, hidden, head, targets, weights, linear):
        return by_chunks(ctx, hidden, head, targets, weights, loss_and_gradient)

    forward.__name__ = loss_and_gradient.__name__
    return forward


def needing(ctx, for_hidden, for_head):
    return SimpleNamespace(needs_input_grad=(for_hidden, for_head), save_for_backward=ctx.save_for_backward)


@wrong(FusedCrossEntropy, "forward", "value", "a sum over tokens, not a mean")
def a_mean(real, ctx, hidden, head, targets, weights, linear):
    return real(ctx, hidden, head, targets, weights / len(hidden), linear)


@wrong(FusedCrossEntropy, "forward", "gradients", "Check the sign")
@for_each_chunk
def the_other_sign(*chunk):
    value, d_logits = by_the_book(*chunk)
    return value, -d_logits


@wrong(FusedCrossEntropy, "forward", "gradients", "no cross_entropy")
@for_each_chunk
def pytorchs_own_loss(logits, targets, weights):
    with torch.enable_grad():
        value = weights @ F.cross_entropy(logits.requires_grad_(), targets, reduction="none")
    return value.detach(), torch.autograd.grad(value, logits)[0]


@wrong(FusedCrossEntropy, "forward", "weights", "scales its gradient")
@for_each_chunk
def weighting_the_loss_alone(logits, targets, weights):
    value, d_logits = by_the_book(logits, targets, weights)
    return value, d_logits / weights[:, None]


@wrong(FusedCrossEntropy, "forward", "weights", "Leave the arguments as they were")
def negating_the_weights_in_place(real, ctx, hidden, head, targets, weights, linear):
    return real(ctx, hidden, head, targets, -weights.neg_(), linear)


@wrong(FusedCrossEntropy, "forward", "large_logits", "whose log is -inf")
@for_each_chunk
def the_log_of_a_softmax(logits, targets, weights):
    _, d_logits = by_the_book(logits, targets, weights)
    chances = logits.softmax(-1).gather(1, targets[:, None])[:, 0]
    return weights @ -chances.log(), d_logits


@wrong(FusedCrossEntropy, "forward", "large_logits", "exp overflows")
@for_each_chunk
def a_bare_exp_in_the_gradient(logits, targets, weights):
    value, _ = by_the_book(logits, targets, weights)
    chances = logits.exp() / logits.exp().sum(-1, keepdim=True)
    return value, weights[:, None] * (chances - F.one_hot(targets, logits.shape[1]))


@wrong(FusedCrossEntropy, "forward", "chunks", "The last chunk may be short")
def dropping_the_short_chunk(real, ctx, hidden, head, targets, weights, linear):
    chunk_size = max(1, loss.CHUNK // len(head))
    in_a_full_chunk = torch.arange(len(hidden)) < len(hidden) // chunk_size * chunk_size
    return real(ctx, hidden, head, targets, weights * in_a_full_chunk, linear)


@wrong(FusedCrossEntropy, "forward", "memory", "CHUNK counts logits, not tokens")
def chunks_of_chunk_tokens(real, ctx, hidden, head, *rest):
    loss.CHUNK *= len(head)  # the check puts it back
    return real(ctx, hidden, head, *rest)


@wrong(FusedCrossEntropy, "forward", "memory", "keep no chunk's logits")
def keeping_every_chunk(real, ctx, hidden, head, targets, weights, linear):
    products = []

    def linear_that_keeps(x, weight):
        products.append(linear(x, weight))
        return products[-1]

    return real(ctx, hidden, head, targets, weights, linear_that_keeps)


@wrong(FusedCrossEntropy, "forward", "frozen_inputs", "A frozen head")
def always_the_heads_gradient(real, ctx, *arguments):
    return real(needing(ctx, ctx.needs_input_grad[0], True), *arguments)


@wrong(FusedCrossEntropy, "forward", "frozen_inputs", "no gradient for `hidden`")
def always_the_hidden_states_gradient(real, ctx, *arguments):
    return real(needing(ctx, True, ctx.needs_input_grad[1]), *arguments)


@wrong(FusedCrossEntropy, "backward", "chain_rule", "the gradient that it is handed")
def ignoring_the_upstream_gradient(real, ctx, d_loss):
    return real(ctx, torch.ones_like(d_loss))


@right(FusedCrossEntropy, "forward")
@for_each_chunk
def with_logsumexp(*chunk):
    return by_the_book(*chunk)


@right(FusedCrossEntropy, "forward")
@for_each_chunk
def with_log_softmax(logits, targets, weights):
    at_the_targets = (torch.arange(len(targets)), targets)
    log_chances = logits.log_softmax(-1)
    d_logits = log_chances.exp()
    d_logits[at_the_targets] -= 1
    return -(weights * log_chances[at_the_targets]).sum(), d_logits * weights[:, None]


@right(FusedCrossEntropy, "backward")
def scaling_its_own_tensors_in_place(real, ctx, d_loss):
    scaled = [None if saved is None else saved.mul_(d_loss) for saved in ctx.saved_tensors]
    return *scaled, None, None, None
