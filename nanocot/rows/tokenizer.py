"""Text to tokens and back. Text stays text: nothing in it, "<|endoftext|>" and "####" included, becomes eos or sep."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import tiktoken
import tiktoken.load
from tiktoken_ext.openai_public import r50k_pat_str

from nanocot.models import pretrained
from nanocot.process import InputError


@dataclass
class Tokenizer:
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]
    size: int
    sep: int  # "####", between chain and answer
    eos: int
    prefix: list[int] = field(default_factory=list)  # what the model expects at the start of a text


def of_bytes() -> Tokenizer:
    """For a tiny model on text: a token for each byte, and nothing to download."""
    pieces = [bytes([byte]) for byte in range(256)] + [b"####", b"<eos>"]
    return Tokenizer(lambda text: list(text.encode()),
                     lambda ids: b"".join(pieces[i] for i in ids).decode(errors="replace"), 258, 256, 257)  # fmt: skip


def of_model(name: str) -> Tokenizer:
    """A pretrained model's own: tiktoken for the GPT-2 vocabulary, and transformers for the others."""
    folder = pretrained.fetch(name, ["tokenizer*", "vocab.json", "merges.txt", "special_tokens_map.json"])
    vocab = json.loads((folder / "vocab.json").read_bytes()) if (folder / "vocab.json").exists() else {}
    if len(vocab) == 50257 and vocab.get("Ġthe") == 262:
        os.environ["TIKTOKEN_CACHE_DIR"] = ""  # the files are on disk already, and its copies can go stale
        ranks = tiktoken.load.data_gym_to_mergeable_bpe_ranks(str(folder / "merges.txt"), str(folder / "vocab.json"))
        special = {"<|endoftext|>": 50256}
        gpt2 = tiktoken.Encoding("gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens=special)
        encode, decode, size, eos, prefix = gpt2.encode_ordinary, gpt2.decode, gpt2.n_vocab, gpt2.eot_token, []
    else:
        from transformers import AutoTokenizer

        auto = AutoTokenizer.from_pretrained(folder, split_special_tokens=True, clean_up_tokenization_spaces=False)
        vocab, size, eos = auto.get_vocab(), len(auto), auto.eos_token_id
        prefix = [token for token in auto.encode("") if token == auto.bos_token_id][:1]
        encode, decode = partial(auto.encode, add_special_tokens=False, verbose=False), cast(Any, auto.decode)
    if "####" not in vocab or eos is None:
        raise InputError(f"{name} has no tokenizer with an end-of-text token and a token for ####")
    sep, spelled_out = vocab["####"], [vocab["#"]] * 4

    def encode_text(text: str) -> list[int]:
        ids = encode(text)
        return [i for token in ids for i in (spelled_out if token == sep else [token])] if sep in ids else ids

    return Tokenizer(encode_text, decode, size, sep, eos, prefix)
