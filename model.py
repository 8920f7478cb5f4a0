"""One transformer that is GPT-2, GPT-Neo, Llama or Qwen2 by configuration, with one operation: `read`.

    question = model.read(tokens)                          # a State: hidden states and a cache
    teacher  = model.read(chain, answer, after=question)   # `question` is left as it was...
    thought  = model.read(question.last, after=question)   # ...so it can be branched, here with a vector

Rows may differ in length. Their tokens lie end to end in one [N, width] tensor, so linear layers see no padding; only
attention pads. Shapes: B rows, N tokens in this read, T the most in one row, S slots in the cache.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, cycle, islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nanocot.models import kernels as ops

Tokens = list[list[int]]  # token ids, a list for each row

# Markers are read and never written. They have a small table of their own, so a pretrained embedding stays as it is.
BOT, EOT, PAUSE = -1, -2, -3  # begin of thoughts, end of thoughts, and a stand-in for a thought
VECTOR = -4  # holds the place of a vector among tokens


@dataclass
class Config:
    vocab: int
    width: int
    layers: int
    heads: int
    kv_heads: int  # fewer than `heads` for grouped queries
    head_dim: int
    mlp_width: int
    context: int
    activation: str = "gelu"  # "gelu_new" is the tanh approximation; "silu" comes with a gate
    rms_norm: bool = False
    eps: float = 1e-5
    rope: dict | None = None  # None: learned positions
    windows: tuple[int | None, ...] = (None,)  # how far back each layer sees, repeated over the layers
    scaled_scores: bool = True
    fused_qkv: bool = False  # one matrix for queries, keys and values, and so one LoRA
    qkv_bias: bool = False
    bias: bool = False  # on the other matrices
    tied: bool = False
    embed_dropout: float = 0.0
    attention_dropout: float = 0.0
    residual_dropout: float = 0.0


@dataclass
class State:
    """What the model has read so far."""

    cache: list[list[Tensor]]  # each layer's keys and values, [B, kv_heads, S or more, head_dim]
    positions: np.ndarray  # [B, S] the position of the token in each slot, -1 for padding
    tokens: Tokens  # the latest read
    layers: list[Tensor]  # its hidden states after each layer, [N, width]; the last layer's are normalised
    previous: Tensor | None  # [B, width] the final hidden state just before that read
    passes: int  # sequential passes through the model so far

    def at(self, rows: np.ndarray, back: np.ndarray, layer: int = -1) -> Tensor:
        """Hidden states `back` tokens before the last token of `rows`. One before the read's first is `previous`."""
        hidden, lengths = self.layers[layer], np.array([len(row) for row in self.tokens])
        index, before = lengths.cumsum()[rows] - 1 - back, back == lengths[rows]
        if before.any():
            assert self.previous is not None and layer == -1, "this state does not hold that position"
            hidden, index = torch.cat([hidden, self.previous]), np.where(before, len(hidden) + rows, index)
        return hidden.index_select(0, ops.to_device(index, hidden.device))

    @cached_property
    def last(self) -> Tensor:
        """[B, width] each row's final hidden state: it predicts the next token, or becomes the next thought."""
        return self.at(np.arange(len(self.tokens)), np.zeros(len(self.tokens), int))

    def tail(self, count: int) -> Tensor:
        """[B, count, width] the final hidden states of each row's last `count` tokens."""
        rows, offsets = np.divmod(np.arange(len(self.tokens) * count), count)
        return self.at(rows, count - 1 - offsets).unflatten(0, (-1, count))

    def forget(self, count: int) -> "State":
        """Each row's last tokens become padding, so that the next read takes their positions and does not see them."""
        kept = self.positions <= self.positions.max(1, keepdims=True) - count
        return replace(self, positions=np.where(kept, self.positions, -1))


class Layout:
    """Where the tokens of one read lie: their positions, their padding, and what each may attend to."""

    def __init__(self, tokens: Tokens, after: State | None, config: Config, device: torch.device, dtype: torch.dtype):
        lengths = np.array([len(row) for row in tokens])[:, None]
        past = after.positions if after else np.empty((len(tokens), 0), np.int64)
        offsets = np.arange(lengths.max())
        real = offsets < lengths  # [B, T]
        # Padding asks from its row's last position. It then sees something, and the softmax has no empty row.
        asks = (past >= 0).sum(1, keepdims=True) + np.minimum(offsets, lengths - 1)
        if asks.max() >= config.context:
            raise ValueError(f"a sequence is longer than the model's context of {config.context} tokens")
        self.shape = real.shape
        self.slots = None if real.all() else ops.to_device(np.flatnonzero(real), device)
        # Padding costs attention its square. On a CPU, where a call is cheap, long first reads attend row by row.
        self.apart = lengths.ravel().tolist() if device.type == "cpu" and not after and len(offsets) >= 64 else None
        self.positions = ops.to_device(asks[real], device)  # [N]
        self.cached = np.concatenate([past, np.where(real, asks, -1)], axis=1)  # [B, S]

        keys = ops.to_device(self.cached, device)[:, None, None, :]
        queries = ops.to_device(asks.repeat(config.heads // config.kv_heads, axis=1), device)[:, None, :, None]
        self.masks = {}  # [B, 1, T * groups, S], one for each size of window
        for window in set(config.windows):
            oldest = (queries - window + 1).clamp(min=0) if window else 0
            self.masks[window] = torch.where((keys <= queries) & (keys >= oldest), 0.0, -math.inf).to(dtype)
        self.rotation: tuple[Tensor, Tensor] | None = None  # cosines and sines, [N, 1, head_dim]

    def pad(self, x: Tensor) -> Tensor:  # [N, ...] -> [B, T, ...]
        if self.slots is not None:
            x = x.new_zeros(math.prod(self.shape), *x.shape[1:]).index_copy_(0, self.slots, x)
        return x.unflatten(0, self.shape)

    def pack(self, x: Tensor) -> Tensor:  # [B, T, ...] -> [N, ...]
        return x.flatten(0, 1) if self.slots is None else x.flatten(0, 1).index_select(0, self.slots)


def rope_frequencies(head_dim: int, rope: dict) -> Tensor:
    frequencies = 1 / rope["rope_theta"] ** (torch.arange(0, head_dim, 2, device="cpu") / head_dim)
    if rope["rope_type"] == "llama3":  # slow waves are stretched by `factor`, fast ones kept, and those between blended
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        kept = ((turns - rope["low_freq_factor"]) / (rope["high_freq_factor"] - rope["low_freq_factor"])).clamp(0, 1)
        frequencies = kept * frequencies + (1 - kept) * frequencies / rope["factor"]
    return frequencies


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn each pair of dimensions (j, j + head_dim / 2) by its angle. The first half of `sin` is negated."""
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), sin).to(x.dtype)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return ops.linear(x, self.weight, self.bias)


def norm(config: Config) -> nn.Module:
    return (nn.RMSNorm if config.rms_norm else nn.LayerNorm)(config.width, config.eps)


class Block(nn.Module):
    def __init__(self, config: Config, window: int | None):
        super().__init__()
        self.config, self.window = config, window
        sizes = [heads * config.head_dim for heads in (config.heads, config.kv_heads, config.kv_heads)]
        self.attention_norm, self.mlp_norm = norm(config), norm(config)
        outputs = [sum(sizes)] if config.fused_qkv else sizes
        self.qkv = nn.ModuleList(Linear(config.width, size, config.qkv_bias) for size in outputs)
        self.out = Linear(sizes[0], config.width, config.bias)
        self.gate = Linear(config.width, config.mlp_width, config.bias) if config.activation == "silu" else None
        self.up = Linear(config.width, config.mlp_width, config.bias)
        self.down = Linear(config.mlp_width, config.width, config.bias)

    def forward(self, x: Tensor, layout: Layout, past: list[Tensor] | None) -> tuple[Tensor, list[Tensor]]:
        p = self.config.residual_dropout * self.training
        attended, cache = self.attend(self.attention_norm(x), layout, past)
        x = x + ops.dropout(attended, p)
        return x + ops.dropout(self.mlp(self.mlp_norm(x)), p), cache

    def mlp(self, x: Tensor) -> Tensor:
        if self.gate is not None:
            return self.down(F.silu(self.gate(x)) * self.up(x))
        return self.down(F.gelu(self.up(x), approximate="tanh" if self.config.activation == "gelu_new" else "none"))

    def attend(self, x: Tensor, layout: Layout, past: list[Tensor] | None) -> tuple[Tensor, list[Tensor]]:
        c, T, S = self.config, layout.shape[1], layout.cached.shape[1]
        qkv = [linear(x).view(len(x), -1, c.head_dim) for linear in self.qkv]
        q, k, v = qkv[0].chunk(3, dim=1) if c.fused_qkv else qkv  # [N, heads, head_dim]
        if layout.rotation:
            q, k = rotate(q, *layout.rotation), rotate(k, *layout.rotation)

        cache = [layout.pad(new).transpose(1, 2).contiguous() for new in (k, v)]  # [B, kv_heads, T, head_dim]
        if past and past[0].shape[2] >= S:  # decoding made room in a copy of its own
            past[0][:, :, S - T : S], past[1][:, :, S - T : S] = cache
            cache = past
        elif past:  # new tensors: the old cache can be branched again, and gradients flow through
            cache = [torch.cat(pair, dim=2) for pair in zip(past, cache, strict=True)]

        mask = layout.masks[self.window]
        if layout.apart:
            rows = zip(*(each[None].split(layout.apart, dim=1) for each in (q, k, v)), mask.split(1), strict=True)
            y = torch.cat([self.mix(q, k.transpose(1, 2), v.transpose(1, 2), mask)[0] for q, k, v, mask in rows])
        else:
            y = layout.pack(self.mix(layout.pad(q), cache[0][:, :, :S], cache[1][:, :, :S], mask))
        return self.out(y), cache

    def mix(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        """q [B, T, heads, head_dim] and k, v [B, kv_heads, S, head_dim] -> [B, T, heads * head_dim]."""
        c, T = self.config, q.shape[1]
        # Heads that share their keys become more queries of one head, so keys and values are never repeated.
        q = q.unflatten(2, (c.kv_heads, -1)).transpose(1, 2).flatten(2, 3)  # [B, kv_heads, T * groups, head_dim]
        scale, p = c.head_dim**-0.5 if c.scaled_scores else 1.0, c.attention_dropout * self.training
        y = ops.attention(q, k, v, mask[:, :, : q.shape[2], : k.shape[2]], scale, p)
        return y.unflatten(2, (T, -1)).transpose(1, 2).flatten(2)


class Transformer(nn.Module):
    sep: int  # the token that starts an answer, "####"
    eos: int  # the token that ends it
    frequencies: Tensor | None

    def __init__(self, config: Config):
        super().__init__()
        self.config, self.autocast = config, False
        self.embedding = nn.Embedding(config.vocab, config.width)
        self.markers = nn.Embedding(3, config.width)
        self.position = None if config.rope else nn.Embedding(config.context, config.width)
        frequencies = rope_frequencies(config.head_dim, config.rope) if config.rope else None
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.blocks = nn.ModuleList(Block(config, window) for window in islice(cycle(config.windows), config.layers))
        self.norm = norm(config)
        self.unembedding = None if config.tied else nn.Linear(config.width, config.vocab, bias=False)
        self.extra = nn.ModuleDict()  # what a paradigm trains besides, such as CODI's projection

    @property
    def head(self) -> Tensor:
        """[vocab, width] the output projection."""
        return (self.unembedding or self.embedding).weight

    def embed(self, tokens: Tokens, vectors: list[Tensor]) -> Tensor:
        """[N, width] in full precision, which the residual stream keeps. `vectors` are [B, any, width]."""
        ids = np.fromiter(chain.from_iterable(tokens), np.int64)
        on_device = ops.to_device(ids, self.head.device)
        x = self.embedding(on_device.clamp(min=0)).to(self.markers.weight.dtype)
        if ids.min() < 0:
            x = torch.where(on_device[:, None] < 0, self.markers((-1 - on_device).clamp(0, 2)), x)
        if vectors:
            places = ops.to_device(np.flatnonzero(ids == VECTOR), x.device)
            x = x.index_copy(0, places, torch.cat(vectors, dim=1).flatten(0, 1).to(x.dtype))
        return x

    def read(self, *pieces: Tokens | int | Tensor, after: State | None = None) -> State:
        """Read the pieces one after another, in one pass. A piece is a list of tokens for each row, one token for all
        rows, or vectors, [B, width] or [B, T, width], that are read in place of embeddings."""
        B = len(after.tokens if after else next(piece for piece in pieces if not isinstance(piece, int)))
        tokens: Tokens = [[] for _ in range(B)]
        vectors = []
        for piece in pieces:
            if isinstance(piece, Tensor):
                vectors.append(piece.reshape(B, -1, self.config.width))
                piece = [[VECTOR] * vectors[-1].shape[1]] * B
            for row, more in zip(tokens, [[piece]] * B if isinstance(piece, int) else piece, strict=True):
                row += more

        x = self.embed(tokens, vectors)
        layout = Layout(tokens, after, self.config, x.device, torch.bfloat16 if self.autocast else x.dtype)
        if self.position is not None:
            x = x + self.position(layout.positions)
        if self.frequencies is not None:
            angles = layout.positions[:, None, None] * self.frequencies
            layout.rotation = angles.cos().tile(2), torch.cat([-angles.sin(), angles.sin()], dim=-1)
        x = ops.dropout(x, self.config.embed_dropout * self.training)

        layers, caches = [], []
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.autocast):
            for i, block in enumerate(self.blocks):
                x, cache = block(x, layout, after.cache[i] if after else None)
                layers.append(x)
                caches.append(cache)
        layers[-1] = self.norm(x)
        previous, passes = (after.last, after.passes) if after else (None, 0)
        return State(caches, layout.cached, tokens, layers, previous, passes + 1)

    def logits(self, hidden: Tensor) -> Tensor:
        return ops.linear(hidden.to(self.head.dtype), self.head)

    @torch.no_grad()
    def generate(self, state: State, limit: int) -> Tokens:
        """Continue each row greedily, up to and including `eos`, or for `limit` tokens, or to the context's end."""
        outputs: Tokens = [[] for _ in state.tokens]
        limits = np.minimum(limit, self.config.context + 1 - (state.positions >= 0).sum(1))
        rows = live = np.arange(len(outputs))  # the output of each row of `state`, and those of its rows that write on
        while True:
            chosen = self.logits(state.at(live, np.zeros_like(live))).max(-1).indices.tolist()
            for i, token in zip(rows[live], chosen, strict=True):
                outputs[i].append(token)
            going = np.array([outputs[i][-1] != self.eos and len(outputs[i]) < limits[i] for i in rows])
            if not going.any():
                return outputs
            if going.mean() < 0.8 or state.cache[0][0].shape[2] == state.positions.shape[1]:
                state, rows, going = make_room(state, np.flatnonzero(going)), rows[going], going[going]
            live = np.flatnonzero(going)
            state = self.read([outputs[i][-1:] if go else [] for i, go in zip(rows, going, strict=True)], after=state)


def make_room(state: State, rows: np.ndarray, room: int = 32) -> State:
    """A copy of some rows' cache with spare slots, so that decoding does not copy it again for every token."""
    S, index = state.positions.shape[1], ops.to_device(rows, state.last.device)
    cache = [[F.pad(old[:, :, :S].index_select(0, index), (0, 0, 0, room)) for old in pair] for pair in state.cache]
    tokens, layers = [[PAUSE]] * len(rows), [state.last[index]]
    return replace(state, cache=cache, positions=state.positions[rows], tokens=tokens, layers=layers)
