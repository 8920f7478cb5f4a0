"""Have a model write the papers' chains, through any OpenAI-compatible server. The prompts are in chain_prompts.py.

    python tools/write_chains.py --data gsm8k --url http://localhost:8080/v1 --model NAME --rows 100000 --out DIR
    python train_codi.py --data DIR --chains all

Questions get 2 to 5 chains; dialogues get a plan and key points. Each reply is on the disk before it is used, so the
same command continues where it stopped. It asks for no kept row twice, and tries rejected rows again.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

from nanocot import DataSettings, InputError, Task, command, say
from nanocot.runs.data import load_task
from nanocot.runs.flags import POSITIVE, Parser, add_flags
from nanocot.runs.settings import data_or_path
from nanocot.tools.chain_collector import Collector
from nanocot.tools.chain_folder import format_of, open_journal, write_splits
from nanocot.tools.chain_server import Server, ServerSettings


@dataclass
class Source(DataSettings):
    data: Annotated[str, data_or_path] = "gsm8k"  # a data set's name, a file or a folder


@dataclass(frozen=True)
class Job:
    out: Path
    rows: int | None  # how many to keep; None goes through all
    workers: int


def write_chains(task: Task, server: Server, job: Job) -> None:
    with open_journal(job.out) as journal:
        collector = Collector(task, journal, wanted=job.rows or len(task.train))
        collector.collect(server, job.workers)
        rows = collector.rows()
        write_splits(job.out, rows, task)

    prompt_tokens = journal.tokens("prompt_tokens")
    completion_tokens = journal.tokens("completion_tokens")
    reasons = [f"{count:,} {reason}" for reason, count in collector.reasons().most_common()]
    say(f"{len(rows):,} model-written rows are in {job.out}, after {server.requests:,} requests in this run.")
    say(f"All replies so far used {prompt_tokens:,} prompt and {completion_tokens:,} completion tokens.")
    say(f"Rejected: {', '.join(reasons) or 'none'}.")

    if len(rows) == collector.wanted:
        return
    if server.why_stopped:
        raise InputError(f"stopped early, because {server.why_stopped}. The same command continues from here")
    if job.rows or not rows:
        message = f"the data ran out with {len(rows):,} rows kept"
        if collector.last_rejection:
            message += f" (the last rejection, {collector.last_rejection}). The same command tries those rows again"
        raise InputError(message)
    if reasons:
        say("The same command tries the rejected rows again.")


@command()
def main(argv: list[str] | None = None) -> None:
    parser = add_flags(Parser(__doc__), Source)
    add = parser.add_argument
    add("--url", required=True, help="the server, such as https://api.openai.com/v1")
    add("--model", required=True, help="its name for the model")
    add("--out", required=True, type=Path, metavar="DIR", help="becomes a folder for --data")
    add("--rows", type=POSITIVE, help="stop when this many are kept (go through all)")
    add("--max-requests", type=POSITIVE, help="stop after this many in this run, retries included")
    add("--max-tokens", type=POSITIVE, default=4096, help="of a reply, hidden reasoning included (4096)")
    add("--workers", type=POSITIVE, default=8, help="requests at a time (8)")
    add("--key-from", metavar="VARIABLE", help="the environment variable with the key (for OpenAI: OPENAI_API_KEY)")
    add("--no-schema", action="store_true", help="for a server without structured output")
    args = parser.parse_args(argv)

    job = Job(args.out, args.rows, args.workers)
    server_settings = ServerSettings(
        url=args.url,
        model=args.model,
        key_from=args.key_from,
        max_tokens=args.max_tokens,
        max_requests=args.max_requests,
        schema=not args.no_schema,
    )
    server = Server(server_settings)
    source = Source(**{each.name: getattr(args, each.name) for each in fields(Source) if each.name in args})
    if format_of(job.out) == 1:
        source.rows_format = 1
        say(f"{job.out} has format 1, so its source is read and split as when it was begun.")
    task = load_task(source)
    write_chains(task, server, job)


if __name__ == "__main__":
    main()
