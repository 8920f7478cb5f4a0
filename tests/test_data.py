"""Rows on their way through a script, and the built-in text data sets."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from conftest import (
    GPT2,
    QUICK,
    SHARED,
    SMALL,
    error_of,
    needs_data,
    results_of,
    train,
    watching,
    write_splits,
    write_sums,
)

from nanocot import DataSettings, InputError, data_gsm8k, data_samsum, encode, train_cot, train_icot
from nanocot.models import vocabulary
from nanocot.rows import files
from nanocot.rows.batches import gives_away
from nanocot.rows.examples import key
from nanocot.rows.limits import Limits
from nanocot.runs.data import load_task

pytestmark = pytest.mark.usefixtures("no_curves")

TINY = ["--model", "tiny", *SMALL, *QUICK]


def task_of(data, preset=None):
    return load_task(DataSettings(data=str(data), preset=preset))


def write_folder(name, records):
    """The last four records are for testing, and the four before them for validation."""
    return write_splits(name, train=records[:-8], valid=records[-8:-4], test=records[-4:])


def test_rows_without_chains_serve_no_cot_only(capsys):
    data = write_folder("bare", [{"question": f"{i}+1?", "answer": str(i + 1)} for i in range(20)])
    train("no-cot", "--data", data, "--chains", "all", *TINY)
    assert results_of("run")["n"] == 4
    assert "--chains all has no effect" in capsys.readouterr().out
    for script in train_cot, train_icot:
        assert "train.jsonl, line 1 has no chain" in error_of(script.main, "--data", data, *TINY)


def test_a_question_too_long_for_the_context_is_never_trained_on():
    records = [{"question": f"{i}+1?", "steps": ["so"], "answer": str(i + 1)} for i in range(12)]
    too_long = {"question": "x" * 400, "steps": [], "answer": "1"}
    data = write_folder("rows", [too_long, *records])
    with watching("cot") as watched:
        train("cot", "--data", data, *TINY, "--context", 400)
    assert len(watched.run.batch(0)) == 4


def test_a_long_dialogue_is_shortened_and_its_summary_is_not(capsys):
    padding = "\nOla: ok" * 100
    records = [{"dialogue": f"Ola: I left {i} keys.{padding}", "summary": f"Ola left {i} keys."} for i in range(14)]
    with watching("cot") as watched:
        train("cot", "--data", write_folder("long", records), *TINY, "--context", 400, "--steps", 1)
    assert "Shortened 6 training dialogues" in capsys.readouterr().out

    batch = watched.run.batch(0)
    answers = {watched.run.tokenizer.decode(answer) for answer in batch.answer}
    assert answers == {"#### " + record["summary"] for record in records[:6]}
    for question, chain, answer in zip(batch.question, batch.chain, batch.answer, strict=True):
        assert len(question + chain + answer) <= 400


def test_a_run_does_not_resume_on_changed_data():
    train("cot", "--data", write_sums("sums.jsonl"), *TINY)
    Path("run/results.json").unlink()
    write_sums("sums.jsonl", 50)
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
    assert plan.startswith("Plan:")
    assert points == ["- Ola: I left my keys at yours.", "- Ben: Come by at six."]


@pytest.fixture
def server():
    """A server of the test's own. It serves `server.files`, and notes in `server.asked` what was asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path[1:]
            httpd.asked.append(name)
            self.send_response(200)
            self.send_header("Content-Length", str(len(httpd.files[name])))
            self.end_headers()
            self.wfile.write(httpd.files[name])

    httpd = HTTPServer(("127.0.0.1", 0), Handler)
    httpd.files = {}
    httpd.asked = []
    httpd.url = f"http://127.0.0.1:{httpd.server_port}/"
    threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def test_gsm8k_is_downloaded_once_and_checked(server, monkeypatch):
    server.files = {f"{name}.txt": f"{name}?||<<1+1=2>> #### 2\n".encode() for name in ("train", "valid", "test")}
    sources = {name: (server.url + name, hashlib.sha256(body).hexdigest()) for name, body in server.files.items()}
    monkeypatch.setattr(data_gsm8k, "AUG_FILES", sources)
    assert task_of("gsm8k") == task_of("gsm8k")
    assert len(server.asked) == 3
    Path("cache/gsm8k/test.txt").write_text("edited #### 1")
    with pytest.raises(InputError, match="test.txt fails its checksum"):
        task_of("gsm8k")


def test_samsum_is_downloaded_as_csv(server, monkeypatch):
    for name in data_samsum.FILES:
        server.files[name] = f'id,dialogue,summary\n1,"A: hi\nB: {name}",They greet.\n'.encode()
    monkeypatch.setattr(data_samsum, "FILES", {name: (server.url + name, "") for name in server.files})
    task = task_of("samsum")
    assert task.summaries
    assert task.valid[0].question == "A: hi\nB: validation.csv"
    assert task.train[0].chains


@needs_data
def test_the_real_gsm8k_files_have_their_checksums_and_agree():
    for folder, sources in ("gsm8k_aug", data_gsm8k.AUG_FILES), ("gsm8k", data_gsm8k.ORIGINAL_FILES):
        for name in sources.keys() - {"train.txt"}:
            _, checksum = sources[name]
            assert hashlib.sha256((SHARED / folder / name).read_bytes()).hexdigest() == checksum

    original = task_of(SHARED / "gsm8k")
    assert len(original.train) + len(original.valid) == 7473
    assert len(original.valid) == pytest.approx(747, rel=0.15)
    assert len(original.test) == 1319

    augmented, _ = files.read(SHARED / "gsm8k_aug/test.txt")
    assert [row.answer for row in original.test] == [row.answer for row in augmented]
    assert len([row for row in augmented if row.chains == [[]]]) == 18
    sample, _ = files.read(SHARED / "gsm8k_aug/gsm_train_7500.json")
    assert len(sample) == 7500


@needs_data
@pytest.mark.hub
@pytest.mark.parametrize("preset", [None, "paper"])
def test_the_real_samsum(monkeypatch, preset):
    monkeypatch.setenv("NANOCOT_CACHE", str(SHARED))
    task = task_of("samsum", preset)
    sizes = (len(task.valid), len(task.test))
    if preset:
        assert sizes == pytest.approx((1473, 1473), rel=0.1)  # a tenth of the training rows each
    else:
        assert sizes == (818 - 4, 819)  # four validation dialogues are in test too, and are removed
    held_out = {key(row.question) for row in (*task.valid, *task.test)}
    assert not held_out & {key(row.question) for row in task.train}

    rows = task.train[:1000]
    for row in rows:
        _, *points = row.chains[0]
        assert all(point.removeprefix("- ") in " ".join(row.question.split()) for point in points)
    batch = encode(rows, vocabulary.of_model(GPT2), Limits(999, 999, 0, 0))
    mean_length = sum(len(chain) for chain in batch.chain) / len(rows)
    assert 48 < mean_length < 72
