"""A model and its tokenizer, from flags or from a run folder."""

import importlib.util
import re
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

import data_matmul
import lora
from model import Config, State, Tokens, Transformer
from nanocot.models import pretrained
from nanocot.process import InputError
from nanocot.rows.batches import Limits
from nanocot.rows.tokenizer import Tokenizer, of_bytes, of_model
from nanocot.runs import folder as runs

Reason = Callable[[Transformer, Tokens, Namespace], State]  # a script's own: all that precedes what the model writes
Extra = Callable[[int], dict[str, nn.Module]]  # and the modules that it adds to a model of some width


@dataclass
class Solver:
    """All that it takes to answer questions."""

    model: Transformer
    tokenizer: Tokenizer
    limits: Limits
    args: Namespace
    reason: Reason

    def as_cot(self) -> "Solver":
        return replace(self, model=lora.merged(self.model), reason=lambda model, question, _: model.read(question))


def make_tokenizer(args: Namespace) -> Tokenizer:
    if args.model != "tiny":
        pretrained.our_config(pretrained.hub_config(args.model))  # refuse an architecture before downloading more
        return of_model(args.model)
    return data_matmul.tiny_tokenizer(args.k, args.n, args.max_entry) if args.data == "matmul" else of_bytes()


def make_model(args: Namespace, words: Tokenizer, extra: Extra | None, device: torch.device) -> Transformer:
    torch.manual_seed(args.seed)
    if args.model == "tiny":
        d, h = args.width, args.heads
        model = Transformer(Config(words.size, d, args.layers, h, h, d // h, 4 * d, args.context, fused_qkv=True))
        for table in (module for module in model.modules() if isinstance(module, nn.Embedding)):
            nn.init.normal_(table.weight, std=0.2)  # at PyTorch's 1, the first plateau lasts twice as long
    else:
        model = pretrained.load(args.model)
        lora.attach(model, args.lora_rank, args.lora_alpha, args.lora_dropout)
    model.extra.update(extra(model.config.width) if extra else {})
    if args.dropout is not None:
        model.config.embed_dropout = model.config.attention_dropout = model.config.residual_dropout = args.dropout
    model.sep, model.eos, model.autocast = words.sep, words.eos, args.precision == "bfloat16"
    if model.autocast and args.model != "tiny":
        freeze_in_bfloat16(model)
    return model.to(device).train()


def freeze_in_bfloat16(model: Transformer) -> None:
    """Only frozen matrices: what trains stays in float32, where small updates are not rounded away.

    GPT-2's logits lie near -100, where bfloat16 counts in halves and picks another token one time in ten. Taking the
    mean row from the head brings them near 0, and leaves the softmax as it was.
    """
    centred = model.head - model.head.mean(0)
    model.unembedding = nn.Linear(model.config.width, model.config.vocab, bias=False, device="meta")
    model.unembedding.weight = nn.Parameter(centred, requires_grad=False)
    for weight in model.parameters():
        if weight.ndim == 2 and not weight.requires_grad:
            weight.data = weight.data.bfloat16()


def put_weights(model: Transformer, weights: dict[str, Tensor], source: object) -> None:
    """Strictly: a missing projection would otherwise load without complaint, and score near zero."""
    ours, theirs = ({(name, w.shape) for name, w in each.items()} for each in (lora.trainable(model), weights))
    if ours != theirs:
        raise InputError(f"the weights of {source} do not fit this model, first at {min(ours ^ theirs)[0]}")
    model.load_state_dict(weights, strict=False)


def init_from(model: Transformer, args: Namespace) -> None:
    """Take another run's weights. Modules that only one of the two paradigms has are left aside."""
    folder = Path(args.init_from)
    theirs, flags = runs.read_config(folder)["settings"], ["model", "lora_rank", "lora_alpha"]
    if args.model == "tiny":  # its vocabulary follows from the data
        flags = ["model", "layers", "width", "heads", "context", "k", "n", "max_entry"]
    if flag := next((flag for flag in flags if theirs[flag] != getattr(args, flag)), None):
        raise InputError(f"--init-from needs the same model; {folder} has --{flag.replace('_', '-')} {theirs[flag]}")
    weights = runs.chosen_weights(folder)
    put_weights(model, {name: weights.get(name, w) for name, w in lora.trainable(model).items()}, folder)


def load_run(folder: Path, device: torch.device, **changes: object) -> Solver:
    """A run's chosen weights, with the `reason` of the script that made it."""
    config, weights = runs.read_config(folder), runs.chosen_weights(folder)
    name, args = config["script"], Namespace(**config["settings"] | changes)
    if not re.fullmatch(r"train_\w+", name) or not importlib.util.find_spec(name):
        raise InputError(f"{folder} was made by {name}.py, which is not one of the training scripts here")
    script, words = importlib.import_module(name), make_tokenizer(args)
    model = make_model(args, words, getattr(script, "extra", None), device)
    put_weights(model, weights, folder)
    return Solver(model.eval(), words, Limits(**config["limits"]), args, script.reason)
