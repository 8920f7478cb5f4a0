"""SAMSum: messenger dialogues and their summaries (Gliwa et al., 2019; CC BY-NC-ND 4.0, so do not publish the plans).

    python data_samsum.py    # see a few rows

    question  Ola: Are you home? / Ben: Yes, why? / Ola: I left my keys at yours. / Ben: Come by at six.
    chain     Plan: sum up Ola and Ben in 2 key points.  - Ola: I left my keys at yours.  - Ben: Come by at six.
    answer    Ola will fetch her keys from Ben at six.

The chain is the paper's scratchpad, a plan and then key points. The paper had Qwen 2.5 write it, and
tools/write_chains.py does the same with any model. Here it is made by rule, so that no server is needed.
"""

import re

from nanocot import DataSettings, Example, Task, say, show_data
from nanocot.models.hub import GPT2
from nanocot.rows.downloads import cache, download
from nanocot.rows.files import SPLITS, find, read_download
from nanocot.rows.splits import shuffled_split

HUB = "https://huggingface.co/datasets/knkarthick/samsum/resolve/2a6b79b3e3c939aebb149d9109d7cdb78a9c2d3b"
FILES = {f"{name}.csv": (f"{HUB}/{name}.csv", "") for name in ("train", "validation", "test")}
DEFAULTS = {"model": GPT2, "valid_limit": 100, "eval_batch": 32}
PAPER = {
    # The paper's:
    "model": "EleutherAI/gpt-neo-1.3B",
    "lora_rank": 16,
    "lr": 3e-5,
    "batch_size": 32,
    "clip": 1.0,
    "epochs": 8,
    "remove_per_epoch": 8,
    "reset": "epoch",
    # Implicit CoT's:
    "smoothing": 4.0,
    # Ours:
    "lora_alpha": 32,
    "final_share": 0.125,
    "evals": 16,
    "eval_batch": 16,
}

COMMON = "a an and are at be but for has have he her his i in is it of on she that the they to was will with".split()
WORDS = 42  # in all key points, which brings the scratchpad to about 64 tokens
LINE_WORDS = 20  # in one


def stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"\w+", text.lower()) if word not in COMMON}


def key_points(dialogue: str, summary: str) -> list[str]:
    """Take the lines that cover most of the summary's words, one by one. The summary chooses; it is never quoted."""
    lines = [line.split()[:LINE_WORDS] for line in dialogue.split("\n") if line.strip()]
    covers = {i: stems(" ".join(words)) for i, words in enumerate(lines)}  # of the lines not yet taken
    wanted = stems(summary)
    words_left = WORDS
    chosen: list[int] = []
    while fitting := [i for i in covers if len(lines[i]) <= words_left]:
        best = max(fitting, key=lambda i: len(covers[i] & wanted))
        adds_nothing = not covers[best] & wanted
        if chosen and adds_nothing:
            break
        chosen.append(best)
        wanted -= covers.pop(best)
        words_left -= len(lines[best])
    return [" ".join(lines[i]) for i in sorted(chosen)]


def scratchpad(dialogue: str, summary: str) -> list[str]:
    points = key_points(dialogue, summary)
    names = re.findall(r"^([^:\n]{1,30}):", dialogue, re.MULTILINE)
    speakers = list(dict.fromkeys(names))[:4]
    subject = " and ".join(speakers) or "the text"
    unit = "key point" if len(points) == 1 else "key points"
    plan = f"Plan: sum up {subject} in {len(points)} {unit}."
    return [plan, *(f"- {point}" for point in points)]


def make_task(train: list[Example], valid: list[Example], test: list[Example], paper: bool) -> Task:
    """For any dialogues and summaries: the user's own get the same defaults, and the same plans if they bring none."""
    empty = [row for row in train if not row.question]
    if empty:
        say(f"Skipped {len(empty)} training rows with an empty dialogue, the first at {empty[0].source}.")
        train = [row for row in train if row.question]

    for name, rows in {"training": train, "validation": valid}.items():
        if not any(row.chains for row in rows):
            say(f"The {name} chains are rule-made: a plan, and lines of the dialogue as key points.")
            for row in rows:
                row.chains = [scratchpad(row.question, row.answer)]

    if paper:
        return Task(train, valid, test, summaries=True, preset=PAPER)
    return Task(train, valid, test, summaries=True, defaults=DEFAULTS)


def load(config: DataSettings) -> Task:
    folder = cache("samsum")
    if not all(find(folder, name) for name in SPLITS):  # the authors' own JSON files do as well
        download(folder, FILES)
    (train, valid, test), _ = read_download(folder)
    if config.preset:  # the paper takes all three from the training rows
        train, valid, test = shuffled_split(train)
    return make_task(train, valid, test, paper=bool(config.preset))


if __name__ == "__main__":
    show_data("samsum")
