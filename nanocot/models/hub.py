"""Where a pretrained model's files are, in a folder or on the Hugging Face Hub, and how they are recognised again.

A model's name is a folder, a Hub name, or NAME@REVISION.
"""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from huggingface_hub import snapshot_download

from nanocot.process import InputError

GPT2 = "openai-community/gpt2"
ALIASES = {"gpt2": GPT2}  # the Hub no longer serves every client by the short name, but a cache may hold it
TOKENIZER_FILES = ["tokenizer*", "vocab.json", "merges.txt", "special_tokens_map.json"]
WEIGHT_FILES = ["model*.safetensors", "model.safetensors.index.json"]


def with_config(name: str) -> Path:
    return fetch(name, [], needed=lambda folder: [folder / "config.json"])


def with_tokenizer(name: str) -> Path:
    return fetch(name, TOKENIZER_FILES, needed=vocabulary_files)


def with_weights(name: str) -> Path:
    return fetch(name, WEIGHT_FILES, needed=weight_files)


def fetch(name: str, patterns: list[str], needed: Callable[[Path], list[Path]]) -> Path:
    """The model's folder. The Hub is asked only if the cache lacks a `needed` file, so no network means no wait."""
    if Path(name).is_dir():
        return Path(name)
    if Path(name).is_absolute():
        raise InputError(
            f"the model's folder {name} is not there. If it has moved, give --model its new place (model= in Python)"
        )
    repository, _, revision = name.partition("@")
    patterns = ["config.json", *patterns]

    short_names = [alias for alias, full_name in ALIASES.items() if full_name == repository]
    for cached_name in (repository, *short_names):
        with suppress(OSError, ValueError):
            cached = snapshot_download(
                cached_name, revision=revision or None, allow_patterns=patterns, local_files_only=True
            )
            if all(path.exists() for path in needed(Path(cached))):
                return Path(cached)
    try:
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        hint = "it is not a folder, and the Hub did not serve it (a gated model needs `hf auth login`)"
        raise InputError(f"cannot load the model {name}: {hint}. {str(error).splitlines()[0]}") from None


def vocabulary_files(folder: Path) -> list[Path]:
    if (folder / "tokenizer.json").exists():
        return [folder / "tokenizer.json"]
    return [folder / "vocab.json", folder / "merges.txt"]


def weight_files(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    if not index.exists():
        return [folder / "model.safetensors"]
    shards = set(json.loads(index.read_bytes())["weight_map"].values())
    return [folder / shard for shard in sorted(shards)]


def revision_of(name: str) -> str | None:
    """The commit that a Hub name stands for now. A folder has none."""
    return None if Path(name).is_dir() else with_config(name).name


def fingerprint(name: str) -> str:
    """A hash of the configuration, the vocabulary and the weights, which is the same wherever they lie."""
    paths = [with_config(name) / "config.json"]
    paths += vocabulary_files(with_tokenizer(name))
    paths += weight_files(with_weights(name))
    hashes = [sha256_of(path) for path in paths if path.exists()]
    return hashlib.sha256(" ".join(hashes).encode()).hexdigest()


def sha256_of(path: Path) -> str:
    target = path.resolve()
    if target.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", target.name):
        return target.name  # the Hub's cache names a large file by its hash
    with target.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
