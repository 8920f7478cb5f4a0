"""HOPS and REACH: their rows against brute force, their splits and their tokens."""

import itertools
import json
import random
import re
from pathlib import Path

import pytest
from conftest import CPU, QUICK, SCRIPTS, SMALL, error_of, predictions_of, results_of, steps_of, train

import nanocot
from nanocot import DataSettings, InputError, data_graph, train_cot
from nanocot.rows.batches import encode_chains
from nanocot.rows.generated import HELD_OUT
from nanocot.tools import probe

NAMES = ["hops", "reach", "reach-frontier"]
WITH_THOUGHTS = ["coconut", "codi", "soft", "cot2"]


def task_of(data, train_size=30, **flags):
    return data_graph.load(DataSettings(data=data, train_size=train_size, **flags))


def graph_of(row):
    """The table and the start, from the question's text alone."""
    table, start = re.fullmatch(r"next=(\S+) start=(\d+)", row.question).groups()
    return json.loads(table), int(start)


def all_walks(row, moves):
    table, start = graph_of(row)
    walks = []
    for choices in itertools.product([0, 1], repeat=moves):
        nodes = itertools.accumulate(choices, lambda node, choice: table[node][choice], initial=start)
        walks.append(list(nodes)[1:])
    return walks


def numbers(words):
    return [int(word) for word in words]


def questions_of(rows):
    return [row.question for row in rows]


@pytest.mark.parametrize("k, nodes, expected_nodes", [(2, None, 16), (8, None, 16), (11, None, 22), (9, 7, 7)])
def test_hops_follows_one_cycle_through_all_nodes(k, nodes, expected_nodes):
    for row in task_of("hops", k=k, nodes=nodes).train:
        table, start = graph_of(row)
        path = [start]
        for _ in range(max(k, expected_nodes)):
            path.append(table[path[-1]])
        assert sorted(table) == sorted(path[:expected_nodes]) == list(range(expected_nodes))
        assert [numbers(chain) for chain in row.chains] == [path[1:k]]
        assert int(row.answer) == path[k]


@pytest.mark.parametrize("k, nodes", [(2, 4), (3, None), (6, 40)])
def test_reach_has_every_walk_once_and_a_winner_first(k, nodes):
    for row in task_of("reach", k=k, nodes=nodes).train:
        table, _ = graph_of(row)
        assert len(table) == (nodes or 16)
        assert all(0 <= low < high < len(table) for low, high in table)
        walks = all_walks(row, k)
        assert int(row.answer) == min(walk[-1] for walk in walks)
        assert sorted(numbers(chain) for chain in row.chains) == sorted(walks)
        assert row.chains[0][-1] == row.answer


def test_reach_frontier_has_the_same_questions_and_writes_out_where_the_walks_stand():
    reach = task_of("reach", k=4)
    frontier = task_of("reach-frontier", k=4)
    for split in "train", "valid", "test":
        for row, twin in zip(getattr(frontier, split)[:30], getattr(reach, split)[:30], strict=True):
            assert (row.question, row.answer) == (twin.question, twin.answer)
            (chain,) = row.chains
            ends = [[walk[-1] for walk in all_walks(row, moves)] for moves in (1, 2, 3, 4)]
            assert [numbers(step.split()) for step in chain] == ends


def test_many_walks_are_never_listed_and_a_sample_of_them_follows_its_seed():
    row = task_of("reach", k=30).train[0]
    tokenizer = data_graph.tiny_tokenizer(DataSettings(nodes=16))
    assert len(row.chains) == 2**30
    assert row.chains[0][-1] == row.answer

    sample = encode_chains(row, tokenizer, 32, random.Random(1))
    assert len({tuple(chain) for chain in sample}) == 32
    assert sample == encode_chains(row, tokenizer, 32, random.Random(1))
    assert sample != encode_chains(row, tokenizer, 32, random.Random(2))


@pytest.mark.parametrize("data, nodes", [("hops", 7), ("reach", 4)])  # about 5,000 questions, so that draws repeat
def test_splits_share_no_question_and_the_held_out_ones_ignore_the_train_size(data, nodes):
    large = task_of(data, train_size=5000, nodes=nodes)
    small = task_of(data, train_size=5, nodes=nodes)
    questions = questions_of([*large.train, *large.valid, *large.test])
    assert len(set(questions)) == len(questions) > 3 * HELD_OUT
    assert (len(small.train), len(small.valid), len(small.test)) == (5, HELD_OUT, HELD_OUT)
    assert questions_of(small.valid) == questions_of(large.valid)
    assert questions_of(small.test) == questions_of(large.test)


@pytest.mark.parametrize("data", NAMES)
def test_the_tiny_tokenizer_has_a_token_for_each_node_and_for_nothing_else(data):
    tokenizer = data_graph.tiny_tokenizer(DataSettings(data=data, nodes=16))
    for row in task_of(data).train:
        for text in row.answer, " ".join(row.chains[0]):
            assert tokenizer.decode(tokenizer.encode(text + "\n")) == text
        assert tokenizer.decode(tokenizer.encode(row.question)).split() == re.findall(r"\d+", row.question)
    assert tokenizer.decode([tokenizer.sep, tokenizer.eos]) == "#### <eos>"
    assert tokenizer.size == 18


@pytest.mark.parametrize("text", ["next=[1,16] start=0", "next=[1,0] start=-1", "next=[1,0] begin=0", "1.5"])
def test_the_tiny_tokenizer_refuses_what_is_no_node(text):
    with pytest.raises(InputError, match="nodes 0 to 15"):
        data_graph.tiny_tokenizer(DataSettings(nodes=16)).encode(text)


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--data hops --k 1", "at least 2"),
        ("--data hops --nodes 2", "at least 3"),
        ("--data hops --nodes 1000", "--nodes"),
        ("--data hops --nodes 6 --train-size 10", "raise --nodes"),
        ("--data reach --nodes 3 --train-size 10", "raise --nodes"),
        ("--data reach --k 31", "--k up to 30"),
        ("--data reach-frontier --k 11", "--k up to 10"),
        ("--data reach --nodes 900 --train-size 1000000", "--train-size"),
        ("--data reach --nodes 600 --train-size 10", "context"),
        ("--data hops --preset paper", "no --preset"),
    ],
)
def test_wrong_flags_fail_in_one_line_and_leave_nothing(flags, message):
    assert message in error_of(train_cot.main, *flags.split())
    assert not Path("runs").exists()


@pytest.mark.usefixtures("no_curves")
@pytest.mark.parametrize("method", SCRIPTS)
@pytest.mark.parametrize("data", NAMES)
def test_every_method_trains_answers_and_is_probed(method, data):
    flags = ["--data", data, "--k", 2, "--nodes", 8, "--chains", "all", "--steps", 3, "--eval-limit", 2]
    folder = train(method, *QUICK, *SMALL, *CPU, *flags)
    assert [line["step"] for line in steps_of(folder)] == [1, 2, 3]
    assert results_of(folder)["n"] == 2

    run = nanocot.load(folder, "cpu")
    record = predictions_of(folder)[0]
    assert run.ask(record["question"]) == record["prediction"] or record["cut"]

    found = probe.probe(run, 25)
    assert len(found["head"]) == len(found["positions"])
    assert {"step 1", "answer"} <= found["linear"].keys()
    assert bool(found["interventions"]) == (method in WITH_THOUGHTS)
    assert bool(found["collapse"]) == (data == "reach" and method in ("distill", "codi"))
    assert bool(found["frontier"]) == (method == "cot2")
