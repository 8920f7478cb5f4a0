"""The six paradigms as one would write them with transformers and peft: what benchmark.py measures nanocot against.

It is meant to be as fast as those libraries allow. The rows, weights, dropouts and loss are nanocot's. Attention, GELU
and the optimiser are fused; LoRA's inputs are not cast to float32; logits are made only where there is a target; and
thoughts use the cache. The benchmark tries it in each precision, padded and packed, and with torch.compile.
"""

import copy
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import peft
import torch
import torch.nn.functional as F
from peft.tuners.lora import LoraLayer
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, Cache

from nanocot import Batch, Settings
from nanocot.model import BOT, EOT, Tokens, Transformer, to_device
from nanocot.models import hub
from nanocot.runs.build import base_model

DROPOUTS = ["embd_pdrop", "attn_pdrop", "resid_pdrop", "embed_dropout", "attention_dropout", "resid_dropout"]


@dataclass
class Past:
    """What the model has read so far."""

    cache: Cache
    mask: Tensor  # [B, S] 0 for padding


@dataclass
class Written:
    chain_loss: Tensor  # CE, summed over the rows
    answer_loss: Tensor
    answer_start: Tensor  # [layers, B, width] the hidden states that predict the answer's first real token


def load(config: Settings, ours: Transformer, precision: str) -> Any:
    """With the markers and the projection of `ours`. LoRA starts as no change, so the two compute the same."""
    folder = hub.with_weights(base_model(config))
    shape = AutoConfig.from_pretrained(folder)
    if getattr(shape, "activation_function", None) == "gelu_new":
        shape.activation_function = "gelu_pytorch_tanh"  # the same function in one kernel
    if config.dropout is not None:
        shape.update({name: config.dropout for name in DROPOUTS if hasattr(shape, name)})
    base = AutoModelForCausalLM.from_pretrained(folder, config=shape, dtype=getattr(torch, precision))

    lora = peft.LoraConfig(
        r=config.lora_rank,
        lora_alpha=config.lora_alpha,  # type: ignore[arg-type]
        lora_dropout=config.lora_dropout,
        target_modules="all-linear",
        fan_in_fan_out=shape.model_type == "gpt2",
    )
    with ours.head.device:
        model: Any = peft.get_peft_model(base.to(ours.head.device), lora)
    for module in model.modules():
        if isinstance(module, LoraLayer):
            module.cast_input_dtype_enabled = False  # autocast sees to it
    model.markers = copy.deepcopy(ours.markers)
    model.extra = copy.deepcopy(ours.extra)
    model.eos = ours.eos
    has_new_name = "cache" in inspect.signature(base.base_model.forward).parameters  # transformers renamed it
    model.cache_argument = "cache" if has_new_name else "past_key_values"
    model.packed = False
    model.all_layers = False
    model.compiled = False
    let_blocks_compile(model)
    return model.train()


def let_blocks_compile(model: Any) -> None:
    """While `model.compiled` is set, blocks run compiled. A cache would need a compilation for each layer, so with one
    only their MLPs do."""

    def has_no_cache(*args: Any, **kwargs: Any) -> bool:
        return not any(isinstance(each, Cache) for each in [*args, *kwargs.values()])

    def switched(eager: Callable, applies: Callable) -> Callable:
        compiled = torch.compile(eager, dynamic=True)

        def forward(*args: Any, **kwargs: Any) -> Any:
            use_compiled = model.compiled and applies(*args, **kwargs)
            return (compiled if use_compiled else eager)(*args, **kwargs)

        return forward

    torch._dynamo.config.recompile_limit = 64
    for block in model.modules():
        if hasattr(block, "mlp"):
            block.mlp.forward = switched(block.mlp.forward, lambda _: not torch.compiler.is_compiling())
            block.forward = switched(block.forward, has_no_cache)


def merge(model: Any) -> None:
    """For inference: fold each LoRA into its matrix."""
    model.merge_and_unload()
    model.eval()


def pad(rows: Tokens, value: int, device: torch.device, side: str = "right") -> Tensor:
    longest = max(map(len, rows))
    padding = [[value] * (longest - len(row)) for row in rows]
    pieces = zip(rows, padding, strict=True) if side == "right" else zip(padding, rows, strict=True)
    return to_device(np.array([first + second for first, second in pieces], np.int64), device)


def ids_and_mask(rows: Tokens, device: torch.device, side: str) -> tuple[Tensor, Tensor]:
    ones = [[1] * len(row) for row in rows]
    return pad(rows, 0, device, side), pad(ones, 0, device, side)


def embed(model: Any, rows: Tokens, side: str = "right") -> tuple[Tensor, Tensor]:
    """[B, T, width] inputs, and their mask. A negative token is one of nanocot's markers."""
    ids, mask = ids_and_mask(rows, model.device, side)
    x = model.get_input_embeddings()(ids.clamp(min=0))
    has_markers = any(min(row) < 0 for row in rows)
    if has_markers:
        markers = model.markers((-1 - ids).clamp(min=0)).to(x.dtype)
        x = torch.where(ids[..., None] < 0, markers, x)
    return x, mask


def layers_of(output: Any) -> list[Tensor]:
    """[B, T, width] each: every layer's hidden states if `model.all_layers` asked for them, or else the last one's."""
    earlier = output.hidden_states[1:-1] if output.hidden_states else []
    return [*earlier, output.last_hidden_state]


def read(model: Any, x: Tensor, mask: Tensor, past: Past | None, use_cache: bool) -> tuple[list[Tensor], Past]:
    """The layers' hidden states, without logits, and what has now been read."""
    if past:
        mask = torch.cat([past.mask, mask], dim=1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    base = model.get_base_model().base_model
    output = base(
        inputs_embeds=x,
        attention_mask=mask,
        position_ids=positions[:, -x.shape[1] :],
        use_cache=use_cache,
        output_hidden_states=model.all_layers,
        **{model.cache_argument: past.cache if past else None},
    )
    return layers_of(output), Past(output.past_key_values, mask)


def think(model: Any, paradigm: str, question: Tokens, thoughts: int) -> Past:
    x, mask = embed(model, [row + [BOT] for row in question], side="left")
    layers, past = read(model, x, mask, past=None, use_cache=True)
    no_padding = mask.new_ones(len(question), 1)
    for _ in range(thoughts):
        thought = layers[-1][:, -1]
        if paradigm == "codi":
            thought = model.extra["project"](thought)
        layers, past = read(model, thought[:, None].to(x.dtype), no_padding, past, use_cache=True)
    return past


def read_padded(model: Any, rows: Tokens, past: Past | None) -> tuple[list[Tensor], list[int]]:
    """The layers' hidden states, [any, width] each, and where each row's begin."""
    x, mask = embed(model, rows)
    layers, _ = read(model, x, mask, past, use_cache=past is not None)
    return [hidden.flatten(0, 1) for hidden in layers], [i * x.shape[1] for i in range(len(rows))]


def read_packed(model: Any, rows: Tokens) -> tuple[list[Tensor], list[int]]:
    """The same, with several rows to a sequence, and a mask that keeps them apart."""
    members = packing([len(row) for row in rows], model.config.max_position_embeddings)
    x, _ = embed(model, [[token for i in each for token in rows[i]] for each in members])
    positions = pad([[place for i in each for place in range(len(rows[i]))] for each in members], 0, model.device)

    owner = (positions == 0).cumsum(1)  # each padding token is a row of its own
    visible = (owner[:, :, None] == owner[:, None, :]).tril()
    mask = torch.where(visible, 0.0, -math.inf).to(x.dtype)[:, None]
    base = model.get_base_model().base_model
    output = base(
        inputs_embeds=x,
        attention_mask=mask,
        position_ids=positions,
        use_cache=False,
        output_hidden_states=model.all_layers,
    )

    starts = [0] * len(rows)
    for sequence, each in enumerate(members):
        place = sequence * x.shape[1]
        for i in each:
            starts[i] = place
            place += len(rows[i])
    return [hidden.flatten(0, 1) for hidden in layers_of(output)], starts


def packing(lengths: list[int], context: int) -> list[list[int]]:
    """Which rows share a sequence: about three, so that there is little padding and attention stays short."""
    members: list[list[int]] = [[] for _ in range(math.ceil(len(lengths) / 3))]
    for i in np.argsort(lengths)[::-1]:
        min(members, key=lambda each: sum(lengths[j] for j in each)).append(i)
    fits = all(sum(lengths[i] for i in each) <= context for each in members)
    return members if fits else [[i] for i in range(len(lengths))]


def write(model: Any, prompts: Tokens, batch: Batch, past: Past | None = None) -> Written:
    """Read each prompt, and predict the batch's chain and answer after it."""
    rows = [prompt + chain + answer for prompt, chain, answer in zip(prompts, batch.chain, batch.answer, strict=True)]
    layers, starts = read_packed(model, rows) if model.packed and not past else read_padded(model, rows, past)
    has_chains = any(batch.whole.chain)

    for_chain: list[tuple[int, int]] = []  # (place, target)
    for_answer: list[tuple[int, int]] = []
    aligned = []
    for i, (chain, answer) in enumerate(zip(batch.chain, batch.answer, strict=True)):
        chain_start = starts[i] + len(prompts[i])
        sep = chain_start + len(chain)
        if has_chains:
            for_chain += enumerate(chain + answer[:1], chain_start - 1)
        for_answer += enumerate(answer[1:] + [model.eos], sep)
        aligned.append(sep + batch.lead_in[i])

    places, targets = to_device(np.array(for_chain + for_answer).T.copy(), model.device)
    logits = model.get_output_embeddings()(layers[-1][places]).float()
    losses = F.cross_entropy(logits, targets, reduction="none")
    aligned_places = to_device(np.array(aligned), model.device)
    return Written(
        chain_loss=losses[: len(for_chain)].sum(),
        answer_loss=losses[len(for_chain) :].sum(),
        answer_start=torch.stack([hidden[aligned_places].float() for hidden in layers]),
    )


def distances(student: Tensor, teacher: Tensor, kind: str) -> Tensor:
    """[B], from [layers, B, width]."""
    if kind == "codi":
        by_layer = F.smooth_l1_loss(student, teacher, reduction="none").mean(-1) / teacher.std(-1)
    else:
        by_layer = (student - teacher).square().mean(-1) / teacher.var(-1)
    return by_layer.mean(0)


def loss(model: Any, paradigm: str, batch: Batch, thoughts: int, config: Any) -> Tensor:
    """As in loss.py, each term is a mean over the whole batch, of which this may be a part."""
    model.all_layers = paradigm in ("distill", "codi") and config.align != "l2"
    whole = batch.whole
    chain_count = sum(len(chain) + 1 for chain in whole.chain)
    answer_count = sum(len(answer) for answer in whole.answer)

    if paradigm == "coconut":
        past = think(model, paradigm, batch.question, thoughts)
        written = write(model, [[EOT]] * len(batch), batch, past)
    else:
        written = write(model, batch.question, batch)
    total = written.answer_loss / answer_count
    if any(whole.chain):
        total = total + written.chain_loss / chain_count

    if paradigm == "distill":
        student = write(model, batch.question, batch.without_chain())
    elif paradigm == "codi":
        past = think(model, paradigm, batch.question, thoughts)
        student = write(model, [[]] * len(batch), batch.without_chain(), past)
    else:
        return total
    distance = distances(student.answer_start, written.answer_start.detach(), config.align).sum() / len(whole)
    return config.teacher_weight * total + student.answer_loss / answer_count + config.weight * distance


@torch.no_grad()
def decode(model: Any, paradigm: str, batch: Batch, thoughts: int, count: int) -> Tokens:
    """Reason as that paradigm does, and write `count` tokens for each row. A bare loop is faster than `generate`."""
    sep = batch.answer[0][0]
    past = None
    if paradigm == "cot":
        prompts = batch.question
    elif paradigm in ("coconut", "codi"):
        past = think(model, paradigm, batch.question, thoughts)
        prompts = [[EOT, sep] if paradigm == "coconut" else [sep]] * len(batch)
    else:
        prompts = [question + [sep] for question in batch.question]

    x, mask = embed(model, prompts, side="left")
    written = []
    for _ in range(count):
        layers, past = read(model, x, mask, past, use_cache=True)
        tokens = model.get_output_embeddings()(layers[-1][:, -1]).argmax(-1, keepdim=True)
        written.append(tokens)
        x = model.get_input_embeddings()(tokens)
        mask = torch.ones_like(tokens)
    return torch.cat(written, dim=1).tolist()


@torch.no_grad()
def generate(model: Any, prompts: Tokens, limit: int) -> Tokens:
    """Greedy `generate` on one batch, padded on the left. A row that finishes ends with <eos>."""
    ids, mask = ids_and_mask(prompts, model.device, "left")
    eos = model.generation_config.eos_token_id
    sequences = model.generate(
        ids,
        attention_mask=mask,
        do_sample=False,
        max_new_tokens=limit,
        repetition_penalty=1.0,
        eos_token_id=eos,
        pad_token_id=0,
    )
    outputs = sequences[:, ids.shape[1] :].tolist()
    return [row[: row.index(eos) + 1] if eos in row else row for row in outputs]
