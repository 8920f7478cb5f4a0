"""What a learner sees: a training example token by token, a few answers, the score, and the curves."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from model import BOT, EOT
from nanocot.process import say
from nanocot.rows.batches import Batch
from nanocot.rows.tokenizer import Tokenizer
from nanocot.runs import folder as runs
from nanocot.scores.metrics import ROUGES

WIDTH = 100  # columns
COSTS = {"output_tokens": "output tokens", "passes": "sequential passes", "latency_ms": "ms a row alone",
         "rows_per_second": "rows/s", "train_seconds": "s of training", "samples_per_second": "samples/s"}  # fmt: skip


def show_example(title: str, batch: Batch, words: Tokenizer, latent: Sequence[int] = (), aligned: bool = False) -> None:
    """The batch's first row as the model reads it, with each token's part in the loss beneath it."""

    def cells(tokens: list[int], mark: str) -> list[tuple[str, str]]:
        return [(words.decode([token]).replace("\n", "\\n").replace(" ", "_"), mark) for token in tokens]

    row = cells(batch.question[0], ".")
    if len(row) > 48:
        row[24:-24] = [(f"({len(row) - 48} more)", ".")]
    markers = {BOT: ("<bot>", "."), EOT: ("<eot>", ".")}
    row += [markers.get(token, (f"z{i}", "~")) for i, token in enumerate(latent, BOT not in latent)]
    row += cells(batch.chain[0], "^") + cells(batch.answer[0][:1], "=" if aligned else "^" if batch.chain[0] else ".")
    row += cells([*batch.answer[0][1:], words.eos], "^")

    lines = ["", ""]
    for text, mark in row:
        if len(lines[-1]) + len(text) > WIDTH:
            lines += ["", ""]
        lines[-2:] = f"{lines[-2]} {text}", f"{lines[-1]} {mark * len(text)}"
    legend = {".": "read", "^": "supervised", "~": "latent", "=": "aligned"}
    key = ", ".join(f"{mark} {word}" for mark, word in legend.items() if any(mark == used for _, used in row))
    say("\n".join([f"\n{title}   ({key})", *("  " + line for line in lines)]))


def show_results(records: list[dict], results: dict) -> None:
    for record in records[:3]:
        say("")
        for name in "question", "output" if "output" in record else "prediction", "answer":
            line = " ".join(record[name].split())
            say(f"{name:>10}  {line if len(line) < 3 * WIDTH else line[:WIDTH] + ' ... ' + line[-WIDTH:]}")
    say(f"\n{results['n']:,} test rows, {results['unparsed']:,} outputs unparsed")
    for name in ("accuracy", *ROUGES, "bertscore"):
        if name in results:
            (low, high), base = results[f"{name}_interval"], results["baseline"]
            say(f"{name:>10}  {results[name]:.2f}  (95%: {low:.1f} to {high:.1f})   {base['name']}: {base[name]:.2f}")
    say(", ".join(f"{results[name]:,.1f} {unit}" for name, unit in COSTS.items() if name in results))


def plot_curves(folder: Path, metric: str, warm_up_end: int) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        return say("No curves.png, because matplotlib is not installed.")
    log, figure = runs.read_lines(folder / "log.jsonl"), Figure(figsize=(10, 3.6), layout="constrained")
    losses, scores = figure.subplots(1, 2, sharex=True)
    for term in dict.fromkeys(term for line in log for term in line.get("loss", {})):
        points = np.array([(line["step"], line["loss"][term]) for line in log if term in line.get("loss", {})])
        losses.plot(*np.array([chunk.mean(0) for chunk in np.array_split(points, min(len(points), 150))]).T, label=term)
    steps, valid = zip(*((line["step"], line["valid"]) for line in log if "valid" in line), strict=True)
    losses.plot(steps, [each["loss"] for each in valid], "k.:", label="validation")
    scores.plot(steps, [each[metric] for each in valid], "k.-")
    for axes in (losses, scores) if warm_up_end else ():
        axes.axvspan(0, warm_up_end, color="0.93", label="CoT warm-up")
    losses.set(xlabel="step", title="loss", yscale="log")
    losses.set_ylim(bottom=max(losses.get_ylim()[0], 1e-4))
    losses.legend()
    scores.set(xlabel="step", title=f"validation {metric}, as at inference", ylim=(0, 102))
    figure.savefig(folder / "curves.png", dpi=110)
