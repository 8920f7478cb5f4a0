"""The optimisers and the learning-rate schedule."""

from argparse import Namespace
from typing import Any

import torch
from torch.optim import AdamW, Optimizer

import lora
from model import Transformer


class Muon(Optimizer):
    """Momentum whose update is made nearly orthogonal (Jordan et al., 2024). The tiny model gets off its first plateau
    far sooner with it. Unlike torch.optim.Muon it works in float32, because many laptops only emulate bfloat16."""

    def __init__(self, matrices: list[torch.Tensor], lr: float):
        super().__init__(matrices, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for weight in self.param_groups[0]["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            x = weight.grad.lerp(momentum.lerp_(weight.grad, 0.05), 0.95)  # Nesterov's look-ahead
            tall = x.shape[0] > x.shape[1]
            x = (x.T if tall else x) / (x.norm() + 1e-7)
            for _ in range(5):  # Newton-Schulz: a polynomial that pushes every singular value towards 1
                gram = x @ x.T
                x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
            size = max(1, weight.shape[0] / weight.shape[1]) ** 0.5
            weight.sub_(x.T if tall else x, alpha=self.param_groups[0]["lr"] * size)


def make_optimizers(model: Transformer, args: Namespace) -> list[Optimizer]:
    """AdamW, and Muon for the matrices of the blocks if it has a learning rate."""
    weights = lora.trainable(model)
    matrices = [name for name in weights if args.muon_lr and name.startswith("blocks") and weights[name].ndim == 2]
    rest = [weight for name, weight in weights.items() if name not in matrices]
    optimizers: list[Optimizer] = [AdamW(rest, args.lr, weight_decay=args.weight_decay, fused=True)]
    return optimizers + [Muon([weights[name] for name in matrices], args.muon_lr)] if matrices else optimizers


def schedule(step: int, steps: int) -> float:
    """The share of the full learning rate: up over the first 3% of the steps, level, and down over the last 30%."""
    return min((step + 1) / (0.03 * steps), 1, (steps - step) / (0.3 * steps))
