"""Data files as data sets publish them and as people save them, and downloads from a server of the test's own."""

import csv
import hashlib
import io
import json
import shlex
import threading
import time
import unicodedata
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from nanocot.process import InputError
from nanocot.rows import files
from nanocot.rows.downloads import download
from nanocot.rows.examples import Example

INPUTS = Path(__file__).resolve().parent / "inputs"
MEGABYTE = 10**6


def saved(name, text):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def json_lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def contents(path, fields=None):
    rows, _ = files.read(path, fields)
    return [(row.question, row.chains, row.answer) for row in rows]


def refusal(read, *arguments):
    with pytest.raises(InputError) as error:
        read(*arguments)
    return str(error.value)


def suggestions(message):
    """The text of each --fields in a message."""
    return [shlex.split(part.split(", or ")[0])[0] for part in message.split("--fields ")[1:] if "=" in part]


# Formats

ROWS = [
    ("Zoë has 2, then 3; how many?", [["<<2+3=5>>", "<<5*1=5>>"]], "5"),
    ('Say "hi" || bye #### now, // or [1,]', [[]], "hi there"),
]
RECORDS = [{"question": question, "steps": chains[0], "answer": answer} for question, chains, answer in ROWS]
COLUMNS = {name: [record[name] for record in RECORDS] for name in RECORDS[0]}


def as_json(value):
    return json.dumps(value, indent=1, ensure_ascii=False)


def table(delimiter):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow([" Question", "CoT", "ANSWER "])
    writer.writerows((question, "\n".join(chains[0]), answer) for question, chains, answer in ROWS)
    writer.writerow(["", "", ""])
    return text.getvalue()


FORMS = {
    "lines.txt": "".join(f"{question}||{' '.join(chains[0])} #### {answer}\n\n" for question, chains, answer in ROWS),
    "list.json": as_json(RECORDS),
    "list.jsonl": as_json(RECORDS),
    "lines.jsonl": json_lines(*RECORDS),
    "lines.json": json_lines(*RECORDS),
    "indented-lines.jsonl": "\n".join(map(as_json, RECORDS)),
    "joined.jsonl": "\ufeff".join(map(json_lines, RECORDS)),
    "comment.jsonl": "// exported on Monday\n" + json_lines(*RECORDS),
    "last-comma.json": as_json(RECORDS).replace("}\n]", "},\n]"),
    "columns.json": as_json(COLUMNS),
    "wrapped.json": as_json({"version": 2, "tags": ["sums"], "data": RECORDS}),
    "by-name.json": as_json({"first": RECORDS[0], "second": RECORDS[1]}),
    "pandas-columns.json": as_json({name: dict(enumerate(column)) for name, column in COLUMNS.items()}),
    "pandas-index.json": as_json(dict(enumerate(RECORDS))),
    "pandas-split.json": as_json({"columns": [*COLUMNS], "index": [0, 1], "data": [[*r.values()] for r in RECORDS]}),
    "commas.csv": table(","),
    "semicolons.CSV": table(";"),
    "tabs.tsv": table("\t"),
    "separator-line.csv": "sep=;\n" + table(";"),
    "title.csv": "Sums, week 3\n# Source: class\n\n" + table(";"),
    "grouped-names.csv": "Input,,Output\n" + table(","),
    "joined.csv": table(",") + "\ufeffquestion,cot,answer\n",
    "dashes.csv": table(",") + ",,-\n",
    "totals.csv": table(",") + "Total,,5\n",
}
WAYS_TO_SAVE = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: "\r \r" + text.replace("\n", "\r"),
    "separate accents": lambda text: unicodedata.normalize("NFD", text),
    "no-break space": lambda text: text.replace("has 2", "has\xa02"),
    "code fence": lambda text: f"```text\n{text}\n```\n",
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_every_format_reads_the_same_however_it_is_saved(name, way):
    Path(name).write_bytes(WAYS_TO_SAVE[way](FORMS[name]).encode())
    assert contents(Path(name)) == ROWS


FIRST_ROWS = {
    "body-and-question.json": ("A kiln holds 11 mugs and 1 crack\nHow many mugs stay whole?", [], "10"),
    "context-column.csv": ("Ann has 3 cats.\nHow many cats?", [], "3"),
    "context-and-options.jsonl": ("All blips are green. Unit Q is a blip.\nIs unit Q green?\nA) yes\nB) no", [], "A"),
    "reasoning-column.csv": ("Q?", [["2*3=6"]], "6"),
    "empty-steps-full-cot.csv": ("Q?", [["2*3=6"]], "6"),
    "pandas-list-steps.csv": ("What is 2*3+4?", [["2*3=6", "6+4=10"]], "10"),
    "pandas-list-chains.csv": ("What is 2*3+4?", [["2*3=6", "6+4=10"], ["4+6=10"]], "10"),
    "solution-in-answer.jsonl": ("2*3?", [["2*3=6"]], "6"),
    "word-after-hashes.jsonl": ("Is 6 even?", [["6/2=3"]], "yes"),
    "other-names.jsonl": ("A ferry makes 3 trips with 8 carts each. How many carts cross?", [], "24"),
    "lines.json": ("What is 6 times 7?", [], "42"),
    "wrapped.json": ("A lamp is off and is switched twice. Is it on?", [], "no"),
    "pandas-default.json": ("Q?", [], "1"),
    "title-row.csv": ("What is 6*7?", [], "42"),
    "leading-quote.tsv": ('"Hi" has how many letters?', [], "2"),
}


@pytest.mark.parametrize("name", FIRST_ROWS)
def test_no_part_of_an_ordinary_row_is_lost(name):
    assert contents(INPUTS / name)[0] == FIRST_ROWS[name]


def test_a_short_row_lacks_only_its_last_cells():
    assert contents(INPUTS / "short-last-row.tsv") == [("Q?", [], "6"), ("R?", [], "7")]


@pytest.mark.parametrize(
    "name, text, row",
    [
        ("a.jsonl", '{"question": "a\u2028b", "answer": 2.50}', ("a\u2028b", [], "2.50")),
        ("a.jsonl", '{"question": "q", "answer": 0, "steps": NaN}', ("q", [], "0")),
        ("a.jsonl", '{"question": ["q"], "answer": [7]}', ("q", [], "7")),
        ("a.jsonl", '{"question": "q", "answer": "x=1 #### 1"}', ("q", [["x=1"]], "1")),
        ("a.jsonl", '{"question": "q", "answer": "a####b"}', ("q", [], "a####b")),
        ("a.jsonl", r'{"question": "q", "answer": "$\\boxed{5}$"}', ("q", [], "5")),
        ("a.jsonl", r'{"question": "q", "answer": "2*3=<<2*3=6>>6\n#### 6"}', ("q", [["2*3=6"]], "6")),
        ("a.jsonl", r'{"question": "q", "solution": "2*3=6\n#### 6", "answer": 6}', ("q", [["2*3=6"]], "6")),
        ("a.csv", 'question,chains,answer\nq,"[[""a"", ""b""], [""c""]]",[[1]]', ("q", [["a", "b"], ["c"]], "[[1]]")),
        ("a.csv", 'question,chains,answer\nq,"[[1,2]]",x', ("q", [["[[1,2]]"]], "x")),
        ("a.csv", "question,steps,answer\nq,\"['a b' 'c'\n 'd']\",x", ("q", [["a b", "c", "d"]], "x")),
        ("a.csv", 'id, question, answer\n1, "One, two?", 3', ("One, two?", [], "3")),
        ("a.csv", 'id,question,answer\n1, "Hi" is?,3', ('"Hi" is?', [], "3")),
        ("a.csv", ",Question,Final Answer\n0,q,3", ("q", [], "3")),
        ("a.csv", "question,A,B,C,D,answer\nq,w,x,y,z,B", ("q\nA) w\nB) x\nC) y\nD) z", [], "B")),
        ("a.csv", "question,option a,option b,answer\nq,w,x,B", ("q\nA) w\nB) x", [], "B")),
        ("a.csv", "sQuestion,lSolutions\nq,[7.0]", ("q", [], "7.0")),
        ("a.txt", "question\tanswer\nq\t3", ("q", [], "3")),
    ],
)
def test_what_a_field_may_hold(name, text, row):
    assert contents(saved(name, text)) == [row]


@pytest.mark.parametrize("name", ["rationale", "explanation", "solution", "chain_of_thought"])
def test_the_usual_names_for_a_chain(name):
    assert contents(saved("a.csv", f"question,{name},answer\nq,2*3=6,6")) == [("q", [["2*3=6"]], "6")]


# The public data sets: a made-up row in the shape of each, the --fields that it needs, and what it gives

STORY = "Al has 9 figs and eats 2."
ASK = "How many are left?"
BOTH = f"{STORY}\n{ASK}"
LETTERED = f"{ASK}\nA) six\nB) seven"
CHOICES = [{"label": "A", "text": "six"}, {"label": "B", "text": "seven"}]
PROOF = ["Rex is a wug.", "Wugs are shy."]
SHAPES = {
    "SVAMP": (
        {"ID": "c-1", "Body": STORY, "Question": ASK, "Equation": "( 9.0 - 2.0 )", "Answer": 7.0, "Type": "Less"},
        "chain=equation",
        (BOTH, [["( 9.0 - 2.0 )"]], "7.0"),
    ),
    "MultiArith": (
        {"iIndex": 1, "lAlignments": [7], "lEquations": ["X=(9.0-2.0)"], "lSolutions": [7.0], "sQuestion": f" {ASK} "},
        "chain=lEquations",
        (ASK, [["X=(9.0-2.0)"]], "7.0"),
    ),
    "MultiArith, flat": ({"question": ASK, "final_ans": "7"}, None, (ASK, [], "7")),
    "ASDiv": (
        {"@ID": "n-1", "Body": STORY, "Question": ASK, "Solution-Type": "Less", "Answer": "7 (figs)", "Formula": "9-2"},
        None,
        (BOTH, [], "7 (figs)"),
    ),
    "GSM-Hard": ({"input": ASK, "code": "def solution():\n    return 7", "target": 7.0}, None, (ASK, [], "7.0")),
    "AQuA": (
        {"question": ASK, "options": ["A)6", "B)7"], "rationale": "9-2=7\nSo B.", "correct": "B"},
        None,
        (f"{ASK}\nA)6\nB)7", [["9-2=7", "So B."]], "B"),
    ),
    "CommonsenseQA": (
        {"answerKey": "B", "id": "f0", "question": {"question_concept": "fig", "choices": CHOICES, "stem": ASK}},
        None,
        (LETTERED, [], "B"),
    ),
    "CommonsenseQA, flat": (
        {"id": "f0", "question": ASK, "choices": {"label": ["A", "B"], "text": ["six", "seven"]}, "answerKey": "B"},
        None,
        (LETTERED, [], "B"),
    ),
    "StrategyQA": (
        {"qid": "f0", "term": "Wug", "question": "Shy?", "answer": True, "facts": PROOF, "decomposition": ["Who?"]},
        "chain=facts",
        ("Shy?", [PROOF], "true"),
    ),
    "ProntoQA": (
        {
            "test_example": {
                "question": "Wugs are shy.",
                "query": "Is Rex?",
                "chain_of_thought": PROOF,
                "answer": "True",
            }
        },
        None,
        ("Wugs are shy.\nIs Rex?", [PROOF], "True"),
    ),
    "ProntoQA, with options": (
        {"id": "P_1", "context": "Wugs are shy.", "question": "Is Rex?", "options": ["A) True"], "answer": "A"},
        None,
        ("Wugs are shy.\nIs Rex?\nA) True", [], "A"),
    ),
    "ProsQA": (
        {"question": "Is Rex shy or bold?", "answer": "Rex is shy.", "steps": PROOF, "edges": [[0, 1]], "target": 1},
        None,
        ("Is Rex shy or bold?", [PROOF], "Rex is shy."),
    ),
    "DialogSum": (
        {"fname": "train_0", "dialogue": "#Person1#: Hi.\n#Person2#: Bye.", "summary": "They greet.", "topic": "talk"},
        None,
        ("#Person1#: Hi.\n#Person2#: Bye.", [], "They greet."),
    ),
    "MATH": (
        {"problem": "Halve 1.", "level": "Level 1", "type": "Algebra", "solution": r"It is $\boxed{\frac{1}{2}}$."},
        None,
        ("Halve 1.", [[r"It is $\boxed{\frac{1}{2}}$."]], r"\frac{1}{2}"),
    ),
    "MATH, with no braces": (
        {"problem": "1+1?", "solution": r"So $\boxed 2$"},
        None,
        ("1+1?", [[r"So $\boxed 2$"]], "2"),
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_the_usual_data_sets_read_as_they_are(name):
    record, fields, row = SHAPES[name]
    assert contents(saved("a.jsonl", json_lines(record)), fields) == [row]
    assert contents(saved("a.json", as_json({"example1": record, "example2": record})), fields) == [row, row]
    question, _, answer = contents(Path("a.jsonl"))[0]
    assert (question, answer) == (row[0], row[2])


def test_numbered_summaries_are_further_references():
    (row,), summaries = files.read(INPUTS / "references.jsonl")
    assert summaries and row.answer == "The guest will come at five."
    assert row.other_answers == ("The guest will come at five.", "Gate closes early.")


# --fields


def test_fields_names_any_others_and_the_rest_are_carried_along(capsys):
    record = {"ID": 7, "Setting": STORY, "Ask": ASK, "why": "9-2=7", "gold": 7, "context": "none", "weight": 0.5}
    (row,), _ = files.read(saved("a.jsonl", json_lines(record)), "question=setting + Ask, answer=gold,chain=why")
    assert (row.question, row.chains, row.answer) == (BOTH, [["9-2=7"]], "7")
    assert row.unused == {"id": 7, "context": "none", "weight": 0.5}
    report = "question from setting + ask; chain from why; answer from gold. Not used: id, context, weight."
    assert capsys.readouterr().out == f"Read a.jsonl: {report}\n"


def test_fields_can_name_a_dialogue_and_its_summaries():
    path = saved("a.jsonl", json_lines({"turns": ["A: hi", "B: bye"], "gist": "They greet.", "gist2": "Hello."}))
    (row,), summaries = files.read(path, "dialogue=turns,summary=gist+gist2")
    assert summaries and (row.question, row.answer, row.other_answers) == ("A: hi\nB: bye", "They greet.", ("Hello.",))


@pytest.mark.parametrize(
    "name, text, fields, question",
    [
        ("a.jsonl", json_lines({"id": 1, "riddle": ASK, "gold": 7}), None, ASK),
        ("a.jsonl", json_lines({"context": STORY, "riddle": ASK, "gold": 7}), None, BOTH),
        ("a.jsonl", json_lines({"question": ASK, "target": 7, "output": "a model's reply"}), None, ASK),
        ("a.csv", f"Week 3\nDie Frage;Gretchen's\n{ASK};7", None, ASK),
        ("a.csv", f"riddle,gold\n{ASK},7", "question=ridle,answer=gold", ASK),
    ],
)
def test_a_refusal_shows_the_fields_that_work(name, text, fields, question):
    (suggested,) = suggestions(refusal(files.read, saved(name, text), fields))
    assert contents(Path(name), suggested) == [(question, [], "7")]


@pytest.mark.parametrize(
    "fields, message",
    [
        ("question", "cannot take 'question'"),
        ("prompt=question", "cannot take 'prompt=question'"),
        ("question=a,question=b", "names question twice"),
        ("question=a,summary=b", "not some of each"),
        ("chain=a+b", "one field as the chain"),
        ("chain=why", "has no field why"),
    ],
)
def test_a_wrong_fields_flag_is_refused(fields, message):
    assert message in refusal(files.read_splits, INPUTS / "rows-before.csv", fields)


@pytest.mark.parametrize("fields", [None, "question=question"])
def test_an_unused_text_that_decides_the_answer_is_refused(fields):
    path = saved("a.csv", "scene,question,answer\nAnn has 3.,How many?,3\nBob has 5.,how  many?,5")
    message = refusal(files.read, path, fields)
    assert "a.csv, row 2 and a.csv, row 3" in message
    join, leave = suggestions(message)
    assert contents(path, join)[0] == ("Ann has 3.\nHow many?", [], "3")
    assert contents(path, leave)[0] == ("How many?", [], "3")


@pytest.mark.parametrize(
    "text",
    [
        "id,year,question,answer\nq-1,2020,How many?,3\nq-2,2021,How many?,5",
        "source,question,answer\nbook,How many?,3\nweb,How many?,3.0",
        "topic,dialogue,summary\nlunch,A: hi,They greet.\ndinner,A: hi,Hello.",
    ],
)
def test_other_repeated_questions_are_kept(text):
    assert len(contents(saved("a.csv", text))) == 2


# Numbers in tables


def answers_in(delimiter, answers):
    lines = [f'question {i}{delimiter}"{answer}"' for i, answer in enumerate(answers)]
    path = saved("a.csv", "\n".join([f"question{delimiter}answer", *lines]))
    return [answer for _, _, answer in contents(path)]


def test_semicolons_go_with_a_decimal_comma():
    assert [answer for _, _, answer in contents(INPUTS / "number-forms.csv")] == ["2.5", "2125", "−3", "5e-05"]
    assert answers_in(";", ["-1.234,5", "2\xa0125", "2,125", "a, b"]) == ["-1234.5", "2125", "2.125", "a, b"]


@pytest.mark.parametrize(
    "delimiter, answers",
    [(";", ["2.5", "2.125", "2,125"]), (",", ["2,125", "2.125"]), (",", ["1,2", "1,2,3"]), (",", ["(1)", "(2)"])],
)
def test_other_numbers_stay_as_they_are(delimiter, answers):
    assert answers_in(delimiter, answers) == answers


@pytest.mark.parametrize(
    "delimiter, answers, message",
    [
        (";", ["7", "2.125"], "decimal comma"),
        (";", ["2.5", "2,5"], "decimal comma"),
        ("\t", ["7", "2,5"], "decimal comma"),
        (",", ["7", "(3)"], "negative number"),
        (",", ["7", "4-Mar"], "fraction"),
        (",", ["yes", "#DIV/0!"], "spreadsheet's error"),
    ],
)
def test_a_number_in_doubt_is_refused(delimiter, answers, message):
    with pytest.raises(InputError, match=f"a.csv, row 3: .*{message}"):
        answers_in(delimiter, answers)


# Refusals


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.txt", b"q||c #### 1\n\nno answer\n", "a.txt, line 3: it is not of the form"),
        ("a.txt", b"```\nno answer #\n```", "a.txt, line 2: it is not of the form"),
        ("a.jsonl", b'{"question": "q", "answer": "1"}\n{"question": "q"', "a.jsonl, line 2: it is not valid JSON"),
        ("a.jsonl", b'{"question": "q", "answer": null}', "line 1: its answer is empty"),
        ("a.jsonl", b'{"question": "", "options": ["a"], "answer": 1}', "line 1: its question is empty"),
        ("a.jsonl", b'{"question": "q", "answer": [1, 2]}', "line 1: its answer is a list"),
        ("a.jsonl", b'{"question": "\\ud83d", "answer": 1}', "line 1: .*half of a character"),
        ("a.jsonl", b'{"question": "q", "answer": 1, "Answer": 2}', "line 1: .*differ only in case"),
        ("a.jsonl", b'{"question": "q", "answer": 1}\n{"dialogue": "d", "summary": "s"}', "line 2: it has no answer"),
        ("a.jsonl", b'{"problem": "q", "solution": "It is two."}', "marks no answer.*--fields answer=solution"),
        ("a.json", b"[1]", "row 1: it is not an object"),
        ("a.json", b"[]", "no rows"),
        ("a.json", b'{"question": ["q"], "answer": [1, 2]}', "columns differ in length"),
        ("a.json", b'{"train": [{"a": 1}], "test": [{"a": 1}]}', r"several lists of rows \(train, test\)"),
        ("a.csv", b"question,answer\nq,2,125\n", "row 2: 3 cells for 2 headers"),
        ("a.csv", b"question,answer\nq,2\nr\n", "row 3: its answer is empty"),
        ("a.csv", b'Title\nquestion,answer\nq,"open\nr,2\n', "row 3.*quote"),
        ("a.csv", b"question,steps,answer\nq,['it's'],1\n", "row 2: its steps starts like a list"),
        ("a.csv", b"question,answer,Answer\nq,1,2\n", "two columns"),
        ("a.csv", b"One?,1\nTwo?,2\n", "header: it is not clear which field is the question"),
        ("a.csv", "question,answer\nZoë,1".encode("cp1252"), "not UTF-8"),
        ("a.csv", "question,answer\nq,1".encode("utf-16"), "not UTF-8"),
        ("a.xlsx", b"PK", "not one of"),
    ],
)
def test_errors_name_the_file_the_row_and_the_cause(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        files.read(Path(name))


def test_bad_rows_can_be_skipped(capsys):
    path = saved("a.jsonl", '{"question": "q", "answer": ""}\n{"question": "r", \n{"question": "s", "answer": 1}')
    rows, _ = files.read(path, skip_bad=True)
    assert [row.source for row in rows] == ["a.jsonl, line 3"]
    assert capsys.readouterr().out.count("Skipped") == 2


HUGE = {
    "nested.json": ("[" * MEGABYTE, "nested too deeply"),
    "nested-field.jsonl": ('{"question": "q", "answer": 1, "x": ' + "[" * 500 + "]" * 500 + "}", "nested too deeply"),
    "nested-cell.csv": ("question,steps,answer\nq," + "[" * MEGABYTE + "'a'],1", "starts like a list"),
    "number.json": ('[{"question": "q", "answer": ' + "9" * 5000 + "}]", "thousands of digits"),
    **{f"spaces{suffix}": (" \n" * MEGABYTE, "no rows") for suffix in files.SUFFIXES},
}


@pytest.mark.parametrize("name", HUGE)
def test_huge_input_gets_a_short_quick_refusal(name):
    text, cause = HUGE[name]
    path = saved(name, text)
    start = time.process_time()
    message = refusal(files.read, path)
    assert time.process_time() - start < 5
    assert cause in message and len(message) < 200


@pytest.mark.parametrize("piece", [" ", "<<", ", ", "\\boxed{", "\u0301\u0316", "9"])
def test_a_megabyte_of_anything_is_read_quickly(piece):
    filler = piece * (MEGABYTE // len(piece))
    path = saved("a.jsonl", json_lines({"question": f"q{filler}q", "answer": f"a{filler}a\n#### 1"}))
    start = time.process_time()
    ((_, _, answer),) = contents(path)
    assert time.process_time() - start < 5
    assert answer == "1"


# Folders


@pytest.mark.parametrize("name", ["dev-split", "prefixed-splits"])
def test_the_usual_names_for_a_split(name, capsys):
    parts, _ = files.read_splits(INPUTS / name)
    assert [len(rows) for rows in parts] == [40, 3, 3]
    assert len(capsys.readouterr().out.splitlines()) == 1


def test_a_plain_name_wins_and_two_alike_are_refused():
    for name in ["d/Validation.csv", "d/valid_old.csv", "d/sums.test.jsonl", "d/._test.csv", "d/train_test.csv"]:
        saved(name, "")
    assert files.find(Path("d"), "valid") == Path("d/Validation.csv")
    assert files.find(Path("d"), "test") == Path("d/sums.test.jsonl")
    assert "has no train file" in refusal(files.read_splits, Path("d"))
    saved("d/val.txt", "")
    assert "keep one" in refusal(files.find, Path("d"), "valid")


def test_a_folder_is_read_with_one_set_of_fields():
    saved("d/train.csv", "context,question,why,answer\nc,one,w,1")
    saved("d/valid.csv", "context,question,answer\nc,two,2")
    saved("d/test.txt", "three #### 3")
    message = refusal(files.read_splits, Path("d"), "chain=why")
    assert "context+question in d/train.csv, but question in test.txt" in message
    (train, valid, _), _ = files.read_splits(Path("d"), *suggestions(message))
    assert (train[0].question, train[0].chains, valid[0].question) == ("one", [["w"]], "two")


def test_only_the_test_dialogues_need_have_several_summaries():
    saved("d/talk.train.jsonl", json_lines({"dialogue": "A: one", "summary": "s"}))
    saved("d/talk.dev.jsonl", json_lines({"dialogue": "A: two", "summary": "s"}))
    saved("d/talk.test.jsonl", json_lines({"dialogue": "A: three", "summary1": "s", "summary2": "t"}))
    (_, _, test), summaries = files.read_splits(Path("d"))
    assert summaries and test[0].other_answers == ("t",)
    saved("d/talk.dev.jsonl", json_lines({"question": "q", "answer": 1}))
    assert "mixes questions and dialogues" in refusal(files.read_splits, Path("d"))


# Written rows, and predictions


@pytest.mark.parametrize("summaries", [False, True])
@pytest.mark.parametrize("read", [files.read, files.read_stored])
def test_written_rows_come_back(read, summaries):
    rows = [
        Example("q\nA) x", [["a", "['b']"], []], "2,5", "", ("y", "z"), {"context": "left out", "id": 0.5}),
        Example("q\nA) x", [[]], "['a']", "", (), {"context": "too", "edges": [[0, 1]]}),
        Example("r", [], "7"),
    ]
    files.write(Path("a.jsonl"), rows, summaries)
    again, kind = read(Path("a.jsonl"))
    assert [replace(row, source="") for row in again] == rows and kind == summaries


def test_stored_rows_are_not_interpreted(capsys):
    path = saved("test.jsonl", json_lines({"question": " Zoe\u0308\xa0", "chains": [], "answer": "6/2=3\n#### yes"}))
    assert files.read_stored(path) == ([Example(" Zoe\u0308\xa0", [], "6/2=3\n#### yes", "test.jsonl, line 1")], False)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("text", ["", "[]", '{"question": "q"}', '{"question": "q", "chains": [], "ans'])
def test_damaged_stored_rows_are_refused(text):
    assert refusal(files.read_stored, saved("test.jsonl", text)).startswith("test.jsonl")


@pytest.mark.parametrize("way", ["plain", "windows", "separate accents", "no-break space", "code fence"])
@pytest.mark.parametrize("ending", ["", "\n", "\n \n\n"])
def test_predictions_are_a_line_a_row(way, ending):
    Path("a.pred").write_bytes(WAYS_TO_SAVE[way]('\n Zoë has 2\u2028more \n"7"' + ending).encode())
    assert files.read_predictions(Path("a.pred"), 3) == ["", "Zoë has 2\u2028more", '"7"']


def test_predictions_lose_a_spreadsheets_quotes():
    assert files.read_predictions(saved("a.csv", '"2,125"\n1,2\n""\n"Hi" there'), 4) == [
        "2,125",
        "1,2",
        "",
        '"Hi" there',
    ]


@pytest.mark.parametrize(
    "content, message", [(b"1\n", "1 lines for 2 rows"), (b"1\n2\n3", "3 lines for 2 rows"), (b"\xeb\n2", "not UTF-8")]
)
def test_predictions_that_do_not_fit_are_refused(content, message):
    Path("a.pred").write_bytes(content)
    assert message in refusal(files.read_predictions, Path("a.pred"), 2)


# Downloads

BODY = b"0123456789"
SHA256 = hashlib.sha256(BODY).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """Serves BODY as /whole, and half of it as /cut."""

    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path == "/missing":
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write(BODY if self.path == "/whole" else BODY[:5])


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.asked = []
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield httpd
        httpd.shutdown()


def test_a_file_is_downloaded_once_and_checked_every_time(server):
    wanted = {"a.txt": (server.url + "/whole", SHA256)}
    download(Path("d"), wanted)
    download(Path("d"), wanted)
    assert Path("d/a.txt").read_bytes() == BODY and server.asked == ["/whole"]
    saved("d/a.txt", "edited")
    assert "a.txt fails its checksum" in refusal(download, Path("d"), wanted)


@pytest.mark.parametrize(
    "name, sha256, cause", [("/cut", "", "cut short"), ("/whole", "0" * 64, "checksum"), ("/missing", "", "404")]
)
def test_a_failed_download_leaves_nothing_and_says_what_to_put_where(server, name, sha256, cause):
    message = refusal(download, Path("d"), {"a.txt": (server.url + name, sha256)})
    assert cause in message and message.endswith(f"Put these files in d: {server.url}{name}")
    assert not list(Path("d").glob("*"))


def test_a_download_with_no_server_says_what_to_put_where(server):
    server.shutdown()
    server.server_close()
    assert "Put these files in d" in refusal(download, Path("d"), {"a.txt": (server.url + "/whole", "")})
