"""The checks of `answer_start` and `alignment` in loss.py, and of `loss` in train_distill.py."""

from unittest.mock import patch

from checking import CHANGED, changed_by, check, gradient_norms, gradients_of, small_batch, small_model
from torch import Tensor

import nanocot.train_distill as train_distill
from nanocot import Batch, loss
from nanocot.loss import Terms
from nanocot.model import State, Transformer

KINDS = ("l2", "l2-layers", "codi")
POSITION = "It is the state batch.lead_in tokens after ####, the first token of batch.answer. Each row has its own."


def student_and_teacher(model: Transformer, batch: Batch) -> tuple[State, State]:
    student = model.read(batch.question, batch.answer)
    teacher = model.read(batch.question, batch.chain, batch.answer)
    return student, teacher


def distance(model: Transformer, batch: Batch, kind: str) -> Tensor:
    student, teacher = student_and_teacher(model, batch)
    return loss.alignment(student, teacher, batch, kind)


def config(weight: float = 0.7, align: str = "l2") -> train_distill.Config:
    return train_distill.Config(weight=weight, teacher_weight=0.4, align=align)


def terms(model: Transformer, weight: float = 0.7, align: str = "l2") -> Terms:
    return train_distill.loss(model, small_batch(), config(weight, align))


@check(10, f"{POSITION} The last token is 0 back, not 1.", {"layer 0": "Hand `layer` on to State.at."})
def where_the_answer_starts() -> dict:
    batch = small_batch()
    _, teacher = student_and_teacher(small_model(), batch)
    states = {f"layer {layer}": loss.answer_start(teacher, batch, layer) for layer in (-1, 0)}
    return states | {CHANGED: changed_by(loss.answer_start, state=teacher, batch=batch)}


@check(10, "Take the mean over the width, and divide by that row's variance in the teacher (torch's default, n - 1).")
def l2() -> Tensor:
    return distance(small_model(), small_batch(), "l2")


@check(5, "Each row and layer has its own mean and spread; average afterwards. CODI's divides by the deviation.")
def every_layer() -> dict:
    return {kind: distance(small_model(), small_batch(), kind) for kind in ("l2-layers", "codi")}


@check(
    10,
    "The stop-gradient is missing: nothing may flow to the teacher's state, not even through its variance.",
    {
        CHANGED: "Detach a copy, and leave the teacher's State as it was: the CE terms need its gradient.",
        "pulled in the student": "The gradient reaches the student where each answer starts. Do not detach it.",
    },
)
def only_the_student_moves() -> dict:
    def pulls(kind: str) -> dict:
        batch = small_batch()
        student, teacher = student_and_teacher(small_model(), batch)
        states = [student.layers[-1], *teacher.layers]
        changed = changed_by(loss.alignment, student=student, teacher=teacher, batch=batch, kind=kind)
        if any(changed.values()):
            return {CHANGED: changed}
        d_student, *d_teacher = gradients_of(loss.alignment(student, teacher, batch, kind), states)
        return {
            CHANGED: changed,
            "pulled in the student": d_student.any(-1).nonzero(),
            "the teacher is pulled": any(gradient.any() for gradient in d_teacher),
        }

    return {kind: pulls(kind) for kind in KINDS}


@check(5, "The parts' terms are added up, so divide by the rows of batch.whole, not by those of the part.")
def micro_batches() -> dict:
    model = small_model()
    parts = list(small_batch().parts(2))
    return {kind: [distance(model, part, kind) for part in parts] for kind in KINDS}


@check(10, "Only the teacher reads the chain, and the answer has its #### already. Apply both weights, and --align.")
def four_terms() -> dict:
    return {
        CHANGED: changed_by(train_distill.loss, model=small_model(), batch=small_batch(), config=config()),
        "--weight 0.7": terms(small_model(), weight=0.7),
        "--weight 2 --align codi": terms(small_model(), weight=2.0, align="codi"),
        "--weight 0": terms(small_model(), weight=0.0),
    }


@check(5, "The only stop-gradient is on the teacher, in `alignment`. Detach no term, no question, and no student.")
def gradient_of_the_loss() -> dict:
    def of_each_term(kind: str) -> dict:
        model = small_model()
        return {name: gradient_norms(term, model) for name, term in terms(model, align=kind).items()}

    return {f"--align {kind}": of_each_term(kind) for kind in KINDS}


@check(5, "Read the question once, and let teacher and student each go on from it with after=.")
def the_question_is_read_once() -> dict:
    model = small_model()
    with patch.object(model, "embed", wraps=model.embed) as embed:
        terms(model)
    rows = [row for call in embed.call_args_list for row in call.args[0]]
    return {"tokens read": sum(len(row) for row in rows)}
