"""One transformer that is GPT-2, GPT-Neo, Llama or Qwen2 by configuration, with one operation: `read`.

    question = model.read(tokens)                          # a State: hidden states and a cache
    teacher  = model.read(chain, answer, after=question)   # `question` is left as it was...
    thought  = model.read(question.last, after=question)   # ...so it can be branched, here with a vector

The first half of this file is the transformer. The second is its bookkeeping: what a read returns, and how rows of
different lengths share one tensor. Their tokens lie end to end, so linear layers see no padding; only attention pads.

Shapes: B rows, N tokens in this read, T the most in one row, S slots in the cache.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

Tokens = list[list[int]]  # token ids, a list for each row
Piece = Tokens | int | Tensor  # a list of tokens for each row, one token for all rows, or vectors
Cache = list[Tensor]  # one layer's keys and values, each [B, kv_heads, S or more, head_dim]

# Markers are read and never written. They have a small table of their own, so a pretrained embedding stays as it is.
BOT = -1  # begin of thoughts
EOT = -2  # end of thoughts
PAUSE = -3  # a learned stand-in for a thought
VECTOR = -4  # not a marker: it holds the place of a vector among tokens


@dataclass(frozen=True)
class Kernels:
    """The three operations that take the time. Training hands the model faster ones, which mean the same."""

    linear: Callable[..., Tensor] = F.linear
    dropout: Callable[..., Tensor] = F.dropout
    attention: Callable[..., Tensor] = F.scaled_dot_product_attention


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
    tied: bool = False  # the embedding is the head too
    embed_dropout: float = 0.0
    attention_dropout: float = 0.0
    residual_dropout: float = 0.0
    kernels: Kernels = Kernels()


# ---------------------------------------------------------------------------------------------------- the transformer


class Transformer(nn.Module):
    sep: int  # the token that starts an answer, "####"
    eos: int  # the token that ends it
    frequencies: Tensor | None

    def __init__(self, config: Config):
        super().__init__()
        self.config = config
        self.autocast = False  # whether the blocks multiply in bfloat16
        self.embedding = nn.Embedding(config.vocab, config.width)
        self.markers = nn.Embedding(3, config.width)
        self.position = None if config.rope else nn.Embedding(config.context, config.width)
        self.register_buffer("frequencies", rope_frequencies(config), persistent=False)
        windows = itertools.cycle(config.windows)
        self.blocks = nn.ModuleList(Block(config, next(windows)) for _ in range(config.layers))
        self.norm = make_norm(config)
        self.unembedding = None if config.tied else nn.Linear(config.width, config.vocab, bias=False)
        self.extra = nn.ModuleDict()  # what a method trains besides, such as CODI's projection

    def read(self, *pieces: Piece, after: State | None = None) -> State:
        """Read the pieces one after another, in one pass, as the continuation of `after`.

        Vectors, [B, width] or [B, T, width], are read in place of embeddings: that is how a thought comes in.
        """
        tokens, vectors = join_pieces(pieces, after)
        x = self.embed(tokens, vectors)  # [N, width]

        precision = torch.bfloat16 if self.autocast else x.dtype
        layout = Layout(tokens, after, self.config, x.device, precision)
        if self.position is not None:
            x = x + self.position(layout.positions)
        if self.frequencies is not None:
            layout.rotation = rotation_at(layout.positions, self.frequencies)
        x = self.config.kernels.dropout(x, self.config.embed_dropout, self.training)

        layers = []
        caches = []
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.autocast):
            for i, block in enumerate(self.blocks):
                past = after.cache[i] if after else None
                x, cache = block(x, layout, past)
                layers.append(x)
                caches.append(cache)
        layers[-1] = self.norm(x)

        previous = after.last if after else None
        passes = after.passes + 1 if after else 1
        return State(caches, layout.slot_positions, tokens, layers, previous, passes)

    def embed(self, tokens: Tokens, vectors: list[Tensor]) -> Tensor:
        """[N, width] in full precision, which the residual stream keeps. `vectors` are [B, any, width]."""
        flat = np.fromiter(itertools.chain.from_iterable(tokens), np.int64)
        ids = self.on_device(flat)
        x = self.embedding(ids.clamp(min=0)).to(self.markers.weight.dtype)
        if flat.min() < 0:
            marker_ids = (-1 - ids).clamp(0, 2)
            x = torch.where(ids[:, None] < 0, self.markers(marker_ids), x)
        if vectors:
            places = self.on_device(np.flatnonzero(flat == VECTOR))
            in_order = torch.cat(vectors, dim=1).flatten(0, 1)
            x = x.index_copy(0, places, in_order.to(x.dtype))
        return x

    @property
    def head(self) -> Tensor:
        """[vocab, width] the output projection."""
        return (self.unembedding or self.embedding).weight

    def logits(self, hidden: Tensor) -> Tensor:
        return self.config.kernels.linear(hidden.to(self.head.dtype), self.head)

    def on_device(self, ids: list[int] | np.ndarray) -> Tensor:
        """Token ids or indices as a tensor, where the model is."""
        return to_device(np.asarray(ids, np.int64), self.head.device)

    @torch.no_grad()
    def generate(self, state: State, limit: int) -> Tokens:
        """Continue each row greedily, up to and including `eos`, or for `limit` tokens, or to the context's end."""
        outputs: Tokens = [[] for _ in state.tokens]
        limits = np.minimum(limit, self.config.context + 1 - state.lengths)
        owners = np.arange(len(outputs))  # the output that each row of `state` writes
        writing = np.ones(len(outputs), bool)  # the rows of `state` that have not finished
        while True:
            rows = np.flatnonzero(writing)
            hidden = state.at(rows, back=np.zeros_like(rows))
            chosen = self.logits(hidden).max(-1).indices.tolist()
            for row, token in zip(rows, chosen, strict=True):
                owner = owners[row]
                outputs[owner].append(token)
                writing[row] = token != self.eos and len(outputs[owner]) < limits[owner]
            if not writing.any():
                return outputs

            if state.is_full or writing.mean() < 0.8:  # leave the finished rows behind
                state = state.with_room(np.flatnonzero(writing))
                owners = owners[writing]
                writing = writing[writing]
            latest = [outputs[owner][-1:] if goes_on else [] for owner, goes_on in zip(owners, writing, strict=True)]
            state = self.read(latest, after=state)


class Block(nn.Module):
    def __init__(self, config: Config, window: int | None):
        super().__init__()
        self.config = config
        self.window = window
        self.attention_norm = make_norm(config)
        self.mlp_norm = make_norm(config)

        query_width = config.heads * config.head_dim
        key_width = config.kv_heads * config.head_dim
        widths = [query_width, key_width, key_width]
        if config.fused_qkv:
            widths = [sum(widths)]
        self.qkv = nn.ModuleList(Linear(config.width, width, config.qkv_bias, config.kernels) for width in widths)
        self.out = Linear(query_width, config.width, config.bias, config.kernels)

        gated = config.activation == "silu"
        self.gate = Linear(config.width, config.mlp_width, config.bias, config.kernels) if gated else None
        self.up = Linear(config.width, config.mlp_width, config.bias, config.kernels)
        self.down = Linear(config.mlp_width, config.width, config.bias, config.kernels)

    def forward(self, x: Tensor, layout: Layout, past: Cache | None) -> tuple[Tensor, Cache]:
        attended, cache = self.attend(self.attention_norm(x), layout, past)
        x = x + self.drop(attended)
        x = x + self.drop(self.mlp(self.mlp_norm(x)))
        return x, cache

    def attend(self, x: Tensor, layout: Layout, past: Cache | None) -> tuple[Tensor, Cache]:
        projected = [linear(x).view(len(x), -1, self.config.head_dim) for linear in self.qkv]
        q, k, v = projected[0].chunk(3, dim=1) if self.config.fused_qkv else projected  # [N, heads, head_dim]
        if layout.rotation:
            q = rotate(q, *layout.rotation)
            k = rotate(k, *layout.rotation)

        cache = layout.extend_cache(past, k, v)
        if layout.row_by_row:
            mixed = layout.mix_each_row(self.mix, q, k, v, self.window)
        else:
            mixed = layout.mix_padded(self.mix, q, cache, self.window)
        return self.out(mixed), cache

    def mix(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        """softmax(scale * q k^T + mask) v, for q [B, T, heads, head_dim] and k, v [B, kv_heads, S, head_dim]."""
        config = self.config
        T = q.shape[1]
        scale = config.head_dim**-0.5 if config.scaled_scores else 1.0
        dropout = config.attention_dropout if self.training else 0.0
        # Heads that share their keys become more queries of one head, so keys and values are never repeated.
        q = q.unflatten(2, (config.kv_heads, -1))  # [B, T, kv_heads, groups, head_dim]
        q = q.transpose(1, 2).flatten(2, 3)  # [B, kv_heads, T * groups, head_dim]
        mask = mask[:, :, : q.shape[2], : k.shape[2]]
        y = config.kernels.attention(q, k, v, mask, dropout, scale=scale)
        return y.unflatten(2, (T, -1)).transpose(1, 2).flatten(2)  # [B, T, heads * head_dim]

    def mlp(self, x: Tensor) -> Tensor:
        if self.gate is not None:
            return self.down(F.silu(self.gate(x)) * self.up(x))
        approximation = "tanh" if self.config.activation == "gelu_new" else "none"
        return self.down(F.gelu(self.up(x), approximate=approximation))

    def drop(self, x: Tensor) -> Tensor:
        return self.config.kernels.dropout(x, self.config.residual_dropout, self.training)


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, bias: bool = True, kernels: Kernels = Config.kernels):
        super().__init__(inputs, outputs, bias)
        self.kernels = kernels

    def forward(self, x: Tensor) -> Tensor:
        return self.kernels.linear(x, self.weight, self.bias)


def make_norm(config: Config) -> nn.Module:
    kind = nn.RMSNorm if config.rms_norm else nn.LayerNorm
    return kind(config.width, config.eps)


def rope_frequencies(config: Config) -> Tensor | None:
    """Rotary positions (Su et al., 2021): how fast each pair of a head's dimensions turns from token to token."""
    rope = config.rope
    if not rope:
        return None
    exponents = torch.arange(0, config.head_dim, 2, device="cpu") / config.head_dim
    frequencies = 1 / rope["rope_theta"] ** exponents
    if rope["rope_type"] == "llama3":  # slow waves are stretched by `factor`, fast ones kept, and those between blended
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        slow = rope["low_freq_factor"]
        fast = rope["high_freq_factor"]
        kept = ((turns - slow) / (fast - slow)).clamp(0, 1)
        frequencies = kept * frequencies + (1 - kept) * frequencies / rope["factor"]
    return frequencies


def rotation_at(positions: Tensor, frequencies: Tensor) -> tuple[Tensor, Tensor]:
    """Cosines and sines, [N, 1, head_dim]. The first half of the sines is negated, as `rotate` needs it."""
    angles = positions[:, None, None] * frequencies
    cos = angles.cos().tile(2)
    sin = torch.cat([-angles.sin(), angles.sin()], dim=-1)
    return cos, sin


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn each pair of dimensions (j, j + head_dim / 2) by its angle."""
    partners = x.roll(x.shape[-1] // 2, -1)
    return torch.addcmul(x * cos, partners, sin).to(x.dtype)


# ------------------------------------------------------------------------------------------------ what a read returns


@dataclass
class State:
    """What the model has read so far."""

    cache: list[Cache]  # for each layer
    positions: np.ndarray  # [B, S] the position of the token in each slot of the cache, -1 for padding
    tokens: Tokens  # the latest read
    layers: list[Tensor]  # its hidden states after each layer, [N, width]; the last layer's are normalised
    previous: Tensor | None  # [B, width] the final hidden state just before that read
    passes: int  # sequential passes through the model so far

    @cached_property
    def last(self) -> Tensor:
        """[B, width] each row's final hidden state: it predicts the next token, or becomes the next thought."""
        rows = np.arange(len(self.tokens))
        return self.at(rows, back=np.zeros_like(rows))

    def tail(self, count: int) -> Tensor:
        """[B, count, width] the final hidden states of each row's last `count` tokens."""
        rows, offsets = np.divmod(np.arange(len(self.tokens) * count), count)
        return self.at(rows, back=count - 1 - offsets).unflatten(0, (-1, count))

    def at(self, rows: np.ndarray, back: np.ndarray, layer: int = -1) -> Tensor:
        """[len(rows), width] for each of `rows`, the hidden state `back` tokens before that row's last.

        It may go back one token past the start of this read: a chain's first token is predicted by the read before.
        """
        hidden = self.layers[layer]
        lengths = np.array([len(row) for row in self.tokens])
        last_tokens = lengths.cumsum() - 1
        index = last_tokens[rows] - back
        before_the_read = back == lengths[rows]
        if before_the_read.any():
            assert self.previous is not None and layer == -1, "this state does not hold that position"
            index = np.where(before_the_read, len(hidden) + rows, index)
            hidden = torch.cat([hidden, self.previous])
        return hidden.index_select(0, to_device(index, hidden.device))

    def forget(self, count: int) -> State:
        """Each row's last tokens become padding, so that the next read takes their positions and does not see them."""
        newest = self.positions.max(1, keepdims=True)
        kept = self.positions <= newest - count
        return replace(self, positions=np.where(kept, self.positions, -1))

    @property
    def lengths(self) -> np.ndarray:
        """[B] how many tokens each row has read."""
        return (self.positions >= 0).sum(1)

    @property
    def is_full(self) -> bool:
        """Whether the cache has no spare slot."""
        keys = self.cache[0][0]
        return keys.shape[2] == self.positions.shape[1]

    def with_room(self, rows: np.ndarray, room: int = 32) -> State:
        """A copy of some rows with spare slots, so that decoding does not copy the cache again for every token."""
        S = self.positions.shape[1]
        index = to_device(rows, self.last.device)

        def copy(old: Tensor) -> Tensor:
            return F.pad(old[:, :, :S].index_select(0, index), (0, 0, 0, room))

        cache = [[copy(keys), copy(values)] for keys, values in self.cache]
        one_token_each = [[VECTOR]] * len(rows)
        return State(cache, self.positions[rows], one_token_each, [self.last[index]], None, self.passes)


# ------------------------------------------------------------------------------------- packing, masks and the cache


def join_pieces(pieces: tuple[Piece, ...], after: State | None) -> tuple[Tokens, list[Tensor]]:
    """Each row's tokens, with VECTOR wherever a vector stands, and those vectors as [B, any, width]."""
    if after:
        B = len(after.tokens)
    else:
        B = next(len(piece) for piece in pieces if not isinstance(piece, int))

    tokens: Tokens = [[] for _ in range(B)]
    vectors = []
    for piece in pieces:
        if isinstance(piece, Tensor):
            vectors.append(piece.reshape(B, -1, piece.shape[-1]))
            additions = [[VECTOR] * vectors[-1].shape[1]] * B
        elif isinstance(piece, int):
            additions = [[piece]] * B
        else:
            additions = piece
        for row, addition in zip(tokens, additions, strict=True):
            row += addition
    return tokens, vectors


class Layout:
    """Where the tokens of one read lie: their positions, their padding, and what each may attend to."""

    def __init__(self, tokens: Tokens, after: State | None, config: Config, device: torch.device, dtype: torch.dtype):
        self.lengths = [len(row) for row in tokens]
        self.shape = (len(tokens), max(self.lengths))  # B, T
        lengths = np.array(self.lengths)[:, None]
        offsets = np.arange(self.shape[1])
        real = offsets < lengths  # [B, T]
        self.real_slots = None if real.all() else to_device(np.flatnonzero(real), device)

        past = after.positions if after else np.empty((len(tokens), 0), np.int64)
        already_read = (past >= 0).sum(1, keepdims=True)
        # Padding takes its row's last position. It then sees something, and the softmax has no empty row.
        positions = already_read + np.minimum(offsets, lengths - 1)  # [B, T]
        if positions.max() >= config.context:
            raise ValueError(f"a sequence is longer than the model's context of {config.context} tokens")
        self.positions = to_device(positions[real], device)  # [N]
        self.slot_positions = np.concatenate([past, np.where(real, positions, -1)], axis=1)  # [B, S]
        self.rotation: tuple[Tensor, Tensor] | None = None

        groups = config.heads // config.kv_heads
        keys = to_device(self.slot_positions, device)[:, None, None, :]
        queries = to_device(positions.repeat(groups, axis=1), device)[:, None, :, None]
        self.masks = {}  # [B, 1, T * groups, S], one for each size of window
        for window in set(config.windows):
            oldest = (queries - window + 1).clamp(min=0) if window else 0
            visible = (keys <= queries) & (keys >= oldest)
            self.masks[window] = torch.where(visible, 0.0, -math.inf).to(dtype)

        # Padding costs attention its square. On a CPU, where a call is cheap, long first reads attend row by row.
        self.row_by_row = device.type == "cpu" and not after and self.shape[1] >= 64

    def pad(self, x: Tensor) -> Tensor:
        """[N, ...] -> [B, T, ...]"""
        if self.real_slots is not None:
            padded = x.new_zeros(math.prod(self.shape), *x.shape[1:])
            x = padded.index_copy_(0, self.real_slots, x)
        return x.unflatten(0, self.shape)

    def pack(self, x: Tensor) -> Tensor:
        """[B, T, ...] -> [N, ...]"""
        x = x.flatten(0, 1)
        return x if self.real_slots is None else x.index_select(0, self.real_slots)

    def extend_cache(self, past: Cache | None, k: Tensor, v: Tensor) -> Cache:
        """The old keys and values, followed by this read's."""
        new = [self.pad(each).transpose(1, 2).contiguous() for each in (k, v)]  # [B, kv_heads, T, head_dim]
        if past is None:
            return new
        T = self.shape[1]
        S = self.slot_positions.shape[1]
        if past[0].shape[2] < S:  # new tensors: the old cache can be branched again, and gradients flow through
            return [torch.cat(pair, dim=2) for pair in zip(past, new, strict=True)]
        for old, addition in zip(past, new, strict=True):  # decoding made room, in a copy of its own
            old[:, :, S - T : S] = addition
        return past

    def mix_padded(self, mix: Callable, q: Tensor, cache: Cache, window: int | None) -> Tensor:
        """Attention for all rows in one call."""
        S = self.slot_positions.shape[1]
        keys, values = cache
        mixed = mix(self.pad(q), keys[:, :, :S], values[:, :, :S], self.masks[window])
        return self.pack(mixed)

    def mix_each_row(self, mix: Callable, q: Tensor, k: Tensor, v: Tensor, window: int | None) -> Tensor:
        """The same for a first read, with a call for each row and no padding."""
        by_row = [each[None].split(self.lengths, dim=1) for each in (q, k, v)]
        masks = self.masks[window].split(1)
        mixed = []
        for queries, keys, values, mask in zip(*by_row, masks, strict=True):
            mixed.append(mix(queries, keys.transpose(1, 2), values.transpose(1, 2), mask)[0])
        return torch.cat(mixed)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Indices are worked out on the host and sent on their way, so that the host never waits for a GPU."""
    if device.type == "cuda":
        return torch.from_numpy(array).pin_memory().to(device, non_blocking=True)
    return torch.from_numpy(array).to(device)
