"""Where a pretrained model's files are: in a folder, or on the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import snapshot_download

from nanocot.process import InputError


def fetch(name: str, files: list[str]) -> Path:
    """The folder that holds a model's config.json and `files`. Those of a Hub model are downloaded, once."""
    if Path(name).is_dir():
        return Path(name)
    try:
        return Path(snapshot_download(name, allow_patterns=["config.json", *files]))
    except (OSError, ValueError) as error:
        hint = "it is not a folder, and the Hub did not serve it (a gated model needs `hf auth login`)"
        raise InputError(f"cannot load the model {name}: {hint}. {str(error).splitlines()[0]}") from None
