"""The settings that all training scripts share. Each field is a flag: `batch_size` is --batch-size.

A script's `Config` adds its own, and may give any of these a new default. parsing.py says which value wins.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from nanocot import lookup
from nanocot.models.hub import ALIASES
from nanocot.runs.flags import Amount, Count, Positive, Share, bounded

Precision = Literal["float32", "bfloat16"]
WARM_UP_GOAL = 99.0
MAY_CHANGE = {"out", "resume", "device", "micro_batch", "eval_batch", "tensorboard"}  # on --resume: no loss changes


def from_data(otherwise: Any = None) -> Any:
    """A default that the data set chooses. `otherwise` holds on data that has no opinion."""
    text = "by the data" if otherwise is None else f"by the data, else {otherwise}"
    return field(default=otherwise, metadata={"from_data": True, "help": text})


def by_model(tiny: Any, pretrained: Any) -> Any:
    """A default that differs between the tiny model and a pretrained one."""
    values = {"tiny": tiny, "pretrained": pretrained}
    text = "; ".join(f"{kind}: {value}" for kind, value in values.items() if value is not None)
    return field(default=tiny, metadata={"pretrained": pretrained, "from_data": True, "help": text})


def worked_out() -> Any:
    """A default that is filled in when the run starts, from the other settings and the device."""
    return field(default=None, metadata={"from_data": True})


def no_flag(default: Any) -> Any:
    """A setting that the run itself records."""
    return field(default=default, metadata={"flag": False})


def in_full(name: str) -> str:
    """A path is stored in full, so that a run can be resumed or scored from anywhere. Any other name stays as it is."""
    return str(Path(name).resolve()) if name and os.path.exists(name) else name


def data_or_path(name: str) -> str:
    return name if name in lookup.data_sets() else in_full(name)


def model_or_path(name: str) -> str:
    if name == "tiny":
        return name
    place = in_full(name)
    return ALIASES.get(place, place)


@dataclass
class DataSettings:
    data: Annotated[str, data_or_path] = "matmul"  # a data set's name, such as gsm8k or samsum, or a file or folder
    fields: str | None = None  # which of a file's fields is what, as in question=body+query,answer=label,chain=why
    preset: Literal["paper"] | None = None  # the papers' model, sizes and hyperparameters; other flags win
    k: Annotated[int, bounded(int, 2, 200)] = 3  # MATMUL: factors; HOPS and REACH: moves
    n: Annotated[int, bounded(int, 1, 33)] = 2  # MATMUL: matrix size
    max_entry: Annotated[int, bounded(int, 1, 10**9)] = from_data()  # MATMUL: entries lie in -max..max
    nodes: Annotated[int, bounded(int, 3, 1000)] | None = None  # HOPS and REACH (16; HOPS: twice k, if that is more)
    train_size: Positive | None = None  # train on this many rows (MATMUL: 400,000; graphs: 200,000; otherwise all)
    rows_format: int = no_flag(2)  # the format whose rules the rows are read and split by


@dataclass
class ModelSettings:
    model: Annotated[str, model_or_path] = from_data()  # tiny, from scratch; or a Hub name or a folder, with LoRA
    layers: Annotated[int, bounded(int, 1, 1000)] = 2  # tiny: layers
    width: Annotated[int, bounded(int, 1, 2**15)] = 64  # tiny: width
    heads: Positive = 4  # tiny: attention heads
    context: Annotated[int, bounded(int, 1, 2**20)] = 1024  # tiny: the longest sequence
    spelling: Literal["usual", "fixed"] | None = from_data()  # tiny, on MATMUL: how a number is written
    bytes: bool = False  # tiny, on text: a token for each byte, and none for words
    words: list[str] | None = no_flag(None)  # tiny, on text: its vocabulary. Without one it reads bytes
    lora_rank: Count = 16  # pretrained: the rank of each correction; 0 for no LoRA, and every weight trains
    lora_alpha: Amount = 32  # pretrained: a correction is scaled by alpha / rank
    lora_dropout: Share = 0.0  # pretrained: on a correction's input
    dropout: Share | None = None  # inside the model (the checkpoint's own; tiny: 0)
    precision: Precision = worked_out()  # (bfloat16 for a pretrained model, where the device is built for it)
    init_from: Annotated[str, in_full] | None = None  # start from this run's weights, with no warm-up
    model_revision: str | None = no_flag(None)  # the commit of a Hub model
    model_sha256: str | None = no_flag(None)  # the fingerprint of a pretrained model's files

    @property
    def has_lora(self) -> bool:
        return self.model != "tiny" and self.lora_rank > 0


@dataclass
class Settings(ModelSettings, DataSettings):
    chains: Literal["1", "all"] = "1"  # train on the first chain, or on one drawn per question per epoch
    steps: Positive = by_model(tiny=1500, pretrained=None)  # optimiser steps, warm-up included
    epochs: Amount | None = by_model(tiny=None, pretrained=1)  # in place of --steps
    batch_size: Positive = by_model(tiny=64, pretrained=16)  # rows a step, over all processes
    micro_batch: Positive = worked_out()  # rows a pass (as many as fit); lower it to save memory
    lr: Amount = by_model(tiny=3e-3, pretrained=3e-4)  # AdamW's learning rate
    muon_lr: Amount = by_model(tiny=0.01, pretrained=0)  # Muon's, on the blocks' matrices; 0 leaves them to AdamW
    weight_decay: Amount = 0.0  # AdamW's
    muon_decay: Amount = from_data(otherwise=0.0)  # Muon's
    decay_share: Share = from_data(otherwise=0.3)  # of the steps, at the end, over which the learning rates fall
    decay_power: Amount = from_data(otherwise=1.0)  # of that fall: 1 is a line, and 2 spends longer at low rates
    clip: Annotated[float, bounded(float, 1e-6)] = 1.0  # the gradient's largest norm
    warm_up: Share = by_model(tiny=0.6, pretrained=0)  # the largest share of the steps that a CoT warm-up may take
    warm_up_goal: Amount = from_data(otherwise=WARM_UP_GOAL)  # the validation score, as plain CoT, that ends it
    warm_up_must_converge: bool = no_flag(False)  # a generated task promises it, for its own settings
    easing: Share = from_data(otherwise=0)  # of the steps, over which the rows go from easy to plain; 0 for none
    seed: Annotated[int, bounded(int, 0, 2**31)] = 0  # of the weights, the order of the rows, and dropout
    device: str = "auto"  # cpu, cuda or mps; auto is cuda if there is one, else cpu

    evals: Positive = by_model(tiny=10, pretrained=4)  # how many times to validate
    eval_limit: Positive | None = None  # score only so many rows of validation and of test
    valid_limit: Positive | None = None  # the same, for validation alone
    eval_batch: Positive = by_model(tiny=500, pretrained=64)  # rows decoded together
    out: str | None = None  # the run folder (a new one under runs/)
    tensorboard: bool = False  # log to TensorBoard too, in the run folder
    resume: bool = False  # continue the run in --out, with the settings that it has


def fixed_settings(config: Settings) -> dict[str, Any]:
    """The plain values that never change in a run. A checkpoint holds them, so that it is not taken for another's."""
    may_move = {"data", "model", "model_revision"}
    plain = {name: value for name, value in vars(config).items() if isinstance(value, int | float | str)}
    return {name: value for name, value in plain.items() if name not in MAY_CHANGE | may_move}
