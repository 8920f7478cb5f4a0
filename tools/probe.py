"""Look inside a run: what its thoughts hold, whether they matter, and whether it averages over chains.

python tools/probe.py RUN    # prints the numbers, and writes RUN/probes/probes.json and three pictures

It reads the run's data again, for the chains. Linear probes are fitted on training rows; all scores are on validation.
"""

import re
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
import torch
from torch import Tensor

import lora
from eval import score
from model import BOT, EOT, State
from nanocot.models import build
from nanocot.models.build import Solver
from nanocot.process import command, join, say
from nanocot.rows.batches import Batch, encode
from nanocot.rows.examples import Example
from nanocot.rows.values import NUMBER, parse
from nanocot.runs import folder as runs
from nanocot.runs import settings
from tools import probe_report

MOST_CHAINS = 14  # of one question: all of MATMUL's, up to k = 5


@contextmanager
def watching(solver: Solver, change: Callable = lambda z: z, note: Callable = lambda _: None) -> Iterator[None]:
    """Pass the thoughts through `change`, and give `note` each pass's state and how many thoughts it read. Thoughts are
    the vectors that a read begins with, so this works for any paradigm."""
    read = solver.model.read

    def spy(first: Any, *rest: Any, after: State | None = None) -> State:
        thoughts = first[0].numel() // first.shape[-1] if isinstance(first, Tensor) else 0
        state = read(change(first) if thoughts else first, *rest, after=after)
        note((state, thoughts))
        return state

    with patch.object(solver.model, "read", spy):
        yield


def by_part(solver: Solver, rows: Sequence[Example], work: Callable[[Batch], Tensor]) -> Tensor:
    parts = list(encode(rows, solver.tokenizer, solver.limits).parts(solver.args.eval_batch))
    return torch.cat([work(part).cpu() for part in parts])[np.argsort([i for part in parts for i in part.rows])]


def hidden_states(solver: Solver, rows: Sequence[Example]) -> tuple[Tensor, list[str]]:
    """[rows, positions, width] from the question's last token to the answer's start, and what each position read."""
    names: list[str] = []
    markers = {BOT: "<bot>", EOT: "<eot>", solver.model.sep: "####"}

    def work(part: Batch) -> Tensor:
        seen: list[tuple[State, int]] = []
        with watching(solver, note=seen.append):
            solver.reason(solver.model, part.question, solver.args)
        reads = [seen[0][0].tokens[0][len(part.question[0]) - 1 :], *(state.tokens[0] for state, _ in seen[1:])]
        names[:] = [
            "z" if i < thoughts else markers.get(token, "_")
            for tokens, (_, thoughts) in zip(reads, seen, strict=True)
            for i, token in enumerate(tokens)
        ]
        return torch.cat([state.tail(len(tokens)) for tokens, (state, _) in zip(reads, seen, strict=True)], dim=1)

    return by_part(solver, rows, work), ["question", *names[1:]]


def through_the_head(solver: Solver, rows: Sequence[Example], hidden: Tensor) -> list[dict]:
    """For each position: the first row's likeliest token, and the token of the chain that it follows best. Chance is
    how often it matches that token of another question's chain."""
    chains = encode(rows, solver.tokenizer, solver.limits).chain
    width = max(1, *map(len, chains))
    padded, found = np.array([chain + [-1] * (width - len(chain)) for chain in chains]), []
    for states in hidden.unbind(1):
        tokens = solver.model.logits(states.to(solver.model.head.device)).argmax(-1).cpu().numpy()
        match, chance = (100 * (tokens[:, None] == each).mean(0) for each in (padded, np.roll(padded, 1, axis=0)))
        best = int((match - chance).argmax())
        found.append({"example": solver.tokenizer.decode([int(tokens[0])]), "chain_token": best + 1,
                      "match": match[best], "chance": chance[best]})  # fmt: skip
    return found


def values(row: Example) -> dict[str, list[float]]:
    """The entries of each intermediate product; or, in text, each step's last number on a log-like scale."""
    found = {}
    steps = [(i, step) for chain in row.chains[:MOST_CHAINS] for i, step in enumerate(chain, 1)]
    for i, step in [*steps, (0, "answer=" + row.answer)]:
        name, _, value = step.rpartition("=")
        if isinstance(matrix := parse(value), list):
            found[name] = [float(entry) for entry in re.findall(r"-?\d+\.?\d*", str(matrix))]
        elif (numbers := NUMBER.findall(step)) and not isinstance(last := parse(numbers[-1]), str):
            found.setdefault(f"step {i}" if i else "answer", [np.arcsinh(float(last))])  # type: ignore[arg-type]
    return found


def r_squared(x: Tensor, y: Tensor, fitted: int) -> Tensor:
    """[entries] how well a ridge regression reads y [rows, entries] from x [rows, width]. It is fitted on the first
    `fitted` rows, with x standardised and a penalty of width / 10, and scored on the others."""
    x = (x - x[:fitted].mean(0)) / (x[:fitted].std(0) + 1e-6)
    y, penalty = y - y[:fitted].mean(0), torch.eye(x.shape[1]) * x.shape[1] / 10
    guess = x[fitted:] @ torch.linalg.solve(x[:fitted].T @ x[:fitted] + penalty, x[:fitted].T @ y[:fitted])
    return 1 - (guess - y[fitted:]).square().mean(0) / y[fitted:].var(0, correction=0)


def linear_probes(hidden: Tensor, targets: list[dict], fitted: int) -> dict[str, list]:
    """For each product, R^2 as [entries, positions]. Rows where it is missing, or of an unusual size, are left out."""
    scores = {}
    for name in sorted({name for row in targets for name in row}, key=lambda name: (name == "answer", len(name), name)):
        size = statistics.mode(len(row[name]) for row in targets if name in row)
        rows = [i for i, row in enumerate(targets) if len(row.get(name, ())) == size]
        y, fit = torch.tensor([targets[i][name] for i in rows], dtype=torch.double), sum(i < fitted for i in rows)
        if min(fit, len(rows) - fit) >= 20 and y[fit:].var(0).min() > 0:
            scores[name] = torch.stack([r_squared(x.double(), y, fit) for x in hidden[rows].unbind(1)], dim=1).tolist()
    return scores


def interventions(solver: Solver, rows: Sequence[Example], summaries: bool) -> dict[str, float]:
    """The score with the model's own thoughts, with zeros, and with all the thoughts of another question, the one
    before it in its batch. Empty for a run that has no thoughts."""
    own: list[Tensor] = []

    def keep(z: Tensor) -> Tensor:
        own.append(z)
        return z

    scores = {}
    for name, change in ("own", keep), ("zeroed", torch.zeros_like), ("swapped", lambda _: own.pop(0).roll(1, 0)):
        with watching(solver, change):
            scores[name] = score(solver, rows, summaries)
        if name == "own" and not own:
            return {}
    return scores


def distances(teachers: Tensor, student: Tensor) -> tuple[Tensor, Tensor]:
    """From the student, [rows, width], to the mean of the teachers, [chains, rows, width], and to the nearest one. Both
    are [rows], in units of that row's spread: the teachers' mean distance from their mean. So a student that averages
    is 0 from the mean, and one that keeps to a chain is 0 from the nearest."""
    centre = teachers.mean(0)
    spread = (teachers - centre).norm(dim=-1).mean(0)
    return (student - centre).norm(dim=-1) / spread, (teachers - student).norm(dim=-1).amin(0) / spread


def collapse(solver: Solver, rows: Sequence[Example]) -> dict:
    """Compare states at ####: the teacher's under each chain, and the student's."""
    model, count = solver.model, min(statistics.median_low(len(row.chains) for row in rows), MOST_CHAINS)
    rows = [row for row in rows if len({tuple(chain) for chain in row.chains[:count]}) == count]
    if count < 2 or len(rows) < 2:
        return {}

    def teacher(part: Batch) -> Tensor:
        return model.read(part.question, part.without_giveaway().chain, model.sep).last

    student = by_part(solver, rows, lambda part: solver.reason(model, part.question, solver.args).last)
    teachers = torch.stack([by_part(solver, with_chain(rows, i), teacher) for i in range(count)])
    to_mean, to_nearest = distances(teachers, student)
    # The picture takes the first question whose answer is not zero, in the plane where its points differ most.
    i = next((i for i, row in enumerate(rows) if row.answer.strip("[],0")), 0)
    points = torch.cat([teachers[:, i], student[i, None]]) - teachers[:, i].mean(0)
    plane = torch.linalg.svd(points, full_matrices=False).Vh[:2]
    return {
        "questions": len(rows),
        "trained_on_all": solver.args.chains == "all",
        "chain_spread_over_question_spread": float(teachers.var(0).mean() / teachers.var(1).mean()) ** 0.5,
        "to_mean": float(to_mean.nanmedian()),
        "to_nearest_chain": float(to_nearest.nanmedian()),
        "mean_is_nearest": 100 * float((to_mean < to_nearest).float().mean()),
        "points": (points @ plane.T).tolist(),
        "chains": [" ".join(step.partition("=")[0][:12] for step in chain[:3]) for chain in rows[i].chains[:count]],
    }


def with_chain(rows: Sequence[Example], i: int) -> list[Example]:
    return [replace(row, chains=[row.chains[i]]) for row in rows]


def selectors(think: Callable, solver: Solver, rows: Sequence[Example], summaries: bool) -> list[dict]:
    """For train_soft.py: under each selector, the score, and how often every step decodes to just that chain's."""
    found, model, args = [], solver.model, solver.args
    for i in range(min(max(len(row.chains) for row in rows), MOST_CHAINS)):
        args.selector, own = i, with_chain([row for row in rows if len(row.chains) > i], i)

        def work(part: Batch) -> Tensor:
            return think(model, part.question, [args.selector] * len(part), model.sep, args)[1].argmax(-1)

        decoded = [
            [token for token in row if token != model.eos] for row in by_part(solver, own, work).flatten(1).tolist()
        ]
        exact = [a == b for a, b in zip(decoded, encode(own, solver.tokenizer, solver.limits).chain, strict=True)]
        found.append({"score": score(solver, own, summaries), "follows_its_chain": 100 * np.mean(exact),
                      "example": solver.tokenizer.decode(decoded[0])})  # fmt: skip
    return found


@command()
@torch.no_grad()
def main(argv: list[str] | None = None) -> None:
    parser = settings.Parser(__doc__)
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument(
        "--rows", type=settings.bounded(int, 2), default=1000, help="to score; twice as many fit (1000)"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="(RUN/probes)")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args(argv)
    device, out = join(args.device), args.out or args.run / "probes"
    solver = build.load_run(args.run, device, precision="float32")
    solver.args.eval_batch = max(solver.args.eval_batch, 16)  # thoughts are swapped within a batch
    solver, task = replace(solver, model=lora.merged(solver.model)), settings.load_task(solver.args)
    fit, rows = task.train[: 2 * args.rows], task.valid[: args.rows]

    script = sys.modules[runs.read_config(args.run)["script"]]
    untrained = build.make_model(solver.args, solver.tokenizer, getattr(script, "extra", None), device)
    targets, (hidden, names) = [values(row) for row in (*fit, *rows)], hidden_states(solver, [*fit, *rows])
    control, _ = hidden_states(replace(solver, model=lora.merged(untrained)), [*fit, *rows])
    found = {
        "question": rows[0].question,
        "chain": rows[0].chains[0] if rows[0].chains else [],
        "positions": names,
        "head": through_the_head(solver, rows, hidden[len(fit) :]),
        "linear": linear_probes(hidden, targets, len(fit)),
        "linear_untrained": linear_probes(control, targets, len(fit)),
        "interventions": interventions(solver, rows, task.summaries),
        "collapse": collapse(solver, rows) if "align" in solver.args else {},
        "selectors": selectors(script.think, solver, rows, task.summaries) if "selector" in solver.args else [],
    }
    runs.write_json(out / "probes.json", found)
    probe_report.show(found, out)
    say(f"\nThe numbers and pictures are in {out}.")


if __name__ == "__main__":
    main()
