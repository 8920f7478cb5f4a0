"""Several samples for each question: how their tokens are drawn, and what they score together."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nanocot.model import to_device
from nanocot.rows.values import same
from nanocot.scores import metrics

COLDEST = 1e-6  # a temperature of 0 takes the likeliest token


@dataclass(frozen=True)
class Sampling:
    samples: int  # for each question
    temperature: float
    seed: int


class Sampler:
    """Each row has its own random numbers, which follow from the seed, its question and its sample's number. So a
    sample is the same in any batch, and whatever the number of samples."""

    def __init__(self, sampling: Sampling, questions: Sequence[list[int]], numbers: Sequence[int]):
        self.temperature = max(sampling.temperature, COLDEST)
        pairs = zip(questions, numbers, strict=True)
        keys = [np.array([sampling.seed, number, len(question), *question], np.uint32) for question, number in pairs]
        self.generators = [np.random.default_rng(key) for key in keys]

    def __call__(self, logits: Tensor, rows: np.ndarray) -> Tensor:
        """A token for each of `rows`, from softmax(logits / temperature).

        The highest logit wins after Gumbel noise is added, which rounding in the logits hardly ever changes. A group
        of tokens is drawn first and then a token in it, so that a large vocabulary needs few random numbers.
        """
        count, vocab = logits.shape
        side = math.ceil(math.sqrt(vocab))
        scaled = (logits - logits.amax(-1, keepdim=True)).float() / self.temperature
        groups = F.pad(scaled, (0, side * side - vocab), value=-math.inf).view(count, side, side)

        drawn = np.stack([self.generators[row].gumbel(size=(2, side)) for row in rows]).astype(np.float32)
        for_groups, for_members = to_device(drawn, logits.device).unbind(1)
        group = (groups.logsumexp(-1) + for_groups).argmax(-1)
        members = groups[torch.arange(count, device=logits.device), group]
        return group * side + (members + for_members).argmax(-1)


def votes(predictions: Sequence[str]) -> dict[str, int]:
    """How often each answer was given, under the spelling that came first. No answer is no vote."""
    counts: dict[str, int] = {}
    for prediction in filter(None, predictions):
        known = (answer for answer in counts if same(answer, prediction))
        answer = prediction if prediction in counts else next(known, prediction)
        counts[answer] = counts.get(answer, 0) + 1
    return counts


def scores_of(records: list[dict], answers: Sequence[metrics.Answer]) -> dict:
    """From the records' `samples`. A tie in the vote goes to the answer that was drawn first."""
    any_right = []
    majority_right = []
    distinct_answers = []
    distinct_chains = []
    for record, answer in zip(records, answers, strict=True):
        samples = record.get("samples", [])  # a question that was too long has none
        counts = votes([sample["prediction"] for sample in samples])
        winner = max(counts, key=counts.__getitem__, default="")
        any_right.append(any(metrics.is_right(given, answer) for given in counts))
        majority_right.append(metrics.is_right(winner, answer))
        distinct_answers.append(len(counts))
        distinct_chains.append(len({sample["chain"] for sample in samples}))

    scores: dict = {}
    for name, outcomes in {"pass_at_n": any_right, "majority": majority_right}.items():
        share = statistics.fmean(outcomes)
        scores[name] = 100 * share
        scores[f"{name}_interval"] = metrics.wilson_interval(share, len(outcomes))
    scores["distinct_chains"] = statistics.fmean(distinct_chains)
    scores["distinct_answers"] = statistics.fmean(distinct_answers)
    return scores
