"""Write a model of a real one's shape with random weights, to time it on a machine that has no network.

python tools/stand_in.py gpt2 --data ROWS --out FOLDER

Its tokenizer is learned from those rows and from MATMUL's, and splits them into about as many tokens as the real one.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from nanocot import DataSettings, InputError, command
from nanocot.process import join
from nanocot.runs.data import load_task
from nanocot.runs.flags import Parser, add_flags

END = "<|endoftext|>"
SHAPES: dict[str, dict[str, Any]] = {
    "gpt2": {"model_type": "gpt2"},
    "llama-3.2-1b": {
        "model_type": "llama",
        "vocab_size": 128256,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": True,
    },
    "gpt-neo-1.3b": {"model_type": "gpt_neo"},
    "small": {"model_type": "gpt2", "n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 1000},  # for a rehearsal
}


@dataclass
class Options:
    data: str = "matmul"  # the rows that the tokenizer learns from
    out: Path | None = None  # a new folder


def learned_tokenizer(data: str, most_tokens: int) -> Any:
    tasks = [load_task(DataSettings(data=name, preset="paper")) for name in (data, "matmul")]
    rows = [row for task in tasks for row in task.sample(20_000)]
    texts = [text for row in rows for text in (row.question, *(row.chains[0] if row.chains else []), " " + row.answer)]
    learned = ByteLevelBPETokenizer()
    learned.train_from_iterator(texts, most_tokens, special_tokens=[END, "####"], show_progress=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=learned._tokenizer, eos_token=END)


def write(shape: str, data: str, out: Path) -> None:
    config = transformers.AutoConfig.for_model(**SHAPES[shape], bos_token_id=0, eos_token_id=0)
    tokenizer = learned_tokenizer(data, config.vocab_size)
    torch.manual_seed(0)
    with join("auto"):  # a GPU draws a billion weights at once
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)


@command()
def main(argv: list[str] | None = None) -> None:
    parser = add_flags(Parser(__doc__), Options)
    parser.add_argument("shape", choices=SHAPES)
    given = vars(parser.parse_args(argv))
    shape = given.pop("shape")
    options = Options(**given)
    if not options.out or options.out.exists():
        raise InputError("give --out a folder that does not exist yet")
    write(shape, options.data, options.out)


if __name__ == "__main__":
    main()
