from dataclasses import replace

import torch
import torch.nn.functional as F

from nanocot import loss, train_distill
from solutions import right, wrong


def detached(state):
    return replace(state, layers=[layer.detach() for layer in state.layers])


def last_states(student, teacher, batch):
    return loss.answer_start(student, batch), loss.answer_start(teacher, batch)


@wrong(loss, "answer_start", "where_the_answer_starts", "0 back, not 1")
def a_token_too_early(real, state, batch, layer=-1):
    one_longer = [[*answer, 0] for answer in batch.answer]
    return real(state, replace(batch, answer=one_longer), layer)


@wrong(loss, "answer_start", "where_the_answer_starts", "Each row has its own")
def the_first_rows_lead_in_for_all(real, state, batch, layer=-1):
    return real(state, replace(batch, lead_in=batch.lead_in[:1] * len(batch)), layer)


@wrong(loss, "answer_start", "where_the_answer_starts", "Hand `layer` on")
def always_the_last_layer(real, state, batch, layer=-1):
    return real(state, batch)


@wrong(loss, "alignment", "l2", "that row's variance")
def one_variance_for_all_rows(real, student, teacher, batch, kind):
    h_student, h_teacher = last_states(student, detached(teacher), batch)
    return F.mse_loss(h_student, h_teacher) / h_teacher.var()


@wrong(loss, "alignment", "every_layer", "Each row and layer")
def the_last_layer_for_every_kind(real, student, teacher, batch, kind):
    return real(student, teacher, batch, "l2")


@wrong(loss, "alignment", "only_the_student_moves", "not even through its variance")
def a_gradient_through_the_variance(real, student, teacher, batch, kind):
    h_student, h_teacher = last_states(student, teacher, batch)
    return ((h_student - h_teacher.detach()).square().mean(-1) / h_teacher.var(-1)).mean()


@wrong(loss, "alignment", "only_the_student_moves", "stop-gradient is missing")
def a_stop_gradient_on_the_last_layer_alone(real, student, teacher, batch, kind):
    first_layer = loss.answer_start(teacher, batch, 0).sum()
    return real(student, teacher, batch, kind) + first_layer - first_layer.detach()  # the same value


@wrong(loss, "alignment", "only_the_student_moves", "Do not detach it")
def both_detached(real, student, teacher, batch, kind):
    return real(detached(student), teacher, batch, kind)


@wrong(loss, "alignment", "only_the_student_moves", "leave the teacher's State as it was")
def detaching_the_teachers_own_state(real, student, teacher, batch, kind):
    teacher.layers = detached(teacher).layers
    return real(student, teacher, batch, kind)


@wrong(loss, "alignment", "micro_batches", "batch.whole")
def a_mean_over_the_part(real, student, teacher, batch, kind):
    return real(student, teacher, replace(batch, part_of=None), kind)


@wrong(train_distill, "loss", "four_terms", "both weights")
def no_teacher_weight(real, model, batch, config):
    return real(model, batch, replace(config, teacher_weight=1.0))


@wrong(train_distill, "loss", "gradient_of_the_loss", "Detach no term")
def a_detached_chain_loss(real, *arguments):
    terms = real(*arguments)
    return terms | {"chain": terms["chain"].detach()}


@wrong(train_distill, "loss", "the_question_is_read_once", "Read the question once")
def a_question_for_each(real, model, batch, config):
    student = model.read(batch.question, batch.answer)
    return real(model, batch, config) | {"student": loss.answer_loss(model, student, batch)}


@right(loss, "answer_start")
def by_slicing_the_layer(real, state, batch, layer=-1):
    rows = state.layers[layer].split([len(tokens) for tokens in state.tokens])
    return torch.stack([row[batch.lead_in[i] - len(batch.answer[i])] for i, row in enumerate(rows)])


@right(loss, "alignment")
def a_layer_at_a_time(real, student, teacher, batch, kind):
    layers = [-1] if kind == "l2" else range(len(student.layers))
    total = 0
    for layer in layers:
        h_student = loss.answer_start(student, batch, layer)
        with torch.no_grad():
            h_teacher = loss.answer_start(teacher, batch, layer)
        if kind == "codi":
            errors = F.huber_loss(h_student, h_teacher, reduction="none") / h_teacher.std(-1, keepdim=True)
        else:
            errors = (h_student - h_teacher) ** 2 / (h_teacher.var(-1, keepdim=True) + 1e-8)
        total = total + errors.mean(-1).sum()
    return total / len(layers) / len(batch.whole)


@right(train_distill, "loss")
def the_student_first(real, model, batch, config):
    question = model.read(list(batch.question))
    student = model.read(batch.answer, after=question)
    teacher = model.read(batch.chain, batch.answer, after=question)
    return {
        "align": loss.alignment(student, teacher, batch, config.align) * config.weight,
        "student": loss.answer_loss(model, student, batch),
        "answer": loss.answer_loss(model, teacher, batch) * config.teacher_weight,
        "chain": loss.chain_loss(model, teacher, batch) * config.teacher_weight,
    }
