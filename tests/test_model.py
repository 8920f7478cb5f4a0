"""The transformer, its loader, LoRA and the tokenizers, against transformers and peft."""

import json
import random
from dataclasses import replace

import peft
import pytest
import torch
import transformers
from conftest import GPT2, SMOL, random_model
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from nanocot import InputError, lora
from nanocot.model import rope_frequencies
from nanocot.models import pretrained, vocabulary
from nanocot.models.families import hub_names
from nanocot.runs.build import freeze_in_bfloat16

REAL = [GPT2, "EleutherAI/gpt-neo-125m", SMOL]


def rows_of(*lengths):
    rng = random.Random(sum(lengths))
    return [[rng.randrange(256) for _ in range(length)] for length in lengths]


def our_logits(model, rows):
    return model.logits(model.read(rows).layers[-1])


def their_logits(model, rows):
    return torch.cat([model(torch.tensor([row])).logits[0] for row in rows])


def their_greedy(model, row, limit, eos):
    ids = torch.tensor([row])
    options = {"do_sample": False, "max_new_tokens": limit, "eos_token_id": eos, "pad_token_id": eos}
    return model.generate(ids, attention_mask=torch.ones_like(ids), **options)[0, len(row) :].tolist()


def test_logits_of_a_ragged_batch(pair):
    ours, theirs = pair
    rows = rows_of(1, 90, 7, 30)
    assert_close(our_logits(ours, rows), their_logits(theirs, rows), atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_reading_in_any_pieces_is_reading_at_once(pair, seed):
    ours, theirs = pair
    rng = random.Random(seed)
    rows = rows_of(20, 9, 14)
    cuts = [[0, *sorted(rng.choices(range(1, len(row) + 1), k=3)), len(row)] for row in rows]  # some pieces are empty
    state = None
    for i in range(4):
        state = ours.read([row[cut[i] : cut[i + 1]] for row, cut in zip(rows, cuts, strict=True)], after=state)
        ours.read(rows_of(3, 1, 2), after=state)  # a branch leaves the state as it was
    expected = torch.stack([their_logits(theirs, [row])[-1] for row in rows])
    assert_close(ours.logits(state.last), expected, atol=1e-4, rtol=0)


def test_vectors_are_read_like_embeddings(pair):
    ours, _ = pair
    question = ours.read(rows_of(4, 9))
    tokens = rows_of(3, 3)
    vectors = ours.embedding(torch.tensor(tokens))
    assert_close(ours.read(vectors, after=question).last, ours.read(tokens, after=question).last)


@pytest.mark.parametrize("longest", [12, 70])  # padded, and row by row
def test_every_weights_gradient_flows_through_the_cache_and_a_thought(pair, longest):
    ours, theirs = pair
    rows = rows_of(longest, 3, 8)
    question = ours.read(rows)
    thought = ours.read(question.last, after=question)
    ours.logits(thought.last).square().mean().backward()

    for row in rows:
        inputs = theirs.get_input_embeddings()(torch.tensor([row]))
        last = theirs(inputs_embeds=inputs, output_hidden_states=True).hidden_states[-1][:, -1:]
        logits = theirs(inputs_embeds=torch.cat([inputs, last], dim=1)).logits[0, -1]
        (logits.square().mean() / len(rows)).backward()

    for name, (their_name, transposed) in hub_names(ours, theirs.config.model_type).items():
        expected = theirs.get_parameter(their_name).grad
        assert_close(ours.get_parameter(name).grad, expected.T if transposed else expected, atol=3e-5, rtol=1e-3)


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


def test_llama3_frequencies_have_their_known_values(tmp_path):
    rope = {
        "rope_type": "llama3",
        "rope_theta": 5e5,
        "factor": 32,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        "original_max_position_embeddings": 8192,
    }
    random_model("llama", tmp_path)
    config = replace(pretrained.load(str(tmp_path)).config, head_dim=64, rope=rope)
    expected = torch.tensor([0.663601, 0.00321145, 0.00129055, 0.000429557, 9.70829e-5, 1.94616e-5, 9.41831e-8])
    assert_close(rope_frequencies(config)[[1, 14, 15, 16, 17, 18, 31]], expected, rtol=1e-5, atol=0)


@pytest.mark.hub
@pytest.mark.parametrize("name", REAL)
@torch.no_grad()
def test_real_checkpoints(name):
    words = vocabulary.of_model(name)
    ours = pretrained.load(name)
    ours.eos = words.eos
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    story = words.encode(" ".join(f"On day {i} the keeper counted {i * i} ships." for i in range(30)))
    problem = words.encode("Mia has 3 boxes of 12 eggs. She uses 5 for a cake and sells the rest at $2 each. She earns")
    rows = [story, problem]
    assert len(story) > 256 + 20  # past GPT-Neo's window
    assert ours.generate(ours.read(rows), 16) == [their_greedy(theirs, row, 16, words.eos) for row in rows]

    tolerance = 1e-3
    if name == GPT2:
        # On the story its logits reach -300, and in float32 transformers' own two attentions are 2e-3 apart.
        assert_close(our_logits(ours, [problem]), their_logits(theirs, [problem]), atol=tolerance, rtol=0)
        ours.double()
        theirs.double()
        tolerance = 1e-8
    assert_close(our_logits(ours, rows), their_logits(theirs, rows), atol=tolerance, rtol=0)


@pytest.mark.hub
@pytest.mark.parametrize("name", REAL)
def test_tokenizers_agree_and_keep_text_as_text(name):
    ours = vocabulary.of_model(name)
    theirs = transformers.AutoTokenizer.from_pretrained(name)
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
    config["rope_theta"] = rope.pop("rope_theta")
    config["rope_scaling"] = rope
    (tmp_path / "config.json").write_text(json.dumps(config))
    ours = pretrained.load(str(tmp_path))
    rows = rows_of(100)
    assert_close(our_logits(ours, rows), their_logits(theirs, rows), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"model_type": "mistral"}, "is a mistral model"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope type yarn"),
        ({"hidden_act": "relu"}, "relu"),
        ({"num_hidden_layers": 1}, "unexpected tensors, model.layers.1"),
        ({"num_hidden_layers": 3}, "model.layers.2"),
        ({"tie_word_embeddings": False}, "lm_head.weight"),
        ({"intermediate_size": 8}, "does not match"),
    ],
)
def test_loading_is_strict(tmp_path, change, message):
    random_model("llama", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(InputError, match=message):
        pretrained.load(str(tmp_path))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"model_type": "qwen3_moe"}, "is a qwen3_moe model"),
        ({"rope_parameters": None, "rope_scaling": {"rope_type": "yarn", "factor": 4.0}}, "rope type yarn"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"attention_bias": True}, "attention_bias"),
        ({"quantization_config": {"quant_method": "fp8"}}, "quantization_config"),
    ],
)
def test_qwen3s_other_forms_are_refused_by_name(tmp_path, change, message):
    config = transformers.Qwen3Config().to_dict()
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(InputError, match=message):
        pretrained.load(str(tmp_path))


def test_a_saved_copy_of_a_tied_head_must_be_a_copy(tmp_path):
    random_model("llama", tmp_path)
    file = tmp_path / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    embedding = tensors["model.embed_tokens.weight"]
    save_file(tensors | {"lm_head.weight": embedding.clone()}, file)
    assert pretrained.load(str(tmp_path)).config.tied
    save_file(tensors | {"lm_head.weight": embedding + 1}, file)
    with pytest.raises(InputError, match="lm_head"):
        pretrained.load(str(tmp_path))


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_lora_agrees_with_peft_in_logits_gradients_and_merging(pair):
    ours, theirs = pair
    names = hub_names(ours, theirs.config.model_type)
    lora.attach(ours, rank=4, alpha=12, dropout=0.1)
    peft_config = peft.LoraConfig(r=4, lora_alpha=12, lora_dropout=0.1, target_modules="all-linear")
    wrapped = peft.get_peft_model(theirs, peft_config)
    twins = []
    for name, module in ours.named_modules():
        if isinstance(module, lora.LoRA):
            their_name, _ = names[name + ".weight"]
            twin = theirs.get_submodule(their_name.removesuffix(".weight"))
            twins += [(module.a, twin.lora_A.default.weight), (module.b, twin.lora_B.default.weight)]
    for mine, twin in twins:
        twin.data = mine.data.normal_(std=0.1).clone()
    assert len(twins) == len([weight for weight in wrapped.parameters() if weight.requires_grad])
    assert len(twins) == len(lora.trainable(ours).keys() - {"markers.weight"})

    rows = rows_of(12, 5)
    logits = our_logits(ours.eval(), rows)
    expected = their_logits(wrapped.eval(), rows)
    assert_close(logits, expected, atol=1e-4, rtol=0)
    logits.square().mean().backward()
    expected.square().mean().backward()
    for mine, twin in twins:
        assert_close(mine.grad, twin.grad, atol=1e-5, rtol=1e-3)

    merged = lora.merged(ours)
    assert not any(isinstance(module, lora.LoRA) for module in merged.modules())
    assert_close(our_logits(merged, rows), expected, atol=1e-4, rtol=0)
    assert_close(our_logits(ours, rows), logits, atol=0, rtol=0)  # merging changed nothing here
    assert not torch.equal(ours.train().read(rows).last, ours.read(rows).last)  # dropout


@pytest.mark.hub
@torch.no_grad()
def test_bfloat16_keeps_gpt2s_probabilities():
    model = pretrained.load(GPT2).requires_grad_(False)
    rows = [vocabulary.of_model(GPT2).encode("Mia has 3 boxes of 12 eggs.")]
    exact = our_logits(model, rows).log_softmax(-1)
    model.autocast = True
    freeze_in_bfloat16(model)
    rounded = our_logits(model, rows).float().log_softmax(-1)
    divergence = (exact.exp() * (exact - rounded)).sum(-1).mean()
    assert divergence < 2e-3  # 2e-2 if the head is not centred
