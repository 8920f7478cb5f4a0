"""HOPS and REACH: walks on a small graph. One needs depth, and the other breadth.

    python data_graph.py --data hops --k 3 --nodes 8      # see a few rows
    python data_graph.py --data reach --k 2 --nodes 8

HOPS: node i leads to next[i]. Where do k moves end? Each move needs the one before it, so a network of fixed depth runs
out of layers. The table is one cycle through all nodes, so that no walk settles and every answer is equally likely.

    question  next=[5,3,7,2,0,1,4,6] start=2
    chain     7   6                                       the last node is left out: it is the answer
    answer    4

A wrong move makes all later ones wrong, so a model that is not shown the chain has nothing to climb. --easing gives
it a ladder: in the first rows some nodes lead to themselves, which ends a walk early. Thoughts do better without it.

REACH: each node has two successors. Which is the lowest node that some walk of exactly k moves ends on? No single walk
shows that it is the lowest. The chains are all the 2^k walks, a winning one first.

    question  next=[[5,6],[0,7],[1,4],[2,6],[3,5],[0,1],[2,7],[3,4]] start=2
    chains    1   0      or   1   7      or   4   3      or   4   5
    answer    0

`--data reach-frontier` has the same questions with one chain, which writes out where every walk stands after each move.

    chain     1 4   0 7 3 5
"""

import re
from collections.abc import Callable

import numpy as np

from nanocot import DataSettings, Example, InputError, Task, Tokenizer, show_data
from nanocot.rows.generated import (
    EMBEDDING_SIZE,
    HELD_OUT,
    OnDemand,
    curriculum_defaults,
    is_tiny_recipe,
    most_training_rows,
    steps_for_thoughts,
    three_splits,
)

NAMES = ["hops", "reach", "reach-frontier"]
TRAIN_SIZE = 200_000
MOST_DEAD_ENDS = 0.5  # the chance that a node of the easiest HOPS rows leads to itself
MOST_MOVES = {"reach": 30, "reach-frontier": 10}  # there are 2^k walks

# A question is stored as one row of numbers: the table, node by node, and then the start.


def question_text(table: list, start: int) -> str:
    return f"next={str(table).replace(' ', '')} start={start}"


# ---------------------------------------------------------------------------------------------------------------- HOPS


def draw_cycles(count: int, nodes: int, rng: np.random.Generator) -> np.ndarray:
    """Visit the nodes in a random order, and let each lead to the next. The first one is the start."""
    order = rng.permuted(np.tile(np.arange(nodes, dtype=np.int16), (count, 1)), axis=1)
    tables = np.empty_like(order)
    np.put_along_axis(tables, order, np.roll(order, -1, axis=1), axis=1)
    return np.hstack([tables, order[:, :1]])


def with_dead_ends(numbers: np.ndarray, ease: float, rng: np.random.Generator) -> np.ndarray:
    """An easier question: some nodes lead to themselves. No held-out table has such a node."""
    table = numbers[:-1]
    is_dead_end = rng.random(len(table)) < MOST_DEAD_ENDS * ease
    return np.append(np.where(is_dead_end, np.arange(len(table)), table), numbers[-1])


def hops_example(numbers: np.ndarray, moves: int) -> Example:
    *table, start = numbers.tolist()
    node = start
    visited = []
    for _ in range(moves):
        node = table[node]
        visited.append(str(node))
    return Example(question_text(table, start), [visited[:-1]], visited[-1])


# --------------------------------------------------------------------------------------------------------------- REACH


def draw_pairs(count: int, nodes: int, rng: np.random.Generator) -> np.ndarray:
    """Two different successors for each node, the lower one first."""
    first = rng.integers(nodes, size=(count, nodes), dtype=np.int16)
    second = (first + rng.integers(1, nodes, size=(count, nodes), dtype=np.int16)) % nodes
    tables = np.stack([np.minimum(first, second), np.maximum(first, second)], axis=-1)
    starts = rng.integers(nodes, size=(count, 1), dtype=np.int16)
    return np.hstack([tables.reshape(count, -1), starts])


def walk(table: list[list[int]], start: int, moves: int, number: int) -> list[str]:
    """The nodes of one walk. The binary digits of its number say which successor each move takes."""
    node = start
    visited = []
    for move in reversed(range(moves)):
        node = table[node][number >> move & 1]
        visited.append(str(node))
    return visited


def winning_walk(table: list[list[int]], start: int, moves: int) -> tuple[int, int]:
    """The lowest node that a walk ends on, and the number of the first walk that does."""
    first_walk_to = {start: 0}
    for _ in range(moves):
        further: dict[int, int] = {}
        for node, number in first_walk_to.items():  # in the order of their numbers
            for choice, successor in enumerate(table[node]):
                further.setdefault(successor, 2 * number + choice)
        first_walk_to = further
    lowest = min(first_walk_to)
    return lowest, first_walk_to[lowest]


def reach_example(numbers: np.ndarray, moves: int) -> Example:
    table = numbers[:-1].reshape(-1, 2).tolist()
    start = int(numbers[-1])
    lowest, winner = winning_walk(table, start, moves)
    chains = OnDemand(2**moves, lambda i: walk(table, start, moves, i ^ winner))  # each walk once, the winner first
    return Example(question_text(table, start), chains, str(lowest))


def frontier_example(numbers: np.ndarray, moves: int) -> Example:
    """A node that two walks stand on is written twice: sorting and merging would only make the chain harder."""
    table = numbers[:-1].reshape(-1, 2).tolist()
    start = int(numbers[-1])
    frontier = [start]
    steps = []
    for _ in range(moves):
        frontier = [successor for node in frontier for successor in table[node]]
        steps.append(" ".join(str(node) for node in frontier))
    return Example(question_text(table, start), [steps], str(min(frontier)))


# ---------------------------------------------------------------------------------------------------------------- both


def distinct(questions: np.ndarray) -> np.ndarray:
    """Each question where it first occurs."""
    first_places: dict[bytes, int] = {}
    for i, question in enumerate(questions):
        first_places.setdefault(question.tobytes(), i)
    return questions[list(first_places.values())]


def draw_splits(draw: Callable, nodes: int, train_size: int | None) -> np.ndarray:
    """Distinct questions: test, validation, then training. The first two ignore `train_size`."""
    wanted = train_size or TRAIN_SIZE
    most = most_training_rows(2 * nodes)
    if wanted > most:
        raise InputError(f"with {nodes} nodes, --train-size can be {most:,} at most")
    held_out = distinct(draw(10 * HELD_OUT, nodes, np.random.default_rng(0)))[: 2 * HELD_OUT]
    candidates = draw(wanted + 2 * HELD_OUT, nodes, np.random.default_rng(1))
    questions = distinct(np.vstack([held_out, candidates]))[: 2 * HELD_OUT + wanted]
    if len(questions) <= 2 * HELD_OUT:
        raise InputError(f"{nodes} nodes give too few questions to hold {2 * HELD_OUT:,} out; raise --nodes")
    return questions


def tiny_tokenizer(config: DataSettings) -> Tokenizer:
    """One token for a node, and none for anything else. So in HOPS, next[i] is simply the token at position i."""
    assert config.nodes
    words = ["####", "<eos>", *(str(node) for node in range(config.nodes))]
    ids = {word: i for i, word in enumerate(words)}

    def encode(string: str) -> list[int]:
        numbers = re.findall(r"[^][,\s]+", string.replace("next=", "").replace("start=", ""))
        try:
            return [ids[number] for number in numbers]
        except KeyError as error:
            raise InputError(f"this model knows the nodes 0 to {len(words) - 3}, not {error}") from None

    def decode(tokens: list[int]) -> str:
        return " ".join(words[token] for token in tokens)

    return Tokenizer(encode, decode, len(words), sep=0, eos=1)


def load_hops(config: DataSettings) -> Task:
    nodes = config.nodes or max(16, 2 * config.k)  # with fewer, k moves forward would be fewer moves back
    questions = draw_splits(draw_cycles, nodes, config.train_size)
    train, valid, test = three_splits(questions, lambda numbers: hops_example(numbers, config.k))

    def easier_row(i: int, ease: float, rng: np.random.Generator) -> Example:
        return hops_example(with_dead_ends(questions[2 * HELD_OUT + i], ease, rng), config.k)

    chain_tokens = config.k - 1
    defaults = {"model": "tiny", "nodes": nodes, "thoughts": chain_tokens, "bot": False}
    defaults |= curriculum_defaults(config, chain_tokens, chain_tokens, thoughts_per_step=1)
    by_method = {}
    if is_tiny_recipe(config):
        defaults |= {"muon_lr": 0.005, "steps": steps_for_thoughts(chain_tokens)}
        if defaults["curriculum"] == "fine":  # it is, unless Coconut is asked for the published one
            defaults["thought_scale"] = EMBEDDING_SIZE
            by_method["coconut"] = {"final_share": 0.1}
        defaults["warm_up_must_converge"] = True
    return Task(train, valid, test, defaults=defaults, defaults_by_method=by_method, easier_row=easier_row)


def load_reach(config: DataSettings) -> Task:
    if config.k > MOST_MOVES[config.data]:
        raise InputError(f"--data {config.data} takes --k up to {MOST_MOVES[config.data]}")
    nodes = config.nodes or 16
    questions = draw_splits(draw_pairs, nodes, config.train_size)
    if config.data == "reach":
        example = reach_example
        chain_tokens = config.k
    else:
        example = frontier_example
        chain_tokens = 2 ** (config.k + 1) - 2
    defaults = {"model": "tiny", "nodes": nodes, "thoughts": chain_tokens, "bot": False}
    defaults |= curriculum_defaults(config, config.k, chain_tokens, thoughts_per_step=1)
    if is_tiny_recipe(config):
        defaults |= {"steps": 500 * config.k}
    return Task(*three_splits(questions, lambda numbers: example(numbers, config.k)), defaults=defaults)


def load(config: DataSettings) -> Task:
    if config.preset:
        raise InputError(f"neither paper has {config.data}, so it has no --preset")
    return load_hops(config) if config.data == "hops" else load_reach(config)


if __name__ == "__main__":
    show_data("hops")
