"""BERTScore F1 (Zhang et al., 2020), for `eval.py --bertscore` and the study.

Each token is matched with its nearest in the other text, by the cosine of roberta-large's states after layer 17. The
bert-score package is not used, because it loses the leading space on transformers 5.
"""

import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

from model import Linear
from nanocot.scores.metrics import mean_and_interval


@torch.no_grad()
def bertscore(predictions: list[str], answers: list[str], device: torch.device) -> dict:
    tokenizer = AutoTokenizer.from_pretrained("FacebookAI/roberta-large", split_special_tokens=True)
    roberta = AutoModel.from_pretrained("FacebookAI/roberta-large", add_pooling_layer=False).to(device).eval()
    roberta.encoder.layer = roberta.encoder.layer[:17]

    for module in roberta.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = Linear  # ours, which is the faster on a CPU

    def states(texts: list[str]) -> list[torch.Tensor]:
        spaced = [" " + text.strip() for text in texts]
        inputs = tokenizer(spaced, padding=True, truncation=True, max_length=512, return_tensors="pt").to(device)
        hidden = F.normalize(roberta(**inputs).last_hidden_state, dim=-1)
        return [row[real.bool()] for row, real in zip(hidden, inputs["attention_mask"], strict=True)]

    texts = sorted({*predictions, *answers}, key=len)  # so that a batch pads little
    found = dict(zip(texts, (row for i in range(0, len(texts), 16) for row in states(texts[i : i + 16])), strict=True))

    def f1(prediction: str, answer: str) -> float:
        cosines = found[prediction] @ found[answer].T
        precision, recall = cosines.amax(1)[1:-1].mean(), cosines.amax(0)[1:-1].mean()  # <s> and </s> do not count
        return float(2 * precision * recall / (precision + recall))

    pairs = zip(predictions, answers, strict=True)
    return mean_and_interval("bertscore", [f1(p, a) if p.strip() and a.strip() else 0.0 for p, a in pairs])
