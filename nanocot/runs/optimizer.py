"""What turns a gradient into new weights: AdamW and Muon behind one handle, and the learning rate's schedule."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from nanocot import lora
from nanocot.model import Transformer
from nanocot.process import WORLD
from nanocot.runs.settings import Settings


def trapezoid(step: int, steps: int, decay_share: float = 0.3, decay_power: float = 1.0) -> float:
    """The share of the full learning rate: up over the first 3% of the steps, level, and down over the last ones."""
    rising = (step + 1) / (0.03 * steps)
    falling = (steps - step) / max(decay_share * steps, 1e-9)
    return min(rising, min(falling, 1) ** decay_power)


class Optimizer:
    """Muon for the matrices of the blocks, if it has a learning rate, and AdamW for all else that trains."""

    def __init__(self, model: Transformer, config: Settings):
        weights = lora.trainable(model)
        self.gradient = shared_gradient(list(weights.values()))

        for_muon = []
        for_adamw = []
        for name, weight in weights.items():
            is_block_matrix = name.startswith("blocks") and weight.ndim == 2
            if config.muon_lr and is_block_matrix:
                for_muon.append(weight)
            else:
                for_adamw.append(weight)
        adamw = torch.optim.AdamW(for_adamw, config.lr, weight_decay=config.weight_decay, fused=True)
        self.parts: list[torch.optim.Optimizer] = [adamw]
        if for_muon:
            self.parts.append(Muon(for_muon, config.muon_lr, config.muon_decay))

    def sum_gradient_over_processes(self) -> None:
        if WORLD > 1:
            dist.all_reduce(self.gradient)

    def clip_gradient(self, largest_norm: float) -> Tensor:
        """Gives the norm that it had."""
        norm = self.gradient.dot(self.gradient).sqrt()
        factor = (largest_norm / (norm + 1e-6)).clamp(max=1)
        self.gradient.mul_(factor)
        return norm

    def set_learning_rate(self, share: float) -> None:
        """The next step takes this share of the full rate."""
        for part in self.parts:
            part.param_groups[0]["lr"] = part.defaults["lr"] * share

    def step(self) -> None:
        for part in self.parts:
            part.step()

    def zero_grad(self) -> None:
        self.gradient.zero_()

    def reset(self) -> None:
        """Forget the running averages."""
        for part in self.parts:
            part.state.clear()

    def states(self) -> list[dict]:
        return [part.state_dict() for part in self.parts]

    def load_states(self, states: list[dict]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


def shared_gradient(weights: list[Tensor]) -> Tensor:
    """Make each weight's .grad a view of one tensor, so that one call clips, shares or clears them all."""
    sizes = [weight.numel() for weight in weights]
    gradient = torch.zeros(sum(sizes), device=weights[0].device)
    for weight, view in zip(weights, gradient.split(sizes), strict=True):
        weight.grad = view.view_as(weight)
    return gradient


class Muon(torch.optim.Optimizer):
    """Momentum whose update is made nearly orthogonal (Jordan et al., 2024).

    The tiny model gets off its first plateau far sooner with it. Unlike torch.optim.Muon it works in float32, because
    many laptops only emulate bfloat16.
    """

    def __init__(self, matrices: list[Tensor], lr: float, weight_decay: float = 0.0):
        super().__init__(matrices, {"lr": lr})
        self.weight_decay = weight_decay

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for weight in group["params"]:
            by_shape.setdefault(weight.shape, []).append(weight)

        for (outputs, inputs), weights in by_shape.items():  # those of one shape share their products
            updates = orthogonalised(torch.stack([self.look_ahead(weight) for weight in weights]))
            size = max(1, outputs / inputs) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                if self.weight_decay:
                    weight.mul_(1 - group["lr"] * self.weight_decay)
                weight.sub_(update, alpha=group["lr"] * size)

    def look_ahead(self, weight: Any) -> Tensor:
        """Bring the momentum up to date, and give Nesterov's direction."""
        state = self.state[weight]
        if "momentum" not in state:
            state["momentum"] = torch.zeros_like(weight)
        state["momentum"].lerp_(weight.grad, 0.05)
        return weight.grad.lerp(state["momentum"], 0.95)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Newton-Schulz on [count, rows, columns]: five rounds of a polynomial push each singular value towards 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    if tall:
        x = x.mT.contiguous()  # so that the Gram matrix is the small one
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x.mT if tall else x
