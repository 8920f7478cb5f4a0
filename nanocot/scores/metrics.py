"""Scores from 0 to 100 with their 95% intervals and trivial baselines: exact match and ROUGE."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nanocot.rows.examples import Example, at_hand
from nanocot.rows.values import parse

ROUGES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]


def exact_match(predictions: list[str], answers: list[str]) -> dict:
    """`unparsed` counts the empty predictions, and those that are no number or matrix where one is due."""
    pairs = [(parse(p), parse(a)) for p, a in zip(predictions, answers, strict=True)]
    n, share, z = len(pairs), sum(p == a for p, a in pairs) / len(pairs), 1.96
    margin = z * math.sqrt(share * (1 - share) / n + z**2 / (4 * n**2))  # Wilson's interval holds near 0 and 100 too
    interval = [min(max(100 * (share + z**2 / (2 * n) + m) / (1 + z**2 / n), 0), 100) for m in (-margin, margin)]
    unparsed = sum(p == "" or (not isinstance(a, str) and type(p) is not type(a)) for p, a in pairs)
    return {"accuracy": 100 * share, "accuracy_interval": interval, "unparsed": unparsed}


def mean_and_interval(name: str, values: Sequence[float]) -> dict:
    mean, margin = 100 * float(np.mean(values)), 100 * 1.96 * float(np.std(values)) / math.sqrt(max(len(values) - 1, 1))
    return {name: mean, f"{name}_interval": [max(mean - margin, 0), min(mean + margin, 100)]}


def rouge(predictions: list[str], answers: list[str]) -> dict:
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(ROUGES, use_stemmer=True)
    scores = [scorer.score(answer, prediction) for prediction, answer in zip(predictions, answers, strict=True)]
    results = {"unparsed": sum(not prediction.strip() for prediction in predictions)}
    for name in ROUGES:
        results |= mean_and_interval(name, [score[name].fmeasure for score in scores])
    return results


def score(predictions: list[str], answers: list[str], summaries: bool) -> dict:
    return {"n": len(answers)} | (rouge if summaries else exact_match)(predictions, answers)


def most_common_answer(rows: Sequence[Example]) -> str:
    return Counter(row.answer for row in at_hand(rows)).most_common(1)[0][0]


def lead3(dialogue: str) -> str:
    return "\n".join([line.strip() for line in dialogue.split("\n") if line.strip()][:3])
