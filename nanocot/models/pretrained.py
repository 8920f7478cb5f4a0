"""Pretrained weights in: from a Hugging Face checkpoint, by name or folder, to our Transformer and its tensor names."""

import json
import re
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from model import Config, Transformer
from nanocot.process import InputError

# Our modules' names in each family's files: (the prefix of all but the head, the name of the blocks, the rest).
GPT = {"embedding": "wte", "position": "wpe", "norm": "ln_f", "attention_norm": "ln_1", "mlp_norm": "ln_2",
       "up": "mlp.c_fc", "down": "mlp.c_proj"}  # fmt: skip
NEO = {f"qkv.{i}": f"attn.attention.{x}_proj" for i, x in enumerate("qkv")} | {"out": "attn.attention.out_proj"}
LLAMA = {"embedding": "embed_tokens", "norm": "norm", "attention_norm": "input_layernorm", "out": "self_attn.o_proj",
         "mlp_norm": "post_attention_layernorm", **{x: f"mlp.{x}_proj" for x in ("gate", "up", "down")},
         **{f"qkv.{i}": f"self_attn.{x}_proj" for i, x in enumerate("qkv")}}  # fmt: skip
FAMILIES = {
    "gpt2": ("transformer.", "h", GPT | {"qkv.0": "attn.c_attn", "out": "attn.c_proj"}),
    "gpt_neo": ("transformer.", "h", GPT | NEO),
    "llama": ("model.", "layers", LLAMA),
    "qwen2": ("model.", "layers", LLAMA),
}
BUFFERS = re.compile(r"\.(attn|attention)\.(masked_)?bias$|\.inv_freq$")  # masks and frequencies, which we compute


def fetch(name: str, files: list[str]) -> Path:
    """The folder that holds a model's files. Those of a Hub model are downloaded, once."""
    if Path(name).is_dir():
        return Path(name)
    try:
        return Path(snapshot_download(name, allow_patterns=["config.json", *files]))
    except (OSError, ValueError) as error:
        hint = "it is not a folder, and the Hub did not serve it (a gated model needs `hf auth login`)"
        raise InputError(f"cannot load the model {name}: {hint}. {str(error).splitlines()[0]}") from None


def hub_config(name: str) -> dict:
    config = json.loads((fetch(name, []) / "config.json").read_bytes())
    if config.get("model_type") not in FAMILIES:
        raise InputError(f"{name} is a {config.get('model_type')} model; nanocot has {', '.join(FAMILIES)}")
    return config


def our_config(c: dict) -> Config:
    family, activation = c["model_type"], c.get("activation_function") or c["hidden_act"]
    rope = c.get("rope_parameters") or c.get("rope_scaling") or {}  # as transformers 5 and 4 write it
    rope = {"rope_theta": c.get("rope_theta", 10000.0), "rope_type": rope.get("type", "default")} | rope
    options = ("quantization_config", "use_sliding_window", "scale_attn_by_inverse_layer_idx", "mlp_bias")
    refused = [option for option in options if c.get(option)]
    refused += ["attention_bias"] * (family == "llama" and c.get("attention_bias", False))
    refused += [f"rope type {rope['rope_type']}"] * (rope["rope_type"] not in ("default", "llama3"))
    refused += [activation] * (activation not in (("gelu", "gelu_new") if "gpt" in family else ("silu",)))
    if refused:
        raise InputError(f"this {family} model uses {' and '.join(refused)}, which nanocot does not implement")

    tied = c.get("tie_word_embeddings", "gpt" in family)
    if family == "gpt2":
        d, heads = c["n_embd"], c["n_head"]
        return Config(c["vocab_size"], d, c["n_layer"], heads, heads, d // heads, c.get("n_inner") or 4 * d,
                      c["n_positions"], activation, eps=c["layer_norm_epsilon"], fused_qkv=True, qkv_bias=True,
                      bias=True, tied=tied, scaled_scores=c.get("scale_attn_weights", True),
                      embed_dropout=c["embd_pdrop"], attention_dropout=c["attn_pdrop"],
                      residual_dropout=c["resid_pdrop"])  # fmt: skip
    if family == "gpt_neo":
        d, heads = c["hidden_size"], c["num_heads"]
        windows = tuple(c["window_size"] if kind == "local" else None for kind in c["attention_layers"])
        return Config(c["vocab_size"], d, c["num_layers"], heads, heads, d // heads, c["intermediate_size"] or 4 * d,
                      c["max_position_embeddings"], activation, eps=c["layer_norm_epsilon"], windows=windows,
                      scaled_scores=False, bias=True, tied=tied, embed_dropout=c["embed_dropout"],
                      attention_dropout=c["attention_dropout"], residual_dropout=c["resid_dropout"])  # fmt: skip
    d, heads = c["hidden_size"], c["num_attention_heads"]
    return Config(c["vocab_size"], d, c["num_hidden_layers"], heads, c.get("num_key_value_heads") or heads,
                  c.get("head_dim") or d // heads, c["intermediate_size"], c["max_position_embeddings"], activation,
                  rms_norm=True, eps=c["rms_norm_eps"], rope=rope, qkv_bias=family == "qwen2", tied=tied,
                  attention_dropout=c.get("attention_dropout", 0.0))  # fmt: skip


def hub_names(model: Transformer, family: str) -> dict[str, tuple[str, bool]]:
    """For each pretrained tensor of ours: its name in the files, and whether it is stored transposed (GPT-2's are)."""
    prefix, blocks, modules = FAMILIES[family]
    names = {} if model.config.tied else {"unembedding.weight": ("lm_head.weight", False)}
    for name, tensor in model.state_dict().items():
        block, module, kind = re.findall(r"(?:blocks\.(\d+)\.)?(.+)\.(\w+)", name)[0]
        if module in modules:
            theirs = f"{prefix}{blocks}.{block}.{modules[module]}" if block else prefix + modules[module]
            names[name] = f"{theirs}.{kind}", family == "gpt2" and bool(block) and tensor.ndim == 2
    return names


def read_tensors(name: str) -> dict[str, Tensor]:
    folder = fetch(name, ["model*.safetensors", "model.safetensors.index.json"])
    index = folder / "model.safetensors.index.json"
    files = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    try:
        return {key: tensor for file in files for key, tensor in load_file(folder / file).items()}
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read the weights of {name}, which must be safetensors: {error}") from None


def load(name: str) -> Transformer:
    """The model in float32. Every tensor in the files must be used, and every tensor of ours found."""
    config = hub_config(name)
    with torch.device("meta"):  # shapes only: no memory, and no time spent on random weights
        model = Transformer(our_config(config))
    prefix, names = FAMILIES[config["model_type"]][0], hub_names(model, config["model_type"])
    tensors = {key if key.startswith((prefix, "lm_head")) else prefix + key: tensor
               for key, tensor in read_tensors(name).items() if not BUFFERS.search(key)}  # fmt: skip
    embedding = tensors.get(names["embedding.weight"][0], torch.empty(0))
    if model.config.tied and torch.equal(tensors.get("lm_head.weight", torch.empty(1)), embedding):
        del tensors["lm_head.weight"]  # a tied head that was saved anyway
    if odd := sorted(tensors.keys() ^ {theirs for theirs, _ in names.values()}):
        raise InputError(f"{name} does not match its config.json: missing or unexpected tensors, {', '.join(odd[:3])}")

    weights = {"markers.weight": embedding.float().mean(0).repeat(3, 1)}
    for ours, (theirs, transposed) in names.items():
        weights[ours] = (tensors[theirs].T if transposed else tensors[theirs]).float().contiguous()
        if weights[ours].shape != model.get_parameter(ours).shape:
            raise InputError(f"{name} does not match its config.json: {theirs} is {list(tensors[theirs].shape)}")
    model.load_state_dict(weights, assign=True)
    return model.eval()
