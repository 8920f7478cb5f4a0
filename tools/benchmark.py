"""Time nanocot beside transformers + peft (`pip install peft`). Each side runs in a process of its own.

python tools/benchmark.py train --data gsm8k --lora-rank 128 --lora-dropout 0.1   # takes the scripts' flags
python tools/benchmark.py decode RUN                                              # the run's test rows
python tools/benchmark.py loss                                                    # the fused loss
"""

import importlib.util
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
import torch
import torch.nn.functional as F

import lora
from eval import answer, predict
from loss import fused_cross_entropy
from nanocot.models import build
from nanocot.models import kernels as ops
from nanocot.process import command, join
from nanocot.rows import files as data_files
from nanocot.rows.batches import Batch, encode
from nanocot.runs import settings, training
from nanocot.runs.run import Run, start

PARADIGMS = ["no-cot", "cot", "icot", "distill", "coconut", "codi"]
ICOT_STAGE = 8  # tokens removed. Coconut is timed in its last stage


def apart(function: Callable, *args: Any) -> Any:
    """Call it in a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(quietly, function, *args).result()


def quietly(function: Callable, *args: Any) -> Any:
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        return function(*args)


def timed(work: Callable, *args: Any) -> tuple[float, Any]:
    wait = torch.accelerator.synchronize if torch.accelerator.is_available() else lambda: None
    wait()
    started, result = time.perf_counter(), work(*args)
    wait()
    return time.perf_counter() - started, result


def peak_gb(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    if sys.platform == "win32":
        return float("nan")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def machine(name: str, precision: str) -> tuple[float, float, float]:
    """FLOP/s of torch's own matmul and of the faster of it and ops.linear, and bytes/s when streaming weights."""
    device, dtype = join(name), getattr(torch, precision)
    n = 2048 if device.type == "cpu" else 8192
    x, big = torch.randn(n, n, device=device, dtype=dtype), torch.ones(2**28 // n, n, device=device, dtype=dtype)
    rates = [2 * n**3 / min(timed(f, x, x)[0] for _ in range(6)) for f in (F.linear, ops.linear)]
    return rates[0], max(rates), big.nbytes / min(timed(ops.linear, x[:1], big)[0] for _ in range(6))


def needed_work(run: Run, paradigm: str, batch: Batch, thoughts: int) -> list[tuple[float, float]]:
    """(FLOPs, bytes of weights) for each sequential pass that the method cannot do without, backward included: the
    weights' products on real tokens, the question read once, and logits only where supervised. Not attention."""
    matrices = [w for w in run.model.blocks.parameters() if w.ndim == 2]
    per_token = sum(w.numel() * (6 if w.requires_grad else 4) for w in matrices)
    streamed, head = 2 * sum(w.nbytes for w in matrices), 4 * run.model.head.numel()
    question, chain, answers = (sum(map(len, rows)) for rows in (batch.question, batch.chain, batch.answer))
    supervised = answers + (chain + len(batch) if chain else 0)
    first = (question + chain + answers) * per_token + supervised * head
    student = answers * (per_token + head) if paradigm in ("distill", "codi") else 0
    markers = {"codi": 1, "coconut": 2}.get(paradigm, 0) * len(batch) * per_token
    return [(first + student + markers, streamed), *[(len(batch) * per_token, streamed)] * thoughts]


def train_steps(side: str, paradigm: str, steps: int, flags: list[str], folder: str) -> dict:
    """The mean seconds of `steps` steps after one untimed step, with the first step's loss as a check."""
    name = "train_" + paradigm.removeprefix("no-")
    script = importlib.import_module(name)
    argv = [*flags, "--out", folder, *["--no-cot"] * (paradigm == "no-cot")]
    args, task = settings.parse(name, script.__doc__, script.flags, argv)
    run = start(name, args, task, script.reason, getattr(script, "extra", None))
    device = run.gradient.device
    thoughts = args.stages * args.thoughts_per_step if paradigm == "coconut" else getattr(args, "thoughts", 0)
    own = [ICOT_STAGE] if paradigm == "icot" else [args.stages + 1, args] if paradigm == "coconut" else [args]

    def batch_of(step: int) -> Batch:
        batch = training.next_batch(replace(run, step=step))
        if paradigm == "icot":
            return script.remove(batch, ICOT_STAGE, 0, np.random.default_rng())
        return (
            batch.without_chain()
            if paradigm in ("no-cot", "coconut")
            else batch.without_giveaway()
            if paradigm != "cot"
            else batch
        )

    work = [needed_work(run, paradigm, batch_of(step), thoughts) for step in range(1, steps + 1)]
    if side == "nanocot":
        model: Any = run.model

        def loss(part: Batch) -> torch.Tensor:
            return torch.stack(list(script.loss(model, part, *own).values())).sum()

        def step(i: int) -> None:
            for part in batch_of(i).parts(args.micro_batch):
                training.backward(run, script.loss(model, part, *own))
            training.update(run)
    else:
        from tools import peer

        del run.model.blocks, run.model.embedding, run.model.unembedding  # the peer's memory is to be its own
        run.optimizers, run.gradient = [], torch.empty(0)
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        model = peer.load(args, run.model, device)
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, args.lr / 100, fused=True)

        def loss(part: Batch) -> torch.Tensor:
            with torch.autocast(device.type, torch.bfloat16, enabled=args.precision == "bfloat16"):
                return peer.loss(model, paradigm, part, thoughts)

        def step(i: int) -> None:
            for part in batch_of(i).parts(args.micro_batch):
                loss(part).backward()
            torch.nn.utils.clip_grad_norm_(weights, args.clip)
            optimizer.step()
            optimizer.zero_grad()

    with torch.no_grad():
        model.eval()
        check = loss(next(batch_of(0).parts(2))).item()
        model.train()
    seconds = statistics.fmean([timed(step, i)[0] for i in range(steps + 1)][1:])
    return {"seconds": seconds, "gb": peak_gb(device), "check": check, "work": work, "args": args}


def train(paradigms: list[str], steps: int, flags: list[str]) -> None:
    print("| Paradigm | Ours, s | Peer, s | Speed-up | Floors, s | Ours / floors | Ours, GB | Peer, GB | Hours |")
    print("|" + " --- |" * 9)
    rates = None
    for paradigm in paradigms:
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = (
                apart(train_steps, side, paradigm, steps, flags, f"{folder}/{side}") for side in ("nanocot", "peer")
            )
        args = ours["args"]
        if abs(ours["check"] / theirs["check"] - 1) > (1e-3 if args.precision == "float32" else 0.05):
            raise RuntimeError(f"the two sides' losses differ for {paradigm}: {ours['check']} and {theirs['check']}")
        rates = rates or apart(machine, args.device, args.precision)
        passes = np.array([each for step in ours["work"] for each in step])
        flops, streaming = passes[:, 0] / steps, passes[:, 1] / steps / rates[2]
        floors = [
            flops.sum() / rates[0],
            np.maximum(flops / rates[0], streaming).sum(),
            np.maximum(flops / rates[1], streaming).sum(),
        ]
        a, b = ours["seconds"], theirs["seconds"]
        print(f"| {paradigm} | {a:.2f} | {b:.2f} | {b / a:.1f} | {', '.join(f'{floor:.2f}' for floor in floors)} "
              f"| {', '.join(f'{a / floor:.2f}' for floor in floors)} | {ours['gb']:.1f} | {theirs['gb']:.1f} "
              f"| {a * args.steps / 3600:.1f} |", flush=True)  # fmt: skip
    assert rates
    own, best, stream = (f"{rate / 1e9:,.0f}" for rate in rates)
    print(f"\nFloors: at torch's matmul rate ({own} GFLOP/s); the same, but no pass faster than its weights stream")
    print(f"({stream} GB/s); and that at the best matmul rate ({best} GFLOP/s). Hours are for a whole run of ours.")


def decode_rows(side: str, folder: Path, exported: str, limit: int | None, device: str) -> dict:
    """Both sides decode the merged model in float32, in the same batches of rows sorted by length."""
    solver = build.load_run(folder, join(device), precision="float32")
    rows, summaries = data_files.read(folder / "test.jsonl")
    rows, words = rows[:limit], solver.tokenizer
    singles = [encode([row], words, solver.limits) for row in rows[:8]]
    if side == "nanocot":
        solver.model = lora.merged(solver.model)
        seconds, texts = timed(lambda: [record["output"] for record in predict(solver, rows, summaries)])
        alone, tokens = timed(lambda: sum(answer(solver, row, summaries)[0]["output_tokens"] for row in singles))
    else:
        from tools import peer

        writes_chain = solver.reason(solver.model, singles[0].question, solver.args).tokens[0][-1] != words.sep
        most, sep = solver.limits.answer + solver.limits.chain * writes_chain, [] if writes_chain else [words.sep]
        model: Any = peer.AutoModelForCausalLM.from_pretrained(exported, dtype=torch.float32)
        model.to(join(device))
        by_row: dict[int, list[int]] = {}

        def write(batch: Batch) -> list[list[int]]:
            return peer.generate(model, [question + sep for question in batch.question], most)

        def write_all() -> list[str]:
            for part in encode(rows, words, solver.limits).parts(solver.args.eval_batch):
                by_row.update(zip(part.rows, write(part), strict=True))
            return [words.decode([t for t in by_row[i] if t != words.eos]).strip() for i in range(len(rows))]

        seconds, texts = timed(write_all)
        alone, tokens = timed(lambda: sum(len(write(row)[0]) for row in singles))
    return {"seconds": seconds, "texts": texts, "rate": tokens / alone}


def decode(folder: Path, limit: int | None, device: str) -> None:
    from tools import export

    with tempfile.TemporaryDirectory() as exported:
        apart(export.main, [str(folder), exported])
        if Path(exported, "thoughts.safetensors").exists():
            sys.exit("error: generate makes no thoughts; give a run of another paradigm")
        ours, theirs = (apart(decode_rows, side, folder, exported, limit, device) for side in ("nanocot", "peer"))
    same = sum(a == b for a, b in zip(ours["texts"], theirs["texts"], strict=True))
    print(f"{len(ours['texts']):,} rows: {ours['seconds']:.1f} s, and generate {theirs['seconds']:.1f} s "
          f"({theirs['seconds'] / ours['seconds']:.1f} times); the same text on {same:,}.\n"
          f"One row at a time: {ours['rate']:.1f} tokens/s, and generate {theirs['rate']:.1f}.")  # fmt: skip


def loss_step(kind: str, tokens: int, name: str) -> str:
    device = join(name)
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    torch.manual_seed(0)
    hidden, head = (torch.randn(rows, 2048, device=device, dtype=dtype).mul_(0.2) for rows in (tokens, 128256))
    targets, before = torch.randint(128256, (tokens,), device=device), peak_gb(device)

    def step(count: int) -> float:
        x, y = hidden[:count].detach().requires_grad_(), targets[:count]
        if kind == "nanocot":
            value = fused_cross_entropy(x, head, y, 1 / count)
        elif kind == "plain":
            value = F.cross_entropy(F.linear(x, head).float(), y)
        elif kind == "Liger":
            value = importlib.import_module("liger_kernel.transformers").LigerFusedLinearCrossEntropyLoss()(head, x, y)
        else:
            options = torch.nn.LinearCrossEntropyOptions() if kind.endswith("chunked") else None
            value = F.linear_cross_entropy(x, head, y, options=options)
        value.backward()
        return value.item()

    step(8 if device.type == "cpu" else tokens)
    seconds, value = timed(step, tokens)
    return f"| {kind} | {seconds:.3g} | {peak_gb(device) - before:.2f} | {value:.4f} |"


@command()
def main() -> None:
    parser = settings.Parser(__doc__)
    parser.add_argument("what", choices=["train", "decode", "loss"])
    parser.add_argument("--paradigms", nargs="+", choices=PARADIGMS, default=PARADIGMS, help="train: (all)")
    parser.add_argument("--timed-steps", type=settings.POSITIVE, default=3, help="train: (3)")
    parser.add_argument("--rows", type=settings.POSITIVE, help="decode: test rows (all); loss: tokens (8,192)")
    parser.add_argument("--device", default="auto")
    args, rest = parser.parse_known_args()
    if args.what == "train":
        train(
            args.paradigms,
            args.timed_steps,
            ["--model", "gpt2"] * ("--preset" not in rest) + [*rest, "--device", args.device],
        )
    elif len(rest) != (args.what == "decode"):
        parser.error("decode takes one run folder, and loss takes none")
    elif args.what == "decode":
        decode(Path(rest[0]), args.rows, args.device)
    else:
        print("| Loss | Seconds | Extra GB | Value |\n| --- | --- | --- | --- |")
        kinds = ["nanocot", "plain", "linear_cross_entropy", "linear_cross_entropy, chunked"]
        for kind in kinds + ["Liger"] * bool(importlib.util.find_spec("liger_kernel")):
            print(apart(loss_step, kind, args.rows or 8192, args.device), flush=True)


if __name__ == "__main__":
    main()
