"""Implicit CoT (Deng, Choi and Shieber, 2024): take the chain away, one token at a time.

Training starts as CoT. Then the chain's first token is removed, then its second, and so on. Each removal is a small
change, which the model can absorb by doing that bit of work in its hidden states. In the end it answers at once, like
No-CoT, and at the same cost.

    stage 0   question  c1 c2 c3  ####  answer
    stage 1   question     c2 c3  ####  answer        loss = CE(what is left of the chain) + CE(answer)
    last      question            ####  answer        loss = CE(answer)

    python train_icot.py --data matmul --k 3
"""

from argparse import Namespace
from dataclasses import replace

import numpy as np
from torch import Tensor

from model import State, Tokens, Transformer
from nanocot.process import command
from nanocot.rows.batches import Batch, encode
from nanocot.runs import settings, training
from nanocot.runs.display import show_example
from nanocot.runs.run import Run, start
from objective import answer_loss, chain_loss


def flags(add: settings.AddFlag) -> None:
    add("--remove-per-epoch", type=settings.AMOUNT, help="tokens (by default, an even pace up to the last stage)")
    add("--final-share", type=settings.SHARE, default=0.3, help="of the steps, with no chain left at all (0.3)")
    add("--smoothing", type=settings.AMOUNT, default=4.0, help="remove o more with chance ~ exp(-this * o); 0: off (4)")
    add("--reset", choices=["stage", "epoch", "never"], default="stage", help="when the optimiser starts anew (stage)")
    add("--no-curriculum", action="store_true", help="go straight to the last stage")


def stage_of(run: Run, length: int) -> int:
    """How many tokens are removed at this step; in the last stage, -1 for all. `length` is that of a long chain."""
    if run.args.no_curriculum or run.in_last(run.args.final_share):
        return -1
    if run.args.remove_per_epoch is not None:
        return int(run.args.remove_per_epoch * (run.step - (run.warm_up_end or 0)) / run.steps_per_epoch)
    return int(length * run.progress / (1 - run.args.final_share))


def remove(batch: Batch, stage: int, smoothing: float, rng: np.random.Generator) -> Batch:
    """Now and then a row loses a token or two more, so that the next stage does not come as a shock."""
    if stage == -1:
        return batch.without_chain()
    offsets = rng.geometric(1 - np.exp(-smoothing), len(batch)) - 1 if smoothing else np.zeros(len(batch), int)
    return replace(batch, steps=[[chain[stage + o :]] for chain, o in zip(batch.chain, offsets, strict=True)])


def loss(model: Transformer, batch: Batch, stage: int) -> dict[str, Tensor]:
    state = model.read(batch.question, batch.chain, batch.answer)
    if stage == -1:
        return {"answer": answer_loss(model, state, batch)}
    return {"chain": chain_loss(model, state, batch), "answer": answer_loss(model, state, batch)}


def reason(model: Transformer, question: Tokens, args: Namespace) -> State:
    """At inference nothing stands between question and answer."""
    return model.read(question, model.sep)


@command()
def main(argv: list[str] | None = None) -> None:
    args, task = settings.parse("train_icot", __doc__, flags, argv)
    run = start("train_icot", args, task, reason)
    example = encode(task.train[:500], run.tokenizer, run.limits)
    length = int(np.percentile([len(chain) for chain in example.chain], 90))
    show_example("A training example at stage 2", remove(example, 2, 0, np.random.default_rng()), run.tokenizer)

    training.warm_up(run)
    for batch in training.batches(run):
        stage = stage_of(run, length)
        if {"stage": stage != run.stage, "epoch": run.step % run.steps_per_epoch == 0, "never": False}[args.reset]:
            training.reset_optimizers(run)  # their running averages describe a loss that is gone
        run.stage, run.last_stage = stage, stage == -1
        shortened = remove(batch, stage, args.smoothing, np.random.default_rng([args.seed, run.step, 1]))
        for part in shortened.parts(args.micro_batch):
            training.backward(run, loss(run.model, part, stage))
        training.update(run)
    training.finish(run)


if __name__ == "__main__":
    main()
