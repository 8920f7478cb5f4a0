"""Data sets that are downloaded once, and checked."""

import hashlib
import os
import shutil
import urllib.request
from http.client import HTTPException
from pathlib import Path

from nanocot.process import InputError, say
from nanocot.storage import atomic


def cache(name: str) -> Path:
    return Path(os.environ.get("NANOCOT_CACHE") or Path.home() / ".cache" / "nanocot") / name


def download(folder: Path, files: dict[str, tuple[str, str]]) -> Path:
    """Fill `folder` with {name: (url, sha256 or "")}, once. A file appears there whole and checked, or not at all."""
    for name, (url, sha256) in files.items():
        if (folder / name).exists():
            with (folder / name).open("rb") as kept:
                if sha256 and hashlib.file_digest(kept, "sha256").hexdigest() != sha256:
                    raise InputError(f"{folder / name} fails its checksum. Delete it, or name its folder as --data")
            continue
        try:
            with urllib.request.urlopen(url, timeout=30) as response, atomic(folder / name) as file:
                say(f"Downloading {url}")
                shutil.copyfileobj(response, file)
                file.seek(0)
                if response.length or sha256 and hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                    raise OSError("it arrived cut short, or fails its checksum")
        except (OSError, HTTPException) as error:
            missing = " ".join(link for other, (link, _) in files.items() if not (folder / other).exists())
            raise InputError(f"cannot download {name} ({error}). Put these files in {folder}: {missing}") from None
    return folder
