"""The model families in Hugging Face's terms: what their config.json says, and what their tensors are called."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from nanocot.model import Config, Transformer
from nanocot.models.kernels import FAST
from nanocot.process import InputError


def gpt2_config(theirs: dict) -> Config:
    width = theirs["n_embd"]
    heads = theirs["n_head"]
    return Config(
        vocab=theirs["vocab_size"],
        width=width,
        layers=theirs["n_layer"],
        heads=heads,
        kv_heads=heads,
        head_dim=width // heads,
        mlp_width=theirs.get("n_inner") or 4 * width,
        context=theirs["n_positions"],
        activation=theirs["activation_function"],
        eps=theirs["layer_norm_epsilon"],
        scaled_scores=theirs.get("scale_attn_weights", True),
        fused_qkv=True,
        qkv_bias=True,
        bias=True,
        tied=theirs.get("tie_word_embeddings", True),
        embed_dropout=theirs["embd_pdrop"],
        attention_dropout=theirs["attn_pdrop"],
        residual_dropout=theirs["resid_pdrop"],
        kernels=FAST,
    )


def gpt_neo_config(theirs: dict) -> Config:
    width = theirs["hidden_size"]
    heads = theirs["num_heads"]
    return Config(
        vocab=theirs["vocab_size"],
        width=width,
        layers=theirs["num_layers"],
        heads=heads,
        kv_heads=heads,
        head_dim=width // heads,
        mlp_width=theirs["intermediate_size"] or 4 * width,
        context=theirs["max_position_embeddings"],
        activation=theirs["activation_function"],
        eps=theirs["layer_norm_epsilon"],
        windows=tuple(theirs["window_size"] if kind == "local" else None for kind in theirs["attention_layers"]),
        scaled_scores=False,
        bias=True,
        tied=theirs.get("tie_word_embeddings", True),
        embed_dropout=theirs["embed_dropout"],
        attention_dropout=theirs["attention_dropout"],
        residual_dropout=theirs["resid_dropout"],
        kernels=FAST,
    )


def llama_config(theirs: dict) -> Config:
    """Qwen2's too, which differs by a bias, and Qwen3's, which differs by a norm."""
    width = theirs["hidden_size"]
    heads = theirs["num_attention_heads"]
    return Config(
        vocab=theirs["vocab_size"],
        width=width,
        layers=theirs["num_hidden_layers"],
        heads=heads,
        kv_heads=theirs.get("num_key_value_heads") or heads,
        head_dim=theirs.get("head_dim") or width // heads,
        mlp_width=theirs["intermediate_size"],
        context=theirs["max_position_embeddings"],
        activation=theirs["hidden_act"],
        rms_norm=True,
        eps=theirs["rms_norm_eps"],
        rope=rope_of(theirs),
        qk_norm=theirs["model_type"] == "qwen3",
        qkv_bias=theirs["model_type"] == "qwen2",
        tied=theirs.get("tie_word_embeddings", False),
        attention_dropout=theirs.get("attention_dropout", 0.0),
        kernels=FAST,
    )


def rope_of(theirs: dict) -> dict:
    given = theirs.get("rope_parameters") or theirs.get("rope_scaling") or {}  # as transformers 5 and 4 write it
    implied = {"rope_theta": theirs.get("rope_theta", 10000.0), "rope_type": given.get("type", "default")}
    return implied | given


@dataclass
class Family:
    config: Callable[[dict], Config]
    activations: tuple[str, ...]
    prefix: str  # of every tensor but the head
    blocks: str
    modules: dict[str, str]  # our name: theirs


GPT = {
    "embedding": "wte",
    "position": "wpe",
    "norm": "ln_f",
    "attention_norm": "ln_1",
    "mlp_norm": "ln_2",
    "up": "mlp.c_fc",
    "down": "mlp.c_proj",
}
GPT2 = GPT | {"qkv.0": "attn.c_attn", "out": "attn.c_proj"}
GPT_NEO = GPT | {
    "qkv.0": "attn.attention.q_proj",
    "qkv.1": "attn.attention.k_proj",
    "qkv.2": "attn.attention.v_proj",
    "out": "attn.attention.out_proj",
}
LLAMA = {
    "embedding": "embed_tokens",
    "norm": "norm",
    "attention_norm": "input_layernorm",
    "mlp_norm": "post_attention_layernorm",
    "qkv.0": "self_attn.q_proj",
    "qkv.1": "self_attn.k_proj",
    "qkv.2": "self_attn.v_proj",
    "out": "self_attn.o_proj",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
}
QWEN3 = LLAMA | {"query_norm": "self_attn.q_norm", "key_norm": "self_attn.k_norm"}
FAMILIES = {
    "gpt2": Family(gpt2_config, ("gelu", "gelu_new"), "transformer.", "h", GPT2),
    "gpt_neo": Family(gpt_neo_config, ("gelu", "gelu_new"), "transformer.", "h", GPT_NEO),
    "llama": Family(llama_config, ("silu",), "model.", "layers", LLAMA),
    "qwen2": Family(llama_config, ("silu",), "model.", "layers", LLAMA),
    "qwen3": Family(llama_config, ("silu",), "model.", "layers", QWEN3),
}
UNSUPPORTED = ("quantization_config", "use_sliding_window", "scale_attn_by_inverse_layer_idx", "mlp_bias")


def our_config(theirs: dict) -> Config:
    """Options that would change the model's output, and that nanocot lacks, are refused by name."""
    name = theirs["model_type"]
    try:
        config = FAMILIES[name].config(theirs)
    except KeyError as error:
        raise InputError(f"the config.json of this {name} model has no {error}") from None
    refused = [option for option in UNSUPPORTED if theirs.get(option)]
    if name in ("llama", "qwen3") and theirs.get("attention_bias"):
        refused.append("attention_bias")
    if config.rope and config.rope["rope_type"] not in ("default", "llama3"):
        refused.append(f"rope type {config.rope['rope_type']}")
    if config.activation not in FAMILIES[name].activations:
        refused.append(config.activation)
    if refused:
        raise InputError(f"this {name} model uses {' and '.join(refused)}, which nanocot does not implement")
    return config


def hub_names(model: Transformer, family_name: str) -> dict[str, tuple[str, bool]]:
    """For each pretrained tensor of ours: its name in the files, and whether it is stored transposed (GPT-2's are)."""
    family = FAMILIES[family_name]
    names = {} if model.config.tied else {"unembedding.weight": ("lm_head.weight", False)}
    for name, tensor in model.state_dict().items():
        block, module, kind = re.findall(r"(?:blocks\.(\d+)\.)?(.+)\.(\w+)", name)[0]
        if module not in family.modules:
            continue
        place = f"{family.blocks}.{block}." if block else ""
        transposed = family_name == "gpt2" and block != "" and tensor.ndim == 2
        names[name] = (f"{family.prefix}{place}{family.modules[module]}.{kind}", transposed)
    return names
