"""The checks of `LoRA` and `attach` in lora.py."""

import torch
from checking import check, noise, randomise, small_batch, small_model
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


def trained_layer(alpha: float = 4.0, bias: bool = True) -> lora.LoRA:
    layer = new_layer(alpha, bias=bias)
    layer.a.data = noise(RANK, INPUTS)
    layer.b.data = noise(OUTPUTS, RANK)
    return layer


@check(5, "a is [rank, in] and b is [out, rank], both nn.Parameter, and the frozen layer is kept as self.base.")
def shapes() -> dict:
    return {name: weight.shape for name, weight in new_layer().named_parameters()}


@check(10, "B is zero. A is uniform between -1/sqrt(in) and 1/sqrt(in), where `in` is the base layer's.")
def start() -> dict:
    layer = lora.LoRA(Linear(400, 9), 50, 4.0, 0.0)
    least, greatest = (layer.a * 400**0.5).aminmax()
    return {
        "B is zero": not layer.b.any(),
        "A's least and greatest entry, times sqrt(in)": f"{least:.1f} and {greatest:.1f}",
    }


@check(10, "The correction is added to the base layer's output, bias included. Apply A and then B; never form B A.")
def forward() -> dict:
    layer = trained_layer()
    with FlopCounterMode(display=False) as counter:
        output = layer(noise(1, INPUTS))
    cost_of_b_a = 2 * OUTPUTS * RANK * INPUTS
    return {"output": output, "cheaper than forming B A": counter.get_total_flops() < cost_of_b_a}


@check(5, "The scale is alpha divided by the rank, and it applies to the correction alone.")
def scale() -> Tensor:
    layer = trained_layer(alpha=10.0)
    return layer(noise(3, INPUTS))


@check(10, "Entries of the correction's input are dropped, with that chance, and only while self.training is true.")
def dropout() -> dict:
    chance = 0.2
    summing = new_layer(dropout=chance)  # each entry of its correction is the sum of the inputs
    summing.a.data = torch.ones(RANK, INPUTS)
    summing.b.data = torch.full((OUTPUTS, RANK), 1 / RANK)
    ones = torch.ones(9000, INPUTS)
    correction = summing(ones) - summing.base(ones)
    kept = correction[:, 0] * (1 - chance)  # how many of each row's ones; binomial, with a variance of 1.92

    untrained = new_layer(dropout=chance)
    x = noise(8, INPUTS)
    return {
        "share kept": f"{kept.mean() / INPUTS:.1f}",
        "dropped before A": 1.7 < kept.var() < 2.2,
        "the base layer, in training": untrained(x),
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
    }


@check(10, "Wrap every Linear of every block, with the given rank, alpha and dropout. Only LoRAs and markers train.")
def attach() -> dict:
    model = small_model()
    lora.attach(model, 3, 0.5, 0.0)
    trainable = lora.trainable(model)
    for name in sorted(trainable):
        trainable[name].data = noise(*trainable[name].shape)
    return {
        "trainable": {name: weight.shape for name, weight in trainable.items()},
        "output": model.read(small_batch().question).last,
    }
