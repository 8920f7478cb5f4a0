import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from nanocot import Run, lora, train_coconut, train_codi, train_cot, train_cot2, train_distill, train_icot, train_soft
from nanocot import eval as evaluation
from nanocot.models import pretrained
from nanocot.storage import read_lines

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores, and so do the processes that they start
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

ROOT = Path(__file__).resolve().parents[1]
STORED = ROOT / "tests" / "stored"
SHARED = ROOT.parent / "shared" / "data"
GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
needs_data = pytest.mark.skipif(not SHARED.exists(), reason="needs the public data sets in ../shared/data")
QUICK = ["--steps", "6", "--batch-size", "8", "--eval-limit", "8", "--evals", "1", "--train-size", "200"]
CPU = ["--device", "cpu"]  # where results repeat bit for bit
SMALL = ["--layers", "1", "--width", "16", "--heads", "2"]
SCRIPTS = {
    "cot": train_cot,
    "no-cot": train_cot,
    "icot": train_icot,
    "distill": train_distill,
    "coconut": train_coconut,
    "codi": train_codi,
    "soft": train_soft,
    "cot2": train_cot2,
}

LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
GQA = {
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
SHAPES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 256},
    "gpt_neo": {
        "hidden_size": 32,
        "num_layers": 2,
        "num_heads": 4,
        "window_size": 5,
        "max_position_embeddings": 256,
        "attention_types": [[["global", "local"], 1]],
    },
    "llama": GQA | {"head_dim": 16, "rope_parameters": LLAMA3, "tie_word_embeddings": True},
    "qwen2": GQA | {"tie_word_embeddings": False},
    "qwen3": GQA | {"head_dim": 16, "tie_word_embeddings": True},
}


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
    theirs = random_model(request.param, tmp_path / "model")
    ours = pretrained.load(str(tmp_path / "model"))
    ours.sep = 256
    ours.eos = 257
    return ours, theirs


def small_tokenizer(folder):
    """A byte-level BPE like GPT-2's, learned from a few lines, saved in `folder`. Gives its size."""
    lines = ["What is 12 + 13 + 2?", "####", "Ola: I left keys at yours.", "Ben: Come by at six.", "A= [[1,0],[0,1]]"]
    learned = ByteLevelBPETokenizer()
    learned.train_from_iterator(lines, min_frequency=1, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=learned._tokenizer, eos_token="<|endoftext|>")
    tokenizer.save_pretrained(folder)
    return len(tokenizer)


@pytest.fixture(scope="session")
def small_gpt2(tmp_path_factory):
    """A pretrained model's folder that needs no download: GPT-2's shape and dropout, and random weights."""
    folder = tmp_path_factory.mktemp("small-gpt2")
    random_model("gpt2", folder, vocab=small_tokenizer(folder))
    return str(folder)


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NANOCOT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def no_curves(monkeypatch):
    """Drawing curves.png takes longer than a short run does."""
    monkeypatch.setattr(evaluation, "plot_curves", lambda *_, **__: None)


@dataclass
class Watched:
    """A run from within: what each of its optimiser's steps started from."""

    run: Run | None = None
    weights: list[dict] = field(default_factory=list)
    gradients: list[dict] = field(default_factory=list)

    def weights_now(self):
        return {name: weight.detach().clone() for name, weight in lora.trainable(self.run.model).items()}

    def note_step(self):
        self.weights.append(self.weights_now())
        self.gradients.append({name: weight.grad.clone() for name, weight in lora.trainable(self.run.model).items()})


@contextmanager
def watching(method, at_start=lambda run: None, at_step=lambda step: None):
    """Look on while a script runs its own loop. `at_step` is given the step's number as the log has it."""
    script = SCRIPTS[method]
    real_start = script.start
    watched = Watched()

    @contextmanager
    def start(*args, **kwargs):
        with real_start(*args, **kwargs) as run:
            real_step = run.optimizer.step

            def step():
                watched.note_step()
                at_step(run.progress.step + 1)
                real_step()

            watched.run = run
            run.optimizer.step = step
            at_start(run)
            yield run

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(script, "start", start)
        yield watched


def train(method, *flags, out="run"):
    """Run a method's script in this process. Gives the run folder."""
    own_flags = ["--no-cot"] if method == "no-cot" else []
    SCRIPTS[method].main([*own_flags, *map(str, flags), "--out", str(out)])
    return Path(out)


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


def assert_near(ours, expected, share, what):
    """Each tensor as a whole: Adam magnifies the rounding of a single gradient that is nearly zero."""
    assert ours.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (ours[name] - tensor).norm() <= share * tensor.norm() + 1e-7, f"{what}: {name}"


def results_of(folder):
    return json.loads(Path(folder, "results.json").read_text())


def settings_of(folder):
    return json.loads(Path(folder, "config.json").read_text())["settings"]


def predictions_of(folder):
    return read_lines(Path(folder, "predictions.jsonl"))


def log_of(folder):
    return read_lines(Path(folder, "log.jsonl"))


def steps_of(folder):
    """The log without its validations."""
    return [line for line in log_of(folder) if "loss" in line]


def events_of(folder):
    """Each tag's (step, number) pairs, as they lie in the event files: nothing is purged or sampled."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    found = {}
    for path in sorted(Path(folder, "tensorboard").iterdir()):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                found.setdefault(value.tag, []).append((event.step, value.simple_value))
    return found


def write_splits(folder, **splits):
    """A folder with a JSON Lines file for each split's records."""
    Path(folder).mkdir()
    for name, records in splits.items():
        lines = [json.dumps(record) + "\n" for record in records]
        Path(folder, f"{name}.jsonl").write_text("".join(lines))
    return str(folder)


def write_sums(path, count=40, chains=True):
    rows = [{"question": f"What is {i} + {i + 1} + 2?", "answer": str(2 * i + 3)} for i in range(count)]
    for i, row in enumerate(rows if chains else []):
        row["steps"] = [f"{i}+{i + 1}={2 * i + 1}", f"{2 * i + 1}+2={2 * i + 3}"]
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def write_dialogues(path, count=30, padding=""):
    rows = [
        {
            "dialogue": f"Ola: I left {i} keys at yours.\nBen: Oh no!\nBen: Come by at six.{padding}",
            "summary": f"Ola will fetch {i} keys from Ben at six.",
        }
        for i in range(count)
    ]
    Path(path).write_text(json.dumps(rows))
    return str(path)
