"""The checks of `LoRA` and `attach` in lora.py."""

import torch
from checking import CHANGED, between, changed_by, check, gradients_of, noise, randomise, small_batch, small_model
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from nanocot import lora
from nanocot.model import Linear

INPUTS = 12
OUTPUTS = 10
RANK = 4


def new_layer(alpha: float = 4.0, dropout: float = 0.0, bias: bool = True) -> lora.LoRA:
    base = Linear(INPUTS, OUTPUTS, bias)
    randomise(base)
    return lora.LoRA(base, RANK, alpha, dropout)


def trained_layer(alpha: float = 4.0, dropout: float = 0.0, bias: bool = True) -> lora.LoRA:
    layer = new_layer(alpha, dropout, bias)
    layer.a.data = noise(RANK, INPUTS)
    layer.b.data = noise(OUTPUTS, RANK)
    return layer


@check(5, "a is [rank, in] and b is [out, rank], both nn.Parameter, and the frozen layer is kept as self.base.")
def shapes() -> dict:
    base = Linear(between(50, 99), between(20, 49))
    layer = lora.LoRA(base, between(2, 19), 4.0, 0.0)
    return {name: weight.shape for name, weight in layer.named_parameters()}


@check(
    10,
    "B is zero. A is uniform between -1/sqrt(in) and 1/sqrt(in), where `in` is the base layer's.",
    tolerance=0.01,
)
def start() -> dict:
    layer = lora.LoRA(Linear(between(100, 2000), 9), 50, 4.0, 0.0)
    return {
        "B is zero": not layer.b.any(),
        "1 over A's least entry": 1 / layer.a.min(),
        "1 over its greatest": 1 / layer.a.max(),
    }


@check(
    10,
    "The correction is added to the base layer's output, bias included. Apply A and then B; never form B A.",
    {"gradient": "It has to reach A, B, and x through both paths: no .data, no detach and no no_grad."},
)
def forward() -> dict:
    layer = trained_layer()
    x = noise(1, INPUTS).requires_grad_()
    with FlopCounterMode(display=False) as counter:
        output = layer(x)
    cost_of_b_a = 2 * OUTPUTS * RANK * INPUTS
    d_x, d_a, d_b = gradients_of(output * noise(1, OUTPUTS), [x, layer.a, layer.b])
    return {
        "output": output,
        "cheaper than forming B A": counter.get_total_flops() < cost_of_b_a,
        "gradient": {"x": d_x, "A": d_a, "B": d_b},
    }


@check(5, "The scale is alpha divided by the rank, and it applies to the correction alone.")
def scale() -> Tensor:
    layer = trained_layer(alpha=10.0)
    return layer(noise(3, INPUTS))


@check(
    10,
    "Entries of the correction's input are dropped, with that chance, and only while self.training is true.",
    {"share kept": "`dropout` is the chance of dropping an entry, and those that are kept grow by 1 / (1 - chance)."},
)
def dropout() -> dict:
    chance = 0.2
    summing = new_layer(dropout=chance)  # each entry of its correction is the sum of the inputs
    summing.a.data = torch.ones(RANK, INPUTS)
    summing.b.data = torch.full((OUTPUTS, RANK), 1 / RANK)
    ones = torch.ones(9000, INPUTS)
    correction = summing(ones.clone()) - summing.base(ones)
    kept = correction[:, 0] * (1 - chance)  # how many of each row's ones; binomial, with a variance of 1.92

    untrained = new_layer(dropout=chance)
    x = noise(8, INPUTS)
    return {
        CHANGED: changed_by(lora.LoRA.forward, layer=untrained, x=noise(8, INPUTS)),
        "the base layer, in training": untrained(x),
        "share kept": f"{kept.mean() / INPUTS:.1f}",
        "dropped before A": 1.7 < kept.var() < 2.2,
        "in evaluation": summing.eval()(x),
    }


@check(10, "Return a new Linear with the scale, and the bias if there is one. The base's weight must not change.")
def merged() -> dict:
    layer = trained_layer(alpha=10.0)
    plain = layer.merged()
    without_bias = trained_layer(bias=False).merged()
    x = noise(3, INPUTS)
    return {
        "a Linear": type(plain) is Linear,
        "merged": plain(x),
        "base afterwards": layer.base(x),
        "no bias": without_bias(x),
        CHANGED: changed_by(lora.LoRA.merged, layer=trained_layer(alpha=10.0, dropout=0.2)),
    }


@check(
    10,
    "Wrap every Linear of every block, with the given rank, alpha and dropout. Only LoRAs and markers train.",
    {"drops in training": "Hand `dropout` on to each LoRA."},
)
def attach() -> dict:
    model = small_model(activation="silu")  # its blocks have one more Linear, the gate
    lora.attach(model, 3, 0.5, 0.25)
    trainable = lora.trainable(model)
    for name in sorted(trainable):
        trainable[name].data = noise(*trainable[name].shape)
    question = small_batch().question
    in_training = model.train().read(question).last
    in_evaluation = model.eval().read(question).last
    return {
        "trainable": {name: weight.shape for name, weight in trainable.items()},
        "output": in_evaluation,
        "drops in training": not torch.allclose(in_training, in_evaluation),
    }
