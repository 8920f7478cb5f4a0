"""Ask a trained run one question.

python tools/ask.py runs/codi-matmul-1 "A=[[1,0],[-1,1]] B=[[0,1],[1,1]] C=[[1,1],[0,-1]]"
python tools/ask.py RUN - < dialogue.txt
"""

import sys
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import lora
from eval import predict
from nanocot.models.build import load_run
from nanocot.process import InputError, command, join
from nanocot.rows.batches import check_lengths
from nanocot.rows.examples import Example
from nanocot.rows.files import text_of
from nanocot.runs import folder as runs
from nanocot.runs.settings import Parser


@command()
def main(argv: list[str] | None = None) -> None:
    parser = Parser(__doc__)
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument("question", help="or - to read it from standard input")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args(argv)
    question = text_of(
        sys.stdin.buffer.read().decode("utf-8-sig") if args.question == "-" else args.question, "question"
    )
    if not question:
        raise InputError("the question is empty")
    solver, summaries = (
        load_run(args.run, join(args.device), precision="float32"),
        runs.read_config(args.run)["guess"] is None,
    )
    rows = [Example(question, [], "", "the question")]
    check_lengths("given", rows, solver.tokenizer, solver.limits, cut=summaries)
    print(predict(replace(solver, model=lora.merged(solver.model)), rows, summaries)[0]["output"])


if __name__ == "__main__":
    main()
