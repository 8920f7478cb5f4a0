"""The six paradigms as one would write them with transformers and peft: what benchmark.py measures nanocot against.

It is meant to be fair. The rows, weights, dropouts, precision and loss are nanocot's; attention and the optimiser are
fused; batches are padded only to their longest row; thoughts use the cache, and get no logits.
"""

from argparse import Namespace
from typing import Any

import peft
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

from model import BOT, EOT, Tokens, Transformer
from nanocot.process import InputError
from nanocot.rows.batches import Batch


def load(args: Namespace, ours: Transformer, device: torch.device) -> Any:
    """With the markers and the projection of `ours`. LoRA starts as no change, so the two compute the same."""
    base = AutoModelForCausalLM.from_pretrained(args.model, dtype=getattr(torch, args.precision))
    config = peft.LoraConfig(r=args.lora_rank, lora_alpha=args.lora_alpha, lora_dropout=args.lora_dropout,
                             target_modules="all-linear", fan_in_fan_out=base.config.model_type == "gpt2")  # fmt: skip
    if args.dropout is not None:
        raise InputError("the peer keeps the checkpoint's own dropout, so leave out --dropout")
    model: Any = peft.get_peft_model(base, config)
    model.markers, model.extra, model.sep, model.eos = ours.markers, ours.extra, ours.sep, ours.eos
    return model.to(device).train()


def pad(rows: Tokens, value: int, device: torch.device, side: str = "right") -> Tensor:
    tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
    return nn.utils.rnn.pad_sequence(tensors, True, value, side).to(device, non_blocking=True)


def read(
    model: Any, inputs: Tokens | Tensor, past: tuple | None = None, side: str = "right", cache: bool = False
) -> tuple:
    """(hidden states, the cache and its mask)."""
    if isinstance(inputs, Tensor):
        x, mask = inputs[:, None], torch.ones(len(inputs), 1, dtype=torch.long, device=model.device)
    else:
        ids, mask = pad(inputs, 0, model.device, side), pad([[1] * len(row) for row in inputs], 0, model.device, side)
        x = model.get_input_embeddings()(ids.clamp(min=0))
        if min(map(min, inputs)) < 0:
            x = torch.where(ids[..., None] < 0, model.markers((-1 - ids).clamp(min=0)), x)
    mask = torch.cat([past[1], mask], dim=1) if past else mask
    positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -x.shape[1] :]
    output = model.get_base_model().base_model(
        inputs_embeds=x, attention_mask=mask, position_ids=positions, cache=past and past[0], use_cache=cache
    )
    return output.last_hidden_state, (output.past_key_values, mask)


def think(model: Any, question: Tokens, count: int) -> tuple:
    hidden, past = read(model, [row + [BOT] for row in question], side="left", cache=True)
    for _ in range(count):
        thought = model.extra["project"](hidden[:, -1]) if model.extra else hidden[:, -1]
        hidden, past = read(model, thought, past, cache=True)
    return past


def write(model: Any, prompts: Tokens, batch: Batch, past: tuple | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """(CE of the chain, CE of the answer, the state where the answer starts), each summed or listed over the rows."""
    rows = list(zip(prompts, batch.chain, batch.answer, strict=True))
    hidden, _ = read(model, [p + c + a for p, c, a in rows], past, cache=bool(past))
    targets = pad([([-100] * len(p) + c + a + [model.eos])[1:] for p, c, a in rows], -100, model.device)
    logits = model.get_output_embeddings()(hidden).float()
    losses = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").view_as(targets)
    starts = torch.tensor([len(p + c) for p, c, _ in rows]).to(model.device, non_blocking=True)
    in_answer = torch.arange(targets.shape[1], device=model.device) >= starts[:, None]
    return (losses * ~in_answer).sum(), (losses * in_answer).sum(), hidden[torch.arange(len(rows)), starts].float()


def loss(model: Any, paradigm: str, batch: Batch, thoughts: int) -> Tensor:
    chain_count, answer_count = sum(len(c) + 1 for c in batch.whole.chain), sum(map(len, batch.whole.answer))
    if paradigm == "coconut":
        chain, answer, _ = write(model, [[EOT]] * len(batch), batch, think(model, batch.question, thoughts))
    else:
        chain, answer, teacher = write(model, batch.question, batch)
    total = answer / answer_count + (chain / chain_count if any(batch.whole.chain) else 0)
    if paradigm in ("distill", "codi"):
        past = think(model, batch.question, thoughts) if paradigm == "codi" else None
        _, answer, student = write(model, [[]] * len(batch) if past else batch.question, batch.without_chain(), past)
        distance = (student - teacher.detach()).square().mean(-1) / teacher.detach().var(-1)
        total = total + answer / answer_count + distance.sum() / len(batch.whole)
    return total


@torch.no_grad()
def generate(model: Any, prompts: Tokens, limit: int) -> Tokens:
    """Greedy `generate` on one batch, padded on the left."""
    ids, mask = (pad(rows, 0, model.device, "left") for rows in (prompts, [[1] * len(row) for row in prompts]))
    written = model.generate(ids, attention_mask=mask, do_sample=False, max_new_tokens=limit, repetition_penalty=1.0,
                             eos_token_id=model.generation_config.eos_token_id, pad_token_id=0)  # fmt: skip
    eos = model.generation_config.eos_token_id
    return [row[: row.index(eos) + 1] if eos in row else row for row in written[:, ids.shape[1] :].tolist()]
