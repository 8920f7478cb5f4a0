"""`benchmark.py decode`: a run's test rows, decoded by nanocot and by transformers' `generate`.

Both sides take the merged model in float32, and the same batches of rows sorted by length.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import nanocot
from nanocot import Batch, Example, InputError, encode
from nanocot.eval import answer, is_at_answer, predict
from nanocot.model import Tokens
from nanocot.runs.scored_rows import own_test_rows
from nanocot.runs.solver import Solver
from nanocot.tools import benchmark_meter

SINGLE_ROWS = 8  # that are also decoded one at a time


@dataclass
class Decoding:
    seconds: float  # for all rows, in batches
    outputs: list[str]
    tokens_per_second: float  # one row at a time


class Ours:
    def __init__(self, solver: Solver, exported: Path):
        self.solver = solver

    def outputs(self, rows: Sequence[Example]) -> list[str]:
        return [record["output"] for record in predict(self.solver, rows)]

    def tokens_written(self, one_row: Batch) -> int:
        return answer(self.solver, one_row)[0]["output_tokens"]


class Peer:
    def __init__(self, solver: Solver, exported: Path):
        from transformers import AutoModelForCausalLM

        from nanocot.tools import peer

        self.solver = solver
        self.generate = peer.generate
        self.model: Any = AutoModelForCausalLM.from_pretrained(exported, dtype=torch.float32)
        self.model.to(solver.model.head.device)
        self.writes_chain = writes_chain(solver)

    def write(self, batch: Batch) -> Tokens:
        limits = self.solver.limits
        if self.writes_chain:
            return self.generate(self.model, batch.question, limits.chain + limits.answer)
        prompts = [question + [self.solver.tokenizer.sep] for question in batch.question]
        return self.generate(self.model, prompts, limits.answer)

    def outputs(self, rows: Sequence[Example]) -> list[str]:
        tokenizer = self.solver.tokenizer
        batch = encode(rows, tokenizer, self.solver.limits)
        outputs = [""] * len(rows)
        for part in batch.parts(self.solver.config.eval_batch):
            for row, tokens in zip(part.rows, self.write(part), strict=True):
                without_eos = [token for token in tokens if token != tokenizer.eos]
                outputs[row] = tokenizer.decode(without_eos).strip()
        return outputs

    def tokens_written(self, one_row: Batch) -> int:
        return len(self.write(one_row)[0])


@torch.no_grad()
def writes_chain(solver: Solver) -> bool:
    any_question = solver.tokenizer.encode("?\n")
    state = solver.reason(solver.model, [any_question], solver.config)
    return not is_at_answer(solver.model, state)


def time_decoding(kind: type[Ours | Peer], folder: Path, exported: Path, limit: int | None, device: str) -> Decoding:
    solver = nanocot.load(folder, device).solver
    test_rows, _ = own_test_rows(folder)
    rows = test_rows[:limit]
    single_rows = [encode([row], solver.tokenizer, solver.limits) for row in rows[:SINGLE_ROWS]]
    side = kind(solver, exported)

    def write_one_at_a_time() -> int:
        return sum(side.tokens_written(row) for row in single_rows)

    seconds, outputs = benchmark_meter.timed(side.outputs, rows)
    seconds_alone, tokens = benchmark_meter.timed(write_one_at_a_time)
    return Decoding(seconds, outputs, tokens / seconds_alone)


def compare(folder: Path, limit: int | None, device: str) -> None:
    from nanocot.tools import export  # here, so that the process that times nanocot does not import transformers

    with tempfile.TemporaryDirectory() as name:
        exported = Path(name)
        benchmark_meter.apart(export.export, folder, exported)
        if (exported / export.THOUGHTS_FILE).exists():
            raise InputError("generate makes no thoughts; give a run of another paradigm")
        ours = benchmark_meter.apart(time_decoding, Ours, folder, exported, limit, device)
        theirs = benchmark_meter.apart(time_decoding, Peer, folder, exported, limit, device)

    same = [own for own, other in zip(ours.outputs, theirs.outputs, strict=True) if own == other]
    speed_up = theirs.seconds / ours.seconds
    print(
        f"{len(ours.outputs):,} rows: {ours.seconds:.1f} s, and generate {theirs.seconds:.1f} s "
        f"({speed_up:.1f} times); the same text on {len(same):,}."
    )
    print(f"One row at a time: {ours.tokens_per_second:.1f} tokens/s, and generate {theirs.tokens_per_second:.1f}.")
