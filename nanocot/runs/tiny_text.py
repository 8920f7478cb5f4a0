"""The tiny model on a user's own rows: its vocabulary, and HOPS's recipe if all chains have one short length."""

from typing import Any

from nanocot.rows import words
from nanocot.rows.generated import EMBEDDING_SIZE, curriculum_defaults, is_tiny_recipe, steps_for_thoughts
from nanocot.rows.task import Task
from nanocot.runs.build import own_tiny_tokenizer
from nanocot.runs.settings import Settings

SAMPLED_ROWS = 20_000
SHORT_CHAIN = 16  # tokens


def defaults_of(method: str, config: Settings, task: Task) -> dict[str, Any]:
    """`config` has what the user gave, the model, and any vocabulary that comes with --init-from."""
    if config.model != "tiny" or config.bytes or own_tiny_tokenizer(config):
        return {}
    rows = task.sample(SAMPLED_ROWS)
    vocabulary = words.commonest(rows) if config.words is None else config.words
    if task.summaries or not is_tiny_recipe(config):
        return {"words": vocabulary}

    tokenizer = words.of_words(vocabulary)
    chains = [row.chains[0] for row in rows[:2000] if row.chains]
    lengths = {sum(len(tokenizer.encode(step + "\n")) for step in chain) for chain in chains}
    if len(lengths) != 1 or not 0 < max(lengths) <= SHORT_CHAIN:
        return {"words": vocabulary}
    return {"words": vocabulary} | short_chain_recipe(method, config, len(chains[0]), max(lengths))


def short_chain_recipe(method: str, config: Settings, chain_steps: int, chain_tokens: int) -> dict[str, Any]:
    """A thought in the place of each token of the chain."""
    recipe = {"thoughts": chain_tokens, "bot": False, "muon_lr": 0.005, "steps": steps_for_thoughts(chain_tokens)}
    recipe |= curriculum_defaults(config, chain_steps, chain_tokens, thoughts_per_step=2)
    if recipe["curriculum"] == "fine":  # it is, unless Coconut is asked for the published one
        recipe["thought_scale"] = EMBEDDING_SIZE
    if recipe["curriculum"] == "fine" and method == "coconut":
        recipe["final_share"] = 0.1
    return recipe
