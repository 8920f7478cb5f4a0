"""How large a run's thoughts are, beside the embeddings that they stand in for."""

import torch
from torch import Tensor

from nanocot.model import Transformer
from nanocot.process import gather


class ThoughtNorms:
    def __init__(self, model: Transformer):
        self.embeddings = model.embedding.weight.detach()
        self.seen: list[Tensor] = []

    def add(self, thoughts: Tensor) -> Tensor:
        """Note their lengths, and give them back as they were."""
        self.seen.append(thoughts.float().norm(dim=-1).flatten())
        return thoughts

    def means(self) -> dict[str, float]:
        """Euclidean lengths: of the vocabulary's embeddings, and of the thoughts if there were any."""
        means = {"embeddings": self.embeddings.norm(dim=-1).float().mean().item()}
        own = torch.cat(self.seen).tolist() if self.seen else []
        lengths = [length for share in gather(own) for length in share]
        if lengths:
            means["thoughts"] = sum(lengths) / len(lengths)
        return means
