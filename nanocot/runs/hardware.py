"""The settings that follow from the device: the precision, and how many rows a pass can hold."""

import math

import numpy as np
import torch

from nanocot import lora
from nanocot.model import Transformer
from nanocot.process import InputError
from nanocot.rows.batches import encode
from nanocot.rows.task import Task
from nanocot.runs.build import pretrained_shape
from nanocot.runs.settings import Precision, Settings
from nanocot.runs.solver import Solver

NARROWEST_FOR_BFLOAT16 = 256  # on a CPU. A narrower model has little matrix work to save; the line is an estimate
LAPTOP_BYTES = 4e9  # for a pass off a GPU. It is fixed, so that a seed draws the same dropout whatever else is running
LOSS_BYTES = 1e9  # the fused loss's chunk of logits, and its casts
MPS_MOST_OUTPUTS = 32_766


def refuse_wrong_gradients(vocab: int, device: torch.device) -> None:
    if device.type == "mps" and vocab > MPS_MOST_OUTPUTS and torch.__version__ < "2.14":
        raise InputError(
            f"before version 2.14, torch computes wrong gradients on mps for a vocabulary of {vocab:,} tokens. "
            "Upgrade torch, or give --device cpu"
        )


def fitting_precision(config: Settings, device: torch.device) -> Precision:
    """bfloat16 only where the device has instructions for it. Emulated, it is several times slower."""
    if config.model == "tiny":
        return "float32"
    if device.type == "cuda":
        is_faster = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_wide = pretrained_shape(config).width >= NARROWEST_FOR_BFLOAT16
        is_faster = device.type == "cpu" and is_wide and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if is_faster else "float32"


def fitting_micro_batch(solver: Solver, task: Task, thoughts: int) -> int:
    """Split a step's rows evenly, into so few parts that the one with the longest rows still fits."""
    config = solver.config
    if config.model == "tiny":
        return config.batch_size
    sample = encode(task.sample(500), solver.tokenizer, solver.limits)
    rows = zip(sample.question, sample.chain, sample.answer, strict=True)
    lengths = [len(question) + len(chain) + 2 * len(answer) + thoughts for question, chain, answer in rows]
    longest_first = np.quantile(lengths, np.linspace(1, 0, config.batch_size))  # a step that has the longest row

    needed = np.cumsum(bytes_of_rows(solver.model, longest_first))
    most_rows = max(1, int((needed <= spare_bytes(solver.model)).sum()))
    parts = math.ceil(config.batch_size / most_rows)
    return math.ceil(config.batch_size / parts)


def bytes_of_rows(model: Transformer, lengths: np.ndarray) -> np.ndarray:
    """What the backward pass keeps of each row, counted with every dropout on, and rounded up."""
    shape = model.config
    numbers = (20 * shape.width + 5 * shape.mlp_width) * lengths
    if shape.qk_norm:  # its inputs and outputs, in float32
        numbers += 4 * (shape.heads + shape.kv_heads) * shape.head_dim * lengths
    if not model.head.is_cuda:  # its attention keeps the weights
        numbers += 3 * shape.heads * lengths**2
    return shape.layers * numbers * model.head.element_size()


def spare_bytes(model: Transformer) -> float:
    if not model.head.is_cuda:
        return LAPTOP_BYTES
    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info()
    trained = sum(weight.nbytes for weight in lora.trainable(model).values())
    still_to_come = 4 * trained + LOSS_BYTES  # the gradient, AdamW's two averages, and the cast weights
    return 0.75 * (free - still_to_come)
