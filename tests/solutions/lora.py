import torch
import torch.nn.functional as F
from torch import nn

from nanocot import lora
from nanocot.lora import LoRA
from nanocot.model import Linear
from solutions import right, wrong


def correction(layer, x):
    return layer.scale * x @ layer.a.T @ layer.b.T


def dropped(layer, x):
    return F.dropout(x, layer.dropout, layer.training)


@wrong(LoRA, "__init__", "shapes", "a is [rank, in]")
def a_transposed(real, self, *settings):
    real(self, *settings)
    self.a = nn.Parameter(self.a.T)


@wrong(LoRA, "__init__", "start", "B is zero")
def b_at_random(real, self, *settings):
    real(self, *settings)
    nn.init.normal_(self.b, std=0.01)


@wrong(LoRA, "__init__", "start", "A is uniform")
def a_from_a_normal(real, self, base, *settings):
    real(self, base, *settings)
    nn.init.normal_(self.a, std=base.in_features**-0.5)


@wrong(LoRA, "__init__", "scale", "divided by the rank")
def scale_without_the_rank(real, self, base, rank, alpha, dropout):
    real(self, base, rank, alpha * rank, dropout)


@wrong(LoRA, "forward", "forward", "never form B A")
def forming_b_a(real, self, x):
    return self.base(x) + dropped(self, x) @ (self.scale * self.b @ self.a).T


@wrong(LoRA, "forward", "forward", "no_grad")
def the_frozen_layer_under_no_grad(real, self, x):
    with torch.no_grad():
        frozen = self.base(x)
    return frozen + correction(self, dropped(self, x))


@wrong(LoRA, "forward", "forward", "no .data")
def the_data_of_a(real, self, x):
    return self.base(x) + self.scale * dropped(self, x) @ self.a.data.T @ self.b.T


@wrong(LoRA, "forward", "dropout", "only while self.training")
def dropout_in_evaluation_too(real, self, x):
    return self.base(x) + correction(self, F.dropout(x, self.dropout))


@wrong(LoRA, "forward", "dropout", "the correction's input")
def dropout_on_both_paths(real, self, x):
    x = dropped(self, x)
    return self.base(x) + correction(self, x)


@wrong(LoRA, "forward", "dropout", "the correction's input")
def dropout_on_the_output(real, self, x):
    return self.base(x) + dropped(self, correction(self, x))


@wrong(LoRA, "forward", "dropout", "grow by 1 / (1 - chance)")
def dropout_that_does_not_rescale(real, self, x):
    kept = torch.rand_like(x) >= self.dropout * self.training
    return self.base(x) + correction(self, x * kept)


@wrong(LoRA, "forward", "dropout", "Leave the arguments as they were")
def dropout_in_place(real, self, x):
    frozen = self.base(x)
    return frozen + correction(self, F.dropout(x, self.dropout, self.training, inplace=True))


@wrong(LoRA, "merged", "merged", "weight must not change")
def merging_into_the_base(real, self):
    self.base.weight = real(self).weight
    return self.base


@wrong(LoRA, "merged", "merged", "Leave the arguments as they were")
def folding_the_scale_into_b(real, self):
    plain = real(self)
    self.b.data *= self.scale
    return plain


@wrong(LoRA, "merged", "merged", "the bias if there is one")
def losing_the_bias(real, self):
    plain = real(self)
    plain.bias = None
    return plain


@wrong(lora, "attach", "attach", "Only LoRAs and markers train")
def leaving_the_embedding_to_train(real, model, *settings):
    real(model, *settings)
    model.embedding.requires_grad_(True)


@wrong(lora, "attach", "attach", "every Linear")
def overlooking_the_gate(real, model, *settings):
    real(model, *settings)
    for block in model.blocks:
        block.gate = block.gate and block.gate.base


@wrong(lora, "attach", "attach", "Hand `dropout` on")
def attaching_without_dropout(real, model, rank, alpha, dropout):
    real(model, rank, alpha, 0.0)


@right(LoRA, "__init__")
def kaiming_uniform(real, self, *settings):
    real(self, *settings)
    nn.init.kaiming_uniform_(self.a, a=5**0.5)


@right(LoRA, "forward")
def with_a_mask_of_its_own(real, self, x):
    mask = torch.ones_like(x)
    if self.training:
        mask = mask.bernoulli(1 - self.dropout) / (1 - self.dropout)
    output = self.base(x)
    output += correction(self, x * mask)
    return output


@right(LoRA, "merged")
def merging_into_a_new_layer(real, self):
    plain = Linear(self.base.in_features, self.base.out_features)
    plain.weight.data = self.base.weight + self.scale * self.b @ self.a
    plain.bias = self.base.bias
    return plain


@right(lora, "attach")
def from_each_parent(real, model, *settings):
    for name, weight in model.named_parameters():
        weight.requires_grad = name.startswith("markers.")
    for parent in list(model.blocks.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, Linear):
                setattr(parent, name, LoRA(child, *settings))
