"""train_soft.py against a slow, obvious version: transformers, a row at a time, reading everything again each pass."""

from argparse import Namespace
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from conftest import QUICK, write_sums
from test_paradigms import EOS, LIMITS, ROWS, SEP
from torch.testing import assert_close

import lora
import train_soft
from nanocot.models import pretrained
from nanocot.rows import tokenizer
from nanocot.rows.batches import encode
from nanocot.runs import folder as runs

CHOICES = [0, 3, train_soft.SELECTORS + 1, 3]


def flags(argmax=False):
    return Namespace(rounds=2, slots=6, selector=3, argmax=argmax)  # some steps are padded, and some are cut


def prepare(model):
    torch.manual_seed(1)
    model.markers.weight.data.normal_(std=0.3)
    model.extra.update(train_soft.extra(model.config.width))
    model.extra["selectors"].weight.data.normal_(std=0.3)
    return replace(encode(ROWS, tokenizer.of_bytes(), LIMITS), choices=CHOICES)


def slow(theirs, blank, selectors, own_thoughts, argmax):
    table, terms = theirs.get_input_embeddings().weight, {"steps": [], "answer": []}
    for row, choice in zip(ROWS, [0, 3, 1, 3], strict=True):
        question, selector = table[list(f"{row.question}\n".encode())], selectors[choice]
        read = torch.cat([question[:-1], question[-1:] + selector])
        for step in (row.chains[0] + [None, None])[:2]:
            target = torch.tensor(((list(f"{step}\n".encode()) if step else []) + [EOS] * 6)[:6])
            logits = theirs(inputs_embeds=torch.cat([read, (blank + selector).expand(5, -1)])[None]).logits[0, -6:]
            terms["steps"].extend(F.cross_entropy(logits, target, reduction="none"))
            thoughts = table[logits.argmax(-1)] if argmax else logits.softmax(-1) @ table
            read = torch.cat([read, (thoughts.detach() if own_thoughts else table[target]) + selector])
        answer = list(f" {row.answer}".encode())
        logits = theirs(inputs_embeds=torch.cat([read, table[[SEP, *answer]]])[None]).logits[0, len(read) :]
        terms["answer"].extend(F.cross_entropy(logits, torch.tensor([*answer, EOS]), reduction="none"))
    return {name: torch.stack(values).mean() for name, values in terms.items()}


@pytest.mark.parametrize("own_thoughts, argmax", [(False, False), (True, False), (True, True)])
def test_loss_and_gradients_however_the_batch_is_split(pair, own_thoughts, argmax):
    ours, theirs = pair
    batch, names = prepare(ours), pretrained.hub_names(ours, theirs.config.model_type)
    own = [ours.markers.weight, ours.extra["selectors"].weight]
    expected = slow(theirs, own[0][2], own[1], own_thoughts, argmax)
    weights = [theirs.get_parameter(name) for name, _ in names.values()]
    wanted = torch.autograd.grad(sum(expected.values()), weights + own)
    wanted = [g.T if t else g for g, t in zip(wanted, [t for _, t in names.values()] + [False] * 2, strict=True)]

    for size in 4, 3, 1:
        parts = [train_soft.loss(ours, part, own_thoughts, flags(argmax)) for part in batch.parts(size)]
        terms = {name: sum(part[name] for part in parts) for name in parts[0]}
        assert_close(terms, expected, atol=1e-5, rtol=1e-5)
        gradients = torch.autograd.grad(sum(terms.values()), [ours.get_parameter(name) for name in names] + own)
        assert_close(list(gradients), wanted, atol=3e-5, rtol=1e-3)


def test_inference_takes_a_pass_a_step_and_does_not_depend_on_the_batch(pair):
    model, _ = pair
    questions = prepare(model).question
    together = train_soft.reason(model, questions, flags())
    alone = [train_soft.reason(model, [question], flags()) for question in questions]
    assert together.passes == 3
    assert_close(together.last, torch.cat([state.last for state in alone]), atol=1e-4, rtol=1e-4)
    assert model.generate(together, 8) == [model.generate(state, 8)[0] for state in alone]


def test_a_step_never_reads_a_value_back_to_the_host(pair, monkeypatch):
    model, _ = pair
    lora.attach(model, 2, 4, 0.1)
    batch = prepare(model)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # the meta device has none
    sum(train_soft.loss(model.to("meta").train(), batch, True, flags()).values()).backward()
    assert model.blocks[0].up.b.grad.is_meta


def test_sizes_follow_the_data_unless_they_are_given(small_gpt2, tmp_path):
    text = ["--data", write_sums("sums.jsonl"), "--model", small_gpt2, "--precision", "bfloat16"]
    for i, (more, sizes) in enumerate([(["--k", "5"], [3, 5]), (["--slots", "3"], [1, 3]), (text, [2, 6])]):
        train_soft.main([*QUICK, *more, "--out", f"run{i}"])
        used = runs.read_config(tmp_path / f"run{i}")["settings"]
        assert [used["rounds"], used["slots"]] == sizes
