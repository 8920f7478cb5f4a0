"""See a data set's rows, or write them as JSON Lines. This is what running a data file does."""

import json
from pathlib import Path

from nanocot.process import InputError, command, say
from nanocot.rows import files
from nanocot.runs.data import load_task
from nanocot.runs.flags import Parser, add_flags
from nanocot.runs.settings import DataSettings


@command()
def show_data(name: str, argv: list[str] | None = None) -> None:
    parser = add_flags(Parser(__doc__), DataSettings)
    parser.add_argument("--out", type=Path, metavar="DIR", help="write train, valid and test there, for --data DIR")
    given = vars(parser.parse_args(argv))
    out = given.pop("out")
    if out and out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty")

    given.setdefault("data", name)
    task = load_task(DataSettings(**given))
    splits = {"train": task.train, "valid": task.valid, "test": task.test}
    say(", ".join(f"{len(rows):,} {split} rows" for split, rows in splits.items()))
    for row in task.train[:3]:
        say(json.dumps(files.as_record(row, task.summaries), indent=2, ensure_ascii=False))
    if out:
        for split, rows in splits.items():
            files.write(out / f"{split}.jsonl", rows, task.summaries)
