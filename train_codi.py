"""CODI (Shen et al., 2025): continuous thoughts, taught by the model's own chain of thought.

One model plays two parts. As the teacher it reads the chain; as the student it thinks instead, by feeding its last
hidden state back in as the next input. Where the answer starts, the teacher's hidden state sums up what the chain
worked out, and the student is pulled towards that state. No curriculum is needed, and no thought is supervised.

    teacher   question  chain          ####  answer
    student   question  <bot> z z z z  ####  answer
                                        ^ aligned

    loss = CE(chain) + CE(teacher's answer) + CE(student's answer) + weight * ||h_student - sg(h_teacher)||^2

Here z is a thought, and #### starts the answer: it is `model.sep`, and the first token of `batch.answer`.
h is the hidden state there, and sg stops the gradient. The terms are in objective.py.

    python train_codi.py --data matmul --k 3
"""

from argparse import Namespace

from torch import Tensor, nn

from model import BOT, PAUSE, State, Tokens, Transformer
from nanocot.process import command
from nanocot.rows.batches import Batch
from nanocot.runs import settings, training
from nanocot.runs.display import show_example
from nanocot.runs.run import start
from objective import alignment, answer_loss, chain_loss


def flags(add: settings.AddFlag) -> None:
    add("--weight", type=settings.AMOUNT, default=1.0, help="of the alignment term; 0 switches it off (1)")
    add("--teacher-weight", type=settings.AMOUNT, default=1.0, help="of the teacher's two CE terms (1)")
    add("--align", choices=["l2", "l2-layers", "codi"], default="l2", help="the distance; see objective.py (l2)")
    add("--thoughts", type=settings.COUNT, default=6, help="(6; tiny MATMUL: as many as fill the chain's place)")
    add("--pause", action="store_true", help="read a learned vector in place of each thought")


def extra(width: int) -> dict[str, nn.Module]:
    """The projection, which turns a hidden state into an input."""
    return {"project": nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width), nn.LayerNorm(width))}


def think(model: Transformer, question: State, args: Namespace) -> State:
    """Feed the last hidden state back in, once for each thought."""
    if args.pause:
        return model.read(BOT, *[PAUSE] * args.thoughts, after=question)
    state = model.read(BOT, after=question)
    for _ in range(args.thoughts):
        state = model.read(model.extra["project"](state.last), after=state)
    return state


def loss(model: Transformer, batch: Batch, args: Namespace) -> dict[str, Tensor]:
    question = model.read(batch.question)  # read once: teacher and student both branch off it
    teacher = model.read(batch.chain, batch.answer, after=question)
    student = model.read(batch.answer, after=think(model, question, args))
    return {
        "chain": args.teacher_weight * chain_loss(model, teacher, batch),
        "answer": args.teacher_weight * answer_loss(model, teacher, batch),
        "student": answer_loss(model, student, batch),
        "align": args.weight * alignment(student, teacher, batch, args.align),
    }


def reason(model: Transformer, question: Tokens, args: Namespace) -> State:
    """At inference there is only the student."""
    return model.read(model.sep, after=think(model, model.read(question), args))


@command()
def main(argv: list[str] | None = None) -> None:
    args, task = settings.parse("train_codi", __doc__, flags, argv)
    run = start("train_codi", args, task, reason, extra, args.thoughts)
    training.count_giveaways(run)
    example = training.next_batch(run).without_giveaway()
    show_example("A training example: the teacher", example, run.tokenizer, aligned=True)
    show_example("The student", example.without_chain(), run.tokenizer, [BOT, *[PAUSE] * args.thoughts], aligned=True)

    training.warm_up(run)
    for batch in training.batches(run):
        for part in batch.without_giveaway().parts(args.micro_batch):
            training.backward(run, loss(run.model, part, args))
        training.update(run)
    training.finish(run)


if __name__ == "__main__":
    main()
