"""A pretrained model's own tokenizer: tiktoken for the GPT-2 vocabulary, and transformers for the others."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import tiktoken
import tiktoken.load
from tiktoken_ext.openai_public import r50k_pat_str

from nanocot.models import hub
from nanocot.process import InputError
from nanocot.rows.tokenizer import Tokenizer


def of_model(name: str) -> Tokenizer:
    folder = hub.with_tokenizer(name)
    vocab_file = folder / "vocab.json"
    vocab = json.loads(vocab_file.read_bytes()) if vocab_file.exists() else {}
    is_gpt2 = len(vocab) == 50257 and vocab.get("Ġthe") == 262
    return with_tiktoken(folder, vocab) if is_gpt2 else with_transformers(folder, name)


def with_tiktoken(folder: Path, vocab: dict[str, int]) -> Tokenizer:
    with without_tiktoken_cache():
        ranks = tiktoken.load.data_gym_to_mergeable_bpe_ranks(str(folder / "merges.txt"), str(folder / "vocab.json"))
    special = {"<|endoftext|>": 50256}
    gpt2 = tiktoken.Encoding("gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens=special)
    encode = never_giving_sep(gpt2.encode_ordinary, vocab)
    return Tokenizer(encode, gpt2.decode, gpt2.n_vocab, vocab["####"], gpt2.eot_token)


@contextmanager
def without_tiktoken_cache() -> Iterator[None]:
    """The files are on disk already, and its copies of them can go stale."""
    before = os.environ.get("TIKTOKEN_CACHE_DIR")
    os.environ["TIKTOKEN_CACHE_DIR"] = ""
    try:
        yield
    finally:
        del os.environ["TIKTOKEN_CACHE_DIR"]
        if before is not None:
            os.environ["TIKTOKEN_CACHE_DIR"] = before


def with_transformers(folder: Path, name: str) -> Tokenizer:
    from transformers import AutoTokenizer

    auto: Any = AutoTokenizer.from_pretrained(folder, split_special_tokens=True, clean_up_tokenization_spaces=False)
    vocab = auto.get_vocab()
    if "####" not in vocab or auto.eos_token_id is None:
        raise InputError(f"{name} has no tokenizer with an end-of-text token and a token for ####")
    prefix = [auto.bos_token_id] if auto.bos_token_id in auto.encode("") else []
    encode = never_giving_sep(partial(auto.encode, add_special_tokens=False, verbose=False), vocab)
    return Tokenizer(encode, auto.decode, len(auto), vocab["####"], auto.eos_token_id, prefix)


def never_giving_sep(encode: Callable[[str], list[int]], vocab: dict[str, int]) -> Callable[[str], list[int]]:
    """The same encoding, but a #### in a text is spelled as four tokens."""
    sep = vocab["####"]
    spelled_out = [vocab["#"]] * 4

    def encode_text(text: str) -> list[int]:
        tokens = encode(text)
        if sep not in tokens:
            return tokens
        pieces = [spelled_out if token == sep else [token] for token in tokens]
        return [token for piece in pieces for token in piece]

    return encode_text
