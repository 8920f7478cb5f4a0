"""Soft steps: give every step of the chain its own loss, and keep different chains apart.

    python train_soft.py --data matmul --k 4 --steps 4000

Coconut and CODI leave open what a thought should hold, and average over a question's chains. Here the model fills in a
whole step in one pass: it reads blanks where the step would stand, and each position predicts the next token, as in
CoT. No token is chosen. Each distribution becomes a thought, the mean of the embeddings under it, and the thoughts take
the blanks' place. A selector, added to all of these inputs, says which of the question's chains is meant.

    pass 1   question  _ _ _ _                                  predicts step 1
    pass 2   question  z z z z z  _ _ _ _                       predicts step 2
    pass 3   question  z z z z z  z z z z z  ####  answer

    loss = CE(steps) + CE(answer)              z = softmax(logits) @ embeddings

Until the last stage the model reads the true steps in place of its thoughts, and no gradient ever passes through a
thought. Without these two rules it gets the answers right, but learns the steps of just one chain. docs/papers.md has
the credits.

The tiny model starts from scratch, with no chain to compress. So its first steps are a warm-up as plain CoT, until
that reaches --warm-up-goal on the validation rows or has taken its share of the steps. A pretrained model has none by
default. A question may have several chains, and --chains all draws one each time. The warm-up keeps to the first.
On MATMUL the first rows are easier ones, for every method alike: `run.batch` sees to that, by --easing.

Of the last stage's weights, those that validate best are kept, and are scored on the test rows once.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from torch import Tensor, nn

from nanocot import (
    Batch,
    Positive,
    Run,
    Settings,
    Share,
    Task,
    bounded,
    by_model,
    command,
    from_data,
    make_tokenizer,
    parse,
    say,
    seed_dropout,
    show_example,
    start,
    trapezoid,
)
from nanocot.eval import score_as_cot, score_on_test, validate
from nanocot.loss import Terms, answer_loss, cot_loss, fused_cross_entropy, total
from nanocot.model import PAUSE, VECTOR, Questions, State, Tokens, Transformer
from nanocot.rows.limits import enough_for_most

SELECTORS = 64  # a question's further chains share these


@dataclass
class Config(Settings):
    rounds: Positive = from_data()  # steps that are thought, a pass each: enough for 95% of the chains
    slots: Annotated[int, bounded(int, 2)] = from_data()  # tokens that a step is padded or cut to: the same
    selector: Annotated[int, bounded(int, 0, SELECTORS)] = 0  # the chain to follow at inference
    final_share: Share = from_data(otherwise=0.3)  # of the training after the warm-up, spent in the last stage
    argmax: bool = False  # a control: feed back the likeliest token in place of the mean
    warm_up: Share = by_model(tiny=0.6, pretrained=0)  # the largest share of the steps that the warm-up may take


def extra(width: int) -> dict[str, nn.Module]:
    """The selectors start at zero, where they leave a model that knows the chain undisturbed."""
    selectors = nn.Embedding.from_pretrained(torch.zeros(SELECTORS, width), freeze=False)
    return {"selectors": selectors}


def fit_sizes(config: Config, task: Task) -> None:
    """Where no flag says otherwise, make room for most of the training chains. Say how many are cut all the same."""
    tokenizer = make_tokenizer(config)
    most_chains = 5 if config.chains == "all" else 1  # of one question
    chains = [chain for row in task.sample(20_000) for chain in row.chains[:most_chains]]
    lengths = [[len(tokenizer.encode(step + "\n")) for step in chain] for chain in chains]  # of each chain's steps
    config.rounds = config.rounds or enough_for_most([len(steps) for steps in lengths], least=1)
    config.slots = config.slots or enough_for_most([max(steps, default=0) for steps in lengths], least=2)

    cut = [steps for steps in lengths if len(steps) > config.rounds or max(steps, default=0) > config.slots]
    if cut:
        say(f"{len(cut) / len(chains):.1%} of the chains are cut to {config.rounds} steps of {config.slots} tokens.")


def in_last_stage(step: int, warm_up_steps: int, config: Config) -> bool:
    progress = (step - warm_up_steps) / (config.steps - warm_up_steps)  # from 0 to just under 1
    is_last_step = step == config.steps - 1  # however short the run, it reaches the last stage
    return progress >= 1 - config.final_share or is_last_step


@torch.no_grad()
def feed_back(model: Transformer, hidden: Tensor, argmax: bool) -> Tensor:
    """[N, width] states -> thoughts. No gradient goes back through them, so no later loss reshapes a step."""
    table = model.embedding.weight
    logits = model.logits(hidden).to(hidden.dtype)  # [N, vocab]
    if argmax:
        return table[logits.argmax(-1)]
    probabilities = logits.softmax(-1).to(table.dtype)
    return model.config.kernels.linear(probabilities, table.T)


def think(
    model: Transformer,
    question: Tokens,
    choices: list[int],
    end: Tokens | int,
    config: Config,
    true_steps: Tensor | None = None,
) -> tuple[State, Tensor]:
    """One pass for each step, and one more that reads `end`.

    Also gives the hidden states that predict the steps, [B, rounds, slots, width].
    """
    by_slot = (len(question), config.slots, -1)
    blank_count = config.slots - 1
    selector_ids = model.on_device(np.array(choices) % SELECTORS)
    selector = model.extra["selectors"](selector_ids)[:, None]  # [B, 1, width]

    # The question's last token predicts the step's first, so it needs the selector as much as the blanks do.
    last_token_and_blanks = [row[-1:] + [PAUSE] * blank_count for row in question]
    first_inputs = model.embed(last_token_and_blanks, []).view(by_slot) + selector
    state = model.read(Questions(row[:-1] for row in question), first_inputs)
    blanks = first_inputs[:, 1:]

    predicting = []
    for step in range(config.rounds):
        hidden = state.tail(config.slots)  # [B, slots, width]
        predicting.append(hidden)
        if true_steps is None:
            z = feed_back(model, hidden.flatten(0, 1), config.argmax)
        else:
            z = model.embedding(true_steps[:, step])
        following = blanks if step + 1 < config.rounds else end
        state = model.read(z.view(by_slot) + selector, following, after=state.forget(blank_count))
    return state, torch.stack(predicting, dim=1)


def padded_steps(model: Transformer, batch: Batch, config: Config) -> Tensor:
    """[B, rounds, slots] each row's chain, cut to size, or padded with <eos>."""
    padded = np.full((len(batch), config.rounds, config.slots), model.eos)
    for row, steps in enumerate(batch.steps):
        for i, step in enumerate(steps[: config.rounds]):
            padded[row, i, : len(step)] = step[: config.slots]
    return model.on_device(padded)


def loss(model: Transformer, batch: Batch, own_thoughts: bool, config: Config) -> Terms:
    targets = padded_steps(model, batch, config)
    true_steps = None if own_thoughts else targets
    state, hidden = think(model, batch.question, batch.choices, batch.answer, config, true_steps)
    count = len(batch.whole) * config.rounds * config.slots
    linear = model.config.kernels.linear
    return {
        "steps": fused_cross_entropy(hidden.flatten(0, 2), model.head, targets.flatten(), 1 / count, linear),
        "answer": answer_loss(model, state, batch),
    }


def reason(model: Transformer, question: Tokens, config: Config) -> State:
    """At inference the selector is the same for every question, so nothing but the question is given."""
    choices = [config.selector] * len(question)
    state, _ = think(model, question, choices, model.sep, config)
    return state


def print_example(run: Run, config: Config) -> None:
    latent = [VECTOR] * config.rounds * config.slots
    show_example("A training example, whose thoughts have targets", run.batch(0).without_chain(), run.tokenizer, latent)


def train(config: Config, task: Task) -> Path:
    fit_sizes(config, task)
    with start(__file__, config, task, reason, extra, config.rounds * config.slots) as run:
        model = run.model  # all of the tiny model trains; of a pretrained one, LoRA, the markers and any extras
        optimizer = run.optimizer  # AdamW at --lr and --weight-decay; on the tiny model's blocks, Muon at --muon-lr
        print_example(run, config)
        warm_up_cap = int(config.warm_up * config.steps)  # a new run is `warming_up` unless this is 0

        for step in run.steps():  # from 0, or from where a resumed run was saved
            check_due = step > 0 and (step % 50 == 0 or step == warm_up_cap)
            if run.warming_up and check_due:
                cot_score = score_as_cot(run)  # from 0 to 100, on the validation rows
                if cot_score >= config.warm_up_goal or step == warm_up_cap:
                    run.end_warm_up(cot_score)  # sets `warm_up_steps`; the weights and the optimiser carry on

            batch = run.batch(step, first_chain=run.warming_up)
            last_stage = not run.warming_up and in_last_stage(step, run.warm_up_steps, config)

            seed_dropout(config.seed, step)
            for part in batch.parts(config.micro_batch):  # the parts' gradients add up to the batch's
                terms = cot_loss(model, part) if run.warming_up else loss(model, part, last_stage, config)
                total(terms).backward()
                run.log.add(terms)

            optimizer.sum_gradient_over_processes()
            gradient_norm = optimizer.clip_gradient(config.clip)
            share = trapezoid(step, config.steps, config.decay_share, config.decay_power)  # up to 1, level, down to 0
            optimizer.set_learning_rate(share)
            optimizer.step()
            optimizer.zero_grad()
            run.record_step(batch, gradient_norm)

            if run.validation_due:  # --evals times, at even intervals that end with the last step
                validation = validate(run)  # `reason`, then `model.generate`: the score, and the CE of the true text
                if last_stage:
                    run.keep_if_best(validation)  # the highest score; the lower CE breaks a tie
            run.save_if_due()
            run.stop_if_interrupted()

        run.load_best()
        score_on_test(run)
    return run.folder


@command()
def main(argv: list[str] | None = None) -> None:
    config, task = parse(__file__, __doc__, Config, argv)
    train(config, task)


if __name__ == "__main__":
    main()
