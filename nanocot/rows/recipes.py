"""The first paper's preset. It states its LoRA and its batch, and no more; the rest is from each method's authors.

docs/training.md says whose each value is, and docs/papers.md lists every departure.
"""

from pathlib import Path
from typing import Any

from nanocot.storage import read_json

FIRST_PAPER = {"lora_rank": 128, "lora_alpha": 32, "lora_dropout": 0.1, "batch_size": 128}

# CODI's (Shen et al., 2025). Its rate falls along a cosine after the first 3%; here along a line.
CODI_OPTIMISER = {"weight_decay": 0.1, "clip": 2.0, "decay_share": 0.97}
CODI_ON_GPT2 = {"lr": 3e-3, "epochs": 40, "weight": 1.0}
CODI_ON_LLAMA = {"lr": 8e-4, "epochs": 10, "weight": 20.0}

# Coconut's (Hao et al., 2024). Its rate of 1e-4 is for full fine-tuning, and --lora-rank 0 takes it.
COCONUT_STAGES = 3
COCONUT_EPOCHS_A_STAGE = 3


def authors_recipe(method: str, settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` are those so far. CODI's is the only recipe for LoRA, so the others borrow what they lack from it."""
    of_model = CODI_ON_GPT2 if is_gpt2(settings["model"]) else CODI_ON_LLAMA
    if method == "codi":
        return CODI_OPTIMISER | of_model | {"thoughts": 6, "align": "codi"}

    borrowed = CODI_OPTIMISER | {"lr": of_model["lr"], "epochs": of_model["epochs"]}
    if method in ("coconut", "icot"):  # under a rate that falls all along, their last stages would hardly learn
        del borrowed["decay_share"]
    if method == "coconut":
        stages = settings.get("stages", COCONUT_STAGES) + 2  # with stage 0, which is CoT, and the last
        return borrowed | {"thoughts_per_step": 2, "epochs": COCONUT_EPOCHS_A_STAGE * stages, "final_share": 1 / stages}
    return borrowed | {"thoughts": 6}


def is_gpt2(model: str) -> bool:
    """Any other model gets the values for Llama."""
    description = Path(model) / "config.json"
    if description.is_file():
        return read_json(description).get("model_type") == "gpt2"
    return "gpt2" in model.lower()
