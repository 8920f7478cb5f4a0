"""Coconut (Hao et al., 2024): replace the chain, step by step, with continuous thoughts.

A thought is the model's last hidden state, fed back as its next input without ever becoming a token. Nothing says what
a thought should hold: its only gradient comes from the text after it. So a curriculum swaps one more step for thoughts
at each stage, and what is left of the chain tells the thoughts what they have to supply.

    stage 0   question  <bot>          <eot>  step1 step2 step3  ####  answer
    stage 1   question  <bot> z z      <eot>        step2 step3  ####  answer     loss = CE(steps left) + CE(answer)
    stage 2   question  <bot> z z z z  <eot>              step3  ####  answer
    last      question  <bot> z z z z  <eot>                     ####  answer     loss = CE(answer)

    python train_coconut.py --data matmul --k 3
"""

from argparse import Namespace
from dataclasses import replace

from torch import Tensor

from model import BOT, EOT, PAUSE, State, Tokens, Transformer
from nanocot.process import command
from nanocot.rows.batches import Batch
from nanocot.runs import settings, training
from nanocot.runs.display import show_example
from nanocot.runs.run import Run, start
from objective import answer_loss, chain_loss


def flags(add: settings.AddFlag) -> None:
    add("--stages", type=settings.POSITIVE, default=3, help="steps that are replaced (3; MATMUL: all)")
    add("--thoughts-per-step", type=settings.POSITIVE, default=2, help="(2; tiny MATMUL: one for each number)")
    add("--step-tokens", type=settings.POSITIVE, help="finer stages: count every so many tokens as a step")
    add("--final-share", type=settings.SHARE, default=0.3, help="of the steps, with no chain left at all (0.3)")
    add("--pause", action="store_true", help="read a learned vector in place of each thought")
    add("--no-curriculum", action="store_true", help="go straight to the last stage")
    add("--no-reset", action="store_true", help="keep the optimiser's state from stage to stage")


def think(model: Transformer, question: Tokens, thoughts: int, pause: bool) -> State:
    """Read the question, then feed the last hidden state back in, once for each thought."""
    if pause:
        return model.read(question, BOT, *[PAUSE] * thoughts)
    state = model.read(question, BOT)
    for _ in range(thoughts):
        state = model.read(state.last, after=state)
    return state


def stage_of(run: Run) -> int:
    """Stages 0 to --stages share their part of the run equally. The one after them is the last."""
    if run.args.no_curriculum or run.in_last(run.args.final_share):
        return run.args.stages + 1
    return int((run.args.stages + 1) * run.progress / (1 - run.args.final_share))


def replace_steps(batch: Batch, stage: int, args: Namespace) -> Batch:
    """Take out the steps that thoughts now stand for. The last stage adds no thought, and takes out the rest."""
    if stage > args.stages:
        return batch.without_chain()
    if args.step_tokens:
        return replace(batch, steps=[[chain[stage * args.step_tokens :]] for chain in batch.chain])
    return replace(batch, steps=[steps[stage:] for steps in batch.steps])


def loss(model: Transformer, batch: Batch, stage: int, args: Namespace) -> dict[str, Tensor]:
    thoughts = think(model, batch.question, min(stage, args.stages) * args.thoughts_per_step, args.pause)
    state = model.read(EOT, batch.chain, batch.answer, after=thoughts)
    if stage > args.stages:
        return {"answer": answer_loss(model, state, batch)}
    return {"chain": chain_loss(model, state, batch), "answer": answer_loss(model, state, batch)}


def reason(model: Transformer, question: Tokens, args: Namespace) -> State:
    """At inference only thoughts stand between question and answer."""
    return model.read(EOT, model.sep, after=think(model, question, args.stages * args.thoughts_per_step, args.pause))


@command()
def main(argv: list[str] | None = None) -> None:
    args, task = settings.parse("train_coconut", __doc__, flags, argv)
    run = start("train_coconut", args, task, reason, thoughts=args.stages * args.thoughts_per_step)
    example = replace_steps(training.next_batch(run), 1, args)
    show_example("A training example at stage 1", example, run.tokenizer, [BOT, *[PAUSE] * args.thoughts_per_step, EOT])

    training.warm_up(run)
    for batch in training.batches(run):
        stage = stage_of(run)
        if stage != run.stage and not args.no_reset:
            training.reset_optimizers(run)  # their running averages describe a loss that is gone
        run.stage, run.last_stage = stage, stage > args.stages
        for part in replace_steps(batch, stage, args).parts(args.micro_batch):
            training.backward(run, loss(run.model, part, stage, args))
        training.update(run)
    training.finish(run)


if __name__ == "__main__":
    main()
