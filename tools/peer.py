"""The six paradigms as one would write them with transformers and peft: what benchmark.py measures nanocot against.

It is meant to be fair. The rows, weights, dropouts, precision and loss are nanocot's; attention and the optimiser are
fused; batches are padded only to their longest row; thoughts use the cache, and get no logits.
"""

from dataclasses import dataclass
from typing import Any

import peft
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

from nanocot import Batch, InputError, Settings
from nanocot.model import BOT, EOT, Tokens, Transformer
from nanocot.models import hub
from nanocot.runs.build import base_model

IGNORED = -100  # a target that F.cross_entropy gives no loss


@dataclass
class Past:
    """What the model has read so far."""

    cache: Any
    mask: Tensor  # [B, S] 0 for padding


@dataclass
class Written:
    chain_loss: Tensor  # CE, summed over the rows
    answer_loss: Tensor
    answer_start: Tensor  # [B, width] the hidden state that predicts the answer's first real token


def load(config: Settings, ours: Transformer, device: torch.device) -> Any:
    """With the markers and the projection of `ours`. LoRA starts as no change, so the two compute the same."""
    if config.dropout is not None:
        raise InputError("the peer keeps the checkpoint's own dropout, so leave out --dropout")
    folder = hub.with_weights(base_model(config))
    base = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, config.precision))
    lora = peft.LoraConfig(
        r=config.lora_rank,
        lora_alpha=config.lora_alpha,  # type: ignore[arg-type]
        lora_dropout=config.lora_dropout,
        target_modules="all-linear",
        fan_in_fan_out=base.config.model_type == "gpt2",
    )
    model: Any = peft.get_peft_model(base, lora)
    model.markers = ours.markers
    model.extra = ours.extra
    model.eos = ours.eos
    return model.to(device).train()


def pad(rows: Tokens, value: int, device: torch.device, side: str = "right") -> Tensor:
    tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
    padded = nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=value, padding_side=side)
    return padded.to(device, non_blocking=True)


def ids_and_mask(rows: Tokens, device: torch.device, side: str) -> tuple[Tensor, Tensor]:
    ones = [[1] * len(row) for row in rows]
    return pad(rows, 0, device, side), pad(ones, 0, device, side)


def embed(model: Any, rows: Tokens, side: str = "right") -> tuple[Tensor, Tensor]:
    """[B, T, width] inputs, and their mask. A negative token is one of nanocot's markers."""
    ids, mask = ids_and_mask(rows, model.device, side)
    x = model.get_input_embeddings()(ids.clamp(min=0))
    has_markers = any(min(row) < 0 for row in rows)
    if has_markers:
        markers = model.markers((-1 - ids).clamp(min=0))
        x = torch.where(ids[..., None] < 0, markers, x)
    return x, mask


def read(model: Any, x: Tensor, mask: Tensor, past: Past | None, use_cache: bool) -> tuple[Tensor, Past]:
    """[B, T, width] the final hidden states, without logits, and what has now been read."""
    if past:
        mask = torch.cat([past.mask, mask], dim=1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    output = model.get_base_model().base_model(
        inputs_embeds=x,
        attention_mask=mask,
        position_ids=positions[:, -x.shape[1] :],
        cache=past.cache if past else None,
        use_cache=use_cache,
    )
    return output.last_hidden_state, Past(output.past_key_values, mask)


def think(model: Any, question: Tokens, thoughts: int) -> Past:
    x, mask = embed(model, [row + [BOT] for row in question], side="left")
    hidden, past = read(model, x, mask, past=None, use_cache=True)
    no_padding = mask.new_ones(len(question), 1)
    for _ in range(thoughts):
        thought = hidden[:, -1]
        if "project" in model.extra:
            thought = model.extra["project"](thought)
        hidden, past = read(model, thought[:, None], no_padding, past, use_cache=True)
    return past


def write(model: Any, prompts: Tokens, batch: Batch, past: Past | None = None) -> Written:
    """Read each prompt, and predict the batch's chain and answer after it."""
    inputs = []
    targets = []
    answer_starts = []
    for prompt, chain, answer in zip(prompts, batch.chain, batch.answer, strict=True):
        inputs.append(prompt + chain + answer)
        labels = [IGNORED] * len(prompt) + chain + answer + [model.eos]
        targets.append(labels[1:])
        answer_starts.append(len(prompt) + len(chain))

    x, mask = embed(model, inputs)
    hidden, _ = read(model, x, mask, past, use_cache=past is not None)
    ids = pad(targets, IGNORED, model.device)  # [B, T]
    logits = model.get_output_embeddings()(hidden).float()
    losses = F.cross_entropy(logits.flatten(0, 1), ids.flatten(), reduction="none").view_as(ids)

    starts = torch.tensor(answer_starts).to(model.device, non_blocking=True)
    in_answer = torch.arange(ids.shape[1], device=model.device) >= starts[:, None]
    aligned = starts + torch.tensor(batch.lead_in).to(model.device, non_blocking=True)
    return Written(
        chain_loss=losses.masked_fill(in_answer, 0).sum(),
        answer_loss=losses.masked_fill(~in_answer, 0).sum(),
        answer_start=hidden[torch.arange(len(batch)), aligned].float(),
    )


def loss(model: Any, paradigm: str, batch: Batch, thoughts: int) -> Tensor:
    """As in loss.py, each term is a mean over the whole batch, of which this may be a part."""
    whole = batch.whole
    chain_count = sum(len(chain) + 1 for chain in whole.chain)
    answer_count = sum(len(answer) for answer in whole.answer)

    if paradigm == "coconut":
        past = think(model, batch.question, thoughts)
        written = write(model, [[EOT]] * len(batch), batch, past)
    else:
        written = write(model, batch.question, batch)
    total = written.answer_loss / answer_count
    if any(whole.chain):
        total = total + written.chain_loss / chain_count

    if paradigm == "distill":
        student = write(model, batch.question, batch.without_chain())
    elif paradigm == "codi":
        past = think(model, batch.question, thoughts)
        student = write(model, [[]] * len(batch), batch.without_chain(), past)
    else:
        return total
    teacher = written.answer_start.detach()
    distance = (student.answer_start - teacher).square().mean(-1) / teacher.var(-1)
    return total + student.answer_loss / answer_count + distance.sum() / len(whole)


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
