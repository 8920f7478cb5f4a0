"""The transformer, its loader, LoRA and the tokenizers, against transformers and peft."""

import json
import random
import re

import peft
import pytest
import torch
import transformers
from conftest import ROOT, SMOL, random_model
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import lora
from model import rope_frequencies
from nanocot.models import build, pretrained
from nanocot.process import InputError
from nanocot.rows import tokenizer

REAL = ["gpt2", "EleutherAI/gpt-neo-125m", SMOL]


def rows_of(*lengths):
    rng = random.Random(sum(lengths))
    return [[rng.randrange(256) for _ in range(length)] for length in lengths]


def their_logits(model, rows):
    return torch.cat([model(torch.tensor([row])).logits[0] for row in rows])


def their_greedy(model, row, limit, eos):
    ids = torch.tensor([row])
    options = {"do_sample": False, "max_new_tokens": limit, "eos_token_id": eos, "pad_token_id": eos}
    return model.generate(ids, attention_mask=torch.ones_like(ids), **options)[0, len(row) :].tolist()


def test_logits_of_a_ragged_batch(pair):
    ours, theirs = pair
    rows = rows_of(1, 90, 7, 30)
    assert_close(ours.logits(ours.read(rows).layers[-1]), their_logits(theirs, rows), atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_reading_in_any_pieces_is_reading_at_once(pair, seed):
    ours, theirs = pair
    rng, rows = random.Random(seed), rows_of(20, 9, 14)
    cuts = [[0, *sorted(rng.choices(range(1, len(row) + 1), k=3)), len(row)] for row in rows]  # some pieces are empty
    state = None
    for i in range(4):
        state = ours.read([row[cut[i] : cut[i + 1]] for row, cut in zip(rows, cuts, strict=True)], after=state)
        ours.read(rows_of(3, 1, 2), after=state)  # a branch leaves the state as it was
    expected = torch.stack([their_logits(theirs, [row])[-1] for row in rows])
    assert_close(ours.logits(state.last), expected, atol=1e-4, rtol=0)


def test_vectors_are_read_like_embeddings(pair):
    ours, _ = pair
    question, more = ours.read(rows_of(4, 9)), rows_of(3, 3)
    assert_close(
        ours.read(ours.embedding(torch.tensor(more)), after=question).last, ours.read(more, after=question).last
    )


def test_greedy_decoding_with_rows_that_end_at_different_times(pair):
    ours, theirs = pair
    rows = rows_of(3, 17, 9, 1, 12, 6, 25, 8)
    ours.eos = their_greedy(theirs, rows[0], 5, 257)[-1]
    state = ours.read(rows)
    expected = [their_greedy(theirs, row, 40, ours.eos) for row in rows]
    assert len({len(row) for row in expected}) > 1
    assert ours.generate(state, 40) == expected
    assert ours.generate(state, 40) == expected  # decoding did not write into the state


def test_the_context_ends_decoding_and_refuses_reading(pair):
    ours, _ = pair
    ours.eos = -9
    assert [len(row) for row in ours.generate(ours.read(rows_of(250, 5)), 20)] == [7, 20]
    with pytest.raises(ValueError, match="context of 256"):
        ours.read(rows_of(257))


def test_llama3_frequencies_have_their_known_values():
    rope = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32, "low_freq_factor": 1, "high_freq_factor": 4,
            "original_max_position_embeddings": 8192}  # fmt: skip
    expected = torch.tensor([0.663601, 0.00321145, 0.00129055, 0.000429557, 9.70829e-5, 1.94616e-5, 9.41831e-8])
    assert_close(rope_frequencies(64, rope)[[1, 14, 15, 16, 17, 18, 31]], expected, rtol=1e-5, atol=0)


@pytest.mark.hub
@pytest.mark.parametrize("name", REAL)
@torch.no_grad()
def test_real_checkpoints(name):
    ours, words = pretrained.load(name), tokenizer.of_model(name)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    story = " ".join(f"On day {i} the keeper counted {i * i} ships." for i in range(30))
    rows, ours.eos = (
        [
            words.encode(story),
            words.encode("Mia has 3 boxes of 12 eggs. She uses 5 for a cake and sells the rest at $2 each. She earns"),
        ],
        words.eos,
    )
    assert len(rows[0]) > 256 + 20  # past GPT-Neo's window
    state = ours.read(rows)
    assert ours.generate(state, 16) == [their_greedy(theirs, row, 16, words.eos) for row in rows]
    if name == "gpt2":
        # On the story its logits reach -300, and in float32 transformers' own two attentions are 2e-3 apart.
        assert_close(ours.logits(ours.read(rows[1:]).layers[-1]), their_logits(theirs, rows[1:]), atol=1e-3, rtol=0)
        ours, theirs = ours.double(), theirs.double()
    logits, tolerance = ours.logits(ours.read(rows).layers[-1]), 1e-8 if name == "gpt2" else 1e-3
    assert_close(logits, their_logits(theirs, rows), atol=tolerance, rtol=0)


@pytest.mark.hub
@pytest.mark.parametrize("name", REAL)
def test_tokenizers_agree_and_keep_text_as_text(name):
    ours, theirs = tokenizer.of_model(name), transformers.AutoTokenizer.from_pretrained(name)
    plain = "Zoë's 2,125 eggs 🥚 cost $18 .\n\n  <<3*12=36>>"
    assert ours.encode(plain) == theirs.encode(plain)
    tricky = "a\n####\n#### b <|endoftext|> <|im_end|>####"
    assert ours.decode(ours.encode(tricky)) == tricky
    assert not {ours.sep, ours.eos} & set(ours.encode(tricky))


def test_shards_and_the_config_keys_of_transformers_4(tmp_path):
    theirs = random_model("llama", tmp_path, max_shard_size="30KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    config = json.loads((tmp_path / "config.json").read_text())
    rope = config.pop("rope_parameters")
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope})
    )
    ours, rows = pretrained.load(str(tmp_path)), rows_of(100)
    assert_close(ours.logits(ours.read(rows).layers[-1]), their_logits(theirs, rows), atol=1e-4, rtol=0)


@pytest.mark.parametrize("change, message", [
    ({"model_type": "mistral"}, "is a mistral model"),
    ({"rope_parameters": {"rope_type": "yarn"}}, "rope type yarn"),
    ({"hidden_act": "relu"}, "relu"),
    ({"num_hidden_layers": 1}, "unexpected tensors, model.layers.1"),
    ({"num_hidden_layers": 3}, "model.layers.2"),
    ({"tie_word_embeddings": False}, "lm_head.weight"),
    ({"intermediate_size": 8}, "does not match"),
])  # fmt: skip
def test_loading_is_strict(tmp_path, change, message):
    random_model("llama", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(json.loads((tmp_path / "config.json").read_text()) | change))
    with pytest.raises(InputError, match=message):
        pretrained.load(str(tmp_path))


def test_a_saved_copy_of_a_tied_head_must_be_a_copy(tmp_path):
    random_model("llama", tmp_path)
    tensors = {name: tensor.clone() for name, tensor in load_file(tmp_path / "model.safetensors").items()}
    save_file(
        tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()}, tmp_path / "model.safetensors"
    )
    assert pretrained.load(str(tmp_path)).config.tied
    save_file(tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"] + 1}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="lm_head"):
        pretrained.load(str(tmp_path))


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_lora_agrees_with_peft_in_logits_gradients_and_merging(pair):
    ours, theirs = pair
    names = pretrained.hub_names(ours, theirs.config.model_type)
    lora.attach(ours, rank=4, alpha=12, dropout=0.1)
    wrapped = peft.get_peft_model(
        theirs, peft.LoraConfig(r=4, lora_alpha=12, lora_dropout=0.1, target_modules="all-linear")
    )
    twins = []
    for name, module in ours.named_modules():
        if isinstance(module, lora.LoRA):
            twin = theirs.get_submodule(names[name + ".weight"][0].removesuffix(".weight"))
            twins += [(module.a, twin.lora_A.default.weight), (module.b, twin.lora_B.default.weight)]
    for mine, twin in twins:
        twin.data = mine.data.normal_(std=0.1).clone()
    assert len(twins) == sum(p.requires_grad for p in wrapped.parameters()) == len(lora.trainable(ours)) - 1  # markers

    rows = rows_of(12, 5)
    logits, expected = ours.eval().logits(ours.read(rows).layers[-1]), their_logits(wrapped.eval(), rows)
    assert_close(logits, expected, atol=1e-4, rtol=0)
    (logits.square().mean() + expected.square().mean()).backward()
    for mine, twin in twins:
        assert_close(mine.grad, twin.grad, atol=1e-5, rtol=1e-3)

    merged = lora.merged(ours)
    assert not any(isinstance(module, lora.LoRA) for module in merged.modules())
    assert_close(merged.logits(merged.read(rows).layers[-1]), expected, atol=1e-4, rtol=0)
    assert_close(ours.logits(ours.read(rows).layers[-1]), logits, atol=0, rtol=0)  # merging changed nothing here
    assert not torch.equal(ours.train().read(rows).last, ours.read(rows).last)  # dropout


def test_only_public_names_of_transformers_are_used():
    """Nothing can break when its internals change, and none of its language models can run inside training."""
    imports = {
        line.strip()
        for path in ROOT.glob("*.py")
        for line in re.findall(
            r".*(?:from|import) transformers\b.* import.*|^\s*import transformers.*", path.read_text("utf-8"), re.M
        )
    }
    assert imports == {"from transformers import AutoTokenizer"}


@pytest.mark.hub
@torch.no_grad()
def test_bfloat16_keeps_gpt2s_probabilities():
    model, rows = (
        pretrained.load("gpt2").requires_grad_(False),
        [tokenizer.of_model("gpt2").encode("Mia has 3 boxes of 12 eggs.")],
    )
    exact = model.logits(model.read(rows).layers[-1]).log_softmax(-1)
    model.autocast = True
    build.freeze_in_bfloat16(model)
    rounded = model.logits(model.read(rows).layers[-1]).float().log_softmax(-1)
    assert (exact.exp() * (exact - rounded)).sum(-1).mean() < 2e-3  # KL; 2e-2 if the head is not centred
