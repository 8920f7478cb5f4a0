"""Soft steps: give every step of the chain its own loss, and keep different chains apart.

Coconut and CODI leave open what a thought should hold, and average over a question's chains. Here the model fills in a
whole step in one pass: it reads blanks where the step would stand, and each position predicts the next token, as in
CoT. No token is chosen. Each distribution becomes a thought, the mean of the embeddings under it, and the thoughts take
the blanks' place. A selector, added to all of these inputs, says which of the question's chains is meant.

    pass 1   question  _ _ _ _                                  predicts step 1
    pass 2   question  z z z z z  _ _ _ _                       predicts step 2
    pass 3   question  z z z z z  z z z z z  ####  answer

    loss = CE(steps) + CE(answer)              z = softmax(logits) @ embeddings

At first the model reads the true steps in place of its thoughts, and no gradient passes through a thought. Without
these two rules it gets the answers right, but learns the steps of just one chain. docs/soft.md has the credits.

    python train_soft.py --data matmul --k 4 --steps 4000
"""

from argparse import Namespace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from model import PAUSE, State, Tokens, Transformer
from nanocot.models import kernels as ops
from nanocot.models.build import make_tokenizer
from nanocot.process import command
from nanocot.rows.batches import Batch
from nanocot.rows.task import Task
from nanocot.runs import settings, training
from nanocot.runs.display import show_example
from nanocot.runs.run import start
from objective import answer_loss

SELECTORS = 64  # a question's further chains share these


def flags(add: settings.AddFlag) -> None:
    add("--rounds", type=settings.POSITIVE, help="steps that are thought, a pass each (enough for 95%% of chains)")
    add("--slots", type=settings.bounded(int, 2), help="tokens that a step is padded or cut to (enough for 95%%)")
    add("--selector", type=settings.bounded(int, 0, SELECTORS), default=0, help="the chain to follow at inference (0)")
    add("--final-share", type=settings.SHARE, default=0.3, help="of the steps, spent reading its own thoughts (0.3)")
    add("--argmax", action="store_true", help="feed back the likeliest token in place of the mean")


def extra(width: int) -> dict[str, nn.Module]:
    """The selectors start at zero, where they leave a model that knows the chain undisturbed."""
    return {"selectors": nn.Embedding.from_pretrained(torch.zeros(SELECTORS, width), freeze=False)}


def fit_sizes(args: Namespace, task: Task) -> None:
    """Where no flag says otherwise, make room for most of the training chains."""
    chains, words = [row.chains[0] for row in task.train[:1000] if row.chains], make_tokenizer(args)
    lengths = [len(words.encode(step + "\n")) for chain in chains for step in chain]
    args.rounds = args.rounds or int(np.percentile([1, *(max(len(chain), 1) for chain in chains)], 95))
    args.slots = args.slots or int(np.percentile([2, *(max(length, 2) for length in lengths)], 95))


@torch.no_grad()
def feed_back(model: Transformer, logits: Tensor, argmax: bool) -> Tensor:
    """[N, vocab] -> [N, width] thoughts. No gradient goes back through them, so no later loss reshapes a step."""
    table = model.embedding.weight
    return table[logits.argmax(-1)] if argmax else ops.linear(logits.softmax(-1).to(table.dtype), table.T)


def think(model: Transformer, question: Tokens, choices: list[int], end: Tokens | int, args: Namespace,
          true_steps: Tensor | None = None) -> tuple[State, Tensor]:  # fmt: skip
    """One pass for each step, and one more that reads `end`. Also gives the logits, [B, rounds, slots, vocab]."""
    shape, logits = (len(question), args.slots, -1), []
    selector = model.extra["selectors"](ops.to_device(np.array(choices) % SELECTORS, model.head.device))[:, None]
    # The question's last token predicts the step's first, so it needs the selector as much as the blanks do.
    first = model.embed([row[-1:] + [PAUSE] * (args.slots - 1) for row in question], []).view(shape) + selector
    state, blanks = model.read([row[:-1] for row in question], first), first[:, 1:]
    for step in range(args.rounds):
        logits.append(model.logits(state.tail(args.slots).flatten(0, 1)).to(first.dtype))
        z = feed_back(model, logits[-1], args.argmax) if true_steps is None else model.embedding(true_steps[:, step])
        following = blanks if step + 1 < args.rounds else end
        state = model.read(z.view(shape) + selector, following, after=state.forget(args.slots - 1))
    return state, torch.stack([each.view(shape) for each in logits], dim=1)


def loss(model: Transformer, batch: Batch, own_thoughts: bool, args: Namespace) -> dict[str, Tensor]:
    padded = np.full((len(batch), args.rounds, args.slots), model.eos)
    for row, steps in enumerate(batch.steps):
        for i, step in enumerate(steps[: args.rounds]):
            padded[row, i, : len(step)] = step[: args.slots]
    targets = ops.to_device(padded, model.head.device)
    state, logits = think(model, batch.question, batch.choices, batch.answer, args, None if own_thoughts else targets)
    step_loss = F.cross_entropy(logits.flatten(0, 2), targets.flatten()) * len(batch) / len(batch.whole)
    return {"steps": step_loss, "answer": answer_loss(model, state, batch)}


def reason(model: Transformer, question: Tokens, args: Namespace) -> State:
    """At inference the selector is the same for every question, so nothing but the question is given."""
    return think(model, question, [args.selector] * len(question), model.sep, args)[0]


@command()
def main(argv: list[str] | None = None) -> None:
    args, task = settings.parse("train_soft", __doc__, flags, argv)
    fit_sizes(args, task)
    run = start("train_soft", args, task, reason, extra, args.rounds * args.slots)
    example, thoughts = training.next_batch(run).without_chain(), [PAUSE] * args.rounds * args.slots
    show_example("A training example, whose thoughts have targets", example, run.tokenizer, thoughts)

    training.warm_up(run)
    for batch in training.batches(run):
        run.last_stage = run.in_last(args.final_share)  # in which it reads its own thoughts
        for part in batch.parts(args.micro_batch):
            training.backward(run, loss(run.model, part, run.last_stage, args))
        training.update(run)
    training.finish(run)


if __name__ == "__main__":
    main()
