"""The three terms that every paradigm's loss is made of.

    question   chain   ####   answer   <eos>
               \\__________/  \\____________/
                chain_loss      answer_loss       alignment is at ####, where the answer starts

Each takes a State whose latest read ends with `batch.answer`. Each is a mean over the whole batch, of which `batch`
may be a part, so the terms of the parts add up to the same value however the batch is split.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from loss import fused_cross_entropy
from model import State, Tokens, Transformer
from nanocot.models import kernels as ops
from nanocot.rows.batches import Batch


def cross_entropy(model: Transformer, state: State, targets: Tokens, skip: list[int], count: int) -> Tensor:
    """Summed CE over `count`. In each row, the last target is predicted `skip` tokens before the end of `state`."""
    lengths = np.array([len(row) for row in targets])
    rows = np.repeat(np.arange(len(targets)), lengths)
    back = (lengths.cumsum() + skip)[rows] - 1 - np.arange(len(rows))
    flat = ops.to_device(np.array([token for row in targets for token in row], np.int64), model.head.device)
    return fused_cross_entropy(state.at(rows, back), model.head, flat, 1 / count)


def chain_loss(model: Transformer, state: State, batch: Batch) -> Tensor:
    """CE on the chain, and on the #### that ends it. The first token is predicted from whatever came before."""
    targets = [chain + [model.sep] for chain in batch.chain]
    count = sum(len(chain) + 1 for chain in batch.whole.chain)
    return cross_entropy(model, state, targets, [len(answer) for answer in batch.answer], count)


def answer_loss(model: Transformer, state: State, batch: Batch) -> Tensor:
    """CE on the answer, and on the <eos> that ends it."""
    targets = [answer[1:] + [model.eos] for answer in batch.answer]
    return cross_entropy(model, state, targets, [0] * len(batch), sum(len(answer) for answer in batch.whole.answer))


def answer_start(state: State, batch: Batch, layer: int = -1) -> Tensor:
    """[B, width] the hidden state at ####, which predicts the answer's first token."""
    return state.at(np.arange(len(batch)), np.array([len(answer) - 1 for answer in batch.answer]), layer)


def alignment(student: State, teacher: State, batch: Batch, kind: str) -> Tensor:
    """How far the student's hidden state is from the teacher's where the answer starts. Only the student moves.

    l2         the paper's ||h_student - sg(h_teacher)||^2, on the final hidden state
    l2-layers  the same, averaged over all layers
    codi       CODI's own: smooth L1, averaged over all layers

    Taking the mean over the width and dividing by the teacher's spread lets one weight serve every model. The spread is
    each row's own, so that no row's loss depends on its neighbours in the batch.
    """
    layers = [-1] if kind == "l2" else range(len(student.layers))
    h_student = torch.stack([answer_start(student, batch, layer) for layer in layers])  # [layers, B, width]
    h_teacher = torch.stack([answer_start(teacher, batch, layer) for layer in layers]).detach()
    if kind == "codi":
        distance = F.smooth_l1_loss(h_student, h_teacher, reduction="none").mean(-1) / h_teacher.std(-1)
    else:
        distance = (h_student - h_teacher).square().mean(-1) / h_teacher.var(-1)
    return distance.mean(0).sum() / len(batch.whole)
