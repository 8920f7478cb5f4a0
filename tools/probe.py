"""Look inside a run: what its thoughts hold, whether they matter, and whether it averages over chains.

python tools/probe.py RUN    # prints the numbers, and writes RUN/probes/probes.json and its pictures

It reads the run's data again, for the chains. Linear probes are fitted on training rows; all scores are on validation.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import torch
from torch import Tensor

import nanocot
from nanocot import Example, TrainedRun, bounded, command, lookup, say
from nanocot.eval import score
from nanocot.rows.limits import those_that_fit
from nanocot.runs.build import make_model
from nanocot.runs.data import load_task
from nanocot.runs.flags import Parser, add_flags
from nanocot.runs.settings import data_or_path
from nanocot.runs.solver import Solver
from nanocot.storage import write_json
from nanocot.tools import probe_frontier, probe_report, probe_rows, probe_selectors, probe_states

FEWEST_ROWS = 20  # that a linear probe is fitted on, and that it is scored on


@dataclass
class Options:
    rows: Annotated[int, bounded(int, 2)] = 1000  # to score; twice as many fit the linear probes
    out: Path | None = None  # the folder to write into (RUN/probes)
    data: Annotated[str, data_or_path] | None = None  # the new place of the run's data, if it has moved
    model: str | None = None  # the same for its base model
    device: str = "auto"  # cpu, cuda or mps; auto is cuda if there is one, else cpu


# ---------------------------------------------------------------------------------------------- what the thoughts hold


def r_squared(x: Tensor, y: Tensor, fitted: int) -> Tensor:
    """[entries] how well a ridge regression reads y [rows, entries] from x [rows, width]. It is fitted on the first
    `fitted` rows, with x standardised and a penalty of width / 10, and scored on the others."""
    x = (x - x[:fitted].mean(0)) / (x[:fitted].std(0) + 1e-6)
    y = y - y[:fitted].mean(0)
    width = x.shape[1]
    penalty = torch.eye(width) * width / 10

    gram = x[:fitted].T @ x[:fitted]
    weights = torch.linalg.solve(gram + penalty, x[:fitted].T @ y[:fitted])  # [width, entries]
    errors = x[fitted:] @ weights - y[fitted:]
    return 1 - errors.square().mean(0) / y[fitted:].var(0, correction=0)


def linear_probes(hidden: Tensor, targets: list[dict], fitted: int) -> dict[str, list]:
    """For each product, R^2 as [entries, positions]. Rows where it is missing, or of an unusual size, are left out."""
    names = {name for row in targets for name in row}
    scores = {}
    for name in sorted(names, key=lambda name: (name == "answer", len(name), name)):
        usual_size = statistics.mode(len(row[name]) for row in targets if name in row)
        kept = [i for i, row in enumerate(targets) if len(row.get(name, ())) == usual_size]
        kept_to_fit = len([i for i in kept if i < fitted])
        if min(kept_to_fit, len(kept) - kept_to_fit) < FEWEST_ROWS:
            continue
        y = torch.tensor([targets[i][name] for i in kept], dtype=torch.double)
        every_entry_varies = y[kept_to_fit:].var(0).min() > 0
        if every_entry_varies:
            by_position = [r_squared(x.double(), y, kept_to_fit) for x in hidden[kept].unbind(1)]
            scores[name] = torch.stack(by_position, dim=1).tolist()
    return scores


def untrained(script: str, solver: Solver) -> Solver:
    """The linear probes' control: the same method, with the weights that a new run has."""
    extra = getattr(lookup.script(script), "extra", None)
    model = make_model(solver.config, solver.tokenizer, extra, solver.model.head.device)
    return replace(solver, model=model).for_inference()


# ------------------------------------------------------------------------------------------------- whether they matter


def interventions(solver: Solver, rows: Sequence[Example]) -> dict[str, float]:
    """The score with the model's own thoughts, with zeros, and with all the thoughts of another question, the one
    before it in its batch: "own", "zeroed" and "swapped". Empty for a run that has no thoughts."""
    own_thoughts: list[Tensor] = []

    def keep(thoughts: Tensor) -> Tensor:
        own_thoughts.append(thoughts)
        return thoughts

    def swap(thoughts: Tensor) -> Tensor:
        undisturbed = own_thoughts.pop(0)
        return undisturbed.roll(1, 0)

    own_score = score(solver.watched(change=keep), rows)
    if not own_thoughts:
        return {}
    return {
        "own": own_score,
        "zeroed": score(solver.watched(change=torch.zeros_like), rows),
        "swapped": score(solver.watched(change=swap), rows),
    }


# -------------------------------------------------------------------------------------- whether it averages over chains


def distances(teachers: Tensor, student: Tensor) -> tuple[Tensor, Tensor]:
    """From the student, [rows, width], to the mean of the teachers, [chains, rows, width], and to the nearest one. Both
    are [rows], in units of that row's spread: the teachers' mean distance from their mean. So a student that averages
    is 0 from the mean, and one that keeps to a chain is 0 from the nearest."""
    centre = teachers.mean(0)
    spread = (teachers - centre).norm(dim=-1).mean(0)
    to_mean = (student - centre).norm(dim=-1)
    to_nearest = (teachers - student).norm(dim=-1).amin(0)
    return to_mean / spread, to_nearest / spread


def collapse(solver: Solver, rows: Sequence[Example]) -> dict:
    """Compare states where the answer starts: the teacher's under each chain, and the student's."""
    usual_count = statistics.median_low(len(row.chains) for row in rows)
    count = min(usual_count, probe_rows.MOST_CHAINS)
    rows = probe_rows.with_distinct_chains(rows, count)
    if count < 2 or len(rows) < 2:
        return {}

    student = probe_states.student_states(solver, rows)
    by_chain = [probe_states.teacher_states(solver, probe_rows.with_chain(rows, i)) for i in range(count)]
    teachers = torch.stack(by_chain)  # [chains, rows, width]
    to_mean, to_nearest = distances(teachers, student)
    variance_ratio = teachers.var(0).mean() / teachers.var(1).mean()

    pictured = next((i for i, row in enumerate(rows) if not probe_rows.is_zero(row.answer)), 0)
    return {
        "questions": len(rows),
        "trained_on_all": solver.config.chains == "all",
        "chain_spread_over_question_spread": float(variance_ratio) ** 0.5,
        "to_mean": float(to_mean.nanmedian()),
        "to_nearest_chain": float(to_nearest.nanmedian()),
        "mean_is_nearest": 100 * float((to_mean < to_nearest).float().mean()),
        "points": in_a_plane(teachers[:, pictured], student[pictured]).tolist(),
        "chains": [probe_rows.label_of(chain) for chain in rows[pictured].chains[:count]],
    }


def in_a_plane(teachers: Tensor, student: Tensor) -> Tensor:
    """[chains + 1, 2] one question's states around the teachers' mean, in the plane where they differ most."""
    points = torch.cat([teachers, student[None]]) - teachers.mean(0)
    plane = torch.linalg.svd(points, full_matrices=False).Vh[:2]
    return points @ plane.T


# ---------------------------------------------------------------------------------------------------------- the command


@torch.no_grad()
def probe(run: TrainedRun, row_count: int) -> dict:
    """All that probes.json holds."""
    config = replace(run.config, eval_batch=max(run.config.eval_batch, 16))  # thoughts are swapped within a batch
    solver = replace(run.solver, config=config)
    task = load_task(config)
    cut_to = solver.limits.question if solver.summaries else None
    fit_rows = those_that_fit("training", task.train[: 2 * row_count], solver.tokenizer, solver.limits.row, cut_to)
    rows = those_that_fit("validation", task.valid[:row_count], solver.tokenizer, solver.limits.row, cut_to)

    all_rows = [*fit_rows, *rows]
    targets = [probe_rows.values(row) for row in all_rows]
    hidden = probe_states.hidden_states(solver, all_rows)
    control = probe_states.hidden_states(untrained(run.script, solver), all_rows)

    has_teacher = hasattr(config, "align")
    has_selectors = hasattr(config, "selector")
    has_distributions = hasattr(config, "places")
    return {
        "question": rows[0].question,
        "chain": rows[0].chains[0] if rows[0].chains else [],
        "positions": probe_states.position_names(solver, rows[0]),
        "head": probe_states.through_the_head(solver, rows, hidden[len(fit_rows) :]),
        "linear": linear_probes(hidden, targets, len(fit_rows)),
        "linear_untrained": linear_probes(control, targets, len(fit_rows)),
        "interventions": interventions(solver, rows),
        "collapse": collapse(solver, rows) if has_teacher else {},
        "selectors": probe_selectors.try_each(run.script, solver, rows) if has_selectors else [],
        "frontier": probe_frontier.compare(run.script, solver, rows) if has_distributions else {},
    }


@command()
def main(argv: list[str] | None = None) -> None:
    parser = add_flags(Parser(__doc__), Options)
    parser.add_argument("run", type=Path, help="a run folder")
    given = vars(parser.parse_args(argv))
    folder = given.pop("run")
    options = Options(**given)
    out = options.out or folder / "probes"

    run = nanocot.load(folder, options.device, options.model)
    run.config.data = options.data or run.config.data
    found = probe(run, options.rows)
    write_json(out / "probes.json", found)
    probe_report.show(found, out)
    say(f"\nThe numbers and pictures are in {out}.")


if __name__ == "__main__":
    main()
