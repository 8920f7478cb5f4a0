"""The fast kernels inside a whole model, against the plain ones, and the memory that they are there to save."""

import copy
from dataclasses import replace

import pytest
import torch
from conftest import CPU, SMALL, error_of, settings_of, train, write_sums
from test_paradigms import CONFIGS, LOSSES, add_extras, byte_batch
from torch.testing import assert_close

from nanocot import lora, train_codi, train_cot
from nanocot.loss import total
from nanocot.model import Kernels, Linear, Questions
from nanocot.models import kernels, packing, products
from nanocot.models.growing import append
from nanocot.process import InputError
from nanocot.runs import build, hardware
from nanocot.tools import benchmark_meter


def with_plain_kernels(model):
    plain = copy.deepcopy(model)
    for holder in [plain.config, *plain.modules()]:
        if hasattr(holder, "kernels"):
            holder.kernels = Kernels()
    return plain


def loss_and_gradients(model, name, batch):
    loss = total(LOSSES[name](model, batch))
    return loss, torch.autograd.grad(loss, list(lora.trainable(model).values()), materialize_grads=True)


@pytest.mark.parametrize("name", ["cot", "coconut", "codi", "soft"])
@pytest.mark.parametrize("with_lora", [True, False])
def test_the_fast_kernels_give_the_plain_ones_gradients(pair, name, with_lora, monkeypatch):
    """With every matrix counted as large, and the question's pass as long, so that each path is taken."""
    monkeypatch.setattr(products, "SMALL_MATRIX", 0)
    monkeypatch.setattr(products, "FEW_ROWS", 50)
    model, _ = pair
    if with_lora:
        lora.attach(model, 3, 5, 0.0)
    add_extras(model)
    batch = byte_batch()
    whole_questions = replace(batch, question=list(batch.question))
    for _ in range(2):  # nothing that was prepared may outlast a change of the weights
        for weight in lora.trainable(model).values():
            weight.data.add_(torch.randn_like(weight), alpha=0.03)
        expected = loss_and_gradients(with_plain_kernels(model), name, whole_questions)
        assert_close(loss_and_gradients(model, name, batch), expected, atol=1e-4, rtol=1e-3)


def test_merging_in_bfloat16_keeps_a_correction_that_rounding_would_lose():
    layer = lora.LoRA(Linear(400, 400).bfloat16(), rank=1, alpha=1, dropout=0)
    torch.nn.init.ones_(layer.a)
    torch.nn.init.constant_(layer.b, 1e-5)  # a twentieth of the gap between the larger weights
    merged = layer.merged().weight
    assert (merged.float() - layer.base.weight.float()).mean().item() == pytest.approx(1e-5, rel=0.05)
    assert torch.equal(layer.merged().weight, merged)


def test_a_packed_model_computes_what_the_merged_one_does_and_leaves_the_first_to_train(pair):
    model, _ = pair
    lora.attach(model, 3, 5, 0.0)
    build.freeze_in_bfloat16(model)
    model.autocast = True
    packed = lora.merged(model)
    packing.pack(packed)
    assert packed.head.is_mkldnn == products.ONEDNN_BFLOAT16

    rows = [list(range(100)), list(range(200))]  # long enough for oneDNN to add the biases
    with torch.no_grad():
        assert_close(packed.logits(packed.read(rows).last), model.logits(model.read(rows).last), atol=0.15, rtol=0.05)
    model.logits(model.read(rows).last).sum().backward()
    assert model.blocks[0].up.b.grad.any()


@pytest.mark.parametrize("rows", [7, products.FEW_ROWS])
def test_the_fused_lora_drops_what_the_formula_would(rows):
    layer = lora.LoRA(Linear(12, 9, kernels=kernels.FAST).requires_grad_(False), rank=3, alpha=5, dropout=0.3)
    torch.nn.init.normal_(layer.b)
    x = torch.randn(rows, 12, requires_grad=True)
    torch.manual_seed(1)
    fused = layer(x)
    torch.manual_seed(1)
    formula = layer.base(x) + 5 / 3 * kernels.dropout(x, 0.3) @ layer.a.T @ layer.b.T
    assert_close(fused, formula)
    gradients = [torch.autograd.grad(y.sin().sum(), [x, layer.a, layer.b]) for y in (fused, formula)]
    assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("longest", [5, 70])
def test_of_a_question_only_the_last_token_has_a_final_state(pair, longest):
    model, _ = pair
    questions = [[1, 2, 3], [4], list(range(longest)), []]
    rest = [[7], [], [8, 9], [5]]
    whole = model.read(questions, rest).layers[-1]
    part = model.read(Questions(questions), rest).layers[-1]
    wanted = [False, False, True, True, True, *[False] * (longest - 1), True, True, True, True]
    assert part.isfinite().all(1).tolist() == wanted
    assert_close(part[wanted], whole[wanted], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_a_cache_may_be_branched_anywhere_and_any_number_of_times(seed):
    torch.manual_seed(seed)
    pieces = [torch.randn(2, 3, 4, 2, requires_grad=True)]
    ours = pieces[:1]
    plain = pieces[:1]
    for _ in range(60):
        parent = -1 if torch.rand(()) < 0.9 else int(torch.randint(len(ours), ()))
        pieces.append(torch.randn(2, 3, 1 if torch.rand(()) < 0.8 else 3, 2, requires_grad=True))
        ours.append(append(ours[parent], pieces[-1]))
        plain.append(torch.cat([plain[parent], pieces[-1]], dim=2))
    assert_close(ours, plain)
    gradients = [torch.autograd.grad(sum(each.sin().sum() for each in side), pieces) for side in (ours, plain)]
    assert_close(*gradients)


def test_memory_grows_no_faster_than_the_thoughts(pair):
    model, _ = pair
    lora.attach(model, 2, 4, 0.0)
    add_extras(model)

    def peak(thoughts):
        def step():
            total(train_codi.loss(model, byte_batch(), replace(CONFIGS["codi"], thoughts=thoughts))).backward()

        return benchmark_meter.most_bytes_added(torch.device("cpu"), step)

    few, more, many = peak(6), peak(33), peak(60)
    assert many - more < 1.4 * (more - few)  # the buffer grows in steps
    assert many < 3 * few


def test_the_micro_batch_is_what_fits_and_splits_the_step_evenly(small_gpt2, monkeypatch, no_curves):
    def micro_batch(spare_bytes, *flags):
        monkeypatch.setattr(hardware, "LAPTOP_BYTES", spare_bytes)
        flags = ["--model", small_gpt2, "--data", write_sums("sums.jsonl"), "--steps", 1, "--eval-limit", 1, *flags]
        return settings_of(train("cot", *flags, *CPU, out=f"run-{spare_bytes}"))["micro_batch"]

    assert micro_batch(1e9) == 16
    assert micro_batch(6e6) in (4, 6, 8)
    assert micro_batch(1) == 1
    assert micro_batch(2, "--micro-batch", 5) == 5


def test_mps_is_refused_where_torch_would_give_wrong_gradients(monkeypatch):
    mps = torch.device("mps")
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.13.0"))
    hardware.refuse_wrong_gradients(258, mps)
    hardware.refuse_wrong_gradients(50257, torch.device("cpu"))
    with pytest.raises(InputError, match="wrong gradients"):
        hardware.refuse_wrong_gradients(32767, mps)
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.14.0"))
    hardware.refuse_wrong_gradients(50257, mps)


def test_a_run_takes_the_shape_of_the_tiny_model_that_it_starts_from(no_curves):
    flags = ["--steps", 1, "--eval-limit", 1, "--train-size", 100]
    source = train("cot", *flags, *SMALL, out="source")
    assert settings_of(train("codi", *flags, "--init-from", source))["heads"] == 2
    assert "has --heads 2" in error_of(train_cot.main, *flags, "--init-from", source, "--heads", 4)


@pytest.mark.parametrize("onednn", {False, products.ONEDNN})
def test_a_large_linear_takes_a_batch_of_rows(onednn, monkeypatch):
    """As BERTScore's model gives it. oneDNN takes any shape, and the other products do not."""
    monkeypatch.setattr(products, "ONEDNN", onednn)
    x, weight, bias = torch.randn(2, 3, 256), torch.randn(300, 256), torch.randn(300)
    assert_close(products.linear(x, weight, bias), x @ weight.T + bias, atol=1e-4, rtol=1e-4)
