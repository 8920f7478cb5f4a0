"""Merge a run's LoRA into its pretrained model, and save a folder that transformers loads.

    python tools/export.py RUN DIR

Prompt it with the question and a newline; add #### unless it is a CoT run. A thought loop is not
part of a transformers model, so the markers and added modules are saved beside it, in thoughts.safetensors.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import lora
from nanocot.models import pretrained
from nanocot.models.build import load_run
from nanocot.process import InputError, command, say
from nanocot.runs import folder as runs
from nanocot.runs.settings import Parser


@command()
def main(argv: list[str] | None = None) -> None:
    parser = Parser(__doc__)
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument("out", type=Path, help="a new folder")
    args = parser.parse_args(argv)
    base = runs.read_config(args.run)["settings"]["model"]
    if base == "tiny":
        raise InputError(f"{args.run} trained the tiny model, which has no counterpart in transformers")
    if args.out.exists() and any(args.out.iterdir()):
        raise InputError(f"{args.out} is not empty")

    solver = load_run(args.run, torch.device("cpu"), precision="float32")
    ours, theirs = lora.merged(solver.model), AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    for name, (their_name, transposed) in pretrained.hub_names(ours, theirs.config.model_type).items():
        weight = ours.get_parameter(name).data
        theirs.get_parameter(their_name).data = (weight.T if transposed else weight).contiguous()
    theirs.generation_config = GenerationConfig(eos_token_id=ours.eos, pad_token_id=ours.eos)
    theirs.save_pretrained(args.out)
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.chat_template = None  # the run was not trained on one
    tokenizer.save_pretrained(args.out)

    state = solver.reason(ours, [solver.tokenizer.encode("?\n")], solver.args)
    if state.passes > 1:
        extras = {name: weight for name, weight in ours.state_dict().items() if name.startswith(("markers", "extra"))}
        save_file(extras, args.out / "thoughts.safetensors")
        say("This run answers through thoughts, which transformers' generate does not make; tools/ask.py does.")
    say(f"Saved in {args.out}.")


if __name__ == "__main__":
    main()
