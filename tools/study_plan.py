"""The study's cells: the command that fills each, and what the papers published for it."""

from dataclasses import dataclass

METHODS = {"CoT": "train_cot.py", "No-CoT": "train_cot.py --no-cot", "Implicit": "train_icot.py",
           "Distill": "train_distill.py", "Coconut": "train_coconut.py", "CODI": "train_codi.py",
           "Soft": "train_soft.py"}  # fmt: skip
STEPS = {3: 1500, 4: 4000, 5: 4000}  # by depth: enough for CoT, with one chain or all. No other method had a say
TABLES = ["table", "depth", "ablations", "capacity", "feedback"]
MATMUL = {"k=3, one chain": (3, "1"), "k=3, two chains": (3, "all"), "k=4, one chain": (4, "1"),
          "k=4, five chains": (4, "all")}  # fmt: skip
ABLATIONS = {
    "as it is": "",
    "no alignment": "--weight 0",
    "teacher not trained after the warm-up": "--teacher-weight 0",
    "neither": "--weight 0 --teacher-weight 0",
    "a fixed vector for each thought": "--pause",
    "no warm-up": "--warm-up 0",
}

# The first paper's Table 1: for each row, the first six METHODS. No-CoT has no cell where chains differ.
LLAMA, GPT2 = "meta-llama/Llama-3.2-1B-Instruct", "gpt2"
ROWS = ["GSM8K-Aug", "GSM8K 100k, one chain", "GSM8K 100k, all chains", *MATMUL]
TABLE_1: dict[str, list[tuple]] = {
    LLAMA: [(55.3, 27.6, 9.7, 27.7, 45.0, 52.4), (36.2, 17.1, 9.1, 19.0, 18.6, 24.8),
            (40.3, None, 9.1, 19.1, 16.1, 24.1), (97.2, 6.2, 0.0, 21.8, 5.7, 23.5), (95.6, None, 0.0, 27.7, 5.1, 18.9),
            (60.5, 0.0, 0.0, 1.0, 0.0, 0.0), (60.9, None, 0.0, 0.0, 0.0, 0.0)],
    GPT2: [(42.3, 20.2, 3.6, 8.5, 22.2, 42.1), (16.5, 8.2, 3.5, 6.8, 10.7, 15.6), (20.0, None, 3.6, 7.5, 10.1, 14.8),
           (92.2, 0.0, 0.0, 0.0, 0.0, 0.0), (94.6, None, 0.0, 0.0, 0.0, 0.0), (43.9, 0.0, 0.0, 0.0, 0.0, 0.0),
           (46.9, None, 0.0, 0.0, 0.0, 0.0)],
}  # fmt: skip
# The second paper's Table 1, times 100: for each score, the first three METHODS.
SAMSUM = {"rouge1": (19.60, 11.97, 19.29), "rouge2": (8.24, 4.71, 6.63), "rougeL": (17.23, 9.54, 15.48),
          "rougeLsum": (15.83, 9.58, 16.32), "bertscore": (85.32, 83.52, 84.53)}  # fmt: skip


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
        return [*METHODS[self.method].split(), *self.flags]


def tiny(method: str, k: int, chains: str = "1", more: str = "", times: int = 1) -> tuple[str, ...]:
    flags = f"--k {k} --steps {times * STEPS[k]}"
    if k == 5:  # at the default rate, CoT is still on its first plateau after 4,800 steps
        flags += " --muon-lr 0.02"
    if chains == "all":  # CoT then needs the same start on one chain as the others have
        flags += " --chains all" + " --warm-up 0.6" * (method == "CoT")
    return (*flags.split(), *more.split())


def tiny_cells() -> list[Cell]:
    cells = []
    for row, (k, chains) in MATMUL.items():
        for i, method in enumerate(METHODS):
            published = " / ".join(str(TABLE_1[model][ROWS.index(row)][i]) for model in TABLE_1 if i < 6)
            if chains == "1" or method != "No-CoT":
                cells.append(Cell("table", row, method, tiny(method, k, chains), published))
    cells += [Cell("depth", f"k={k}", method, tiny(method, k)) for k in STEPS for method in METHODS]
    for row, flags in ABLATIONS.items():
        methods = ["CODI"] if flags == "--pause" else ["Distill", "CODI"]
        cells += [Cell("ablations", row, method, tiny(method, 3, more=flags)) for method in methods]
    deeper = tiny("CODI", 4, more="--layers 4 --muon-lr 0.02")  # at the default rate, its teacher stays on the plateau
    return cells + [
        Cell("capacity", "k=4", "CODI", tiny("CODI", 4), one_seed=True),
        Cell("capacity", "twice the layers", "CODI", deeper, one_seed=True),
        Cell("capacity", "five times the steps", "CODI", tiny("CODI", 4, times=5), one_seed=True),
        Cell("feedback", "k=4, mean embedding", "Soft", tiny("Soft", 4)),
        Cell("feedback", "k=4, argmax", "Soft", tiny("Soft", 4, more="--argmax")),
    ]


def paper_cells(multi_chain: str) -> list[Cell]:
    """`multi_chain` is the folder of 100,000 GSM8K questions with several chains each, from tools/write_chains.py."""
    data = [("--data", "gsm8k"), *(("--data", multi_chain, "--chains", chains) for chains in ("1", "all"))]
    data += [("--k", str(k), "--chains", chains) for k, chains in MATMUL.values()]
    return [
        Cell(model, row, method, ("--preset", "paper", "--model", model, *flags), str(score))
        for model, rows in TABLE_1.items()
        for row, flags, scores in zip(ROWS, data, rows, strict=True)
        for method, score in zip(METHODS, scores, strict=False)
        if score is not None
    ] + [
        Cell("SAMSum", metric, method, ("--preset", "paper", "--data", "samsum"), str(score), metric)
        for metric, scores in SAMSUM.items()
        for method, score in zip(METHODS, scores, strict=False)
    ]
