"""Exact match, ROUGE and BERTScore, against values worked out by hand and against their reference code."""

import json
import math
import random
from fractions import Fraction

import pytest
import torch
import transformers
from conftest import SHARED, needs_data
from rouge_score.rouge_scorer import RougeScorer
from tokenizers.pre_tokenizers import ByteLevel

from nanocot.rows.examples import Example
from nanocot.rows.values import NUMBER, parse, same
from nanocot.scores import bertscore, metrics

CPU = torch.device("cpu")

SAME = [
    ("2,125", "2125"),
    ("36.", "36"),
    ("$18", "18.0"),
    ("-3", " -3"),
    ("2/5", ".4"),
    ("-$5", "-5"),
    ("New  York", "New York"),
    ("5:45", "5:45"),
    ("Zoe\N{COMBINING DIAERESIS}", "Zoë"),
    # minus signs
    ("\N{MINUS SIGN}3", "-3.0"),
    ("\N{EN DASH}3", "-3"),
    ("x\N{MINUS SIGN}1", "x-1"),
    # exponents
    ("1.5e-05", "0.000015"),
    ("5e-05", "1/20000"),
    ("1.2E+3", "1,200"),
    ("5e\N{MINUS SIGN}2", ".05"),
    ("1.5 × 10^3", "1500"),
    (r"1.5\times10^{-2}", "0.015"),
    # a float's rounding
    ("0.30000000000000004", "0.3"),
    ("434.99999999999994", "435"),
    ("0.3333333333333333", "1/3"),
    ("0.666666666666667", "2/3"),
    ("-3244047.0999999996", "-3244047.1"),
    # units
    ("12 (oars)", "12"),
    ("12 (oars)", "12.0 (oars)"),
    ("2.5 (square feet)", "5/2"),
    ("60 (km/h)", "60"),
    ("9 (cm^2)", "9"),
    # LaTeX
    (r"\frac{3}{4}", "3/4"),
    (r"\dfrac34", "0.75"),
    (r"-\frac{1}{12}", "-1/12"),
    (r"\frac{-10}{4}", "-2.5"),
    (r"$\boxed{\tfrac{1}{2}}$", ".5"),
    (r"\$10,\!000", "10{,}000"),
    # matrices
    ("[[1, -2], [0, 3]]", "[[1,-2],[0,3]]"),
    ("[[\N{MINUS SIGN}2, 1e2]]", "[[-2, 100]]"),
    ("[[0.30000000000000004]]", "[[0.3]]"),
    ('[[["a", 1]]]', '[[["a",1]]]'),
]

DIFFERENT = [
    ("-3", "3"),
    ("\N{MINUS SIGN}3", "3"),
    ("1,2", "12"),
    ("0011", "11"),
    ("1/0", "1"),
    ("18 or 19", "18"),
    ("", "0"),
    ("yes", "Yes"),
    # near, but not by a float's rounding
    ("12345678901234567890", "12345678901234567891"),
    ("1234567890123456", "1234567890123457"),
    ("1e22", "10000000000000000000001"),
    ("123456789012345.01", "123456789012345.02"),
    ("0.33", "1/3"),
    ("0.3333333333", "1/3"),
    ("0.3000000000001", "0.3"),
    ("0.12345678901234567890", "0.12345678901234567891"),
    ("1e-20", "0"),
    ("1e-20", "2e-20"),
    ("1/100000000000000001", "1/100000000000000002"),
    # brackets that hold no unit, or another one
    ("12 (feet)", "12 (inches)"),
    ("12 (m)", "12 (ms)"),
    ("12 (or 13)", "12"),
    ("12 (or 3)", "12"),
    ("3 (x+1)", "3"),
    ("2(x)", "2"),
    ("Paris (Texas)", "Paris"),
    # LaTeX
    (r"\frac{3}{4}", "4/3"),
    (r"1\frac{1}{2}", "1/2"),
    (r"\frac{1}{0}", "1"),
    (r"\frac{\pi}{2}", "1/2"),
    # matrices
    ("[[1,2]]", "[[1],[2]]"),
    ("[[1,2]]", "[[1,2,3]]"),
    ("[[true]]", "[[1]]"),
    ("[[1e999]]", "[[2e999]]"),
]

HUGE = {
    "digits": "7" * 5000,
    "decimals": "0." + "7" * 5000,
    "longest number": "7" * 3990 + "e999",
    "exponent": "1e999999999",
    "negative exponent": "1e-999999999",
    "exponent in a matrix": "[[1e999999999]]",
    "exponent past Decimal's": "[[1e" + "9" * 30 + "]]",
    "digits in a matrix": "[[" + "7" * 5000 + "]]",
    "not a number in a matrix": "[[NaN]]",
    "brackets": "[" * 100_000 + "]" * 100_000,
    "brackets that JSON reads": "[" * 800 + "]" * 800,
    "open units": "7" + " (" * 100_000 + ")",
    "fractions": r"\frac{" * 10_000,
    "accents": "ж" + "\N{COMBINING ACUTE ACCENT}\N{COMBINING DOT BELOW}" * 100_000,
    "spaces": "7" + " " * 1_000_000 + "x",
    "blank lines": "7" + " \n" * 500_000 + "x",
}


def accuracy(prediction, answer):
    return metrics.score([prediction], [answer], summaries=False)["accuracy"]


def rouge(prediction, answer):
    results = metrics.score([prediction], [answer], summaries=True)
    return {name: results[name] for name in metrics.ROUGES}


def rouge_scores_own(prediction, references):
    scores = RougeScorer(metrics.ROUGES, use_stemmer=True).score_multi(references, prediction)
    return {name: 100 * score.fmeasure for name, score in scores.items()}


@pytest.mark.parametrize("a, b", SAME)
def test_two_spellings_of_an_answer_match(a, b):
    assert accuracy(a, b) == 100
    assert accuracy(b, a) == 100


@pytest.mark.parametrize("a, b", DIFFERENT)
def test_different_answers_do_not(a, b):
    assert accuracy(a, b) == 0
    assert accuracy(b, a) == 0


def test_a_printed_float_matches_the_fraction_that_it_rounds_and_no_neighbour():
    draw = random.Random(0)
    for _ in range(1000):
        numerator = draw.randint(-(10**6), 10**6)
        denominator = draw.randint(1, 10**4)
        printed = repr(numerator / denominator)
        assert same(printed, f"{numerator}/{denominator}")
        assert not same(printed, f"{numerator + 1}/{denominator}")


def test_numbers_are_found_whole_in_a_step():
    step = "10\N{MINUS SIGN}13=\N{MINUS SIGN}3, then 5e-05 of $1,200 and \\frac{3}{4}"
    values = [parse(number) for number in NUMBER.findall(step)]
    assert values == [10, 13, -3, Fraction(1, 20000), 1200, Fraction(3, 4)]


@pytest.mark.parametrize("kind", HUGE)
def test_a_huge_answer_matches_itself_alone(kind):
    huge = HUGE[kind]
    assert accuracy(huge, huge) == 100
    for other in ("7", "0.30000000000000004", "[[7]]"):
        assert accuracy(huge, other) == 0
        assert accuracy(other, huge) == 0


@pytest.mark.parametrize("kind", HUGE)
@pytest.mark.parametrize("summary", ["Ola has keys.", "Оля заберёт ключи."])
def test_a_huge_summary_is_scored(kind, summary):
    assert rouge(HUGE[kind], summary)["rouge1"] == 0
    assert rouge(summary, HUGE[kind])["rouge1"] == 0


def test_any_of_several_answers_counts():
    predictions = ["12", "a dozen", "13", "1"]
    answers = [["a dozen", "12.0"], ["a dozen", "12"], ["a dozen", "12"], "12"]
    results = metrics.score(predictions, answers, summaries=False)
    assert results["n"] == 4
    assert results["accuracy"] == 50


@pytest.mark.parametrize(
    "prediction, answer, unparsed",
    [
        ("2", "1", 0),
        ("no", "yes", 0),
        ("", "yes", 1),
        ("one", "1", 1),
        ("[[1", "[[1]]", 1),
        ("1", "[[1]]", 1),
        ("two", ["1", "one"], 0),
        ("two", ["1", "1.5"], 1),
    ],
)
def test_an_output_of_the_wrong_kind_is_counted_as_unparsed(prediction, answer, unparsed):
    results = metrics.exact_match([prediction], [answer])
    assert results["accuracy"] == 0
    assert results["unparsed"] == unparsed


@pytest.mark.parametrize("right, interval", [(0, [0, 27.75]), (6, [31.27, 83.18]), (10, [72.25, 100])])
def test_the_interval_of_an_accuracy_is_wilsons(right, interval):
    predictions = ["1"] * right + ["2"] * (10 - right)
    results = metrics.exact_match(predictions, ["1"] * 10)
    assert results["accuracy_interval"] == pytest.approx(interval, abs=0.01)


def test_the_interval_of_a_mean_is_the_normal_one():
    results = metrics.mean_and_interval("f", [0.4, 0.5, 0.6])
    margin = 1.96 * 10 / math.sqrt(3)
    assert results["f"] == pytest.approx(50)
    assert results["f_interval"] == pytest.approx([50 - margin, 50 + margin])


@pytest.mark.parametrize(
    "text, tokens",
    [
        ("Оля заберёт ключи в 6.", "оля заберёт ключи в 6"),
        ("Η ΟΔΟΣ, η οδός", "η οδοσ η οδόσ"),
        ("小李去拿钥匙。", "小 李 去 拿 钥 匙"),
        ("鍵をコピーした", "鍵 を コ ピ ー し た"),
        ("ไปที่บ้าน", "ไ ป ที่ บ้ า น"),
        ("ផ្ទះ", "ផ្ ទះ"),
        ("열쇠를 가져간다", "열쇠를 가져간다"),
        ("वह चाबी लेगी।", "वह चाबी लेगी"),
        ("أخذت المفتاح، ٦", "أخذت المفتاح ٦"),
        ("שָׁלוֹם לך", "שָׁלוֹם לך"),
        ("او می\N{ZERO WIDTH NON-JOINER}رود", "او میرود"),
        ("ቁልፉን፡ወሰደች።", "ቁልፉን ወሰደች"),
        ("买了２部iPhones", "买 了 2 部 iphon"),
        ("Да ❤\N{VARIATION SELECTOR-16} running", "да run"),
    ],
)
def test_every_writing_system_has_tokens_and_equal_summaries_score_100(text, tokens):
    assert metrics.AnyScriptTokenizer().tokenize(text) == tokens.split()
    assert rouge(text, text) == dict.fromkeys(metrics.ROUGES, 100)


@pytest.mark.parametrize(
    "prediction, reference, shared, words",
    [
        ("Кошка съела 6 рыб.", "Оля заберёт ключи в 6.", 1, 4 + 5),
        ("Кошка съела 6 рыб.", "Meet at 6.", 1, 4 + 3),
        ("Бен продал iPhone Pro Max", "Оля купила iPhone Pro Max", 3, 5 + 5),
        ("小王拿钥匙", "小李拿钥匙", 4, 5 + 5),
        ("好", "好", 1, 1 + 1),
        ("किताब", "कातिब", 0, 1 + 1),  # the same letters with other vowel marks
        ("забере\N{COMBINING DIAERESIS}т", "ЗАБЕРЁТ", 1, 1 + 1),
    ],
)
def test_rouge_1_is_the_share_of_words_in_common(prediction, reference, shared, words):
    assert rouge(prediction, reference)["rouge1"] == pytest.approx(100 * 2 * shared / words)


@pytest.mark.parametrize(
    "prediction, reference",
    [
        ("Ben is running late.\n\n \nOla waits.", "Ola waited.\nBen runs late."),
        ("Zoë's café isn't open… 🙂", "Zoe went to the café™ in Łódź."),
        ("Ola: no idea ¯\\_(ツ)_/¯ オーホッホ\nBen: fine", "Ola has no idea."),
        ("He takes 5 μg of a β-blocker.", "He takes a β-blocker, 5 μg."),
        ("", "Nothing was said."),
    ],
)
def test_latin_text_scores_as_in_rouge_score(prediction, reference):
    assert rouge(prediction, reference) == rouge_scores_own(prediction, [reference])


def test_each_rouge_type_takes_its_own_best_reference():
    prediction = "the guest will come at five"
    references = ["five at come will guest the", "the guest will stay away"]
    scores = rouge(prediction, references)
    assert scores == rouge_scores_own(prediction, references)
    assert scores["rouge1"] == 100
    assert scores["rouge2"] == rouge(prediction, references[1])["rouge2"]


def test_empty_summaries_are_counted_as_unparsed():
    assert metrics.rouge(["", " ", "Hi"], ["Hi"] * 3)["unparsed"] == 2


@needs_data
def test_lead3_on_samsum_scores_as_in_rouge_score():
    rows = json.loads((SHARED / "samsum/test.json").read_bytes())
    leads = [metrics.lead3(row["dialogue"]) for row in rows]
    summaries = [row["summary"] for row in rows]
    results = metrics.score(leads, summaries, summaries=True)
    theirs = [rouge_scores_own(lead, [summary]) for lead, summary in zip(leads, summaries, strict=True)]
    for name in metrics.ROUGES:
        total = sum(scores[name] for scores in theirs)
        assert results[name] == pytest.approx(total / len(rows), abs=1e-9)
    assert [round(results[name], 2) for name in metrics.ROUGES] == [31.31, 8.68, 24.17, 27.57]


def test_the_baselines():
    rows = [Example("q", [], answer) for answer in ("1", "2", "2")]
    assert metrics.most_common_answer(rows) == "2"
    assert metrics.lead3("A: 1\r\n\nB: 2\nA: 3\nB: 4") == "A: 1\nB: 2\nA: 3"


@pytest.fixture
def small_roberta(tmp_path, monkeypatch):
    """Random weights and a token for each byte, in place of roberta-large. The last of its three layers is unused."""
    words = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    vocab = {word: i for i, word in enumerate(words)}
    tokenizer = transformers.RobertaTokenizer(vocab=vocab, merges=[])
    config = transformers.RobertaConfig(
        vocab_size=len(vocab), hidden_size=16, intermediate_size=32, num_hidden_layers=3, num_attention_heads=2
    )
    config.initializer_range = 0.5
    torch.manual_seed(0)
    model = transformers.RobertaModel(config).eval()
    tokenizer.save_pretrained(tmp_path / "roberta")
    model.save_pretrained(tmp_path / "roberta")
    monkeypatch.setattr(bertscore, "MODEL", str(tmp_path / "roberta"))
    monkeypatch.setattr(bertscore, "LAYERS", 2)
    return tokenizer, model


def bertscore_of(prediction, answer):
    return bertscore.bertscore([prediction], [answer], CPU)["bertscore"]


@torch.no_grad()
def test_bertscore_follows_its_definition(small_roberta):
    tokenizer, model = small_roberta

    def states(text):
        inputs = tokenizer(" " + text, return_tensors="pt")
        return model(**inputs, output_hidden_states=True).hidden_states[2][0]

    def mean_best_cosine(text, other):
        others = states(other)
        best = [torch.cosine_similarity(state, others).max() for state in states(text)[1:-1]]
        return float(sum(best) / len(best))

    prediction = "Ola has keys."
    reference = "Ben will come by at six."
    precision = mean_best_cosine(prediction, reference)
    recall = mean_best_cosine(reference, prediction)
    expected = 100 * 2 * precision * recall / (precision + recall)
    assert bertscore_of(prediction, reference) == pytest.approx(expected, abs=1e-3)


def test_bertscore_takes_the_best_reference_and_gives_an_empty_text_0(small_roberta):
    assert bertscore_of("Ola has keys.", "Ben is late.") < 99
    assert bertscore_of("Ola has keys.", ["Ben is late.", "Ola has keys.", ""]) == pytest.approx(100)
    assert bertscore_of(" ", "Ola has keys.") == 0


@pytest.mark.hub
@pytest.mark.parametrize(
    "prediction, reference, published",
    [
        (
            "28-year-old chef found dead in San Francisco mall",
            "28-Year-Old Chef Found Dead at San Francisco Mall",
            98.3356,
        ),
        (
            "A 28-year-old chef who recently moved to San Francisco was found dead "
            "in the staircase of a local shopping center.",
            "A 28-year-old chef who had recently moved to San Francisco was found dead "
            "in the stairwell of a local mall this week.",
            97.8230,
        ),
    ],
)
def test_bertscore_gives_the_published_values(prediction, reference, published):
    """The pairs and values are from the tests of bert_score (Zhang et al., 2020)."""
    assert bertscore_of(prediction, reference) == pytest.approx(published, abs=2e-4)
