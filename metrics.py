"""Scores from 0 to 100 with their 95% intervals and trivial baselines: exact match, ROUGE and BERTScore."""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import torch
import torch.nn.functional as F

from examples import Example, at_hand

NUMBER = re.compile(r"(?<![\d.])-?\$?(?:\d+/[1-9]\d*|(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)")
ROUGES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]


def parse(text: str) -> Fraction | list | str:
    """What an answer is compared by: a number's value (2,125 36. $18 -3 2/5), a matrix's entries, or else its words."""
    text = " ".join(text.split())
    if NUMBER.fullmatch(text) and not re.match(r"0\d", text) and len(text) < 4000:  # 007 is a code, not seven
        return Fraction(text.replace(",", "").replace("$", ""))
    try:
        return json.loads(text) if text.startswith("[[") else text
    except ValueError:
        return text


def exact_match(predictions: list[str], answers: list[str]) -> dict:
    """`unparsed` counts the empty predictions, and those that are no number or matrix where one is due."""
    pairs = [(parse(p), parse(a)) for p, a in zip(predictions, answers, strict=True)]
    n, share, z = len(pairs), sum(p == a for p, a in pairs) / len(pairs), 1.96
    margin = z * math.sqrt(share * (1 - share) / n + z**2 / (4 * n**2))  # Wilson's interval holds near 0 and 100 too
    return {
        "accuracy": 100 * share,
        "accuracy_interval": [
            min(max(100 * (share + z**2 / (2 * n) + m) / (1 + z**2 / n), 0), 100) for m in (-margin, margin)
        ],
        "unparsed": sum(p == "" or (not isinstance(a, str) and type(p) is not type(a)) for p, a in pairs),
    }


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


@torch.no_grad()
def bertscore(predictions: list[str], answers: list[str], device: torch.device) -> dict:
    """BERTScore F1 (Zhang et al., 2020): each token is matched with its nearest in the other text, by the cosine of
    roberta-large's states after layer 17. The bert-score package loses the leading space on transformers 5."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("FacebookAI/roberta-large", split_special_tokens=True)
    roberta = AutoModel.from_pretrained("FacebookAI/roberta-large", add_pooling_layer=False).to(device).eval()
    roberta.encoder.layer = roberta.encoder.layer[:17]

    def states(text: str) -> torch.Tensor:
        inputs = tokenizer(" " + text.strip(), truncation=True, max_length=512, return_tensors="pt").to(device)
        return F.normalize(roberta(**inputs).last_hidden_state[0], dim=-1)

    def f1(prediction: str, answer: str) -> float:
        cosines = states(prediction) @ states(answer).T
        precision, recall = cosines.amax(1)[1:-1].mean(), cosines.amax(0)[1:-1].mean()  # <s> and </s> do not count
        return float(2 * precision * recall / (precision + recall))

    pairs = zip(predictions, answers, strict=True)
    return mean_and_interval("bertscore", [f1(p, a) if p.strip() and a.strip() else 0.0 for p, a in pairs])


def score(predictions: list[str], answers: list[str], summaries: bool, bert: torch.device | None = None) -> dict:
    results = {"n": len(answers)} | (rouge if summaries else exact_match)(predictions, answers)
    return results | (bertscore(predictions, answers, bert) if bert else {})


def most_common_answer(rows: Sequence[Example]) -> str:
    return Counter(row.answer for row in at_hand(rows)).most_common(1)[0][0]


def lead3(dialogue: str) -> str:
    return "\n".join([line.strip() for line in dialogue.split("\n") if line.strip()][:3])
