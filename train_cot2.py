"""CoT2 (Gozeten et al., 2025): a thought that holds all of a question's chains at once.

    python train_cot2.py --data reach --k 3    # the lowest node that any walk of three moves ends on

A written chain has to commit to one token at each place. A vector does not. Here thought t is taught the distribution
of token t over all the chains, and what is fed back is the mean embedding under it. On REACH the chains are the walks
through a graph, so one thought holds every node that can be reached so far, and one pass moves them all.

    chains    1 0    1 7    4 3    4 5
    targets   p1 = {1: 1/2, 4: 1/2}      p2 = {0: 1/4, 7: 1/4, 3: 1/4, 5: 1/4}

    question  z1 z2  ####  answer        z = p @ embeddings

    loss = mean over t of CE(predicted p_t, true p_t) + CE(answer)

Until the last stage the model reads the true p, and from then on the one that it predicted. No gradient passes through
a prediction. A chain with fewer tokens than there are thoughts is padded with <eos>, and a longer one is cut.

There is no warm-up as plain CoT unless --warm-up asks for one: reading the true p does its work.
On MATMUL the first rows are easier ones, for every method alike, by --easing.

Of the last stage's weights, those that validate best are kept, and are scored on the test rows once.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from nanocot import (
    Batch,
    Positive,
    Run,
    Settings,
    Share,
    Task,
    command,
    from_data,
    make_tokenizer,
    parse,
    seed_dropout,
    show_example,
    start,
    trapezoid,
)
from nanocot.eval import score_as_cot, score_on_test, validate
from nanocot.loss import Terms, answer_loss, cot_loss, fused_cross_entropy, total
from nanocot.model import PAUSE, VECTOR, State, Tokens, Transformer
from nanocot.rows.limits import enough_for_most

MOST_CHAINS = 32  # of one question in one step; past that, a seeded sample


@dataclass
class Config(Settings):
    places: Positive = from_data()  # how many thoughts: one for each token of 95% of the chains
    final_share: Share = 0.3  # of the training after any warm-up, spent in the last stage
    argmax: bool = False  # a control: feed back the likeliest token in place of the mean
    pause: bool = False  # a control: read one learned vector in place of each thought
    chains: Literal["1", "all"] = "all"  # the targets are over all of a question's chains, or over the first alone
    warm_up: Share = 0.0  # the largest share of the steps that a warm-up may take


def long_chain_length(config: Config, task: Task) -> int:
    """95% of the training chains have at most so many tokens."""
    tokenizer = make_tokenizer(config)
    chains = [row.chains[0] for row in task.sample(20_000) if row.chains]
    lengths = [sum(len(tokenizer.encode(step + "\n")) for step in chain) for chain in chains]
    return enough_for_most(lengths, least=1)


def in_last_stage(step: int, warm_up_steps: int, config: Config) -> bool:
    progress = (step - warm_up_steps) / (config.steps - warm_up_steps)  # from 0 to just under 1
    is_last_step = step == config.steps - 1  # however short the run, it reaches the last stage
    return progress >= 1 - config.final_share or is_last_step


def true_distributions(model: Transformer, batch: Batch, places: int) -> Tensor:
    """[B, places, vocab] for each place, the share of a row's chains that have each token there."""
    most = max(len(chains) for chains in batch.all_chains)
    tokens = np.full((len(batch), places, most), model.eos)
    present = np.zeros((len(batch), places, most), int)  # 0 where a row has fewer chains than the others
    for row, chains in enumerate(batch.all_chains):
        present[row, :, : len(chains)] = 1
        for i, chain in enumerate(chains):
            tokens[row, : len(chain), i] = chain[:places]

    counts = torch.zeros(len(batch), places, model.config.vocab, device=model.head.device)
    counts.scatter_add_(2, model.on_device(tokens), model.on_device(present).float())
    return counts / counts.sum(-1, keepdim=True)


def feed_back(model: Transformer, p: Tensor, config: Config) -> Tensor:
    """[..., vocab] -> [..., width] the thought for a distribution."""
    table = model.embedding.weight
    if config.argmax:
        return table[p.argmax(-1)]
    return p.to(table.dtype) @ table


def think(model: Transformer, question: Tokens, config: Config, true_p: Tensor | None = None) -> tuple[State, Tensor]:
    """Read the question and the thoughts. Also gives the states that predict each p, [B, places, width]."""
    if config.pause:
        state = model.read(question, *[PAUSE] * config.places)
        hidden = state.tail(config.places + 1)[:, :-1]
    elif true_p is not None:  # all inputs are known, so one pass reads them
        state = model.read(question, feed_back(model, true_p, config))
        hidden = state.tail(config.places + 1)[:, :-1]
    else:
        state = model.read(question)
        predicting = []
        for _ in range(config.places):
            predicting.append(state.last)
            with torch.no_grad():
                p = model.logits(state.last).softmax(-1)
            state = model.read(feed_back(model, p, config), after=state)
        hidden = torch.stack(predicting, dim=1)
    return state, hidden


def loss(model: Transformer, batch: Batch, own_thoughts: bool, config: Config) -> Terms:
    true_p = true_distributions(model, batch, config.places)
    after_thoughts, hidden = think(model, batch.question, config, None if own_thoughts else true_p)
    state = model.read(batch.answer, after=after_thoughts)

    most_tokens = min(MOST_CHAINS, model.config.vocab)  # that a true p is spread over
    shares, tokens = true_p.flatten(0, 1).topk(most_tokens)
    count = len(batch.whole) * config.places
    linear = model.config.kernels.linear
    return {
        "thoughts": fused_cross_entropy(hidden.flatten(0, 1), model.head, tokens, shares / count, linear),
        "answer": answer_loss(model, state, batch),
    }


def reason(model: Transformer, question: Tokens, config: Config) -> State:
    """At inference, and so in every validation, the model reads its own thoughts. `model.generate` writes on."""
    after_thoughts, _ = think(model, question, config)
    return model.read(model.sep, after=after_thoughts)


def print_example(run: Run, config: Config) -> None:
    batch = run.batch(0).without_chain()
    show_example("A training example, whose thoughts have targets", batch, run.tokenizer, [VECTOR] * config.places)


def train(config: Config, task: Task) -> Path:
    config.places = config.places or long_chain_length(config, task)
    with start(__file__, config, task, reason, thoughts=config.places) as run:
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

            batch = run.batch_with_all_chains(step, MOST_CHAINS)  # `batch.chain`, which a warm-up reads, is the first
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
