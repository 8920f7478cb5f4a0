"""--lora-rank 0: every weight of a pretrained model trains."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from conftest import CPU, SHAPES, random_model, settings_of, small_tokenizer, train, watching, write_sums
from torch.testing import assert_close

import nanocot
from nanocot.models.families import hub_names
from nanocot.runs.folder import read_checkpoint
from nanocot.tools import export

pytestmark = pytest.mark.usefixtures("no_curves")


def flags_for(model, *more):
    sizes = ["--batch-size", 4, "--evals", 1, "--eval-limit", 1]
    return ["--model", model, "--lora-rank", 0, "--data", write_sums("sums.jsonl"), *sizes, *CPU, *more]


def transformers_loss(theirs, batch, eos):
    """The chain's mean CE and the answer's, a row at a time."""
    of_chains = []
    of_answers = []
    for question, chain, answer in zip(batch.question, batch.chain, batch.answer, strict=True):
        tokens = torch.tensor(question + chain + answer + [eos])
        losses = F.cross_entropy(theirs(tokens[None, :-1]).logits[0], tokens[1:], reduction="none")
        sep = len(question) + len(chain)
        of_chains.append(losses[len(question) - 1 : sep])
        of_answers.append(losses[sep:])
    return torch.cat(of_chains).mean() + torch.cat(of_answers).mean()


@pytest.mark.parametrize("family", SHAPES)
def test_the_loss_and_every_gradient_are_transformers(family):
    theirs = random_model(family, "base", vocab=small_tokenizer("base"))
    with watching("cot") as watched:
        train("cot", *flags_for("base", "--steps", 1, "--dropout", 0, "--clip", 1e9, "--micro-batch", 3))
    run = watched.run
    expected = transformers_loss(theirs, run.batch(0), run.model.eos)
    expected.backward()
    assert sum(run.log.lines()[0]["loss"].values()) == pytest.approx(expected.item(), rel=1e-5)

    names = hub_names(run.model, family)
    assert len(names) == len(list(theirs.parameters()))
    for ours, (name, transposed) in names.items():
        gradient = theirs.get_parameter(name).grad
        assert_close(watched.gradients[0][ours], gradient.T if transposed else gradient, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_it_resumes_bit_for_bit(small_gpt2, precision):
    flags = flags_for(small_gpt2, "--steps", 6, "--evals", 3, "--precision", precision)
    whole = train("codi", *flags, out="whole")
    assert settings_of(whole)["lr"] == 1e-4

    def stop_at_step_4(step):
        if step == 4:
            raise KeyboardInterrupt

    with watching("codi", at_step=stop_at_step_4), pytest.raises(SystemExit):
        train("codi", *flags, out="broken")
    broken = train("codi", "--resume", out="broken")
    assert_close(read_checkpoint(broken)["weights"], read_checkpoint(whole)["weights"], atol=0, rtol=0)


@pytest.mark.parametrize("family", ["gpt2", "qwen2", "qwen3"])  # a tied head, one of its own, and norms in attention
def test_it_exports_and_leaves_the_base_models_files_alone(family):
    base = random_model(family, "base", vocab=small_tokenizer("base"))
    folder = train("cot", *flags_for("base", "--steps", 3, "--lr", 0.02))
    export.main([str(folder), "exported"])

    ours = nanocot.load(folder, "cpu").solver.model
    tokens = torch.tensor([[5, 6, 7, 8]])
    logits = ours.logits(ours.read(tokens.tolist()).layers[-1])
    load = transformers.AutoModelForCausalLM.from_pretrained
    assert_close(load("exported")(tokens).logits[0], logits, atol=1e-4, rtol=0)
    assert (base(tokens).logits[0] - logits).abs().max() > 0.1
    assert_close(load("base").state_dict(), base.state_dict())
