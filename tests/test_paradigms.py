"""The scripts' own loops, step by step, against oracle.py: the logged terms, the gradient and the new weights."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import (
    CPU,
    GPT2,
    SCRIPTS,
    SHAPES,
    SMOL,
    assert_near,
    random_model,
    small_tokenizer,
    steps_of,
    train,
    watching,
)
from oracle import ROWS, Oracle, aligned_after_sep, write_rows
from torch.testing import assert_close

from nanocot import (
    Example,
    encode,
    lora,
    train_coconut,
    train_codi,
    train_cot,
    train_cot2,
    train_distill,
    train_icot,
    train_soft,
)
from nanocot.loss import answer_start, total
from nanocot.models import pretrained, vocabulary
from nanocot.rows.batches import encode_chains
from nanocot.rows.limits import Limits
from nanocot.rows.tokenizer import of_bytes
from nanocot.runs.build import freeze_in_bfloat16

pytestmark = pytest.mark.usefixtures("no_curves")

LIMITS = Limits(row=200, question=200, chain=50, answer=20)


@dataclass
class Step:
    """What a step of a run has to be."""

    method: Callable
    stage: int = 0
    reset: bool = False  # the optimiser starts anew before it
    first_chain: bool = False


@dataclass
class Case:
    script: str
    flags: str
    steps: list[Step]  # those after the warm-up
    warm_up_steps: int = 1


WARM_UP = Step(Oracle.cot, first_chain=True)


def icot_steps(resets):
    steps = [Step(partial(Oracle.cot, removed=removed), removed) for removed in (0, 2, 4)]
    steps.append(Step(Oracle.no_cot, stage=-1))
    for i in resets:
        steps[i].reset = True
    return steps


def coconut_steps(reset=True):
    return [
        Step(partial(Oracle.coconut, replaced=0)),
        Step(partial(Oracle.coconut, replaced=1), 1, reset),
        Step(partial(Oracle.coconut, replaced=2), 2, reset),
        Step(partial(Oracle.coconut, replaced=2, last=True), 3, reset),
    ]


ICOT = "--smoothing 0 --remove-per-epoch 2 --final-share 0.25"
COCONUT = "--stages 2 --thoughts-per-step 2 --final-share 0.25"
FINE = "--curriculum fine --stages 2 --thoughts-per-step 1 --step-tokens 1 --final-share 0.25"
FINE += " --thought-scale 0.3 --stage-rate 0.5"
COT2 = "--places 7 --final-share 0.4"  # some chains are padded, and some are cut
TAUGHT = "--weight 0.7 --teacher-weight 0.4"
SOFT = "--rounds 2 --slots 5"  # some steps are padded, and some are cut
COCONUT_LAST = partial(Oracle.coconut, replaced=2, last=True)
SOFT_STEPS = [Step(partial(Oracle.soft, own_thoughts=False))] * 2 + [Step(partial(Oracle.soft, own_thoughts=True))]
COT2_STEPS = [Step(partial(Oracle.cot2, own_thoughts=False))] * 2 + [Step(partial(Oracle.cot2, own_thoughts=True))]

# Each has four steps or more, so that its learning rate falls.
METHODS = {
    "cot": Case("cot", "", [Step(Oracle.cot)] * 3),
    "no-cot": Case("no-cot", "", [Step(Oracle.no_cot)] * 3),
    "icot": Case("icot", ICOT, icot_steps(resets=[1, 2, 3])),
    "distill": Case("distill", TAUGHT, [Step(Oracle.distill)] * 3),
    "coconut": Case("coconut", COCONUT, coconut_steps()),
    "codi": Case("codi", f"{TAUGHT} --thoughts 3", [Step(Oracle.codi)] * 3),
    "soft": Case("soft", SOFT, SOFT_STEPS),
    "cot2": Case("cot2", COT2, COT2_STEPS),
}
VARIANTS = {
    "cot-rate-rises": Case("cot", "--lr 3e-4 --muon-lr 1e-3", [Step(Oracle.cot)] * 40, warm_up_steps=0),
    "cot-adamw-unclipped": Case("cot", "--muon-lr 0 --clip 1000", [Step(Oracle.cot)] * 2, warm_up_steps=0),
    "icot-reset-epoch": Case("icot", f"{ICOT} --reset epoch", icot_steps(resets=[0, 1, 2, 3])),
    "icot-reset-never": Case("icot", f"{ICOT} --reset never", icot_steps(resets=[])),
    "icot-no-curriculum": Case("icot", "--no-curriculum", [Step(Oracle.no_cot, -1, True), Step(Oracle.no_cot, -1)]),
    "distill-layers": Case("distill", f"{TAUGHT} --align l2-layers", [Step(Oracle.distill)]),
    "coconut-fine": Case("coconut", FINE, coconut_steps(reset=False)),
    "coconut-fine-pause": Case("coconut", f"{FINE} --pause", coconut_steps(reset=False)),
    "coconut-clipped": Case("coconut", f"{FINE} --thought-clip 0.1", coconut_steps(reset=False)),
    "coconut-by-tokens": Case("coconut", f"{COCONUT} --step-tokens 2 --no-reset", coconut_steps(reset=False)),
    "coconut-pause": Case("coconut", f"{COCONUT} --pause", coconut_steps()),
    "coconut-no-curriculum": Case(
        "coconut", f"{COCONUT} --no-curriculum", [Step(COCONUT_LAST, 3, True), Step(COCONUT_LAST, 3)]
    ),
    "codi-own-distance": Case("codi", f"{TAUGHT} --thoughts 2 --align codi", [Step(Oracle.codi)]),
    "codi-pause": Case("codi", f"{TAUGHT} --thoughts 3 --pause", [Step(Oracle.codi)], warm_up_steps=0),
    "codi-no-bot": Case(
        "codi", f"{TAUGHT} --thoughts 2 --no-bot --thought-scale 0.3", [Step(Oracle.codi)], warm_up_steps=0
    ),
    "codi-no-bot-pause": Case("codi", "--thoughts 2 --no-bot --pause", [Step(Oracle.codi)], warm_up_steps=0),
    "codi-no-thoughts": Case("codi", "--thoughts 0 --weight 0", [Step(Oracle.codi)]),
    "soft-argmax": Case("soft", f"{SOFT} --argmax", SOFT_STEPS),
    "cot2-argmax": Case("cot2", f"{COT2} --argmax", COT2_STEPS, warm_up_steps=0),
    "cot2-pause": Case("cot2", f"{COT2} --pause", COT2_STEPS, warm_up_steps=0),
    "cot2-first-chain": Case("cot2", f"{COT2} --chains 1", COT2_STEPS, warm_up_steps=0),
}
CASES = METHODS | VARIANTS


@torch.no_grad()
def shake(run):
    """LoRA's B and Soft's selectors start at zero, where they would hide a mistake."""
    generator = torch.Generator().manual_seed(1)
    for weight in lora.trainable(run.model).values():
        weight += 0.05 * torch.randn(weight.shape, generator=generator)


def share_of_rate(step, steps):
    """Up for 3% of the steps, and down for the last 30%."""
    if step + 1 < 0.03 * steps:
        return (step + 1) / (0.03 * steps)
    return min(1, (steps - step) / (0.3 * steps))


def rows_at(step, planned, run, oracle):
    """Every step has all of ROWS. Which chain each has drawn is the run's own affair."""
    if planned.first_chain:
        return [oracle.row(row) for row in ROWS]
    batch = run.batch(step)
    choices = {answer: choice for (_, answer), choice in zip(batch.texts, batch.choices, strict=True)}
    return [oracle.row(row, choices[row.answer]) for row in ROWS]


def change(before, after):
    return {name: after[name].detach() - before[name] for name in before}


def check_against_the_oracle(case, model_flags, micro_batches):
    plan = [WARM_UP] * case.warm_up_steps + case.steps
    warm_up = (case.warm_up_steps + 0.5) / len(plan)
    flags = ["--data", write_rows(), "--chains", "all", "--batch-size", len(ROWS), "--evals", 1, *CPU]
    flags += ["--steps", len(plan), "--warm-up", warm_up, "--lr", 2e-3, "--weight-decay", 0.3, "--clip", 0.2]
    flags += [*model_flags, *case.flags.split()]
    runs = []
    for size in micro_batches:
        with watching(case.script, at_start=shake) as watched:
            folder = train(case.script, *flags, "--micro-batch", size, out=f"parts-of-{size}")
        watched.weights.append(watched.weights_now())
        assert len(steps_of(folder)) == len(plan)
        runs.append(watched)

    oracle = Oracle(folder, watched.weights[0])
    oracle.reset_optimiser()
    for step, planned in enumerate(plan):
        if planned.reset:
            oracle.reset_optimiser()
        before = {name: weight.detach().clone() for name, weight in oracle.weights.items()}
        terms = oracle.terms(planned.method, rows_at(step, planned, watched.run, oracle))
        norm = oracle.backward(terms)
        gradient = {name: weight.grad for name, weight in oracle.weights.items()}
        stage_rate = 1 if planned is WARM_UP else oracle.settings.get("stage_rate", 1)
        oracle.update(stage_rate * share_of_rate(step, len(plan)))

        for each in runs:
            line = steps_of(each.run.folder)[step]
            where = f"{each.run.folder}, step {step}"
            assert line["stage"] == planned.stage, where
            assert line["loss"] == pytest.approx({name: term.item() for name, term in terms.items()}, rel=1e-4), where
            assert line["gradient_norm"] == pytest.approx(norm.item(), rel=1e-3), where
            assert_near(each.gradients[step], gradient, 2e-3, f"gradient in {where}")
            update = change(each.weights[step], each.weights[step + 1])
            assert_near(update, change(before, oracle.weights), 2e-2, f"update in {where}")


TINY = ["--model", "tiny", "--bytes", "--width", 16, "--heads", 2, "--context", 256]


@pytest.mark.parametrize("name", METHODS)
def test_each_step_of_the_tiny_model_however_the_batch_is_split(name):
    whole_halves_uneven_and_alone = [4, 2, 3, 1]
    check_against_the_oracle(CASES[name], TINY, whole_halves_uneven_and_alone)


@pytest.mark.parametrize("name", VARIANTS)
def test_each_step_under_a_scripts_own_flags(name):
    check_against_the_oracle(CASES[name], TINY, micro_batches=[3])


FAMILIES = [family if family == "gpt2" else pytest.param(family, marks=pytest.mark.slow) for family in SHAPES]


@pytest.fixture(scope="module", params=FAMILIES)
def family_folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    random_model(request.param, folder, vocab=small_tokenizer(folder))
    return str(folder)


@pytest.mark.parametrize("name", METHODS)
def test_each_step_with_lora_on_every_family(family_folder, name):
    flags = ["--model", family_folder, "--lora-rank", 2, "--lora-alpha", 3, "--dropout", 0]
    check_against_the_oracle(CASES[name], flags, micro_batches=[3])


# ------------------------------------------------------------------------------------ the scripts' `loss` and `reason`

CONFIGS = {
    "cot": train_cot.Config(),
    "no-cot": train_cot.Config(no_cot=True),
    "icot": train_icot.Config(),
    "distill": train_distill.Config(),
    "coconut": train_coconut.Config(stages=2, thoughts_per_step=2),
    "codi": train_codi.Config(thoughts=3, align="codi"),
    "soft": train_soft.Config(rounds=2, slots=6, selector=3),
    "cot2": train_cot2.Config(places=4),
}
LOSSES = {
    "cot": partial(train_cot.loss, config=CONFIGS["cot"]),
    "icot": partial(train_icot.loss, stage=train_icot.LAST_STAGE),
    "distill": partial(train_distill.loss, config=CONFIGS["distill"]),
    "coconut": partial(train_coconut.loss, stage=1, config=CONFIGS["coconut"]),
    "codi": partial(train_codi.loss, config=CONFIGS["codi"]),
    "soft": partial(train_soft.loss, own_thoughts=True, config=CONFIGS["soft"]),
    "cot2": partial(train_cot2.loss, own_thoughts=True, config=CONFIGS["cot2"]),
}


def add_extras(model):
    torch.manual_seed(1)
    model.markers.weight.data.normal_(std=0.3)
    model.extra.update(train_codi.extra(model.config.width))
    model.extra.update(train_soft.extra(model.config.width))
    model.extra["selectors"].weight.data.normal_(std=0.3)


def byte_batch():
    all_chains = [encode_chains(row, of_bytes(), 3, random.Random(0)) for row in ROWS]
    return replace(encode(ROWS, of_bytes(), LIMITS), all_chains=all_chains)


@pytest.mark.parametrize("name", CONFIGS)
@torch.no_grad()
def test_answers_do_not_depend_on_the_batch_or_its_padding(pair, name):
    model, _ = pair
    add_extras(model)
    reason = partial(SCRIPTS[name].reason, model, config=CONFIGS[name])
    questions = byte_batch().question
    together = reason(questions)
    alone = [reason([question]) for question in questions]
    assert_close(together.last, torch.cat([state.last for state in alone]), atol=1e-4, rtol=1e-4)
    assert model.generate(together, 8) == [model.generate(state, 8)[0] for state in alone]


@pytest.mark.parametrize("name", LOSSES)
def test_a_step_never_reads_a_value_back_to_the_host(pair, name, monkeypatch):
    """Tensors on the meta device have no values, so whatever would wait for a GPU fails here."""
    model, _ = pair
    lora.attach(model, 2, 4, 0.1)
    add_extras(model)
    model.to("meta").train()
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # meta has none
    total(LOSSES[name](model, byte_batch())).backward()
    assert model.blocks[0].up.b.grad.is_meta


@pytest.mark.parametrize("name", ["cot", "coconut", "codi", "cot2"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_bfloat16_follows_float32_and_does_not_wait_for_a_gpu(pair, name, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    model, _ = pair
    lora.attach(model, 2, 4, 0.0)
    add_extras(model)

    def loss_and_gradient():
        loss = total(LOSSES[name](model, byte_batch()))
        gradients = torch.autograd.grad(loss, list(lora.trainable(model).values()), materialize_grads=True)
        return loss, torch.cat([gradient.flatten() for gradient in gradients])

    exact_loss, exact_gradient = loss_and_gradient()
    freeze_in_bfloat16(model)
    model.to(device)
    model.autocast = True
    set_mode = torch.cuda.set_sync_debug_mode if device == "cuda" else lambda _: None
    set_mode("error")
    try:
        loss, gradient = loss_and_gradient()
    finally:
        set_mode("default")
    assert_close(loss.cpu(), exact_loss, rtol=0.01, atol=0)
    assert F.cosine_similarity(gradient.cpu(), exact_gradient, dim=0) > 0.98


@pytest.mark.hub
@pytest.mark.parametrize("name", [GPT2, SMOL])
@torch.no_grad()
def test_alignment_is_where_the_answer_starts_for_every_tokenizer(name):
    model = pretrained.load(name)
    words = vocabulary.of_model(name)
    full_of_hashes = Example("a #### b", [["#### 3", "x\n####"]], "#### -2,125")
    batch = encode([*ROWS, full_of_hashes], words, LIMITS)
    openings = []
    for sep, *answer in batch.answer:
        count = aligned_after_sep([words.decode([token]) for token in answer])
        openings.append([sep, *answer[:count]])
    expected = model.read(batch.question, batch.chain, openings).last
    state = model.read(batch.chain, batch.answer, after=model.read(batch.question))
    assert_close(answer_start(state, batch), expected, atol=1e-3, rtol=1e-3)


def test_removal_smoothing_has_its_distribution():
    twenty_tokens = Example("q", [["abcdefghijklmnopqrs"]], "a")
    batch = encode([twenty_tokens] * 20000, of_bytes(), LIMITS)
    shortened = train_icot.remove(batch, stage=2, smoothing=1.0, rng=np.random.default_rng(0))
    offsets = [18 - len(chain) for chain in shortened.chain]
    expected = np.exp(-np.arange(3)) * (1 - np.exp(-1))
    assert np.bincount(offsets)[:3] / len(batch) == pytest.approx(expected, abs=0.01)
