"""BERTScore F1 (Zhang et al., 2020), for `eval.py --bertscore` and the study.

Each token is matched with its nearest in the other text, by the cosine of roberta-large's states after layer 17. The
bert-score package is not used, because it loses the leading space on transformers 5.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

from nanocot.models.kernels import linear
from nanocot.scores.metrics import Answer, mean_and_interval, references_of

MODEL = "FacebookAI/roberta-large"
LAYERS = 17
MOST_TOKENS = 512
BATCH_SIZE = 16


def bertscore(predictions: Sequence[str], answers: Sequence[Answer], device: torch.device) -> dict:
    """The mean F1. With several references, a row takes its best; an empty text scores 0."""
    texts = set(predictions)
    for answer in answers:
        texts.update(references_of(answer))
    states = token_states(texts, device)

    def compare(prediction: str, reference: str) -> float:
        if not prediction.strip() or not reference.strip():
            return 0.0
        return f1(states[prediction], states[reference])

    best = []
    for prediction, answer in zip(predictions, answers, strict=True):
        best.append(max(compare(prediction, reference) for reference in references_of(answer)))
    return mean_and_interval("bertscore", best)


def f1(prediction: torch.Tensor, reference: torch.Tensor) -> float:
    """<s> and </s>, first and last, may be another token's match, but are left out of the means."""
    cosines = prediction @ reference.T  # [prediction's tokens, reference's tokens]
    precision = cosines.amax(dim=1)[1:-1].mean()
    recall = cosines.amax(dim=0)[1:-1].mean()
    return float(2 * precision * recall / (precision + recall))


@torch.no_grad()
def token_states(texts: Iterable[str], device: torch.device) -> dict[str, torch.Tensor]:
    """For each text, its tokens' states at unit length: [tokens, width]."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL, split_special_tokens=True)
    roberta = load_roberta(device)
    by_length = sorted(texts, key=len)  # so that a batch pads little
    states = {}
    for start in range(0, len(by_length), BATCH_SIZE):
        batch = by_length[start : start + BATCH_SIZE]
        spaced = [" " + text.strip() for text in batch]
        inputs = tokenizer(spaced, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt")
        inputs = inputs.to(device)
        hidden = F.normalize(roberta(**inputs).last_hidden_state, dim=-1)  # [texts, tokens, width]
        is_token = inputs["attention_mask"].bool()
        for i, text in enumerate(batch):
            states[text] = hidden[i, is_token[i]]
    return states


def load_roberta(device: torch.device) -> torch.nn.Module:
    roberta = AutoModel.from_pretrained(MODEL, add_pooling_layer=False)
    roberta.encoder.layer = roberta.encoder.layer[:LAYERS]
    for module in roberta.modules():  # our matrix product is the faster on a CPU
        if type(module) is torch.nn.Linear:
            module.forward = partial(linear, weight=module.weight, bias=module.bias)  # type: ignore[method-assign]
    return roberta.to(device).eval()
