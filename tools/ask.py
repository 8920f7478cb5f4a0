"""Ask a trained run one question.

python tools/ask.py runs/codi-matmul-1 "A=[[1,0],[-1,1]] B=[[0,1],[1,1]] C=[[1,1],[0,-1]]"
python tools/ask.py RUN - < dialogue.txt
"""

import sys
from pathlib import Path

import nanocot
from nanocot import InputError, command
from nanocot.runs.flags import Parser


def standard_input() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("the question is not UTF-8; save it with that encoding") from None


@command()
def main(argv: list[str] | None = None) -> None:
    parser = Parser(__doc__)
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument("question", help="or - to read it from standard input")
    parser.add_argument("--device", default="auto", help="cpu, cuda or mps (cuda if there is one, else cpu)")
    parser.add_argument("--model", help="the new place of the run's base model, if it has moved")
    given = parser.parse_args(argv)

    question = standard_input() if given.question == "-" else given.question
    run = nanocot.load(given.run, given.device, given.model)
    print(run.output(question))


if __name__ == "__main__":
    main()
