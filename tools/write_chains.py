"""Have a model write the papers' chains, through any OpenAI-compatible server. The prompts are in chain_prompts.py.

    python tools/write_chains.py --data gsm8k --url http://localhost:8080/v1 --model NAME --rows 100000 --out DIR
    python train_codi.py --data DIR --chains all

Questions get 2 to 5 chains; dialogues get a plan and key points. Each reply is on the disk before it is used, so the
same command continues where it stopped, and asks nothing twice.
"""

import hashlib
import json
import os
import random
import sys
import threading
from argparse import Namespace
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import filelock
import openai
from tqdm import tqdm

from nanocot.process import InputError, command, say
from nanocot.rows import files as data_files
from nanocot.rows.examples import Example
from nanocot.rows.task import Task
from nanocot.runs import folder as runs
from nanocot.runs import settings
from tools.chain_prompts import judge, request

ATTEMPTS, FIRST_WAIT = 8, 1.0  # for one row while the server is busy; seconds, doubling up to a minute
NO_QUOTA = ("insufficient_quota", "credit_balance_exhausted", "spend_limit_exceeded", "usage_limit_exceeded")


@dataclass
class Server:
    """What the threads share."""

    client: openai.OpenAI
    args: Namespace
    limit_name: str = "max_tokens"  # no one name works everywhere, and this one is refused, never ignored
    requests: int = 0
    refusals: int = 0
    why_stopped: str = ""
    stopped: threading.Event = field(default_factory=threading.Event)
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def answered(self) -> bool:
        """Until it has, a failure is more likely a wrong flag than an outage or a bad row."""
        return (self.args.out / "journal.jsonl").stat().st_size > 0

    def stop(self, why: str) -> None:
        self.why_stopped = self.why_stopped or self.redact(why)
        self.stopped.set()

    def redact(self, text: str) -> str:
        return text.replace(self.client.api_key, "[key]") if len(self.client.api_key) > 7 else text


def name_of(row: Example) -> str:
    return hashlib.sha256(row.question.encode()).hexdigest()[:32]


def reply_of(body: str) -> dict:
    """The parts of a response that are kept."""
    reply = {"content": "", "problem": "malformed", "usage": {}}
    try:
        response = json.loads(body)
        reply["usage"] = {
            name: (response.get("usage") or {}).get(name) or 0 for name in ("prompt_tokens", "completion_tokens")
        }
        choice = response["choices"][0]
        finish = "content_filter" if choice["message"].get("refusal") else choice.get("finish_reason")
        problem = {"length": "cut off at --max-tokens", "content_filter": "refused"}.get(finish)
        return reply | {"content": str(choice["message"].get("content") or ""), "problem": problem}
    except (ValueError, LookupError, TypeError, AttributeError):
        return reply


def ask(server: Server, row: Example, summaries: bool) -> dict | None:
    """Get a reply and put it in the journal. None means that there was none, so the next run asks again."""
    args, options = server.args, request(row, summaries)
    if args.no_schema:
        del options["response_format"]
    for attempt in range(ATTEMPTS):
        with server.lock:
            if server.requests == args.max_requests:
                server.stop(f"--max-requests {args.max_requests} is reached")
            if server.stopped.is_set():
                return None
            server.requests += 1
        limit_name, pause = server.limit_name, min(FIRST_WAIT * 2**attempt, 60) * random.uniform(1, 1.5)
        try:
            response = server.client.chat.completions.with_raw_response.create(
                model=args.model, **options | {limit_name: args.max_tokens}
            )
        except openai.APIConnectionError as error:
            trouble = f"{error.__cause__ or error}"
            if attempt == 2 and not server.answered:
                break
        except openai.APIStatusError as error:
            trouble, status = f"{error.status_code} {server.redact(error.response.text)[:300]}", error.status_code
            after = error.response.headers.get("retry-after", "")
            pause = float(after) if after.replace(".", "", 1).isdigit() else pause
            if status == 402 or any(code in error.response.text for code in NO_QUOTA):
                server.stop("the quota is used up")
            elif status == 400 and limit_name == "max_tokens" and "max_completion_tokens" in trouble:
                server.limit_name, pause = "max_completion_tokens", 0
            elif status in (400, 413, 422) and (server.answered or server.refusals < 10):  # this row may be too long
                server.refusals += 1
                say(f"The server refused {row.source or 'a row'}: {trouble}")
                return None
            elif status < 500 and status not in (408, 409, 429) or pause > 300:
                server.stop(f"the server answered {trouble}" + "; name your key with --key-from" * (status == 401))
        else:
            reply = {"row": name_of(row), "model": args.model} | reply_of(server.redact(response.http_response.text))
            with server.lock, (args.out / "journal.jsonl").open("a") as journal:
                print(json.dumps(reply), file=journal, flush=True)
                os.fsync(journal.fileno())
            return reply
        server.stopped.wait(pause)
    server.stop(f"the server keeps failing: {trouble}")
    return None


def collect(server: Server, task: Task, replies: dict[str, dict]) -> tuple[dict[int, dict], Counter]:
    """Go through the rows in a fixed random order until enough are kept: (training rows by index, rejections)."""
    kept: dict[int, dict] = {}
    rejected: Counter = Counter()
    pending: dict[Future, list[int]] = {}  # a request, and the rows that have its question
    by_name: dict[str, Future] = {}
    wanted = server.args.rows or len(task.train)

    def settle(i: int) -> None:
        try:
            reply = replies.get(name_of(task.train[i]), {"problem": "not accepted by the server"})
            kept[i] = judge(task.train[i], reply, task.summaries)
            bar.update()
        except ValueError as error:
            rejected[str(error)] += 1

    def receive() -> None:
        for future in wait(pending, return_when=FIRST_COMPLETED).done:
            if reply := future.result():
                replies[reply["row"]] = reply
            for i in pending.pop(future):
                if reply or not server.stopped.is_set():
                    settle(i)

    with tqdm(total=wanted, desc="rows kept", disable=None) as bar, ThreadPoolExecutor(server.args.workers) as pool:
        try:
            for i in random.Random(0).sample(range(len(task.train)), len(task.train)):
                while pending and len(pending) >= min(server.args.workers, wanted - len(kept)):
                    receive()  # never more requests under way than rows still wanted
                if len(kept) >= wanted:
                    break
                name = name_of(task.train[i])
                if name in replies:
                    settle(i)
                elif by_name.get(name) in pending:
                    pending[by_name[name]].append(i)
                elif not server.stopped.is_set():
                    by_name[name] = pool.submit(ask, server, task.train[i], task.summaries)
                    pending[by_name[name]] = [i]
            while pending:
                receive()
        finally:
            server.stopped.set()  # on Ctrl-C, the requests under way still reach the journal
    return kept, rejected


def flags() -> settings.Parser:
    parser = settings.Parser(__doc__)
    settings.add_data_flags(parser)
    parser.set_defaults(data="gsm8k")
    add = parser.add_argument
    add("--url", required=True, help="the server, such as https://api.openai.com/v1")
    add("--model", required=True, help="its name for the model")
    add("--out", required=True, type=Path, metavar="DIR", help="becomes a folder for --data")
    add("--rows", type=settings.POSITIVE, help="stop when this many are kept (go through all)")
    add("--max-requests", type=settings.POSITIVE, help="stop after this many in this run, retries included")
    add("--max-tokens", type=settings.POSITIVE, default=4096, help="of a reply, hidden reasoning included (4096)")
    add("--workers", type=settings.POSITIVE, default=8, help="requests at a time (8)")
    add(
        "--key-from", metavar="VARIABLE", help="the environment variable with the key (OPENAI_API_KEY, for OpenAI only)"
    )
    add("--no-schema", action="store_true", help="for a server without structured output")
    return parser


@command()
def main(argv: list[str] | None = None) -> None:
    args = flags().parse_args(argv)
    variable = args.key_from or ("OPENAI_API_KEY" if urlsplit(args.url).hostname == "api.openai.com" else None)
    key = os.environ.get(variable, "").strip() if variable else "none"
    if not key or not (key.isascii() and key.isprintable()):
        raise InputError("the environment variable that should hold the key is not set, or holds more than a key")
    journal = args.out / "journal.jsonl"
    if not journal.exists() and any(args.out.glob("*")):
        raise InputError(f"{args.out} holds other files; name a new --out")
    task = settings.load_task(args)
    args.out.mkdir(parents=True, exist_ok=True)
    journal.touch()
    server = Server(openai.OpenAI(base_url=args.url, api_key=key, max_retries=0), args)

    with filelock.FileLock(args.out / ".lock", timeout=0):  # a second writer would pay for the same rows
        os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)  # a kill may have left half a line
        replies = {reply["row"]: reply for reply in runs.read_lines(journal)}
        if replies and not replies.keys() <= set(map(name_of, task.train)):
            raise InputError(f"{args.out} was written for other data; name a new --out")
        kept, rejected = collect(server, task, replies)
        runs.write_lines(args.out / "train.jsonl", [kept[i] for i in sorted(kept)])
        data_files.write(args.out / "valid.jsonl", task.valid, task.summaries)
        data_files.write(args.out / "test.jsonl", task.test, task.summaries)

    tokens = [
        sum(reply["usage"].get(f"{kind}_tokens", 0) for reply in replies.values()) for kind in ("prompt", "completion")
    ]
    say(f"{len(kept):,} model-written rows are in {args.out}, after {server.requests:,} requests in this run.")
    say(f"All {len(replies):,} replies so far used {tokens[0]:,} prompt and {tokens[1]:,} completion tokens.")
    say("Rejected: " + (", ".join(f"{count:,} {why}" for why, count in rejected.most_common()) or "none") + ".")
    if server.why_stopped:
        raise InputError(f"stopped early, because {server.why_stopped}. The same command continues from here")
    if len(kept) < (args.rows or 1):
        raise InputError(f"the data ran out with {len(kept):,} rows kept")


if __name__ == "__main__":
    main()
