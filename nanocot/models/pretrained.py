"""Pretrained weights in: from a Hugging Face checkpoint, by name or folder, to our Transformer."""

import re

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from nanocot.model import Transformer
from nanocot.models import hub
from nanocot.models.families import FAMILIES, hub_names, our_config
from nanocot.process import InputError
from nanocot.storage import read_json

BUFFERS = re.compile(r"\.(attn|attention)\.(masked_)?bias$|\.inv_freq$")  # masks and frequencies, which we compute


def hub_config(name: str) -> dict:
    config = read_json(hub.with_config(name) / "config.json")
    if config.get("model_type") not in FAMILIES:
        raise InputError(f"{name} is a {config.get('model_type')} model; nanocot has {', '.join(FAMILIES)}")
    return config


def read_tensors(name: str, prefix: str) -> dict[str, Tensor]:
    """The weights in the files, under their full names: some checkpoints leave the prefix out."""
    folder = hub.with_weights(name)
    stored: dict[str, Tensor] = {}
    try:
        for path in hub.weight_files(folder):
            stored |= load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read the weights of {name}, which must be safetensors: {error}") from None

    tensors = {}
    for key, tensor in stored.items():
        full_name = key if key.startswith((prefix, "lm_head")) else prefix + key
        if not BUFFERS.search(key):
            tensors[full_name] = tensor
    return tensors


def load(name: str) -> Transformer:
    """The model in float32. Every tensor in the files must be used, and every tensor of ours found."""
    config = hub_config(name)
    family = config["model_type"]
    with torch.device("meta"):  # shapes only: no memory, and no time spent on random weights
        model = Transformer(our_config(config))
    names = hub_names(model, family)
    tensors = read_tensors(name, FAMILIES[family].prefix)

    embedding = tensors.get(names["embedding.weight"][0], torch.empty(0))
    head = tensors.get("lm_head.weight")
    if model.config.tied and head is not None and torch.equal(head, embedding):
        del tensors["lm_head.weight"]  # a tied head that was saved anyway
    odd = sorted(tensors.keys() ^ {theirs for theirs, _ in names.values()})
    if odd:
        raise InputError(f"{name} does not match its config.json: missing or unexpected tensors, {', '.join(odd[:3])}")

    weights = {"markers.weight": embedding.float().mean(0).repeat(3, 1)}
    for ours, (theirs, transposed) in names.items():
        tensor = tensors[theirs].T if transposed else tensors[theirs]
        if tensor.shape != model.get_parameter(ours).shape:
            raise InputError(f"{name} does not match its config.json: {theirs} is {list(tensors[theirs].shape)}")
        weights[ours] = tensor.float().contiguous()
    model.load_state_dict(weights, assign=True)
    return model.eval()
