"""The chain writer against a scripted server, one fault at a time."""

import json
import re
import shutil
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from conftest import QUICK, error_of, launch, results_of, write_dialogues, write_sums

import train_codi
from nanocot.rows.examples import Example
from nanocot.storage import read_lines, write_lines
from nanocot.tools import chain_folder, chain_server, write_chains
from nanocot.tools.chain_collector import MOST_REJECTED, MOST_UNREADABLE
from nanocot.tools.chain_replies import Reply, judge

FORMAT_1 = Path(__file__).parent / "stored" / "chains-format-1"


@dataclass
class Response:
    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)


HANG_UP = Response(0)
TOO_LONG = Response(400, {"error": {"code": 400, "type": "exceed_context_size_error"}})


def completion(content, finish="stop", refusal=None):
    if isinstance(content, dict):
        content = json.dumps(content)
    choice = {"finish_reason": finish, "message": {"content": content, "refusal": refusal}}
    usage = {"prompt_tokens": 10, "completion_tokens": 3}
    return Response(200, {"choices": [choice], "usage": usage})


def problem_of(request):
    material = json.loads(request["messages"][1]["content"])
    [problem] = material.values()
    return problem


def solve(request, **changes):
    a, b, c = map(int, re.findall(r"\d+", problem_of(request)))
    chains = [
        [f"{a}+{b}={a + b}", f"so {a + b + c}"],
        [f"{a} + {b} = {a + b}"],
        [f"add {b} and {c} first"],
        ["count up"],
    ]
    return completion({"chains": chains, "answer": f"{a + b + c}.0"} | changes)


answer_wrongly = partial(solve, answer="-1")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = self.server.respond(request | {"key": self.headers["Authorization"]})
        if response is HANG_UP:
            return
        body = response.body
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
        self.send_response(response.status)
        self.send_header("Content-Length", str(len(body)))
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class ScriptedServer(ThreadingHTTPServer):
    """Answers with the next of `script`, and after those with `usual`: each a Response, or a function for one."""

    request_queue_size = 32

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = []
        self.usual = solve
        self.requests = []
        self.lock = threading.Lock()
        url = f"http://127.0.0.1:{self.server_port}/v1"
        self.flags = ["--url", url, "--model", "m", "--out", "out", "--data", write_sums("sums.jsonl")]

    def respond(self, request):
        with self.lock:
            self.requests.append(request)
            response = self.script.pop(0) if self.script else self.usual
        return response(request) if callable(response) else response

    def problems(self):
        return [problem_of(request) for request in self.requests]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(chain_server, "FIRST_WAIT", 0.001)
    with ScriptedServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def run(server, *flags):
    write_chains.main([*server.flags, *map(str, flags)])


def failure(server, *flags):
    return error_of(write_chains.main, *server.flags, *flags)


def written(split="train"):
    return read_lines(Path("out", f"{split}.jsonl"))


def sums(count, first=0):
    return [{"question": f"What is {i} + {i + 1} + 2?", "answer": str(2 * i + 3)} for i in range(first, first + count)]


def folder_of(train):
    """Flags for a source with just these training rows."""
    write_lines(Path("source/train.jsonl"), train)
    write_lines(Path("source/valid.jsonl"), sums(2, first=1000))
    write_lines(Path("source/test.jsonl"), sums(2, first=2000))
    return ["--data", "source"]


def test_it_keeps_n_rows_of_distinct_shuffled_chains(server, capsys):
    run(server, "--rows", 20)
    assert len(written()) == len(server.requests) == 20
    assert "200 prompt and 60 completion tokens" in capsys.readouterr().out
    for row in written():
        assert len(row["chains"]) == 3
        assert row["model_written_by"] == "m"
        assert all(f"so {row['answer']}" not in chain for chain in row["chains"])
    places = {row["chains"].index(["count up"]) for row in written()}
    assert places == {0, 1, 2}


def test_the_model_sees_nothing_but_the_question(server):
    run(server, "--rows", 1)
    [request] = server.requests
    assert re.fullmatch(r'\{"problem": "What is [\d +]+\?"\}', request["messages"][1]["content"])


def test_the_folder_can_be_trained_on(server):
    run(server, *folder_of(sums(20)))
    train_codi.main(["--data", "out", "--model", "tiny", "--chains", "all", *QUICK, "--out", "run"])
    assert results_of("run")["n"] == 2


def test_a_row_keeps_its_other_answers_and_unused_fields():
    row = Example("How many?", [], "a dozen", other_answers=["12"], unused={"id": 7})
    notes = {"chains": [["3*4", "so 12"], ["6+6"]], "answer": 12}
    kept = judge(row, Reply("m", json.dumps(notes)), summaries=False)
    assert sorted(kept.chains) == [["3*4"], ["6+6"]]
    assert kept.answer == "a dozen"
    assert kept.other_answers == ["12"]
    assert kept.unused == {"id": 7, "model_written_by": "m"}
    assert row.unused == {"id": 7}


def test_rows_with_the_same_question_share_a_request(server):
    run(server, *folder_of(sums(3) * 2))
    assert len(written()) == 6
    assert len(server.requests) == 3


BAD_REPLIES = {
    "wrong": (answer_wrongly, "wrong answer"),
    "reordered": (partial(solve, chains=[["a", "b"], ["B ", "a"]]), "fewer than 2 distinct chains"),
    "placeholder chain": (partial(solve, chains=[["a"], ["..."]]), "fewer than 2 distinct chains"),
    "placeholder answer": (partial(solve, answer="..."), "no answer"),
    "wrong shape": (partial(solve, chains="ab"), "malformed"),
    "half a character": (partial(solve, answer="\ud83d"), "malformed"),
    "cut": (completion('{"chains": [["a', "length"), "cut off"),
    "prose": (completion("I think it is 5."), "malformed"),
    "empty": (completion(None), "malformed"),
    "nested content": (completion('{"chains": ' + "[" * 100_000 + "}"), "malformed"),
    "refusal": (completion(None, refusal="No."), "refused"),
    "html": (Response(200, b"<html>"), "malformed"),
    "nested body": (Response(200, b"[" * 100_000), "malformed"),
    "no choice": (Response(200, {"choices": [], "usage": {"prompt_tokens": "many"}}), "malformed"),
    "too long": (TOO_LONG, "not accepted by the server"),
}


@pytest.mark.parametrize("kind", BAD_REPLIES)
def test_a_bad_reply_is_replaced_and_its_row_is_asked_again_once_it_is_needed(server, capsys, kind):
    response, reason = BAD_REPLIES[kind]
    source = folder_of(sums(4))
    server.script = [response]
    for _ in range(2):
        run(server, *source, "--rows", 3)
        assert f"Rejected: 1 {reason}" in capsys.readouterr().out
        assert len(written()) == 3
        assert len(server.requests) == 4

    run(server, *source)
    assert "Rejected: none" in capsys.readouterr().out
    assert len(written()) == 4
    assert server.problems()[4:] == server.problems()[:1]


@pytest.mark.parametrize(
    "response, cause, requests",
    [
        (Response(400, {"error": {"message": "no response_format"}}), "no response_format", MOST_UNREADABLE),
        (Response(200, b"<html>Please log in"), "Please log in", MOST_UNREADABLE),
        (completion("lorem ipsum"), "lorem ipsum", MOST_UNREADABLE),
        (completion("", "length"), "--max-tokens", MOST_UNREADABLE),
        (completion({"chains": [], "answer": ""}), "no answer", MOST_UNREADABLE),
        (answer_wrongly, "wrong answer", MOST_REJECTED),
    ],
)
@pytest.mark.parametrize("good", [0, 2])
def test_only_bad_replies_stop_it_with_the_cause_and_lose_no_row(server, response, cause, requests, good):
    source = folder_of(sums(requests + 10))
    server.script = [solve] * good
    server.usual = response
    message = failure(server, *source, "--workers", 1)
    assert "stopped early" in message
    assert cause in message
    assert len(server.requests) == good + requests

    server.usual = solve
    run(server, *source)
    assert len(written()) == requests + 10
    assert len(server.requests) == requests + len(written())


def test_several_workers_stop_too(server):
    server.usual = TOO_LONG
    assert "exceed_context_size_error" in failure(server, *folder_of(sums(200)), "--workers", 8)
    assert len(server.requests) < MOST_UNREADABLE + 8


def test_a_source_too_small_to_stop_early_also_gives_the_cause(server):
    server.usual = completion("lorem ipsum")
    assert "lorem ipsum" in failure(server, *folder_of(sums(3)))


def test_bad_replies_between_good_ones_do_not_stop_it(server):
    server.script = ([TOO_LONG] * (MOST_UNREADABLE - 1) + [solve]) * 2
    run(server, *folder_of(sums(2 * MOST_UNREADABLE)), "--workers", 1)
    assert len(written()) == 2


@pytest.mark.parametrize("response, bad_rows", [(TOO_LONG, MOST_UNREADABLE), (Response(500), 1)])
def test_rows_that_always_fail_do_not_hold_up_the_rest(server, response, bad_rows):
    flags = [*folder_of(sums(bad_rows + 5)), "--rows", 5, "--workers", 1]
    server.usual = response
    failure(server, *flags)
    always_failing = set(server.problems())
    server.usual = lambda request: response if problem_of(request) in always_failing else solve(request)
    run(server, *flags)
    assert len(written()) == 5


@pytest.mark.parametrize(
    "response", [Response(429, {"error": {"code": "rate_limit_exceeded"}}), Response(503), HANG_UP]
)
def test_a_passing_failure_is_tried_again(server, response):
    server.script = [response, response]
    run(server, "--rows", 1)
    assert server.problems() == [written()[0]["question"]] * 3


def test_retry_after_takes_the_place_of_the_backoff(server, monkeypatch):
    monkeypatch.setattr(chain_server, "backoff", lambda _: pytest.fail("Retry-After was ignored"))
    server.script = [Response(429, headers={"Retry-After": "0.01"})]
    run(server, "--rows", 1)
    assert len(server.requests) == 2


def test_it_changes_the_name_of_the_token_limit_when_told_to(server):
    refusal = Response(400, {"error": {"message": "Use 'max_completion_tokens' instead.", "param": "max_tokens"}})
    server.usual = lambda request: refusal if "max_tokens" in request else solve(request)
    run(server, "--rows", 9)
    assert len(written()) == 9
    assert server.requests[-1]["max_completion_tokens"] == 4096


def test_no_schema_leaves_the_schema_out(server):
    run(server, "--rows", 1)
    run(server, "--rows", 2, "--no-schema")
    assert ["response_format" in request for request in server.requests] == [True, False]


@pytest.mark.parametrize(
    "response, cause, requests",
    [
        (Response(429, {"error": {"type": "insufficient_quota"}}), "quota", 3),
        (Response(429, {"error": {"code": "project_spend_limit_exceeded"}}), "quota", 3),
        (Response(429, headers={"Retry-After": "3600"}), "3600 seconds", 3),
        (Response(404, {"error": {"message": "no such model"}}), "no such model", 3),
        (Response(500, b"down"), "keeps failing: 500 down", 10),
        (HANG_UP, "keeps failing", 10),
    ],
)
def test_it_stops_keeps_what_it_has_and_continues(server, response, cause, requests):
    server.script = [solve, solve]
    server.usual = response
    assert cause in failure(server, "--rows", 5, "--workers", 1)
    assert len(written()) == 2
    assert len(server.requests) == requests

    server.usual = solve
    run(server, "--rows", 5)
    assert len(written()) == 5
    assert len(server.requests) == requests + 3


def test_a_server_that_never_answers_gets_few_tries(server):
    server.usual = HANG_UP
    assert "cannot be reached" in failure(server, "--workers", 1)
    assert len(server.requests) == 3


def test_the_request_limit_counts_retries(server):
    server.script = [Response(503)] * 3
    assert "--max-requests 7" in failure(server, "--max-requests", 7)
    assert len(written()) == 4
    assert len(server.requests) == 7


def test_requests_run_at_the_same_time(server):
    barrier = threading.Barrier(4, timeout=60)

    def solve_together(request):
        barrier.wait()
        return solve(request)

    server.usual = solve_together
    run(server, "--rows", 4)
    assert len(written()) == len(server.requests) == 4


def test_the_key_goes_only_where_it_is_sent_and_is_never_shown_or_stored(server, monkeypatch, capsys):
    secret = "sk-made-up-for-this-test"
    monkeypatch.setenv("OPENAI_API_KEY", secret)
    run(server, "--rows", 1)
    assert secret not in server.requests[0]["key"]

    echo = {"error": {"message": f"Incorrect key {secret}"}}
    server.script = [completion(secret), Response(400, echo), Response(401, echo)]
    message = failure(server, "--key-from", "OPENAI_API_KEY", "--workers", 1)
    assert server.requests[-1]["key"] == f"Bearer {secret}"
    assert secret not in message
    assert secret not in "".join(capsys.readouterr())
    assert all(secret not in path.read_text() for path in Path("out").iterdir())


def test_killed_and_restarted_it_loses_and_repeats_no_finished_row(server):
    source = folder_of(sums(20))
    release = threading.Event()

    def stall(_):
        release.wait(60)
        return HANG_UP

    server.script = [solve] * 10
    server.usual = stall
    process = launch("tools/write_chains.py", *server.flags, *source, "--workers", 4)
    try:
        while len(server.requests) < 14:  # ten finished, and four under way
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        assert "locked by another chain writer" in failure(server, *source)
    finally:
        process.kill()
        process.communicate()
        release.set()

    with open("out/journal.jsonl", "a") as journal:
        journal.write('{"row": "half')
    server.usual = solve
    run(server, *source)
    assert [row["question"] for row in written()] == [row["question"] for row in sums(20)]
    times_asked = Counter(server.problems())
    assert Counter(times_asked.values()) == {1: 16, 2: 4}


def test_dialogues_get_a_plan_and_grounded_questions(server, capsys):
    grounded = {"question": "When?", "answer": "At six", "quote": "come by at six"}
    invented = {"question": "Why?", "answer": "Fun", "quote": "invented"}
    notes = {"plan": "Say who fetches what.", "key_points": ["Ola left keys", "Ben is in at six"]}
    fenced = "```json\n" + json.dumps(notes | {"qa": [grounded, invented]}) + "\n```"
    server.script = [completion(notes | {"qa": [invented]})]
    server.usual = completion(fenced)
    run(server, "--data", write_dialogues("dialogues.json"), "--rows", 5)
    assert "1 no question grounded" in capsys.readouterr().out
    assert "fetch" not in server.problems()[0]
    assert written()[0]["chains"] == [["Plan: Say who fetches what.", "- Ola left keys", "- Ben is in at six"]]
    assert written()[0]["qa"] == [grounded]


def test_a_folder_of_other_data_is_refused(server):
    run(server, "--rows", 1)
    assert "other data" in failure(server, *folder_of(sums(5, first=500)))
    assert len(written()) == 1


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("journal.jsonl", "not JSON\n", "damaged line"),
        ("journal.jsonl", "[]\n", "damaged line"),
        ("format.json", "", "is damaged"),
        ("format.json", '{"format": 99}', "format 99"),
    ],
)
def test_a_folder_that_cannot_be_read_is_refused(server, name, text, cause):
    run(server, "--rows", 1)
    Path("out", name).write_text(text)
    assert cause in failure(server)


def test_a_folder_of_other_files_is_refused(server):
    write_lines(Path("out/train.jsonl"), sums(1))
    assert "holds other files" in failure(server)
    assert written() == sums(1)


@pytest.mark.parametrize("url", ["localhost:8080", "http://[", "http://localhost:port/v1"])
def test_what_is_no_url_is_refused(server, url):
    assert "--url must be" in failure(server, "--url", url)


def test_a_new_folder_has_the_current_format(server):
    run(server, "--rows", 1)
    assert chain_folder.format_of(Path("out")) == chain_folder.FORMAT


def contents(path):
    return [(row["question"], row["chains"], row["answer"]) for row in read_lines(path)]


def test_a_finished_folder_of_format_1_is_rebuilt_as_it_was_without_a_request(server):
    shutil.copytree(FORMAT_1 / "finished", "out")
    run(server, "--data", FORMAT_1 / "sums.jsonl", "--rows", 4)
    assert server.requests == []
    for name in ("train.jsonl", "valid.jsonl", "test.jsonl"):
        assert contents(Path("out", name)) == contents(FORMAT_1 / "finished" / name)


def test_an_unfinished_folder_of_format_1_continues_on_its_own_split(server):
    """Its journal has three good replies and three bad ones, and its source a `context` that format 1 does not read."""
    stored = FORMAT_1 / "unfinished"
    shutil.copytree(stored, "out")
    run(server, "--data", FORMAT_1 / "sums.jsonl")
    assert len(server.requests) == 13
    assert len(written()) == 16
    assert all(row in contents(Path("out/train.jsonl")) for row in contents(stored / "train.jsonl"))
    assert all(row["question"].startswith("What is") for row in written())
    for name in ("valid.jsonl", "test.jsonl"):
        assert contents(Path("out", name)) == contents(stored / name)
    assert chain_folder.format_of(Path("out")) == 1
