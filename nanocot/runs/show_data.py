"""See a data set's rows, or write them as JSON Lines. This is what running a data file does."""

import json
from pathlib import Path

from nanocot.process import InputError, command, say
from nanocot.rows import files as data_files
from nanocot.runs import settings


@command()
def show_data(name: str) -> None:
    parser = settings.add_data_flags(settings.Parser(__doc__))
    parser.add_argument("--out", type=Path, metavar="DIR", help="write train, valid and test there, for --data DIR")
    parser.set_defaults(data=name)
    args = parser.parse_args()
    if args.out and args.out.exists() and any(args.out.iterdir()):
        raise InputError(f"{args.out} is not empty")
    task = settings.load_task(args)
    splits = {"train": task.train, "valid": task.valid, "test": task.test}
    say(", ".join(f"{len(rows):,} {split} rows" for split, rows in splits.items()))
    for row in task.train[:3]:
        say(json.dumps(data_files.as_record(row, task.summaries), indent=2, ensure_ascii=False))
    for split, rows in splits.items() if args.out else ():
        data_files.write(args.out / f"{split}.jsonl", rows, task.summaries)
