"""Scores from 0 to 100 with their 95% intervals and trivial baselines: exact match and ROUGE."""

import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import regex

from nanocot.rows.examples import Example, at_hand
from nanocot.rows.values import parse, same

Answer = str | Sequence[str]  # a row's reference, or several that are all right

ROUGES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
Z = 1.96  # standard deviations that hold 95%

# Letters and digits of the writing systems that rouge-score drops, and of those among them that put no space between
# words: Chinese, Japanese, and by Unicode's line-breaking classes Yi, Thai, Lao, Khmer, Burmese, Javanese and others.
OTHER = r"[[\p{L}\p{Nd}]--[\p{Latin}\p{Common}]]"
UNSPACED = r"[\p{L}&&[\p{Han}\p{Hiragana}\p{Katakana}\p{lb=ID}\p{lb=CJ}\p{lb=SA}\p{lb=AK}]]"
LATIN_LETTER = regex.compile(r"\p{Latin}")
OTHER_LETTER = regex.compile(OTHER, regex.V1)
TWO_OTHER_LETTERS = regex.compile(rf"{OTHER}\p{{M}}*+{OTHER}", regex.V1)
OTHER_WORD = regex.compile(rf"({UNSPACED}\p{{M}}*|(?:[{OTHER}--{UNSPACED}]\p{{M}}*)+)", regex.V1)
INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}--\N{ZERO WIDTH SPACE}]", regex.V1)
PILE_OF_MARKS = regex.compile(r"\p{M}{31,}")  # no language has one, and normalising it takes quadratic time


def score(predictions: Sequence[str], answers: Sequence[Answer], summaries: bool) -> dict:
    metric = rouge if summaries else exact_match
    return {"n": len(answers)} | metric(predictions, answers)


def scores_by_row(predictions: Sequence[str], answers: Sequence[Answer], summaries: bool) -> list[float]:
    """From 0 to 1: what accuracy, or ROUGE-1, is the mean of."""
    if summaries:
        return rouge_by_row(predictions, answers, ["rouge1"])["rouge1"]
    return [float(is_right(prediction, answer)) for prediction, answer in zip(predictions, answers, strict=True)]


def references_of(answer: Answer) -> Sequence[str]:
    return [answer] if isinstance(answer, str) else answer


def exact_match(predictions: Sequence[str], answers: Sequence[Answer]) -> dict:
    right = 0
    unparsed = 0
    for prediction, answer in zip(predictions, answers, strict=True):
        if is_right(prediction, answer):
            right += 1
        elif is_unparsed(prediction, references_of(answer)):
            unparsed += 1
    share = right / len(answers)
    return {"accuracy": 100 * share, "accuracy_interval": wilson_interval(share, len(answers)), "unparsed": unparsed}


def is_right(prediction: str, answer: Answer) -> bool:
    return any(same(prediction, reference) for reference in references_of(answer))


def is_unparsed(prediction: str, references: Sequence[str]) -> bool:
    """It is empty, or no number or matrix where one is due."""
    if not prediction.strip():
        return True
    kinds_due = {type(parse(reference)) for reference in references}
    return str not in kinds_due and type(parse(prediction)) not in kinds_due


def wilson_interval(share: float, n: int) -> list[float]:
    """Unlike the normal interval, it holds near 0 and 100 too."""
    centre = share + Z**2 / (2 * n)
    margin = Z * math.sqrt(share * (1 - share) / n + Z**2 / (4 * n**2))
    scale = 1 + Z**2 / n
    low = 100 * (centre - margin) / scale
    high = 100 * (centre + margin) / scale
    return [max(low, 0), min(high, 100)]


def mean_and_interval(name: str, values: Sequence[float]) -> dict:
    mean = 100 * float(np.mean(values))
    degrees_of_freedom = max(len(values) - 1, 1)
    margin = 100 * Z * float(np.std(values)) / math.sqrt(degrees_of_freedom)
    interval = [max(mean - margin, 0), min(mean + margin, 100)]
    return {name: mean, f"{name}_interval": interval}


def rouge(predictions: Sequence[str], answers: Sequence[Answer]) -> dict:
    """The mean F of each type."""
    empty = [prediction for prediction in predictions if not prediction.strip()]
    results = {"unparsed": len(empty)}
    for name, values in rouge_by_row(predictions, answers, ROUGES).items():
        results |= mean_and_interval(name, values)
    return results


def rouge_by_row(predictions: Sequence[str], answers: Sequence[Answer], names: list[str]) -> dict[str, list[float]]:
    """Each row's F of those types. With several references, each type takes its own best."""
    from rouge_score.rouge_scorer import RougeScorer  # here, because it takes a second to import

    latin_scorer = RougeScorer(names, tokenizer=LatinTokenizer())
    any_script_scorer = RougeScorer(names, tokenizer=AnyScriptTokenizer())

    def compare(prediction: str, reference: str) -> dict:
        scorer = latin_scorer if is_latin_pair(prediction, reference) else any_script_scorer
        return scorer.score(without_blank_lines(reference), without_blank_lines(prediction))

    best: dict[str, list[float]] = {name: [] for name in names}
    for prediction, answer in zip(predictions, answers, strict=True):
        comparisons = [compare(prediction, reference) for reference in references_of(answer)]
        for name in names:
            best[name].append(max(scores[name].fmeasure for scores in comparisons))
    return best


def is_latin_pair(prediction: str, reference: str) -> bool:
    """English may hold a β or a (ツ), which rouge-score drops, and its scores must stay those that others publish."""
    if TWO_OTHER_LETTERS.search(reference):
        return False
    return is_mostly_latin(prediction) and is_mostly_latin(reference)


def is_mostly_latin(text: str) -> bool:
    return len(LATIN_LETTER.findall(text)) >= len(OTHER_LETTER.findall(text))


class LatinTokenizer:
    """rouge-score's own tokens, a word at a time."""

    def tokenize(self, text: str) -> list[str]:
        return [token for word in text.split() for token in stemmed_tokens(word)]


@lru_cache(maxsize=100_000)  # stemming takes most of ROUGE-1's time, and words recur
def stemmed_tokens(word: str) -> list[str]:
    from rouge_score.tokenizers import DefaultTokenizer

    return DefaultTokenizer(use_stemmer=True).tokenize(word)


class AnyScriptTokenizer:
    """rouge-score's tokens for Latin letters; elsewhere a word, or a character where words are not spaced."""

    latin = LatinTokenizer()

    def tokenize(self, text: str) -> list[str]:
        visible = INVISIBLE.sub("", text)
        legible = PILE_OF_MARKS.sub("", visible)
        normal = unicodedata.normalize("NFKC", legible)
        tokens = []
        for piece in OTHER_WORD.split(normal):
            if OTHER_WORD.match(piece):
                tokens.append(piece.casefold())
            else:
                tokens.extend(self.latin.tokenize(piece))
        return tokens


def filled_lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def without_blank_lines(text: str) -> str:
    """They change no score, but ROUGE-Lsum would fill a table for each."""
    return "\n".join(filled_lines(text))


def most_common_answer(rows: Sequence[Example]) -> str:
    counts = Counter(row.answer for row in at_hand(rows))
    [(answer, _)] = counts.most_common(1)
    return answer


def lead3(dialogue: str) -> str:
    return "\n".join(filled_lines(dialogue)[:3])
