"""CoT and No-CoT: the two baselines that every other paradigm lies between.

With a chain of thought, the model writes each intermediate result down and can read it back, so a deep problem becomes
a row of shallow ones. It pays one pass through the model for every token. No-CoT answers at once: cheap, but all the
work has to fit in the depth of the network.

    CoT      question  chain  ####  answer        loss = CE(chain) + CE(answer)
    No-CoT   question         ####  answer        loss =             CE(answer)

    python train_cot.py --data matmul --k 3
    python train_cot.py --data matmul --k 3 --no-cot
"""

from argparse import Namespace

from torch import Tensor

from model import State, Tokens, Transformer
from nanocot.process import command
from nanocot.rows.batches import Batch
from nanocot.runs import settings, training
from nanocot.runs.display import show_example
from nanocot.runs.run import start
from objective import answer_loss, chain_loss


def flags(add: settings.AddFlag) -> None:
    add("--no-cot", action="store_true", help="train and answer without the chain")


def loss(model: Transformer, batch: Batch, args: Namespace) -> dict[str, Tensor]:
    if args.no_cot:
        return {"answer": answer_loss(model, model.read(batch.question, batch.answer), batch)}
    state = model.read(batch.question, batch.chain, batch.answer)
    return {"chain": chain_loss(model, state, batch), "answer": answer_loss(model, state, batch)}


def reason(model: Transformer, question: Tokens, args: Namespace) -> State:
    """At inference. CoT goes on to write its chain and #### itself; No-CoT is handed ####, and has to answer."""
    return model.read(question, model.sep) if args.no_cot else model.read(question)


@command()
def main(argv: list[str] | None = None) -> None:
    args, task = settings.parse("train_cot", __doc__, flags, argv, warm_up=0)
    run = start("train_cot", args, task, reason, needs_chains=not args.no_cot)
    example = training.next_batch(run)
    show_example("A training example", example.without_chain() if args.no_cot else example, run.tokenizer)

    training.warm_up(run)  # none, unless --warm-up asks for it
    for batch in training.batches(run):
        for part in batch.parts(args.micro_batch):
            training.backward(run, loss(run.model, part, args))
        training.update(run)
    training.finish(run)


if __name__ == "__main__":
    main()
