"""One transformer that is GPT-2, GPT-Neo, Llama, Qwen2 or Qwen3 by configuration, with one operation: `read`.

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
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

Tokens = list[list[int]]  # token ids, a list for each row
Piece = Tokens | int | Tensor  # a list of tokens for each row, one token for all rows, or vectors
Cache = list[Tensor]  # one layer's keys and values, each [B, kv_heads, S, head_dim]
Sampler = Callable[[Tensor, np.ndarray], Tensor]  # from logits, and the rows that they belong to, a token for each

# Markers are read and never written. They have a small table of their own, so a pretrained embedding stays as it is.
BOT = -1  # begin of thoughts
EOT = -2  # end of thoughts
PAUSE = -3  # a learned stand-in for a thought
VECTOR = -4  # not a marker: it holds the place of a vector among tokens

LONG_READ = 64  # tokens in a row


class Questions(list[list[int]]):
    """Tokens that the model is never asked to predict. So in the last layer it works on each row's last one alone,
    and the others' final hidden states are NaN. To have them all, read `list(questions)`."""


@dataclass(frozen=True)
class Kernels:
    """The operations that take the time. Training hands the model faster ones, which mean the same."""

    linear: Callable[..., Tensor] = F.linear
    dropout: Callable[..., Tensor] = F.dropout
    attention: Callable[..., Tensor] = partial(F.scaled_dot_product_attention, enable_gqa=True)
    append: Callable[..., Tensor] = lambda old, new: torch.cat([old, new], dim=2)
    lora: Callable[..., Tensor] | None = None  # None: the formula in lora.py
    sharing: Callable[..., AbstractContextManager] = nullcontext  # lends them a dict that lasts from read to read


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
    qk_norm: bool = False  # an RMS norm on each head's query and key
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
        kernels = self.config.kernels
        tokens, vectors = join_pieces(pieces, after)
        x = self.embed(tokens, vectors)  # [N, width]

        lengths = np.array([len(row) for row in tokens])
        slots = extended_slots(after, lengths, self.config.context)
        precision = torch.bfloat16 if self.autocast else x.dtype
        layout = Layout(lengths, slots, self.config, x.device, precision)
        last_layout = layout.without_question(pieces[0]) if isinstance(pieces[0], Questions) else layout
        if self.position is not None:
            x = x + self.position(layout.positions)
        if self.frequencies is not None:
            layout.rotation = rotation_at(layout.positions, self.frequencies, precision)
        x = kernels.dropout(x, self.config.embed_dropout, self.training)

        layers = []
        caches = []
        shared = after.shared if after else {}
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.autocast), kernels.sharing(shared):
            for i, block in enumerate(self.blocks):
                past = after.cache[i] if after else None
                wanted = last_layout if i == self.config.layers - 1 else layout
                x, cache = block(x, layout, wanted, past)
                layers.append(x)
                caches.append(cache)
        layers[-1] = last_layout.put_back(self.norm(x))

        previous = after.last if after else None
        passes = after.passes + 1 if after else 1
        return State(caches, slots, tokens, layers, previous, passes, shared)

    def embed(self, tokens: Tokens, vectors: list[Tensor]) -> Tensor:
        """[N, width] in full precision, which the residual stream keeps. `vectors` are [B, any, width]."""
        precision = self.markers.weight.dtype
        flat = np.fromiter(itertools.chain.from_iterable(tokens), np.int64)
        if vectors:
            in_order = torch.cat(vectors, dim=1).flatten(0, 1).to(precision)
            if len(in_order) == len(flat):
                return in_order

        ids = self.on_device(flat)
        x = self.embedding(ids.clamp(min=0)).to(precision)
        if flat.min() < 0:
            marker_ids = (-1 - ids).clamp(0, 2)
            x = torch.where(ids[:, None] < 0, self.markers(marker_ids), x)
        if vectors:
            places = self.on_device(np.flatnonzero(flat == VECTOR))
            x = x.index_copy(0, places, in_order)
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
    def generate(self, state: State, limit: int | np.ndarray, sampler: Sampler | None = None) -> Tokens:
        """Continue each row, up to and including `eos`, or for `limit` tokens, or to the context's end.

        Without a sampler it is greedy: each token is the likeliest one.
        """
        outputs: Tokens = [[] for _ in state.tokens]
        limits = np.minimum(limit, self.config.context + 1 - state.lengths)
        owners = np.arange(len(outputs))  # the output that each row of `state` writes
        writing = np.ones(len(outputs), bool)  # the rows of `state` that have not finished
        while True:
            rows = np.flatnonzero(writing)
            hidden = state.at(rows, back=np.zeros_like(rows))
            logits = self.logits(hidden)
            chosen = sampler(logits, owners[rows]) if sampler else logits.max(-1).indices
            for row, token in zip(rows, chosen.tolist(), strict=True):
                owner = owners[row]
                outputs[owner].append(token)
                writing[row] = token != self.eos and len(outputs[owner]) < limits[owner]
            if not writing.any():
                return outputs

            if writing.mean() < 0.8:  # leave the finished rows behind
                state = state.of_rows(np.flatnonzero(writing))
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
        if config.qk_norm:
            self.query_norm = HeadNorm(config.head_dim, config.eps)
            self.key_norm = HeadNorm(config.head_dim, config.eps)

        gated = config.activation == "silu"
        self.gate = Linear(config.width, config.mlp_width, config.bias, config.kernels) if gated else None
        self.up = Linear(config.width, config.mlp_width, config.bias, config.kernels)
        self.down = Linear(config.mlp_width, config.width, config.bias, config.kernels)
        self.activation = make_activation(config)

    def forward(self, x: Tensor, layout: Layout, wanted: Layout, past: Cache | None) -> tuple[Tensor, Cache]:
        """Every token of `layout` adds its key and value to the cache. Those of `wanted` go on through the block."""
        q, k, v = self.project(self.attention_norm(x).to(layout.precision), layout)
        cache = layout.extend_cache(past, k, v)
        x = wanted.select(x)
        q = wanted.select(q)

        if layout.row_by_row:
            mixed = wanted.mix_each_row(self.mix, q, k, v, self.window)
        else:
            keys, values = cache
            mixed = wanted.pack(self.mix(wanted.pad(q), keys, values, wanted.masks[self.window]))
        x = x + self.drop(self.out(mixed))
        x = x + self.drop(self.mlp(self.mlp_norm(x).to(layout.precision)))
        return x, cache

    def project(self, x: Tensor, layout: Layout) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each [N, heads or kv_heads, 1, head_dim]: every token as a row of its own."""
        projected = [linear(x).view(x.shape[0], -1, 1, self.config.head_dim) for linear in self.qkv]
        q, k, v = projected[0].chunk(3, dim=1) if self.config.fused_qkv else projected
        if self.config.qk_norm:
            q = self.query_norm(q)
            k = self.key_norm(k)
        if layout.rotation:
            q = rotate(q, *layout.rotation)
            k = rotate(k, *layout.rotation)
        return q, k, v

    def mix(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        """softmax(scale * q k^T + mask) v, for q [B, heads, T, head_dim] and k, v [B, kv_heads, S, head_dim]."""
        config = self.config
        scale = config.head_dim**-0.5 if config.scaled_scores else 1.0
        dropout = config.attention_dropout if self.training else 0.0
        return config.kernels.attention(q, k, v, mask, dropout, scale=scale)

    def mlp(self, x: Tensor) -> Tensor:
        if self.gate is not None:
            return self.down(self.activation(self.gate(x)) * self.up(x))
        return self.down(self.activation(self.up(x)))

    def drop(self, x: Tensor) -> Tensor:
        return self.config.kernels.dropout(x, self.config.residual_dropout, self.training)


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, bias: bool = True, kernels: Kernels = Config.kernels):
        super().__init__(inputs, outputs, bias)
        self.kernels = kernels

    def forward(self, x: Tensor) -> Tensor:
        return self.kernels.linear(x, self.weight, self.bias)


class HeadNorm(nn.RMSNorm):
    """It works in full precision like the other norms, and gives attention the precision that came in."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.to(self.weight.dtype)).to(x.dtype)


def make_norm(config: Config) -> nn.Module:
    kind = nn.RMSNorm if config.rms_norm else nn.LayerNorm
    return kind(config.width, config.eps)


def make_activation(config: Config) -> nn.Module:
    if config.activation == "silu":
        return nn.SiLU()
    return nn.GELU(approximate="tanh" if config.activation == "gelu_new" else "none")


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


def rotation_at(positions: Tensor, frequencies: Tensor, precision: torch.dtype) -> tuple[Tensor, Tensor]:
    """Cosines and sines, [N, 1, 1, head_dim]. The first half of the sines is negated, as `rotate` needs it."""
    angles = positions[:, None, None, None] * frequencies
    cos = angles.cos().tile(2)
    sin = torch.cat([-angles.sin(), angles.sin()], dim=-1)
    return cos.to(precision), sin.to(precision)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn each pair of dimensions (j, j + head_dim / 2) by its angle."""
    partners = x.roll(x.shape[-1] // 2, -1)
    return torch.addcmul(x * cos, partners, sin)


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
    shared: dict  # the kernels' own

    @cached_property
    def last(self) -> Tensor:
        """[B, width] each row's final hidden state: it predicts the next token, or becomes the next thought."""
        if all(len(row) == 1 for row in self.tokens):
            return self.layers[-1]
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

    def of_rows(self, rows: np.ndarray) -> State:
        """A copy of some rows, to read on from."""
        index = to_device(rows, self.last.device)
        cache = [[each.index_select(0, index) for each in keys_and_values] for keys_and_values in self.cache]
        one_token_each = [[VECTOR]] * len(rows)
        return State(cache, self.positions[rows], one_token_each, [self.last[index]], None, self.passes, self.shared)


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


def extended_slots(after: State | None, lengths: np.ndarray, context: int) -> np.ndarray:
    """[B, S] the position of the token in each slot of the cache, -1 for padding, once so many more are read."""
    past = after.positions if after else np.empty((len(lengths), 0), np.int64)
    already_read = (past >= 0).sum(1, keepdims=True)
    offsets = np.arange(lengths.max())
    new = np.where(offsets < lengths[:, None], already_read + offsets, -1)  # [B, T]
    if new.max() >= context:
        raise ValueError(f"a sequence is longer than the model's context of {context} tokens")
    return np.concatenate([past, new], axis=1)


class Layout:
    """Where each row's latest `lengths` tokens lie: their positions, their padding, and what each may attend to."""

    def __init__(
        self, lengths: np.ndarray, slots: np.ndarray, config: Config, device: torch.device, precision: torch.dtype
    ):
        self.lengths = lengths
        self.slots = slots
        self.config = config
        self.device = device
        self.precision = precision
        self.rotation: tuple[Tensor, Tensor] | None = None
        self.among: Tensor | None = None  # which of the read's tokens these are, if not all
        self.tokens_read = int(lengths.sum())

        B, S = slots.shape
        T = int(lengths.max())
        self.shape = (B, T)
        real = np.arange(T) < lengths[:, None]  # [B, T]
        self.real_slots = None if real.all() else to_device(np.flatnonzero(real), device)

        newest = slots.max(1, keepdims=True)
        first = newest + 1 - lengths[:, None]
        # Padding takes its row's last position. It then sees something, and the softmax has no empty row.
        positions = np.minimum(first + np.arange(T), newest)  # [B, T]
        self.positions = to_device(positions[real], device)  # [N]

        widened = np.concatenate([slots, np.full((B, -S % 16), -1)], axis=1)  # or a GPU would copy each mask to do so
        keys = to_device(widened[:, None, None, :], device)
        queries = to_device(positions[:, None, :, None], device)
        self.masks = {}  # [B, 1, T, S], one for each size of window
        for window in set(config.windows):
            oldest = (queries - window + 1).clamp(min=0) if window else 0
            visible = (keys <= queries) & (keys >= oldest)
            self.masks[window] = torch.where(visible, 0.0, -math.inf).to(precision)[..., :S]

        # Padding costs attention its square. On a CPU, where a call is cheap, long first reads attend row by row.
        is_first_read = S == T
        self.row_by_row = device.type == "cpu" and is_first_read and T >= LONG_READ

    def without_question(self, questions: Questions) -> Layout:
        """The same rows from their question's last token on."""
        skipped = np.array([max(len(row) - 1, 0) for row in questions])
        rest = Layout(self.lengths - skipped, self.slots, self.config, self.device, self.precision)
        skipped_so_far = skipped.cumsum().repeat(rest.lengths)
        rest.among = to_device(np.arange(len(skipped_so_far)) + skipped_so_far, self.device)
        rest.tokens_read = self.tokens_read
        return rest

    def select(self, x: Tensor) -> Tensor:
        """These tokens, out of all that the read has."""
        return x if self.among is None else x.index_select(0, self.among)

    def put_back(self, x: Tensor) -> Tensor:
        """The reverse, with NaN for the other tokens."""
        if self.among is None:
            return x
        return x.new_full((self.tokens_read, x.shape[1]), math.nan).index_copy_(0, self.among, x)

    def pad(self, x: Tensor) -> Tensor:
        """[N, heads, 1, head_dim] -> [B, heads, T, head_dim]"""
        B, T = self.shape
        if self.real_slots is not None:
            x = x.new_zeros(B * T, *x.shape[1:]).index_copy_(0, self.real_slots, x)
        return x if T == 1 else x.view(B, T, -1, self.config.head_dim).transpose(1, 2)

    def pack(self, x: Tensor) -> Tensor:
        """[B, heads, T, head_dim] -> [N, heads * head_dim]"""
        B, T = self.shape
        by_token = x if T == 1 else x.transpose(1, 2)
        x = by_token.reshape(B * T, -1)
        return x if self.real_slots is None else x.index_select(0, self.real_slots)

    def extend_cache(self, past: Cache | None, k: Tensor, v: Tensor) -> Cache:
        """The old keys and values, followed by this read's. The old cache stays as it is, and can be branched again."""
        new = [self.pad(k), self.pad(v)]
        if past is None:
            return [each.contiguous() for each in new]
        return [self.config.kernels.append(old, addition) for old, addition in zip(past, new, strict=True)]

    def mix_each_row(self, mix: Callable, q: Tensor, k: Tensor, v: Tensor, window: int | None) -> Tensor:
        """Attention for a first read, with a call for each row and no padding."""

        def rows(x: Tensor, lengths: np.ndarray) -> list[Tensor]:
            return [row.transpose(0, 2) for row in x.split(lengths.tolist())]  # [1, heads, tokens, head_dim]

        key_counts = (self.slots >= 0).sum(1)
        by_row = [rows(q, self.lengths), rows(k, key_counts), rows(v, key_counts), self.masks[window].split(1)]
        mixed = []
        for queries, keys, values, padded_mask in zip(*by_row, strict=True):
            mask = padded_mask[:, :, : queries.shape[2], : keys.shape[2]]
            mixed.append(mix(queries, keys, values, mask).transpose(1, 2))  # [1, tokens, heads, head_dim]
        return torch.cat(mixed, dim=1).flatten(2).squeeze(0)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Indices are worked out on the host and sent on their way, so that the host never waits for a GPU."""
    if device.type == "cuda":
        return torch.from_numpy(array).pin_memory().to(device, non_blocking=True)
    return torch.from_numpy(array).to(device)
