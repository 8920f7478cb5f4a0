"""The chain writer against a scripted server, one fault at a time."""

import json
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from conftest import QUICK, error_of, launch, results_of, write_dialogues, write_sums

import train_codi
from nanocot.runs import folder as runs
from tools import write_chains


def completion(content, finish="stop", **message):
    message |= {"content": json.dumps(content) if isinstance(content, dict) else content}
    return 200, {
        "choices": [{"finish_reason": finish, "message": message}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 3},
    }


def problem_of(request):
    return next(iter(json.loads(request["messages"][1]["content"]).values()))


def solve(request, **changes):
    a, b, c = map(int, re.findall(r"\d+", problem_of(request)))
    chains = [
        [f"{a}+{b}={a + b}", f"so {a + b + c}"],
        [f"{a} + {b} = {a + b}"],
        [f"add {b} and {c} first"],
        ["count up"],
    ]
    return completion({"chains": chains, "answer": f"{a + b + c}.0"} | changes)


@pytest.fixture
def server(monkeypatch):
    """Answers with the next of `server.script`, and after those with `server.usual`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            httpd.requests.append(request | {"key": self.headers["Authorization"]})
            reply = httpd.script.pop(0) if httpd.script else httpd.usual
            status, body = reply(request) if callable(reply) else reply
            if status:
                data = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(data)))
                self.send_header("Retry-After", "0.3" if status == 429 else "")
                self.end_headers()
                self.wfile.write(data)

        def log_message(self, *_):
            pass

    monkeypatch.setattr(write_chains, "FIRST_WAIT", 0.001)
    httpd = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    httpd.script, httpd.usual, httpd.requests = [], solve, []
    httpd.flags = [
        "--url",
        f"http://127.0.0.1:{httpd.server_port}/v1",
        "--model",
        "m",
        "--out",
        "out",
        "--data",
        write_sums("sums.jsonl"),
    ]
    threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def written():
    return runs.read_lines(Path("out/train.jsonl"))


def test_it_keeps_n_rows_of_distinct_shuffled_chains_that_can_be_trained_on(server, capsys):
    write_chains.main([*server.flags, "--rows", "20"])
    assert len(written()) == len(server.requests) == 20
    assert "200 prompt and 60 completion tokens" in capsys.readouterr().out
    for row in written():
        assert len(row["chains"]) == 3 and row["model_written_by"] == "m"
        assert f"so {row['answer']}" not in sum(row["chains"], [])
    assert len({row["chains"].index(["count up"]) for row in written()}) == 3
    for request in server.requests:  # nothing but the question is shown
        assert re.fullmatch(r'\{"problem": "What is [\d +]+\?"\}', request["messages"][1]["content"])
    train_codi.main(["--data", "out", "--model", "tiny", "--chains", "all", *QUICK, "--out", "run"])
    assert results_of("run")["n"] == 4


@pytest.mark.parametrize("fault, reason", [
    (lambda r: solve(r, answer="-1"), "wrong answer"),
    (lambda r: solve(r, chains=[["a", "b"], ["B ", "a"]]), "fewer than 2 distinct chains"),
    (lambda r: solve(r, chains=[["a"], ["..."]]), "fewer than 2 distinct chains"),
    (lambda r: solve(r, chains="ab"), "malformed"),
    (completion('{"chains": [["a', "length"), "cut off"),
    (completion("I think it is 5."), "malformed"),
    (completion(None), "malformed"),
    (completion(None, refusal="No."), "refused"),
    ((200, b"<html>"), "malformed"),
    ((200, {"choices": []}), "malformed"),
])  # fmt: skip
def test_a_bad_reply_is_reported_replaced_and_not_paid_for_again(server, capsys, fault, reason):
    server.script = [fault]
    for _ in range(2):
        write_chains.main([*server.flags, "--rows", "3"])
        assert f"Rejected: 1 {reason}" in capsys.readouterr().out
        assert (len(written()), len(server.requests)) == (3, 4)


@pytest.mark.parametrize("fault", [(429, {"error": {"code": "rate_limit_exceeded"}}), (503, b"busy"), (None, None),
                                   (400, {"error": {"code": 400, "type": "exceed_context_size_error"}})])  # fmt: skip
def test_it_survives(server, fault):
    server.script = [fault, fault]
    write_chains.main([*server.flags, "--rows", "3", "--workers", "1"])
    assert (len(written()), len(server.requests)) == (3, 5)


def test_it_changes_the_name_of_the_token_limit_when_told_to(server):
    refusal = 400, {"error": {"message": "Use 'max_completion_tokens' instead.", "param": "max_tokens"}}
    server.usual = lambda request: refusal if "max_tokens" in request else solve(request)
    write_chains.main([*server.flags, "--rows", "9"])
    assert len(written()) == 9 and server.requests[-1]["max_completion_tokens"] == 4096


@pytest.mark.parametrize("fault, message, requests", [
    ((429, {"error": {"type": "insufficient_quota"}}), "quota", 3),
    ((429, {"error": {"code": "project_spend_limit_exceeded"}}), "quota", 3),
    ((404, {"error": {"message": "no such model"}}), "no such model", 3),
    ((500, b"down"), "keeps failing", 10),
])  # fmt: skip
def test_it_stops_keeps_what_it_has_and_continues(server, fault, message, requests):
    server.script, server.usual = [solve, solve], fault
    assert message in error_of(write_chains.main, *server.flags, "--rows", 5, "--workers", 1)
    assert (len(written()), len(server.requests)) == (2, requests)
    server.usual = solve
    write_chains.main([*server.flags, "--rows", "5"])
    assert (len(written()), len(server.requests)) == (5, requests + 3)


def test_refused_requests_stop_it_only_if_the_server_never_answered(server):
    refusal = 400, {"error": {"message": "no response_format"}}
    server.usual = refusal
    assert "no response_format" in error_of(write_chains.main, *server.flags, "--workers", 1)
    assert len(server.requests) == 11
    server.script, server.usual = [solve] + [refusal] * 20, solve
    write_chains.main([*server.flags, "--workers", "1"])
    assert len(written()) == 12


def test_the_request_limit_counts_retries(server):
    server.script = [(503, b"")] * 3
    assert "--max-requests 7" in error_of(write_chains.main, *server.flags, "--max-requests", 7)
    assert (len(written()), len(server.requests)) == (4, 7)


def test_requests_run_at_the_same_time(server):
    barrier = threading.Barrier(4, timeout=20)
    server.usual = lambda request: (barrier.wait(), solve(request))[1]
    write_chains.main([*server.flags, "--rows", "4"])
    assert len(written()) == len(server.requests) == 4


def test_the_key_goes_only_where_it_is_sent_and_is_never_shown_or_stored(server, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", secret := "sk-made-up-for-this-test")
    write_chains.main([*server.flags, "--rows", "1"])
    assert secret not in server.requests[0]["key"]
    server.script = [completion(secret), (401, {"error": {"message": f"Incorrect key {secret}"}})]
    message = error_of(write_chains.main, *server.flags, "--key-from", "OPENAI_API_KEY", "--workers", 1)
    assert server.requests[-1]["key"] == f"Bearer {secret}"
    assert secret not in message + "".join(capsys.readouterr()) + "".join(p.read_text() for p in Path("out").iterdir())


def test_killed_and_restarted_it_loses_and_repeats_no_finished_row(server):
    release = threading.Event()
    server.script, server.usual = [solve] * 10, lambda _: (release.wait(60), (None, None))[1]
    process = launch("tools/write_chains.py", *server.flags, "--workers", 4)
    while len(server.requests) < 14:  # ten finished, and four under way
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    assert "lock" in error_of(write_chains.main, *server.flags)
    process.kill()
    process.communicate()
    release.set()
    with open("out/journal.jsonl", "a") as journal:
        journal.write('{"row": "half')
    server.usual = solve
    write_chains.main(server.flags)
    assert len({row["question"] for row in written()}) == len(written()) == 32
    assert Counter(Counter(map(problem_of, server.requests)).values()) == {1: 28, 2: 4}


def test_dialogues_get_a_plan_and_grounded_questions(server, capsys):
    qa = [
        {"question": "When?", "answer": "At six", "quote": "come by at six"},
        {"question": "Why?", "answer": "Fun", "quote": "invented"},
    ]
    notes = {"qa": qa, "plan": "Say who fetches what.", "key_points": ["Ola left keys", "Ben is in at six"]}
    server.script, server.usual = [completion(notes | {"qa": qa[1:]})], completion(f"```json\n{json.dumps(notes)}\n```")
    write_chains.main([*server.flags, "--data", write_dialogues("d.json"), "--rows", "5"])
    assert "1 no question grounded" in capsys.readouterr().out and "fetch" not in problem_of(server.requests[0])
    assert written()[0]["chains"] == [["Plan: Say who fetches what.", "- Ola left keys", "- Ben is in at six"]]
    assert written()[0]["qa"] == qa[:1]
    assert "other data" in error_of(write_chains.main, *server.flags)
