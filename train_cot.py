"""CoT and No-CoT: the two baselines that every other method lies between.

    python train_cot.py --data matmul --k 3
    python train_cot.py --data matmul --k 3 --no-cot

With a chain of thought, the model writes each intermediate result down and can read it back, so a deep problem becomes
a row of shallow ones. It pays one pass through the model for every token. No-CoT answers at once: cheap, but all the
work has to fit in the depth of the network.

    CoT      question  chain  ####  answer        loss = CE(chain) + CE(answer)
    No-CoT   question         ####  answer        loss =             CE(answer)

Here #### starts the answer: it is `model.sep`, and the first token of `batch.answer`. The terms are in loss.py.

The other scripts begin with a warm-up: plain CoT on each question's first chain, until that reaches its goal on the
validation rows or has taken its share of the steps. This one has none unless --warm-up asks for it. That helps
with --chains all, which draws one of a question's chains each time: several at once are far slower to learn.
On MATMUL the first rows are easier ones, for every method alike: `run.batch` sees to that, by --easing.

Of the weights after any warm-up, those that validate best are kept, and are scored on the test rows once.
"""

from dataclasses import dataclass
from pathlib import Path

from nanocot import Batch, Run, Settings, Share, Task, command, parse, seed_dropout, show_example, start, trapezoid
from nanocot.eval import score_as_cot, score_on_test, validate
from nanocot.loss import Terms, answer_loss, cot_loss, total
from nanocot.model import State, Tokens, Transformer


@dataclass
class Config(Settings):
    no_cot: bool = False  # train and answer without the chain
    warm_up: Share = 0.0  # the largest share of the steps that a warm-up may take


def loss(model: Transformer, batch: Batch, config: Config) -> Terms:
    if config.no_cot:
        state = model.read(batch.question, batch.answer)
        return {"answer": answer_loss(model, state, batch)}
    return cot_loss(model, batch)


def reason(model: Transformer, question: Tokens, config: Config) -> State:
    """At inference. CoT goes on to write its chain and #### itself; No-CoT is handed ####, and has to answer."""
    if config.no_cot:
        return model.read(question, model.sep)
    return model.read(question)


def print_example(run: Run, config: Config) -> None:
    batch = run.batch(0)
    show_example("A training example", batch.without_chain() if config.no_cot else batch, run.tokenizer)


def train(config: Config, task: Task) -> Path:
    with start(__file__, config, task, reason, needs_chains=not config.no_cot) as run:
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
