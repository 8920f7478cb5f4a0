import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
needs_data = pytest.mark.skipif(not SHARED.exists(), reason="needs the public data sets in ../shared/data")
QUICK = ["--steps", "6", "--batch-size", "8", "--eval-limit", "8", "--evals", "1", "--train-size", "200"]
CPU = ["--device", "cpu"]  # where results repeat bit for bit

LLAMA3 = {"rope_type": "llama3", "rope_theta": 500000.0, "factor": 32.0, "low_freq_factor": 1.0,
          "high_freq_factor": 4.0, "original_max_position_embeddings": 64}  # fmt: skip
GQA = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 6,
       "num_key_value_heads": 2, "max_position_embeddings": 256}  # fmt: skip
SHAPES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 256},
    "gpt_neo": {"hidden_size": 32, "num_layers": 2, "num_heads": 4, "window_size": 5, "max_position_embeddings": 256,
                "attention_types": [[["global", "local"], 1]]},
    "llama": GQA | {"head_dim": 16, "rope_parameters": LLAMA3, "tie_word_embeddings": True},
    "qwen2": GQA | {"tie_word_embeddings": False},
}  # fmt: skip


def random_model(family, folder, vocab=258, **saving):
    """A small transformers model with every weight random, biases and norms too, saved in `folder`."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=vocab, bos_token_id=0, eos_token_id=vocab - 1, **SHAPES[family]
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.1)
    model.save_pretrained(folder, **saving)
    return model


@pytest.fixture(params=SHAPES)
def pair(request, tmp_path):
    """(ours, transformers') with the same weights, for each family."""
    from nanocot.models import pretrained

    theirs = random_model(request.param, tmp_path / "model")
    ours = pretrained.load(str(tmp_path / "model"))
    ours.sep, ours.eos = 256, 257
    return ours, theirs


@pytest.fixture(scope="session")
def small_gpt2(tmp_path_factory):
    """A folder with GPT-2's tokenizer and dropout, and random weights that train in no time."""
    folder = tmp_path_factory.mktemp("small-gpt2")
    random_model("gpt2", folder, vocab=50257)
    transformers.AutoTokenizer.from_pretrained("gpt2").save_pretrained(folder)
    return str(folder)


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NANOCOT_CACHE", str(tmp_path / "cache"))


def launch(script, *flags, python=(), **options):
    command = [sys.executable, *python, str(ROOT / script), *map(str, flags)]
    return subprocess.Popen(
        command, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=os.environ, **options
    )


def run_script(script, *flags, **options):
    process = launch(script, *flags, **options)
    out, err = process.communicate(timeout=900)
    assert process.returncode == 0, err[-3000:]
    return out


def error_of(main, *flags):
    """The one line that a command fails with."""
    with pytest.raises(SystemExit) as stop:
        main([str(flag) for flag in flags])
    message = str(stop.value.code)
    assert message.startswith("error: ") and "\n" not in message
    return message


def results_of(folder):
    return json.loads(Path(folder, "results.json").read_text())


def write_sums(path, count=40, chains=True):
    rows = [{"question": f"What is {i} + {i + 1} + 2?", "answer": str(2 * i + 3)} for i in range(count)]
    for i, row in enumerate(rows if chains else []):
        row["steps"] = [f"{i}+{i + 1}={2 * i + 1}", f"{2 * i + 1}+2={2 * i + 3}"]
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def write_dialogues(path, count=30, padding=""):
    rows = [{"dialogue": f"Ola: I left {i} keys at yours.\nBen: Oh no!\nBen: Come by at six.{padding}",
             "summary": f"Ola will fetch {i} keys from Ben at six."} for i in range(count)]  # fmt: skip
    Path(path).write_text(json.dumps(rows))
    return str(path)
