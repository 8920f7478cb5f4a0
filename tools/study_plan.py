"""The study's cells: the command that fills each, and what the papers published for it.

A run's folder is named after its command. So a study does not find its old runs if a word of one is changed here.
The flags of `reported_schedule` are no part of the name: a study under another schedule needs its own --out.
"""

from dataclasses import dataclass

METHODS = {
    "CoT": "train_cot.py",
    "No-CoT": "train_cot.py --no-cot",
    "Implicit": "train_icot.py",
    "Distill": "train_distill.py",
    "Coconut": "train_coconut.py",
    "CODI": "train_codi.py",
    "Soft": "train_soft.py",
}
PUBLISHED_FORMS = {
    "Implicit": "--reset stage --smoothing 4",
    "Coconut": "--curriculum published",
    "CODI": "--thought-scale 1",
}
TABLES = ["table", "depth", "ablations", "capacity", "feedback"]
STEPS = {3: 1500, 4: 4000, 5: 4000}  # by depth: enough for CoT, with one chain or all. No other method had a say
MATMUL = {  # each row's --k and --chains
    "k=3, one chain": (3, "1"),
    "k=3, two chains": (3, "all"),
    "k=4, one chain": (4, "1"),
    "k=4, five chains": (4, "all"),
}
ABLATIONS = {
    "as it is": "",
    "no alignment": "--weight 0",
    "teacher not trained after the warm-up": "--teacher-weight 0",
    "neither": "--weight 0 --teacher-weight 0",
    "a fixed vector for each thought": "--pause",
    "no warm-up": "--warm-up 0",
}

LLAMA = "meta-llama/Llama-3.2-1B-Instruct"
GPT2 = "gpt2"  # the Hub's short name for openai-community/gpt2, which the run folders are named after

# The first paper's Table 1: for each row, the first six METHODS. No-CoT has no cell where chains differ.
TABLE_1: dict[str, dict[str, tuple]] = {
    LLAMA: {
        "GSM8K-Aug": (55.3, 27.6, 9.7, 27.7, 45.0, 52.4),
        "GSM8K 100k, one chain": (36.2, 17.1, 9.1, 19.0, 18.6, 24.8),
        "GSM8K 100k, all chains": (40.3, None, 9.1, 19.1, 16.1, 24.1),
        "k=3, one chain": (97.2, 6.2, 0.0, 21.8, 5.7, 23.5),
        "k=3, two chains": (95.6, None, 0.0, 27.7, 5.1, 18.9),
        "k=4, one chain": (60.5, 0.0, 0.0, 1.0, 0.0, 0.0),
        "k=4, five chains": (60.9, None, 0.0, 0.0, 0.0, 0.0),
    },
    GPT2: {
        "GSM8K-Aug": (42.3, 20.2, 3.6, 8.5, 22.2, 42.1),
        "GSM8K 100k, one chain": (16.5, 8.2, 3.5, 6.8, 10.7, 15.6),
        "GSM8K 100k, all chains": (20.0, None, 3.6, 7.5, 10.1, 14.8),
        "k=3, one chain": (92.2, 0.0, 0.0, 0.0, 0.0, 0.0),
        "k=3, two chains": (94.6, None, 0.0, 0.0, 0.0, 0.0),
        "k=4, one chain": (43.9, 0.0, 0.0, 0.0, 0.0, 0.0),
        "k=4, five chains": (46.9, None, 0.0, 0.0, 0.0, 0.0),
    },
}
# The second paper's Table 1, times 100: for each score, the first three METHODS.
SAMSUM = {
    "rouge1": (19.60, 11.97, 19.29),
    "rouge2": (8.24, 4.71, 6.63),
    "rougeL": (17.23, 9.54, 15.48),
    "rougeLsum": (15.83, 9.58, 16.32),
    "bertscore": (85.32, 83.52, 84.53),
}


@dataclass(frozen=True)
class Cell:
    table: str
    row: str
    method: str
    flags: tuple[str, ...]
    published: str = ""
    metric: str = "accuracy"
    one_seed: bool = False

    @property
    def command(self) -> list[str]:
        return command_of(self.method, self.flags)

    @property
    def schedule(self) -> list[str]:
        has_own_defaults = "--preset" in self.flags or "--data" in self.flags
        return [] if has_own_defaults else reported_schedule(self.method)


def command_of(method: str, flags: tuple[str, ...]) -> list[str]:
    return [*METHODS[method].split(), *flags]


def reported_schedule(method: str) -> list[str]:
    """The tiny runs of docs/papers.md have 8 heads, no easing, one cap on the warm-up, and the published forms."""
    warm_up = [] if method in ("CoT", "No-CoT") else ["--warm-up", "0.6", "--warm-up-goal", "99"]
    form = PUBLISHED_FORMS.get(method, "").split()
    return ["--heads", "8", "--easing", "0", *warm_up, *form]


def by_method(scores: tuple) -> dict[str, str]:
    """A published row's scores, for the methods that have one."""
    return {method: str(score) for method, score in zip(METHODS, scores, strict=False) if score is not None}


# -------------------------------------------------------------------------------------------------------- at tiny scale


def tiny(method: str, k: int, chains: str = "1", more: str = "", times: int = 1) -> tuple[str, ...]:
    """The flags of a tiny run, with `times` the usual steps."""
    flags = ["--k", str(k), "--steps", str(times * STEPS[k])]
    if k == 5:  # at the default rate and with no easing, CoT is still on its first plateau after 4,800 steps
        flags += ["--muon-lr", "0.02"]
    if chains == "all":
        flags += ["--chains", "all"]
        if method == "CoT":  # it then needs the same start on one chain as the others have
            flags += ["--warm-up", "0.6"]
    return (*flags, *more.split())


def own_data_cells(data: str) -> list[Cell]:
    """One row, named after the data: every method with its defaults for it."""
    row = data.replace("|", r"\|")  # a bare one would end the table's cell
    return [Cell("your data", row, method, ("--data", data)) for method in METHODS]


def tiny_cells() -> list[Cell]:
    return [*table_cells(), *depth_cells(), *ablation_cells(), *capacity_cells(), *feedback_cells()]


def table_cells() -> list[Cell]:
    cells = []
    for row, (k, chains) in MATMUL.items():
        by_model = [by_method(rows[row]) for rows in TABLE_1.values()]
        for method in METHODS:
            if method == "No-CoT" and chains == "all":
                continue
            published = " / ".join(scores[method] for scores in by_model if method in scores)
            cells.append(Cell("table", row, method, tiny(method, k, chains), published))
    return cells


def depth_cells() -> list[Cell]:
    return [Cell("depth", f"k={k}", method, tiny(method, k)) for k in STEPS for method in METHODS]


def ablation_cells() -> list[Cell]:
    cells = []
    for row, flags in ABLATIONS.items():
        methods = ["CODI"] if flags == "--pause" else ["Distill", "CODI"]
        cells += [Cell("ablations", row, method, tiny(method, 3, more=flags)) for method in methods]
    return cells


def capacity_cells() -> list[Cell]:
    deeper = tiny("CODI", 4, more="--layers 4 --muon-lr 0.02")  # at the default rate, its teacher stays on the plateau
    return [
        Cell("capacity", "k=4", "CODI", tiny("CODI", 4), one_seed=True),
        Cell("capacity", "twice the layers", "CODI", deeper, one_seed=True),
        Cell("capacity", "five times the steps", "CODI", tiny("CODI", 4, times=5), one_seed=True),
    ]


def feedback_cells() -> list[Cell]:
    return [
        Cell("feedback", "k=4, mean embedding", "Soft", tiny("Soft", 4)),
        Cell("feedback", "k=4, argmax", "Soft", tiny("Soft", 4, more="--argmax")),
    ]


# ------------------------------------------------------------------------------------------------- at the papers' sizes


def paper_cells(multi_chain: str) -> list[Cell]:
    """`multi_chain` is the folder of 100,000 GSM8K questions with several chains each, from tools/write_chains.py."""
    data_flags: dict[str, tuple[str, ...]] = {
        "GSM8K-Aug": ("--data", "gsm8k"),
        "GSM8K 100k, one chain": ("--data", multi_chain, "--chains", "1"),
        "GSM8K 100k, all chains": ("--data", multi_chain, "--chains", "all"),
    }
    for row, (k, chains) in MATMUL.items():
        data_flags[row] = ("--k", str(k), "--chains", chains)

    cells = []
    for model, rows in TABLE_1.items():
        for row, scores in rows.items():
            flags = ("--preset", "paper", "--model", model, *data_flags[row])
            cells += [Cell(model, row, method, flags, score) for method, score in by_method(scores).items()]
    for metric, scores in SAMSUM.items():
        flags = ("--preset", "paper", "--data", "samsum")
        cells += [Cell("SAMSum", metric, method, flags, score, metric) for method, score in by_method(scores).items()]
    return cells
