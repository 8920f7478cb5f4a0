"""What is particular to train_soft.py. Its loop is held against the oracle in test_paradigms.py."""

from dataclasses import replace

import pytest
import torch
from conftest import QUICK, settings_of, train, write_splits
from oracle import ROWS, Words

from nanocot import encode, train_soft
from nanocot.rows.limits import Limits
from nanocot.rows.tokenizer import of_bytes

CONFIG = train_soft.Config(rounds=2, slots=6, selector=3)
BATCH = encode(ROWS, of_bytes(), Limits(row=200, question=200, chain=50, answer=20))


@pytest.fixture
def model(pair):
    ours, _ = pair
    ours.extra.update(train_soft.extra(ours.config.width))
    ours.extra["selectors"].weight.data.normal_(std=0.3)
    return ours


def test_further_chains_share_the_selectors(model):
    def loss_with(choice):
        batch = replace(BATCH, choices=[choice] * len(BATCH))
        return train_soft.loss(model, batch, own_thoughts=True, config=CONFIG)

    assert loss_with(train_soft.SELECTORS + 1) == loss_with(1)
    assert loss_with(0) != loss_with(1)


def test_inference_takes_a_pass_a_step_and_follows_its_selector(model):
    state = train_soft.reason(model, BATCH.question, CONFIG)
    assert state.passes == CONFIG.rounds + 1

    selectors = model.extra["selectors"].weight.data
    selectors[: CONFIG.selector] = 0
    assert torch.equal(train_soft.reason(model, BATCH.question, CONFIG).last, state.last)
    selectors[CONFIG.selector] = 0
    assert not torch.equal(train_soft.reason(model, BATCH.question, CONFIG).last, state.last)


@pytest.mark.usefixtures("no_curves")
def test_sizes_follow_the_data_unless_they_are_given(small_gpt2):
    def rounds_and_slots(*flags, out):
        used = settings_of(train("soft", *QUICK, *flags, out=out))
        return used["rounds"], used["slots"]

    assert rounds_and_slots("--k", 5, out="deep") == (3, 5)
    assert rounds_and_slots("--slots", 3, out="given") == (1, 3)

    steps = ["so", "12+13=25"]
    rows = [{"question": f"{i}?", "steps": steps, "answer": "25"} for i in range(10)]
    data = write_splits("rows", train=rows[:8], valid=rows[8:9], test=rows[9:])
    on_text = ["--data", data, "--model", small_gpt2, "--precision", "bfloat16"]
    longest_step = Words(small_gpt2).encode("12+13=25\n")
    assert rounds_and_slots(*on_text, out="text") == (len(steps), len(longest_step))
