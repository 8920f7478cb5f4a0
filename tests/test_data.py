"""Files as people save them, the two public data sets, and downloads (from a server of the test's own)."""

import csv
import hashlib
import io
import json
import threading
from argparse import Namespace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from conftest import QUICK, SHARED, error_of, needs_data, results_of, write_dialogues, write_sums

import data_gsm8k
import data_samsum
import train_cot
import train_icot
from nanocot.process import InputError
from nanocot.rows import files as data_files
from nanocot.rows import tokenizer
from nanocot.rows.batches import Limits, encode, gives_away
from nanocot.rows.examples import key
from nanocot.runs import folder as runs
from nanocot.runs import settings

ROWS = [
    ("Zoë has 2, then 3; how many?", [["<<2+3=5>>", "<<5*1=5>>"]], "5"),
    ('Say "hi" || bye #### now', [[]], "hi there"),
]
RECORDS = [{"question": q, "steps": chains[0], "answer": a} for q, chains, a in ROWS]


def table(delimiter):
    text = io.StringIO()
    rows = [(" Question", "CoT", "ANSWER "), *((q, "\n".join(chains[0]), a) for q, chains, a in ROWS), ("", "", "")]
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


FILES = {
    "a.txt": "".join(f"{q}||{' '.join(chains[0])} #### {a}\n\n" for q, chains, a in ROWS),
    "a.json": json.dumps(RECORDS, indent=1),
    "columns.json": json.dumps(
        {"question": [r[0] for r in ROWS], "cot": ["<<2+3=5>> <<5*1=5>>", ""], "answer": [5, "hi there"]}
    ),
    "a.jsonl": "\n\n".join(
        json.dumps({"Question": q, "Chains": c, "Answer": a}, ensure_ascii=False) for q, c, a in ROWS
    ),
    "commas.csv": table(","),
    "semicolons.CSV": table(";"),
    "a.tsv": table("\t"),
}


def contents(path):
    return [(row.question, row.chains, row.answer) for row in data_files.read(Path(path))[0]]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "encoding, newline, lead", [("utf-8", "\n", ""), ("utf-8-sig", "\r\n", ""), ("utf-8", "\r", "\n \n")]
)
def test_every_format_reads_the_same_however_it_is_saved(name, encoding, newline, lead):
    Path(name).write_text(lead + FILES[name], encoding, newline=newline)
    assert contents(name) == ROWS


def test_values_keep_their_spelling_and_lists_fit_in_cells():
    Path("a.jsonl").write_text('{"question": "a\u2028b", "answer": 2.50}\n{"question": "q", "answer": 0}', "utf-8")
    assert contents("a.jsonl") == [("a\u2028b", [], "2.50"), ("q", [], "0")]
    Path("a.csv").write_text('question,chains,answer\nq,"[[""a"", ""b""], [""c""]]",[[1]]\nr,"[[1,2]]",x')
    assert contents("a.csv") == [("q", [["a", "b"], ["c"]], "[[1]]"), ("r", [["[[1,2]]"]], "x")]


@pytest.mark.parametrize("name, content, message", [
    ("a.txt", b"q||c #### 1\n\nno answer\n", "a.txt, line 3: it is not of the form"),
    ("a.jsonl", b'{"question": "q", "answer": "1"}\n{"question": "q"', "a.jsonl, line 2: it is not valid JSON"),
    ("a.jsonl", b'{"question": "q", "answer": null}', "line 1: its answer is empty"),
    ("a.jsonl", b'{"question": "q", "answer": [1]}', "line 1: its answer is a list"),
    ("a.jsonl", b'{"question": "\\ud83d", "answer": 1}', "line 1: .*surrogates"),
    ("a.jsonl", b'{"question": "q", "answer": 1}\n{"dialogue": "d", "summary": "s"}', "mixes"),
    ("a.json", b'[{"prompt": "q", "answer": 1}]', "row 1: it needs question and answer.*has prompt, answer"),
    ("a.json", b'{"question": "q"}\n{"question": "q"}', "line 2: not valid JSON.*jsonl"),
    ("a.json", b"[]", "no rows"),
    ("a.csv", b"question,answer\nq,2,125\n", "row 2: 3 cells for 2 headers"),
    ("a.csv", b'question,answer\nq,"open\nr,2\n', "row 2.*quote"),
    ("a.csv", b"question,answer,Answer\nq,1,2\n", "two columns"),
    ("a.csv", "question,answer\nZoë,1".encode("cp1252"), "not UTF-8"),
    ("a.csv", "question,answer\nq,1".encode("utf-16"), "not UTF-8"),
    ("a.csv", b"My report\nquestion,answer\nq,1\n", "row 1: the first row must be the header"),
    ("a.xlsx", b"PK", "not one of"),
])  # fmt: skip
def test_errors_name_the_file_the_row_and_the_cause(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        contents(name)


def task_of(data, preset=None):
    return settings.load_task(Namespace(data=str(data), preset=preset))


def test_no_held_out_question_is_trained_on(capsys):
    Path("d").mkdir()
    Path("d/train.txt").write_text("one||c #### 1\nTWO  b||c #### 2\nthree||c #### 3\n")
    Path("d/Validation.csv").write_text("question,answer\ntwo b,2\nThree,3\n")
    Path("d/test.json").write_text('[{"question": "three", "answer": 3}]')
    assert [row.question for row in task_of("d").train] == ["one"]
    assert [row.question for row in task_of("d").valid] == ["two b"]
    assert "Removed 2 training rows" in capsys.readouterr().out
    Path("d/val.txt").write_text("x #### 1")
    with pytest.raises(InputError, match="keep one"):
        task_of("d")


def test_one_file_is_always_split_the_same_way():
    first, second = (task_of(write_sums("sums.jsonl", 50)) for _ in range(2))
    assert (len(first.train), len(first.valid), len(first.test)) == (40, 5, 5) and first == second
    assert len({row.question for row in (*first.train, *first.valid, *first.test)}) == 50


def test_rows_without_chains_serve_no_cot_only(capsys):
    data = write_sums("bare.jsonl", chains=False)
    train_cot.main(["--no-cot", "--data", data, "--model", "tiny", "--chains", "all", *QUICK, "--out", "run"])
    assert results_of("run")["n"] == 4 and "--chains all has no effect" in capsys.readouterr().out
    for script in train_cot, train_icot:
        assert "bare.jsonl, line 1 has no chain" in error_of(script.main, "--data", data, "--model", "tiny")


def test_a_long_question_is_refused_and_a_long_dialogue_shortened(capsys):
    flags = [*QUICK, "--model", "tiny", "--context", "400", "--out", "run"]
    with open(write_sums("sums.jsonl"), "a") as file:
        file.write(json.dumps({"question": "x" * 400, "steps": [], "answer": "1"}))
    assert "sums.jsonl, line 41 takes 402 tokens" in error_of(train_cot.main, "--data", "sums.jsonl", *flags)

    train_cot.main(["--data", write_dialogues("long.json", padding="\nOla: ok" * 100), *flags])
    assert "Shortened 24 training dialogues" in capsys.readouterr().out
    row, words = task_of("long.json").train[0], tokenizer.of_bytes()
    batch = encode([row], words, Limits(**runs.read_config(Path("run"))["limits"]))
    assert words.decode(batch.answer[0]) == "#### " + row.answer
    assert len(batch.question[0] + batch.chain[0] + batch.answer[0]) <= 400


def test_a_run_does_not_resume_on_changed_data():
    train_cot.main(["--data", write_sums("sums.jsonl"), "--model", "tiny", *QUICK, "--out", "run"])
    Path("run/results.json").unlink()
    write_sums("sums.jsonl", 41)
    assert "has changed" in error_of(train_cot.main, "--out", "run", "--resume")


@pytest.mark.parametrize(
    "step, answer, expected",
    [
        ("<<2000+125=2125>>", "2,125", True),
        ("<<5-8=-3>>", "-3", True),
        ("<<5-8=-3>>", "3", False),
        ("<<9*4=36.0>>", "36.", True),
        ("<<18*2=36>>", "18", False),
        ("She pays $18.", "18", True),
        ("<<4/10=0.4>>", "2/5", True),
        ("<<9*2=118>>", "18", False),
        ("so it is Paris.", "Paris", True),
        ("not a piano", "no", False),
        ("AB=[[0]]", "[[0]]", False),
    ],
)
def test_which_last_steps_give_the_answer_away(step, answer, expected):
    assert gives_away(["first", step], answer) == expected


def test_the_scratchpad_quotes_the_dialogue_and_never_the_summary():
    dialogue = "Ola: Are you home?\nBen: Yes, why?\nOla: I left my keys at yours.\n\nBen: Come by at six."
    plan, *points = data_samsum.scratchpad(dialogue, "Ola will fetch her keys from Ben at six.")
    assert plan.startswith("Plan:") and points == ["- Ola: I left my keys at yours.", "- Ben: Come by at six."]


@pytest.fixture
def server():
    """Serves `server.files`. A name in `server.cut` stops half way."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.asked.append(name := self.path[1:])
            if name not in httpd.files:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(httpd.files[name])))
            self.end_headers()
            self.wfile.write(httpd.files[name][: 5 if name in httpd.cut else None])

    httpd = HTTPServer(("127.0.0.1", 0), Handler)
    httpd.files, httpd.cut, httpd.asked, httpd.url = {}, set(), [], f"http://127.0.0.1:{httpd.server_port}/"
    threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def test_gsm8k_is_downloaded_once_and_checked(server, monkeypatch):
    server.files = {f"{name}.txt": f"{name}?||<<1+1=2>> #### 2\n".encode() for name in ("train", "valid", "test")}
    files = {name: (server.url + name, hashlib.sha256(body).hexdigest()) for name, body in server.files.items()}
    monkeypatch.setattr(data_gsm8k, "AUG_FILES", files)
    assert task_of("gsm8k") == task_of("gsm8k") and len(server.asked) == 3
    Path("cache/gsm8k/test.txt").write_text("edited #### 1")
    with pytest.raises(InputError, match="test.txt fails its checksum"):
        task_of("gsm8k")


@pytest.mark.parametrize("fault", ["cut", "checksum", "missing", "no server"])
def test_a_failed_download_leaves_nothing_and_says_what_to_put_where(server, fault, tmp_path):
    server.files, server.cut = (
        {} if fault == "missing" else {"a.txt": b"0123456789"},
        {"a.txt"} if fault == "cut" else {},
    )
    if fault == "no server":
        server.shutdown()
        server.server_close()
    with pytest.raises(InputError) as error:
        data_files.download(
            tmp_path / "d", {"a.txt": (server.url + "a.txt", "0" * 64 if fault == "checksum" else None)}
        )
    assert f"Put these files in {tmp_path / 'd'}: {server.url}a.txt" in str(error.value)
    assert not list((tmp_path / "d").glob("*"))


def test_samsum_is_downloaded_as_csv(server, monkeypatch):
    for name in data_samsum.FILES:
        server.files[name] = f'id,dialogue,summary\n1,"A: hi\nB: {name}",They greet.\n'.encode()
    monkeypatch.setattr(data_samsum, "FILES", {name: (server.url + name, "") for name in server.files})
    task = task_of("samsum")
    assert task.summaries and task.valid[0].question == "A: hi\nB: validation.csv" and task.train[0].chains


@needs_data
def test_the_real_gsm8k_files_have_their_checksums_and_agree():
    for folder, files in ("gsm8k_aug", data_gsm8k.AUG_FILES), ("gsm8k", data_gsm8k.ORIGINAL_FILES):
        for name in files.keys() - {"train.txt"}:
            assert hashlib.sha256((SHARED / folder / name).read_bytes()).hexdigest() == files[name][1]
    original, aug = task_of(SHARED / "gsm8k"), contents(SHARED / "gsm8k_aug/test.txt")
    assert [len(rows) for rows in (original.train, original.valid, original.test)] == [6973, 500, 1319]
    assert [row.answer for row in original.test] == [answer for _, _, answer in aug]
    assert sum(chains == [[]] for _, chains, _ in aug) == 18
    assert len(contents(SHARED / "gsm8k_aug/gsm_train_7500.json")) == 7500


@needs_data
@pytest.mark.hub
@pytest.mark.parametrize("preset, sizes", [(None, (818 - 4, 819)), ("paper", (1473 - 9, 1473))])
def test_the_real_samsum(monkeypatch, preset, sizes):
    monkeypatch.setenv("NANOCOT_CACHE", str(SHARED))
    task, words = task_of("samsum", preset), tokenizer.of_model("gpt2")
    assert (len(task.valid), len(task.test)) == sizes  # a few validation dialogues are in test too, and are removed
    assert not {key(row.question) for row in task.train} & {key(row.question) for row in (*task.valid, *task.test)}
    rows = task.train[:1000]
    assert all(point[2:] in " ".join(row.question.split()) for row in rows for point in row.chains[0][1:])
    assert 48 < sum(map(len, encode(rows, words, Limits(999, 999, 0, 0)).chain)) / 1000 < 72
