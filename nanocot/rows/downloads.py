"""Data sets that are downloaded once, and checked."""

import hashlib
import os
import shutil
import urllib.request
from http.client import HTTPException
from io import BufferedRandom, BufferedReader
from pathlib import Path

from nanocot.process import InputError, say
from nanocot.storage import atomic

TIMEOUT_SECONDS = 30


def cache(name: str) -> Path:
    root = os.environ.get("NANOCOT_CACHE") or Path.home() / ".cache" / "nanocot"
    return Path(root) / name


def download(folder: Path, files: dict[str, tuple[str, str]]) -> Path:
    """Fill `folder` with {name: (url, sha256 or "")}, once. A file appears there whole and checked, or not at all."""
    for name, (url, sha256) in files.items():
        path = folder / name
        if path.exists():
            check_kept(path, sha256)
            continue
        try:
            fetch(url, path, sha256)
        except (OSError, HTTPException) as error:
            missing = " ".join(link for other, (link, _) in files.items() if not (folder / other).exists())
            raise InputError(f"cannot download {name} ({error}). Put these files in {folder}: {missing}") from None
    return folder


def check_kept(path: Path, sha256: str) -> None:
    with path.open("rb") as file:
        if not passes_checksum(file, sha256):
            raise InputError(f"{path} fails its checksum. Delete it, or name its folder as --data")


def fetch(url: str, path: Path, sha256: str) -> None:
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, atomic(path) as file:
        say(f"Downloading {url}")
        shutil.copyfileobj(response, file)
        if response.length:  # the bytes that were promised, and have not come
            raise OSError("it arrived cut short")
        file.seek(0)
        if not passes_checksum(file, sha256):
            raise OSError("it fails its checksum")


def passes_checksum(file: BufferedReader | BufferedRandom, sha256: str) -> bool:
    return not sha256 or hashlib.file_digest(file, "sha256").hexdigest() == sha256
