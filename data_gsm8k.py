"""GSM8K: grade-school word problems (Cobbe et al., 2021), and GSM8K-Aug, 385,620 more whose chains are bare equations
(Deng, Choi and Shieber, 2024). Both are tested on GSM8K's 1,319 test questions.

    python data_gsm8k.py                          # see a few rows of GSM8K-Aug
    python data_gsm8k.py --data gsm8k-original    # the original, whose chains are sentences

    question  Mia has 3 boxes of 12 eggs and uses 5. How many are left?
    chain     <<3*12=36>>  <<36-5=31>>
    answer    31
"""

from nanocot import DataSettings, Example, Task, show_data
from nanocot.models.hub import GPT2
from nanocot.rows.downloads import cache, download
from nanocot.rows.files import read_download
from nanocot.rows.recipes import FIRST_PAPER, authors_recipe

NAMES = ["gsm8k", "gsm8k-original"]

RAW = "https://raw.githubusercontent.com"
LFS = "https://media.githubusercontent.com/media"
AUG = "da03/Internalize_CoT_Step_by_Step/e06a32ee5e4cd117171daeb4755d2a97ece62761/data/gsm8k"
ORIGINAL = f"{RAW}/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data"
AUG_FILES = {
    "train.txt": (f"{LFS}/{AUG}/train.txt", "0a3909a9e7d8d2f7ad6b8c7b5608aa744988d835f9bf874d4cf06ca77df6bf8c"),
    "valid.txt": (f"{RAW}/{AUG}/valid.txt", "04f9bddfe8ac4846571b1e2b612b289c95770b5012fdb34cc36a597b041afb87"),
    "test.txt": (f"{RAW}/{AUG}/test.txt", "e464efa2713fbcf423bdbfb482c543a6a086188c3d97c294b1d19a70c2a515e8"),
}
ORIGINAL_FILES = {
    "train.jsonl": (f"{ORIGINAL}/train.jsonl", "17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465"),
    "test.jsonl": (f"{ORIGINAL}/test.jsonl", "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14"),
}
PAPER = FIRST_PAPER | {"drop_last": "always", "evals": 20}  # the first is CODI's, and the second ours


def make_task(train: list[Example], valid: list[Example], test: list[Example], paper: bool) -> Task:
    """For any questions and answers: the user's own get the same defaults."""
    if not paper:
        return Task(train, valid, test, defaults={"model": GPT2, "valid_limit": 200})
    preset = dict(PAPER)
    if "model_written_by" in train[0].unused:  # the chain writer has left the last step out already
        del preset["drop_last"]
    return Task(train, valid, test, defaults={"model": GPT2}, preset=preset, recipe=authors_recipe)


def load(config: DataSettings) -> Task:
    files = AUG_FILES if config.data == "gsm8k" else ORIGINAL_FILES
    folder = download(cache(config.data), files)
    splits, _ = read_download(folder)
    return make_task(*splits, paper=bool(config.preset))


if __name__ == "__main__":
    show_data("gsm8k")
