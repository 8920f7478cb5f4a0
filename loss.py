"""The terms that every method's loss is made of, and the fused cross-entropy beneath them.

    question   chain   ####   answer   <eos>
               |----------|   |------------|
                chain_loss     answer_loss        alignment is where the answer starts

Each term takes a State whose latest read ends with `batch.answer`. Of a batch it needs, as lists of tokens for each
row, `question`, `chain` and `answer`, which begins with ####. A batch may be one part of `batch.whole`, the rows of an
optimiser step. Each term is a mean over that whole, so the parts' terms add up to the same however it is split.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

if TYPE_CHECKING:
    from nanocot import Batch
    from nanocot.model import State, Tokens, Transformer

Terms = dict[str, Tensor]  # a loss, as the named terms that add up to it


def total(terms: Terms) -> Tensor:
    return torch.stack(list(terms.values())).sum()


def cot_loss(model: Transformer, batch: Batch) -> Terms:
    """Plain chain of thought: read it all, and predict each token of the chain and of the answer."""
    state = model.read(batch.question, batch.chain, batch.answer)
    return {
        "chain": chain_loss(model, state, batch),
        "answer": answer_loss(model, state, batch),
    }


def chain_loss(model: Transformer, state: State, batch: Batch) -> Tensor:
    """Mean CE on the chain, and on the #### that ends it. The first token is predicted from whatever came before."""
    targets = [chain + [model.sep] for chain in batch.chain]
    count = sum(len(chain) + 1 for chain in batch.whole.chain)
    unused = [len(answer) for answer in batch.answer]  # the states of #### and the answer predict none of these
    return cross_entropy(model, state, targets, unused, count)


def answer_loss(model: Transformer, state: State, batch: Batch) -> Tensor:
    """Mean CE on the answer, and on the <eos> that ends it."""
    targets = [answer[1:] + [model.eos] for answer in batch.answer]
    count = sum(len(answer) for answer in batch.whole.answer)  # as many as the targets: #### is out, <eos> is in
    unused = [0] * len(batch)
    return cross_entropy(model, state, targets, unused, count)


def cross_entropy(model: Transformer, state: State, targets: Tokens, unused: list[int], count: int) -> Tensor:
    """The targets' CE, summed and divided by `count`. Each row's last `unused` states predict none of them.

    read      question  c1  c2    ####  a1
    predicts  c1        c2  ####  -     -         for a chain of two tokens: 2 states are unused
    back      4         3   2                     how far before the row's last token each state is
    """
    rows: list[int] = []
    back: list[int] = []
    for row, (tokens, skipped) in enumerate(zip(targets, unused, strict=True)):
        rows += [row] * len(tokens)
        back += reversed(range(skipped, skipped + len(tokens)))
    hidden = state.at(np.array(rows), np.array(back))  # [targets, width]

    ids = model.on_device([token for tokens in targets for token in tokens])
    return fused_cross_entropy(hidden, model.head, ids, 1 / count, model.config.kernels.linear)


def answer_start(state: State, batch: Batch, layer: int = -1) -> Tensor:
    """[B, width] the hidden state that predicts the answer's first real token.

    That is the one at ####, unless the tokenizer spends tokens on a space or an opening bracket, `batch.lead_in` of
    them. Those are the same for any answer, so a state that predicts one need hold nothing.
    """
    after_sep = np.array([len(answer) - 1 for answer in batch.answer])
    return state.at(np.arange(len(batch)), after_sep - np.array(batch.lead_in), layer)


def alignment(student: State, teacher: State, batch: Batch, kind: str) -> Tensor:
    """How far the student's hidden state is from the teacher's where the answer starts. Only the student moves.

    l2         mean((h_student - sg(h_teacher))^2) / variance(h_teacher), on the final hidden state
    l2-layers  the same, averaged over all layers
    codi       smooth L1 over the teacher's standard deviation, averaged over all layers

    The first is that of the paper that compares these methods, and the last that of CODI's own authors. Taking the mean
    over the width and dividing by the teacher's spread lets one weight serve every model. The spread is each row's own,
    so that no row's loss depends on its neighbours in the batch.
    """
    layers = [-1] if kind == "l2" else range(len(student.layers))
    h_student = torch.stack([answer_start(student, batch, layer) for layer in layers])  # [layers, B, width]
    h_teacher = torch.stack([answer_start(teacher, batch, layer) for layer in layers])
    h_teacher = h_teacher.detach()  # sg: no gradient reaches the teacher through this term

    if kind == "codi":
        errors = F.smooth_l1_loss(h_student, h_teacher, reduction="none")
        distance = errors.mean(-1) / h_teacher.std(-1)  # [layers, B]
    else:
        errors = (h_student - h_teacher).square()
        distance = errors.mean(-1) / h_teacher.var(-1)
    return distance.mean(0).sum() / len(batch.whole)


# ------------------------------------------------------------------------------------------- the fused cross-entropy

CHUNK = 2**26  # logits held at one time: 256 MB
CPU_CHUNK = 8_000_000  # just under 32 MB. A larger block comes fresh from the system each time, which is slow


def fused_cross_entropy(
    hidden: Tensor, head: Tensor, targets: Tensor, weights: Tensor | float, linear: Callable = F.linear
) -> Tensor:
    """sum_i weights_i * CE(hidden_i @ head.T, targets_i), without ever holding all the logits.

    hidden [N, width] has the supervised positions alone; head is [vocab, width]; targets and weights are [N]. Where a
    target is a distribution, they are [N, M]: the M tokens that it is spread over, and a weight for each.
    The products are made by `linear`, in the head's precision. Everything else runs in float32 or better.
    """
    if not isinstance(weights, Tensor):
        weights = torch.full(targets.shape, weights, device=targets.device, dtype=torch.float32)
    if not torch.is_grad_enabled():
        hidden = hidden.detach()
        head = head.detach()
    return FusedCrossEntropy.apply(hidden, head, targets, weights, linear)


class FusedCrossEntropy(torch.autograd.Function):
    """Logits are the largest tensor in training, tokens x vocabulary, and the plain loss keeps three of that size.

    But their gradient is known at once: weight * (softmax - one_hot). So the forward pass takes a chunk of tokens,
    turns its logits into that gradient in place, carries it back to `hidden` and `head`, and lets it go.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, head: Tensor, targets: Tensor, weights: Tensor, linear: Callable) -> Tensor:
        precise = torch.promote_types(head.dtype, torch.float32)
        loss = hidden.new_zeros((), dtype=precise)
        hidden_trains, head_trains = ctx.needs_input_grad[:2]
        d_hidden = torch.empty_like(hidden) if hidden_trains else None
        d_head = torch.zeros_like(head, dtype=precise) if head_trains else None

        most_logits = CHUNK
        if head.is_cpu:  # each chunk reads the whole head, so a very large head is worth larger chunks
            most_logits = min(CHUNK, max(CPU_CHUNK, head.numel() // 8))
        chunk_size = max(1, most_logits // len(head))
        for start in range(0, len(hidden), chunk_size):
            chunk = slice(start, start + chunk_size)
            x = hidden[chunk].to(head.dtype)
            target = targets[chunk].view(len(x), -1)  # [chunk, M]
            weight = weights[chunk].view(len(x), -1)

            # CE = log(sum(exp(z))) - z[target]. From here on, z is overwritten in place.
            logits = linear(x, head)  # [chunk, vocab]
            z = logits.to(precise)
            z -= z.amax(-1, keepdim=True)
            at_target = z.gather(1, target)
            z.clamp_(min=-60)  # far lower values come to 0 anyway, and slow a CPU
            z.exp_()
            normaliser = z.sum(-1, keepdim=True)
            loss += (weight * (normaliser.log() - at_target)).sum()

            # weight * (softmax - one_hot), summed over a position's targets
            z.mul_(weight.sum(-1, keepdim=True) / normaliser)
            z.scatter_add_(1, target, -weight.to(precise))
            d_logits = logits.copy_(z)
            if d_hidden is not None:
                d_hidden[chunk] = linear(d_logits, head.T)
            if d_head is not None:
                d_head += d_logits.T @ x
            del z, logits, d_logits  # before the next chunk's are made

        ctx.save_for_backward(d_hidden, d_head)
        return loss

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        d_hidden, d_head = ctx.saved_tensors
        if d_hidden is not None:
            d_hidden = d_hidden * d_loss
        if d_head is not None:
            d_head = d_head * d_loss
        return d_hidden, d_head, None, None, None
