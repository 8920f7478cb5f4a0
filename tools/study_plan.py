"""The study's four questions: a table for each, and the command that fills each of its cells.

A run's folder is named after its command. So a study does not find its old runs if a word of one is changed here.
"""

from dataclasses import dataclass, replace

METHODS = {
    "CoT": "train_cot.py",
    "No-CoT": "train_cot.py --no-cot",
    "Implicit": "train_icot.py",
    "Distill": "train_distill.py",
    "Coconut": "train_coconut.py",
    "CODI": "train_codi.py",
    "Soft": "train_soft.py",
    "CoT2": "train_cot2.py",
}
ONE_CHAIN_METHODS = [method for method in METHODS if method != "CoT2"]  # CoT2 is for questions with many chains
QUESTIONS = {
    "depth": "Where does each method break with depth, under its published schedule and under ours?",
    "feedback": "When is feeding a state back needed, and when is alignment?",
    "chains": "Do several chains help or harm?",
    "cost": "What does a point of accuracy cost?",
}

TASKS = {  # all methods have a task's steps, warm-up included
    "MATMUL k=3": "--data matmul --k 3 --steps 1500",
    "MATMUL k=4": "--data matmul --k 4 --steps 2000",
    "HOPS k=8": "--data hops --k 8 --steps 2000",
    "REACH k=3": "--data reach --k 3 --steps 1500",
}

# Every cell has two trials. Easy rows for longer are a schedule of ours, which only MATMUL has.
EASING_TRIALS = ("", "--easing 0.7")
RATE_TRIALS = ("", "--muon-lr 0.02")

OUR_FORMS = {"Implicit": "--smoothing 1"}  # any other method's is its default
PUBLISHED_FORMS = {
    "No-CoT": "--easing 0",
    "Implicit": "--reset stage --smoothing 4",
    "Coconut": "--curriculum published",
    "CODI": "--thought-scale 1 --thoughts 6",
}
CONTROLS = {
    "as it is": "",
    "no feedback": "--pause",
    "no alignment": "--weight 0",
    "no teacher's loss": "--teacher-weight 0",
    "neither loss": "--weight 0 --teacher-weight 0",
}


@dataclass(frozen=True)
class Cell:
    table: str
    task: str
    method: str
    flags: tuple[str, ...]
    condition: str = ""
    trials: tuple[str, ...] = ("",)  # the further flags of each
    published: str = ""
    metric: str = "accuracy"

    @property
    def row(self) -> str:
        return f"{self.task}, {self.condition}" if self.condition else self.task

    def command(self, trial: str) -> list[str]:
        return [*METHODS[self.method].split(), *self.flags, *trial.split()]


def our_cell(table: str, task: str, condition: str, method: str, more: str = "") -> Cell:
    flags = f"{TASKS[task]} {OUR_FORMS.get(method, '')} {more}"
    trials = EASING_TRIALS if task.startswith("MATMUL") else RATE_TRIALS
    return Cell(table, task, method, tuple(flags.split()), condition, trials)


def published_cell(task: str, method: str) -> Cell:
    flags = f"{TASKS[task]} {PUBLISHED_FORMS[method]}"
    return Cell("depth", task, method, tuple(flags.split()), "published", RATE_TRIALS)


def depth_cells() -> list[Cell]:
    cells = [published_cell("MATMUL k=3", method) for method in PUBLISHED_FORMS]
    cells += [published_cell("MATMUL k=4", method) for method in ("Implicit", "CODI")]  # the others break at k=3
    for task in ("MATMUL k=3", "MATMUL k=4"):
        cells += [our_cell("depth", task, "ours", method) for method in ONE_CHAIN_METHODS]
    return cells


def feedback_cells() -> list[Cell]:
    rows = [
        ("MATMUL k=3", "as it is", ["No-CoT", "Distill", "CODI"]),
        ("MATMUL k=3", "no feedback", ["CODI"]),
        ("MATMUL k=3", "no alignment", ["Distill", "CODI"]),
        ("HOPS k=8", "as it is", ["No-CoT", "CODI"]),
        ("HOPS k=8", "no feedback", ["CODI"]),
        ("HOPS k=8", "no alignment", ["CODI"]),
        ("HOPS k=8", "no teacher's loss", ["CODI"]),
        ("HOPS k=8", "neither loss", ["CODI"]),
    ]
    cells = []
    for task, control, methods in rows:
        cells += [our_cell("feedback", task, control, method, CONTROLS[control]) for method in methods]
    return cells


def chain_cells() -> list[Cell]:
    methods_by_task = {
        "MATMUL k=3": ["CoT", "Distill", "Coconut", "CODI", "CoT2"],
        "REACH k=3": ["CoT", "CODI", "CoT2"],
    }
    cells = []
    for task, methods in methods_by_task.items():
        cells.append(our_cell("chains", task, "one chain", "No-CoT"))
        for method in methods:
            one, several = ("--chains 1", "") if method == "CoT2" else ("", "--chains all")  # "" is its default
            cells.append(our_cell("chains", task, "one chain", method, one))
            cells.append(our_cell("chains", task, "all chains", method, several))
    return cells


def cost_cells() -> list[Cell]:
    """All but two are runs of the other tables."""
    cells = [our_cell("cost", "MATMUL k=4", "", method) for method in ONE_CHAIN_METHODS]
    cells += [our_cell("cost", "HOPS k=8", "", method) for method in ("CoT", "No-CoT", "CODI")]
    cells += [our_cell("cost", "REACH k=3", "", method) for method in ("No-CoT", "CODI", "CoT2")]
    writing_every_walk = ("--data", "reach-frontier", "--k", "3", "--steps", "1500")  # CoT at its best there
    return [*cells, replace(our_cell("cost", "REACH k=3", "", "CoT"), flags=writing_every_walk)]


def tiny_cells() -> list[Cell]:
    return [*depth_cells(), *feedback_cells(), *chain_cells(), *cost_cells()]


def quick_cells() -> list[Cell]:
    return [cell for cell in depth_cells() if cell.task == "MATMUL k=3"]


def own_data_cells(data: str) -> list[Cell]:
    """One row, named after the data: every method with its defaults for it."""
    row = data.replace("|", r"\|")  # a bare one would end the table's cell
    return [Cell("your data", row, method, ("--data", data)) for method in ONE_CHAIN_METHODS]
