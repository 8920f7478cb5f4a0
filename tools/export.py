"""Merge a run's LoRA into its pretrained model, and save a folder that transformers loads.

    python tools/export.py RUN DIR

Prompt it with the question and a newline; add #### unless it is a CoT run. A thought loop is not
part of a transformers model, so the markers and added modules are saved beside it, in thoughts.safetensors.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import nanocot
from nanocot import InputError, command, say
from nanocot.model import Transformer
from nanocot.models import hub
from nanocot.models.families import hub_names
from nanocot.runs.build import base_model
from nanocot.runs.flags import Parser
from nanocot.runs.solver import Solver

THOUGHTS_FILE = "thoughts.safetensors"


def save_model(ours: Transformer, base: Path, out: Path) -> None:
    """The base model, with our weights in place of its own."""
    theirs = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    for name, (their_name, transposed) in hub_names(ours, theirs.config.model_type).items():
        weight = ours.get_parameter(name).data
        if transposed:
            weight = weight.T
        theirs.get_parameter(their_name).data = weight.contiguous()
    theirs.generation_config = GenerationConfig(eos_token_id=ours.eos, pad_token_id=ours.eos)
    theirs.save_pretrained(out)


def save_tokenizer(base: Path, out: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.chat_template = None  # the run was not trained on one
    tokenizer.save_pretrained(out)


@torch.no_grad()
def has_thoughts(solver: Solver) -> bool:
    """Whether its method takes passes of its own between a question and the answer."""
    any_question = solver.tokenizer.encode("?\n")
    state = solver.reason(solver.model, [any_question], solver.config)
    return state.passes > 1


def save_thought_modules(model: Transformer, out: Path) -> None:
    weights = {name: weight for name, weight in model.state_dict().items() if name.startswith(("markers", "extra"))}
    save_file(weights, out / THOUGHTS_FILE)


def export(folder: Path, out: Path, model_at: str | None = None) -> None:
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty")
    solver = nanocot.load(folder, device="cpu", model=model_at).solver
    if solver.config.model == "tiny":
        raise InputError(f"{folder} trained the tiny model, which has no counterpart in transformers")

    base = base_model(solver.config)
    save_model(solver.model, hub.with_weights(base), out)
    save_tokenizer(hub.with_tokenizer(base), out)
    if has_thoughts(solver):
        save_thought_modules(solver.model, out)
        say("This run answers through thoughts, which transformers' generate does not make; tools/ask.py does.")
    say(f"Saved in {out}.")


@command()
def main(argv: list[str] | None = None) -> None:
    parser = Parser(__doc__)
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--model", help="the new place of the run's base model, if it has moved")
    given = parser.parse_args(argv)
    export(given.run, given.out, given.model)


if __name__ == "__main__":
    main()
