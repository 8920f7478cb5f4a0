"""What the two papers published, and the cells that would reproduce it at their sizes."""

from nanocot.tools.study_plan import METHODS, Cell

MATMUL = {  # each row's --k and --chains
    "k=3, one chain": (3, "1"),
    "k=3, two chains": (3, "all"),
    "k=4, one chain": (4, "1"),
    "k=4, five chains": (4, "all"),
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


def by_method(scores: tuple) -> dict[str, str]:
    """A published row's scores, for the methods that have one."""
    return {method: str(score) for method, score in zip(METHODS, scores, strict=False) if score is not None}


def cells(multi_chain: str) -> list[Cell]:
    """`multi_chain` is the folder of 100,000 GSM8K questions with several chains each, from tools/write_chains.py."""
    data_flags: dict[str, tuple[str, ...]] = {
        "GSM8K-Aug": ("--data", "gsm8k"),
        "GSM8K 100k, one chain": ("--data", multi_chain, "--chains", "1"),
        "GSM8K 100k, all chains": ("--data", multi_chain, "--chains", "all"),
    }
    for row, (k, chains) in MATMUL.items():
        data_flags[row] = ("--k", str(k), "--chains", chains)

    found = []
    for model, rows in TABLE_1.items():
        for row, scores in rows.items():
            flags = ("--preset", "paper", "--model", model, *data_flags[row])
            for method, score in by_method(scores).items():
                found.append(Cell(model, row, method, flags, published=score))
    for metric, scores in SAMSUM.items():
        flags = ("--preset", "paper", "--data", "samsum")
        for method, score in by_method(scores).items():
            found.append(Cell("SAMSum", metric, method, flags, published=score, metric=metric))
    return found
