"""Coconut (Hao et al., 2024): replace the chain, step by step, with continuous thoughts.

    python train_coconut.py --data matmul --k 3    # multiply three matrices

A thought is the model's last hidden state, fed back as its next input without ever becoming a token. Nothing says what
a thought should hold: its only gradient comes from the text after it. So a curriculum swaps a little more of the chain
for thoughts at each stage, and what is left of the chain tells the thoughts what they have to supply.

On the generated tasks the tiny model gets a fine curriculum, in which one thought takes the place of one token:

    stage 0   question  c1 c2 c3  ####  answer
    stage 1   question  z  c2 c3  ####  answer        loss = CE(what is left of the chain) + CE(answer)
    stage 2   question  z  z  c3  ####  answer
    stage 3   question  z  z  z   ####  answer
    last      question  z  z  z   ####  answer        loss = CE(answer); a longer chain loses its rest

The published one, which text and pretrained models get, takes out a whole step at each stage. It puts two markers
around the thoughts, and resets the optimiser whenever the stage changes:

    stage 1   question  <bot> z z <eot>  step2 step3  ####  answer

Here z is a thought, and #### starts the answer: it is `model.sep`, and the first token of `batch.answer`. The terms are
in loss.py. Stages change on a fixed schedule. On MATMUL they run at about a third of the warm-up's learning rate.

The tiny model starts from scratch, with no chain to compress. So its first steps are a warm-up as plain CoT, until
that reaches --warm-up-goal on the validation rows or has taken its share of the steps. A pretrained model has none by
default. A question may have several chains, and --chains all draws one each time. The warm-up keeps to the first.
On MATMUL the first rows are easier ones, for every method alike: `run.batch` sees to that, by --easing.

Of the last stage's weights, those that validate best are kept, and are scored on the test rows once.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nanocot import (
    Amount,
    Batch,
    Positive,
    Run,
    Settings,
    Share,
    Task,
    by_model,
    command,
    from_data,
    parse,
    seed_dropout,
    show_example,
    start,
    trapezoid,
)
from nanocot.eval import score_as_cot, score_on_test, validate
from nanocot.loss import Terms, answer_loss, chain_loss, cot_loss, total
from nanocot.model import BOT, EOT, PAUSE, VECTOR, State, Tokens, Transformer


@dataclass
class Config(Settings):
    curriculum: Literal["fine", "published"] | None = from_data()  # whether a stage takes out a token or a whole step
    stages: Positive = from_data(otherwise=3)  # the most steps of a chain that thoughts replace; all, if generated
    thoughts_per_step: Positive = from_data(otherwise=2)  # the thoughts that replace one step of a chain
    step_tokens: Positive | None = from_data()  # count so many tokens as one step of a chain; 1 in the fine form
    final_share: Share = from_data(otherwise=0.3)  # the last stage's share of the training after the warm-up
    stage_rate: Amount = from_data(otherwise=1.0)  # after the warm-up, the learning rates are multiplied by this
    thought_scale: Amount = from_data(otherwise=1.0)  # a thought is multiplied by this; 0.2 on MATMUL and HOPS
    thought_clip: Amount = 0.0  # the largest entry of a scaled thought; 0 for no limit
    pause: bool = False  # a control: read one learned vector in place of each thought
    no_curriculum: bool = False  # a control: go straight to the last stage
    no_reset: bool = False  # published: keep the optimiser's state from stage to stage
    warm_up: Share = by_model(tiny=0.6, pretrained=0)  # the largest share of the steps that the warm-up may take

    @property
    def published(self) -> bool:
        return self.curriculum != "fine"

    @property
    def last_stage(self) -> int:
        return self.stages + 1

    def thoughts_at(self, stage: int) -> int:
        """The last stage adds no thought."""
        return min(stage, self.stages) * self.thoughts_per_step


def stage_of(step: int, warm_up_steps: int, config: Config) -> int:
    """The last stage takes its share of what the warm-up left. Stages 0 to --stages divide the rest equally."""
    progress = (step - warm_up_steps) / (config.steps - warm_up_steps)  # from 0 to just under 1
    is_last_step = step == config.steps - 1  # however short the run, it reaches the last stage
    curriculum_share = 1 - config.final_share
    if config.no_curriculum or progress >= curriculum_share or is_last_step:
        return config.last_stage
    return int((config.stages + 1) * progress / curriculum_share)


def replace_steps(batch: Batch, stage: int, config: Config) -> Batch:
    """Take out the steps that thoughts now stand for. The last stage takes out whatever is left."""
    if stage == config.last_stage:
        return batch.without_chain()
    if config.step_tokens:
        removed = stage * config.step_tokens
        return batch.with_chain([chain[removed:] for chain in batch.chain])
    return batch.with_steps([steps[stage:] for steps in batch.steps])


def think(model: Transformer, question: Tokens, count: int, config: Config) -> State:
    """Read the question, then feed the last hidden state back in, `count` times. Gradients flow through them all."""
    begin = [BOT] if config.published else []
    if config.pause:
        return model.read(question, *begin, *[PAUSE] * count)
    state = model.read(question, *begin)
    for _ in range(count):
        thought = config.thought_scale * state.last  # [B, width]
        if config.thought_clip:  # a few huge entries of GPT-2's state drown out all the others
            thought = thought.clamp(-config.thought_clip, config.thought_clip)
        state = model.read(thought, after=state)
    return state


def loss(model: Transformer, batch: Batch, stage: int, config: Config) -> Terms:
    after_thoughts = think(model, batch.question, config.thoughts_at(stage), config)
    end = [EOT] if config.published else []
    state = model.read(*end, batch.chain, batch.answer, after=after_thoughts)
    if stage == config.last_stage:
        return {"answer": answer_loss(model, state, batch)}
    return {
        "chain": chain_loss(model, state, batch),
        "answer": answer_loss(model, state, batch),
    }


def reason(model: Transformer, question: Tokens, config: Config) -> State:
    """At inference, and so in every validation, the model is at the last stage. `model.generate` writes on."""
    after_thoughts = think(model, question, config.thoughts_at(config.last_stage), config)
    end = [EOT] if config.published else []
    return model.read(*end, model.sep, after=after_thoughts)


def print_example(run: Run, config: Config) -> None:
    batch = replace_steps(run.batch(0), 1, config)
    latent = [VECTOR] * config.thoughts_at(1)
    if config.published:
        latent = [BOT, *latent, EOT]
    show_example("A training example at stage 1", batch, run.tokenizer, latent)


def train(config: Config, task: Task) -> Path:
    most_thoughts = config.thoughts_at(config.last_stage)
    with start(__file__, config, task, reason, thoughts=most_thoughts) as run:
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
                stage = stage_of(step, run.warm_up_steps, config)
                if stage != run.stage and config.published and not config.no_reset:
                    optimizer.reset()  # its running averages describe a loss that is gone
                run.stage = stage  # it starts at 0, and is logged and saved
                batch = replace_steps(run.batch(step), stage, config)

            seed_dropout(config.seed, step)
            for part in batch.parts(config.micro_batch):  # the parts' gradients add up to the batch's
                terms = cot_loss(model, part) if run.warming_up else loss(model, part, run.stage, config)
                total(terms).backward()
                run.log.add(terms)

            optimizer.sum_gradient_over_processes()
            gradient_norm = optimizer.clip_gradient(config.clip)
            share = trapezoid(step, config.steps, config.decay_share, config.decay_power)  # up to 1, level, down to 0
            if not run.warming_up:
                share *= config.stage_rate  # at the rate that leaves a plateau, a stage never settles
            optimizer.set_learning_rate(share)
            optimizer.step()
            optimizer.zero_grad()
            run.record_step(batch, gradient_norm)

            if run.validation_due:  # --evals times, at even intervals that end with the last step
                validation = validate(run)  # `reason`, then `model.generate`: the score, and the CE of the true text
                if run.stage == config.last_stage:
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
