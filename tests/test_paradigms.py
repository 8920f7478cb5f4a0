"""Each loss and its gradients against a slow, obvious version: transformers, a row at a time, no cache or padding."""

from argparse import Namespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import SMOL
from torch.testing import assert_close

import lora
import train_coconut
import train_codi
import train_cot
import train_distill
import train_icot
from model import BOT, EOT, PAUSE
from nanocot.models import build, pretrained
from nanocot.rows import tokenizer
from nanocot.rows.batches import Limits, encode
from nanocot.rows.examples import Example
from objective import answer_start

ROWS = [
    Example("What is 2*3+4?", [["2*3=6", "6+4=10"]], "10"),
    Example("7?", [[]], "7"),
    Example(
        "A question so long that its rows attend one by one: what is 1+1+1+1?", [["1+1=2", "2+1=3", "so"]], "four, or 4"
    ),
    Example("Half of 50?", [["50/2"]], "25"),
]
SEP, EOS, LIMITS = 256, 257, Limits(200, 200, 50, 20)
CASES = {
    "cot": {"no_cot": False},
    "no-cot": {"no_cot": True},
    "icot": {"stage": 3},
    "icot last": {"stage": -1},
    "coconut first": {"stage": 0},
    "coconut": {"stage": 1},
    "coconut fine": {"stage": 1, "step_tokens": 2},
    "coconut last": {"stage": 3},
    "coconut pause": {"stage": 1, "pause": True},
    "distill": {},
    "distill layers": {"align": "l2-layers"},
    "codi": {},
    "codi own": {"align": "codi"},
    "codi pause": {"pause": True},
}


def flags_of(case):
    common = {"pause": False, "step_tokens": None, "stages": 2, "thoughts_per_step": 2, "thoughts": 3}
    return Namespace(**common | {"weight": 0.7, "teacher_weight": 0.4, "align": "l2"} | CASES[case])


def fast(case, model, size):
    """The step's loss terms, as the script's loop makes them."""
    args, batch, name = flags_of(case), encode(ROWS, tokenizer.of_bytes(), LIMITS), case.split()[0]
    if name == "icot":
        parts = train_icot.remove(batch, args.stage, 0, None).parts(size)
        return [train_icot.loss(model, part, args.stage) for part in parts]
    if name == "coconut":
        parts = train_coconut.replace_steps(batch, args.stage, args).parts(size)
        return [train_coconut.loss(model, part, args.stage, args) for part in parts]
    script = {"distill": train_distill, "codi": train_codi}.get(name, train_cot)
    return [
        script.loss(model, part, args)
        for part in (batch if script is train_cot else batch.without_giveaway()).parts(size)
    ]


def slow(case, theirs, markers, project):
    args, name, terms = flags_of(case), case.split()[0], {}

    def embed(ids):
        return [markers[-1 - i] if i < 0 else theirs.get_input_embeddings().weight[i] for i in ids]

    def forward(vectors):
        return theirs(inputs_embeds=torch.stack(vectors)[None], output_hidden_states=True)

    def think(question, count, project):
        vectors = embed(question + [BOT])
        for _ in range(count):
            vectors += embed([PAUSE]) if args.pause else [project(forward(vectors).hidden_states[-1][0, -1])]
        return vectors + embed([EOT] * (name == "coconut"))

    def write(prefix, chain, answer, chain_term, answer_term):
        written = chain + [SEP] + answer + [EOS]
        output = forward(prefix + embed(written))
        losses = F.cross_entropy(output.logits[0, len(prefix) - 1 : -1], torch.tensor(written), reduction="none")
        terms.setdefault(chain_term, []).extend(losses[: len(chain) + 1])
        terms.setdefault(answer_term, []).extend(losses[len(chain) + 1 :])
        return [layer[0, len(prefix) + len(chain)] for layer in output.hidden_states[1:]]

    for row in ROWS:
        question, answer, steps = list(f"{row.question}\n".encode()), list(f" {row.answer}".encode()), row.chains[0]
        if name in ("distill", "codi") and row.answer == "10":
            steps = steps[:-1]
        chain = list("".join(step + "\n" for step in steps).encode())
        prefix = think(question, 2 * min(args.stage, 2), lambda h: h) if name == "coconut" else embed(question)
        if case in ("no-cot", "icot last", "coconut last"):
            write(prefix, [], answer, None, "answer")
            continue
        if name == "icot" or args.step_tokens:
            chain = chain[args.stage * (args.step_tokens or 1) :]
        elif name == "coconut":
            chain = list("".join(step + "\n" for step in steps[args.stage :]).encode())
        teacher = write(prefix, chain, answer, "chain", "answer")
        if name in ("distill", "codi"):
            student = write(think(question, 3, project) if name == "codi" else prefix, [], answer, None, "student")
            for s, t in list(zip(student, teacher, strict=True))[-1 if args.align == "l2" else 0 :]:
                t = t.detach()
                distance = F.smooth_l1_loss(s, t) / t.std() if args.align == "codi" else F.mse_loss(s, t) / t.var()
                terms.setdefault("align", []).append(0.7 * distance)
    scale = dict.fromkeys(["chain", "answer"], 0.4) if name in ("distill", "codi") else {}
    return {term: scale.get(term, 1) * torch.stack(values).mean() for term, values in terms.items() if term}


def prepare(model):
    torch.manual_seed(1)
    model.markers.weight.data.normal_(std=0.3)
    model.extra.update(train_codi.extra(model.config.width))


@pytest.mark.parametrize("case", CASES)
def test_loss_and_gradients_however_the_batch_is_split(pair, case):
    ours, theirs = pair
    prepare(ours)
    names = pretrained.hub_names(ours, theirs.config.model_type)
    own = [ours.markers.weight, *ours.extra.parameters()]
    expected = slow(case, theirs, ours.markers.weight, ours.extra["project"])
    weights = [theirs.get_parameter(name) for name, _ in names.values()]
    wanted = torch.autograd.grad(sum(expected.values()), weights + own, materialize_grads=True)
    wanted = [g.T if t else g for g, t in zip(wanted, [t for _, t in names.values()] + [False] * len(own), strict=True)]

    for size in 4, 2, 3, 1:  # the batch, its halves, uneven parts, and rows alone with no padding
        parts = fast(case, ours, size)
        terms = {name: sum(part[name] for part in parts) for name in parts[0]}
        assert_close(terms, expected, atol=1e-5, rtol=1e-5)
        weights = [ours.get_parameter(name) for name in names]
        gradients = torch.autograd.grad(sum(terms.values()), weights + own, materialize_grads=True)
        assert_close(list(gradients), wanted, atol=3e-5, rtol=1e-3)


@pytest.mark.parametrize(
    "script, case",
    [
        (train_cot, "cot"),
        (train_cot, "no-cot"),
        (train_icot, "icot"),
        (train_distill, "distill"),
        (train_coconut, "coconut"),
        (train_codi, "codi"),
    ],
)
def test_answers_do_not_depend_on_the_batch_or_its_padding(pair, script, case):
    model, _ = pair
    prepare(model)
    questions = encode(ROWS, tokenizer.of_bytes(), LIMITS).question
    together = script.reason(model, questions, flags_of(case))
    alone = [script.reason(model, [question], flags_of(case)) for question in questions]
    assert_close(together.last, torch.cat([state.last for state in alone]), atol=1e-4, rtol=1e-4)
    assert model.generate(together, 8) == [model.generate(state, 8)[0] for state in alone]


@pytest.mark.parametrize("case", ["cot", "icot", "coconut", "distill", "codi own"])
def test_a_step_never_reads_a_value_back_to_the_host(pair, case):
    """Tensors on the meta device have no values, so whatever would wait for a GPU fails here."""
    model, _ = pair
    lora.attach(model, 2, 4, 0.1)
    prepare(model)
    model.to("meta").train()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # meta has none
        sum(fast(case, model, 4)[0].values()).backward()
    assert model.blocks[0].up.b.grad.is_meta


@pytest.mark.parametrize("case", ["cot", "coconut", "codi own"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_bfloat16_follows_float32_and_does_not_wait_for_a_gpu(pair, case, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    model, _ = pair
    lora.attach(model, 2, 4, 0.0)
    prepare(model)

    def step():
        total = sum(fast(case, model, 4)[0].values())
        gradients = torch.autograd.grad(total, list(lora.trainable(model).values()), materialize_grads=True)
        return total, torch.cat([gradient.flatten() for gradient in gradients])

    expected, wanted = step()
    build.freeze_in_bfloat16(model)
    model.to(device).autocast = True
    set_mode = torch.cuda.set_sync_debug_mode if device == "cuda" else lambda _: None
    set_mode("error")
    try:
        total, gradient = step()
    finally:
        set_mode("default")
    assert_close(total.cpu(), expected, rtol=0.01, atol=0)
    assert F.cosine_similarity(gradient.cpu(), wanted, dim=0) > 0.98


@pytest.mark.hub
@pytest.mark.parametrize("name", ["gpt2", SMOL])
@torch.no_grad()
def test_alignment_is_where_the_answer_starts_for_every_tokenizer(name):
    model, words = pretrained.load(name), tokenizer.of_model(name)
    batch = encode([*ROWS, Example("a #### b", [["#### 3", "x\n####"]], "#### -2,125")], words, LIMITS)
    up_to_the_answer = model.read(batch.question, batch.chain, words.sep).last
    state = model.read(batch.chain, batch.answer, after=model.read(batch.question))
    assert_close(answer_start(state, batch), up_to_the_answer, atol=1e-3, rtol=1e-3)


def test_removal_smoothing_has_its_distribution():
    batch = encode([Example("q", [["abcdefghijklmnopqrs"]], "a")] * 20000, tokenizer.of_bytes(), LIMITS)
    offsets = np.array([18 - len(chain) for chain in train_icot.remove(batch, 2, 1.0, np.random.default_rng(0)).chain])
    expected = np.exp(-np.arange(3)) * (1 - np.exp(-1))
    assert np.bincount(offsets)[:3] / 20000 == pytest.approx(expected, abs=0.01)
