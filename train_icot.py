"""Implicit CoT (Deng, Choi and Shieber, 2024): take the chain away, one token at a time.

    python train_icot.py --data matmul --k 3    # multiply three matrices

Training starts as CoT. Then the chain's first token is removed, then its second, and so on. Each removal is a small
change, which the model can absorb by doing that bit of work in its hidden states. In the end it answers at once, like
No-CoT, and at the same cost.

    stage 0   question  c1 c2 c3  ####  answer
    stage 1   question     c2 c3  ####  answer        loss = CE(what is left of the chain) + CE(answer)
    last      question            ####  answer        loss = CE(answer)

Here #### starts the answer: it is `model.sep`, and the first token of `batch.answer`. The terms are in loss.py. Stages
change on a fixed schedule. Some rows lose more tokens than their stage says, by --smoothing, and so meet the next
stage early. As published, each change resets the optimiser; the tiny model on a generated task does without that.

The tiny model starts from scratch, with no chain to compress. So its first steps are a warm-up as plain CoT, until
that reaches --warm-up-goal on the validation rows or has taken its share of the steps. A pretrained model has none by
default. A question may have several chains, and --chains all draws one each time. The warm-up keeps to the first.
On MATMUL the first rows are easier ones, for every method alike: `run.batch` sees to that, by --easing.

Of the last stage's weights, those that validate best are kept, and are scored on the test rows once.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from nanocot import (
    Amount,
    Batch,
    Run,
    Settings,
    Share,
    Task,
    by_model,
    command,
    encode,
    from_data,
    parse,
    seed_dropout,
    show_example,
    start,
    trapezoid,
)
from nanocot.eval import score_as_cot, score_on_test, validate
from nanocot.loss import Terms, answer_loss, cot_loss, total
from nanocot.model import State, Tokens, Transformer

LAST_STAGE = -1  # any other stage is the number of tokens removed


@dataclass
class Config(Settings):
    remove_per_epoch: Amount | None = None  # tokens (by default, an even pace up to the last stage)
    final_share: Share = 0.3  # of the training after the warm-up, spent in the last stage
    smoothing: Amount = from_data(otherwise=4.0)  # o more tokens go, with chance ~ exp(-smoothing * o); 0 for none
    reset: Literal["stage", "epoch", "never"] = from_data(otherwise="stage")  # when the optimiser starts anew
    no_curriculum: bool = False  # a control: go straight to the last stage
    warm_up: Share = by_model(tiny=0.6, pretrained=0)  # the largest share of the steps that the warm-up may take


def stage_of(step: int, warm_up_steps: int, chain_length: int, steps_per_epoch: int, config: Config) -> int:
    """How many tokens are removed at this step. By default a chain of `chain_length` is gone just in time."""
    progress = (step - warm_up_steps) / (config.steps - warm_up_steps)  # from 0 to just under 1
    is_last_step = step == config.steps - 1  # however short the run, it reaches the last stage
    curriculum_share = 1 - config.final_share
    if config.no_curriculum or progress >= curriculum_share or is_last_step:
        return LAST_STAGE
    if config.remove_per_epoch is not None:
        return int(config.remove_per_epoch * (step - warm_up_steps) / steps_per_epoch)
    return int(chain_length * progress / curriculum_share)


def remove(batch: Batch, stage: int, smoothing: float, rng: np.random.Generator) -> Batch:
    """Now and then a row loses a token or two more, so that the next stage does not come as a shock."""
    if stage == LAST_STAGE:
        return batch.without_chain()
    offsets = np.zeros(len(batch), int)
    if smoothing:
        offsets = rng.geometric(1 - np.exp(-smoothing), len(batch)) - 1
    chains = [chain[stage + offset :] for chain, offset in zip(batch.chain, offsets, strict=True)]
    return batch.with_chain(chains)


def loss(model: Transformer, batch: Batch, stage: int) -> Terms:
    if stage == LAST_STAGE:
        state = model.read(batch.question, batch.answer)
        return {"answer": answer_loss(model, state, batch)}
    return cot_loss(model, batch)


def reason(model: Transformer, question: Tokens, config: Config) -> State:
    """At inference, and so in every validation, nothing stands between question and answer."""
    return model.read(question, model.sep)


def long_chain_length(run: Run) -> int:
    """Nine in ten of a sample of the training chains have at most so many tokens."""
    sample = encode(run.task.sample(5000), run.tokenizer, run.solver.limits)
    return int(np.percentile([len(chain) for chain in sample.chain], 90))


def print_example(run: Run) -> None:
    shortened = remove(run.batch(0), stage=2, smoothing=0, rng=np.random.default_rng())
    show_example("A training example at stage 2", shortened, run.tokenizer)


def train(config: Config, task: Task) -> Path:
    with start(__file__, config, task, reason) as run:
        model = run.model  # all of the tiny model trains; of a pretrained one, LoRA, the markers and any extras
        optimizer = run.optimizer  # AdamW at --lr and --weight-decay; on the tiny model's blocks, Muon at --muon-lr
        print_example(run)
        chain_length = long_chain_length(run)
        steps_per_epoch = math.ceil(len(task.train) / config.batch_size)
        warm_up_cap = int(config.warm_up * config.steps)  # a new run is `warming_up` unless this is 0

        for step in run.steps():  # from 0, or from where a resumed run was saved
            check_due = step > 0 and (step % 50 == 0 or step == warm_up_cap)
            if run.warming_up and check_due:
                cot_score = score_as_cot(run)  # from 0 to 100, on the validation rows
                if cot_score >= config.warm_up_goal or step == warm_up_cap:
                    run.end_warm_up(cot_score)  # sets `warm_up_steps`; the weights and the optimiser carry on

            if run.warming_up:
                batch = run.batch(step, first_chain=True)
            else:
                stage = stage_of(step, run.warm_up_steps, chain_length, steps_per_epoch, config)
                new_stage = config.reset == "stage" and stage != run.stage
                new_epoch = config.reset == "epoch" and step % steps_per_epoch == 0
                if new_stage or new_epoch:
                    optimizer.reset()  # its running averages describe a loss that is gone
                run.stage = stage  # it starts at 0, and is logged and saved
                rng = np.random.default_rng([config.seed, step, 1])
                batch = remove(run.batch(step), stage, config.smoothing, rng)

            seed_dropout(config.seed, step)
            for part in batch.parts(config.micro_batch):  # the parts' gradients add up to the batch's
                terms = cot_loss(model, part) if run.warming_up else loss(model, part, run.stage)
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
                if run.stage == LAST_STAGE:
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
