"""An NVIDIA GPU against the CPU. tools/gpu_check.sh runs these first."""

import pytest
import torch
import torch.nn.functional as F
from conftest import QUICK, SCRIPTS, SMALL, predictions_of, results_of, settings_of, steps_of, train, write_sums
from test_paradigms import LOSSES, add_extras, byte_batch
from torch.testing import assert_close

from nanocot import eval as evaluation
from nanocot import lora
from nanocot.loss import total
from nanocot.models import kernels

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU"),
    pytest.mark.usefixtures("no_curves"),
]


def loss_and_gradient(model, name):
    loss = total(LOSSES[name](model, byte_batch()))
    gradients = torch.autograd.grad(loss, list(lora.trainable(model).values()), materialize_grads=True)
    return loss.cpu(), torch.cat([gradient.flatten() for gradient in gradients]).cpu()


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_and_its_gradient_are_the_cpus(pair, name):
    model, _ = pair
    lora.attach(model, 2, 4, 0.0)
    add_extras(model)
    with torch.no_grad():
        for weight in lora.trainable(model).values():
            weight.add_(torch.randn_like(weight), alpha=0.05)
    on_cpu = loss_and_gradient(model, name)
    assert_close(loss_and_gradient(model.cuda(), name), on_cpu, atol=1e-4, rtol=1e-3)


def test_decoding_is_the_cpus(pair):
    model, _ = pair
    question = byte_batch().question
    on_cpu = model.generate(model.read(question), 40)
    model.cuda()
    assert model.generate(model.read(question), 40) == on_cpu


@pytest.mark.parametrize("method", SCRIPTS)
def test_a_tiny_run_takes_the_cpus_steps(method):
    def losses(device):
        steps = steps_of(train(method, *QUICK, *SMALL, "--device", device, out=device))
        return [sum(line["loss"].values()) for line in steps]

    assert losses("cuda") == pytest.approx(losses("cpu"), rel=5e-3)


@pytest.mark.parametrize("method", SCRIPTS)
def test_a_pretrained_model_learns_in_bfloat16_and_is_scored_on_the_cpu(method, small_gpt2):
    flags = ["--model", small_gpt2, "--data", write_sums("sums.jsonl"), "--lora-dropout", 0.1, "--lr", 0.01]
    folder = train(method, *flags, "--steps", 20, "--evals", 1, "--device", "cuda")
    first, *_, last = (line["loss"]["answer"] for line in steps_of(folder))
    assert settings_of(folder)["precision"] == "bfloat16"
    assert last < first - 0.3

    evaluation.main([str(folder), "--device", "cpu", "--out", "again"])
    assert len(predictions_of("again")) == len(predictions_of(folder))
    assert results_of("again")["passes"] > 0


def test_a_cache_that_grows_in_place_has_the_gradients_of_a_copied_one_under_dropout():
    """The fused attention is given keys that are a part of a larger buffer, and draws its dropout again going back."""
    q, old, new = (torch.randn(3, 4, slots, 64, device="cuda", requires_grad=True) for slots in (1, 21, 1))
    mask = torch.zeros(3, 1, 1, 22, device="cuda")

    def gradients(append):
        torch.manual_seed(0)
        keys = append(old, new)
        mixed = F.scaled_dot_product_attention(q, keys, keys, mask, 0.2)
        return torch.autograd.grad(mixed.square().sum(), [q, old, new])

    assert_close(gradients(kernels.append), gradients(lambda *both: torch.cat(both, dim=2)))
