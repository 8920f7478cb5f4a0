"""CODI (Shen et al., 2025): continuous thoughts, taught by the model's own chain of thought.

    python train_codi.py --data matmul --k 3    # multiply three matrices

One model plays two parts. As the teacher it reads the chain; as the student it thinks instead, by feeding its last
hidden state back in as the next input. Where the answer starts, the teacher's hidden state sums up what the chain
worked out, and the student is pulled towards that state. No curriculum is needed, and no thought is supervised.

    teacher   question  chain          ####  answer
    student   question  <bot> z z z z  ####  answer
                                        ^ aligned

    loss  = teacher_weight * (CE(chain) + CE(teacher's answer)) + CE(student's answer) + weight * align
    align = mean((h_student - sg(h_teacher))^2) / variance(h_teacher)

Here z is a thought, and #### starts the answer: it is `model.sep`, and the first token of `batch.answer`. h is the
hidden state that predicts the answer's first real token, and sg stops the gradient. The terms are in loss.py. If the
chain's last step states the answer, the teacher is not shown it: it would just copy, and hold nothing worth learning.

The tiny model starts from scratch, with no chain to compress. So its first steps are a warm-up as plain CoT, until
that reaches --warm-up-goal on the validation rows or has taken its share of the steps. A pretrained model has none by
default. A question may have several chains, and --chains all draws one each time. The warm-up keeps to the first.
On MATMUL the first rows are easier ones, for every method alike: `run.batch` sees to that, by --easing.

Of the weights after the warm-up, those whose student validates best are kept, and are scored on the test rows once.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torch import nn

from nanocot import (
    Amount,
    Batch,
    Count,
    Run,
    Settings,
    Share,
    Task,
    by_model,
    command,
    from_data,
    parse,
    seed_dropout,
    show_dropped_steps,
    show_example,
    start,
    trapezoid,
)
from nanocot.eval import score_as_cot, score_on_test, validate
from nanocot.loss import Terms, alignment, answer_loss, chain_loss, cot_loss, total
from nanocot.model import BOT, PAUSE, VECTOR, State, Tokens, Transformer


@dataclass
class Config(Settings):
    thoughts: Count = from_data(otherwise=6)  # on a generated task, with <bot> as many as the chain's tokens
    bot: bool = from_data(otherwise=True)  # read <bot> first; on a graph, the chain leaves it no place
    thought_scale: Amount = from_data(otherwise=1.0)  # of a thought; on MATMUL and HOPS 0.2, the size of an embedding
    pause: bool = False  # a control: read one learned vector in place of each thought
    weight: Amount = 1.0  # of the alignment term; 0 switches it off
    teacher_weight: Amount = 1.0  # of the teacher's two CE terms
    align: Literal["l2", "l2-layers", "codi"] = "l2"  # the distance; `alignment` in loss.py has all three
    drop_last: Literal["giveaway", "always"] = "giveaway"  # when the chain's last step goes: if it states the answer
    warm_up: Share = by_model(tiny=0.6, pretrained=0)  # the largest share of the steps that the warm-up may take


def extra(width: int) -> dict[str, nn.Module]:
    """What CODI trains besides the model: the projection, which turns a hidden state into an input."""
    project = nn.Sequential(
        nn.Linear(width, width),
        nn.GELU(),
        nn.Linear(width, width),
        nn.LayerNorm(width),
    )
    return {"project": project}


def think(model: Transformer, question: State, config: Config) -> State:
    """Feed the last hidden state back in, once for each thought. Gradients flow back through all of them."""
    begin = [BOT] if config.bot else []
    if config.pause and config.thoughts:
        return model.read(*begin, *[PAUSE] * config.thoughts, after=question)
    state = model.read(BOT, after=question) if config.bot else question
    for _ in range(config.thoughts):
        thought = config.thought_scale * model.extra["project"](state.last)  # [B, width]
        state = model.read(thought, after=state)
    return state


def loss(model: Transformer, batch: Batch, config: Config) -> Terms:
    question = model.read(batch.question)  # read once: teacher and student both branch off it
    teacher = model.read(batch.chain, batch.answer, after=question)
    after_thoughts = think(model, question, config)
    student = model.read(batch.answer, after=after_thoughts)
    return {
        "chain": config.teacher_weight * chain_loss(model, teacher, batch),
        "answer": config.teacher_weight * answer_loss(model, teacher, batch),
        "student": answer_loss(model, student, batch),
        "align": config.weight * alignment(student, teacher, batch, config.align),
    }


def reason(model: Transformer, question: Tokens, config: Config) -> State:
    """At inference, and so in validation, there is only the student. `model.generate` writes on from here."""
    after_thoughts = think(model, model.read(question), config)
    return model.read(model.sep, after=after_thoughts)


def print_example(run: Run, config: Config) -> None:
    show_dropped_steps(run.task, config.drop_last)
    batch = run.batch(0).without_last_step(config.drop_last)
    begin = [BOT] if config.bot else []
    latent = [*begin, *[VECTOR] * config.thoughts]
    show_example("A training example: the teacher", batch, run.tokenizer, aligned=True)
    show_example("The student", batch.without_chain(), run.tokenizer, latent, aligned=True)


def train(config: Config, task: Task) -> Path:
    with start(__file__, config, task, reason, extra, config.thoughts) as run:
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

            if run.warming_up:
                batch = run.batch(step, first_chain=True)
            else:
                batch = run.batch(step).without_last_step(config.drop_last)

            seed_dropout(config.seed, step)
            for part in batch.parts(config.micro_batch):  # the parts' gradients add up to the batch's
                terms = cot_loss(model, part) if run.warming_up else loss(model, part, config)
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
                if not run.warming_up:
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
