"""The checks of `answer_start` and `alignment` in loss.py, and of `loss` in train_distill.py."""

from unittest.mock import patch

import torch
from checking import check, gradient, small_batch, small_model
from torch import Tensor

import nanocot.train_distill as train_distill
from nanocot import Batch, loss
from nanocot.loss import Terms
from nanocot.model import State, Transformer

KINDS = ("l2", "l2-layers", "codi")
POSITION = "It is the state batch.lead_in tokens after ####, the first token of batch.answer."


def student_and_teacher(model: Transformer, batch: Batch) -> tuple[State, State]:
    student = model.read(batch.question, batch.answer)
    teacher = model.read(batch.question, batch.chain, batch.answer)
    return student, teacher


def distance(model: Transformer, batch: Batch, kind: str) -> Tensor:
    student, teacher = student_and_teacher(model, batch)
    return loss.alignment(student, teacher, batch, kind)


def terms(model: Transformer, weight: float = 0.7, align: str = "l2") -> Terms:
    config = train_distill.Config(weight=weight, teacher_weight=0.4, align=align)
    return train_distill.loss(model, small_batch(), config)


@check(10, f"{POSITION} The last token is 0 back, not 1.")
def where_the_answer_starts() -> dict:
    batch = small_batch()
    _, teacher = student_and_teacher(small_model(), batch)
    return {f"layer {layer}": loss.answer_start(teacher, batch, layer) for layer in (-1, 0)}


@check(10, "Take the mean over the width, and divide by that row's variance in the teacher (torch's default, n - 1).")
def l2() -> Tensor:
    return distance(small_model(), small_batch(), "l2")


@check(5, "Each row and layer has its own mean and spread; average afterwards. CODI's divides by the deviation.")
def every_layer() -> dict:
    return {kind: distance(small_model(), small_batch(), kind) for kind in ("l2-layers", "codi")}


@check(10, "The stop-gradient is missing: nothing may flow to the teacher's state, not even through its variance.")
def only_the_student_moves() -> dict:
    batch = small_batch()
    found = {}
    for kind in KINDS:
        student, teacher = student_and_teacher(small_model(), batch)
        value = loss.alignment(student, teacher, batch, kind)
        states = [student.layers[-1], teacher.layers[-1]]
        d_student, d_teacher = torch.autograd.grad(value, states, materialize_grads=True)
        found[kind] = {
            "the student is pulled": d_student.any(),
            "the teacher is pulled": d_teacher.any(),
        }
    return found


@check(5, "The parts' terms are added up, so divide by the rows of batch.whole, not by those of the part.")
def micro_batches() -> dict:
    model = small_model()
    parts = list(small_batch().parts(2))
    return {kind: [distance(model, part, kind) for part in parts] for kind in KINDS}


@check(10, "Only the teacher reads the chain, and the answer has its #### already. Check the settings and the order.")
def four_terms() -> dict:
    return {
        "--weight 0.7": terms(small_model(), weight=0.7),
        "--weight 2 --align codi": terms(small_model(), weight=2.0, align="codi"),
        "--weight 0": terms(small_model(), weight=0.0),
    }


@check(5, "The only stop-gradient is in `alignment`. The teacher and the question still learn from the CE terms.")
def gradient_of_the_loss() -> Tensor:
    model = small_model()
    total = loss.total(terms(model))
    return gradient(total, model.get_parameter("blocks.0.up.weight"))


@check(5, "Read the question once, and let teacher and student each go on from it with after=.")
def the_question_is_read_once() -> dict:
    model = small_model()
    with patch.object(model, "embed", wraps=model.embed) as embed:
        terms(model)
    rows = [row for call in embed.call_args_list for row in call.args[0]]
    return {"tokens read": sum(len(row) for row in rows)}
