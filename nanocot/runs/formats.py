"""config.json: what it must hold, and how one of an earlier format is read. checkpoint.pt is the same in all."""

from typing import Any

from nanocot.models.hub import ALIASES

FORMAT = 2
KEYS: dict[str, Any] = {"script": str, "settings": dict, "limits": dict, "guess": str | None, "data_sha256": str}
LIMITS = {"row", "question", "chain", "answer"}


def first_fault(config: dict) -> str | None:
    """What is missing from it, or is of the wrong kind."""
    for key, kind in KEYS.items():
        if key not in config or not isinstance(config[key], kind):
            return key
    limits = config["limits"]
    if limits.keys() != LIMITS or not all(isinstance(limit, int) and limit > 0 for limit in limits.values()):
        return "limits"
    if not isinstance(config["settings"].get("model"), str):
        return "settings"
    words = config["settings"].get("words") or []
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        return "words"
    return None


def migrated(config: dict) -> dict:
    """Format 1 has its own rules for reading and splitting rows, calls GPT-2 by its short name, and pins no model."""
    if config["format"] > 1:
        return config
    model = config["settings"]["model"]
    settings = config["settings"] | {"rows_format": 1, "model": ALIASES.get(model, model)}
    if config["script"] == "train_coconut":
        settings["curriculum"] = "published"
    return config | {"format": FORMAT, "settings": settings}
