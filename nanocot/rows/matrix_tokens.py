"""How the tiny model spells MATMUL: a token for a label, none for brackets and commas, and numbers in one of two ways.

    text     AB=[[17,-3],[0,-120]]
    usual    AB  1 _7     -3      0      -1 _2 _0       or a token for each number, if none can pass 99
    fixed    AB  -3 2 0   -3 0 0  0 0 0  0 -2 -1        17 = -3 + 2 * 10

The fixed spelling gives every digit its own place in the row, puts the units first, as carries run, and needs no sign.
"""

import re
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from nanocot.process import InputError
from nanocot.rows.tokenizer import Tokenizer

SPECIAL = ["####", "<eos>"]
PIECE = re.compile(r"[^][,=\s]+")  # a label or a number
DIGITS = [str(digit) for digit in range(-9, 10)]


def matrix_text(matrix: np.ndarray) -> str:
    return str(matrix.tolist()).replace(" ", "")


def usual(labels: list[str], n: int, largest: int, known: str) -> Tokenizer:
    """For n x n matrices whose entries go up to `largest`. `known` describes them to whoever asks for others."""
    by_digit = largest > 99
    if by_digit:
        numbers = DIGITS + [f"_{further}" for further in range(10)]
    else:
        numbers = [str(number) for number in range(-largest, largest + 1)]

    def spell(text: str) -> list[str]:
        if by_digit:
            text = re.sub(r"\b\d+", lambda number: " _".join(number[0]), text)
        return PIECE.findall(text)

    def as_matrix(entries: re.Match) -> str:
        return square([int(entry) for entry in entries[0].split()], n)

    def read(spaced: str) -> str:
        numbers_of_one_matrix = rf"(?<!\S)-?\d+(?: -?\d+){{{n * n - 1}}}(?!\S)"
        return re.sub(numbers_of_one_matrix, as_matrix, spaced.replace(" _", ""))

    return tokenizer_of(labels + numbers, spell, read, known)


def fixed(bounds: dict[str, int], n: int, known: str) -> Tokenizer:
    """`bounds` has the largest entry of each label's matrix. The answer has no label, and the largest of all."""

    def spell(text: str) -> list[str]:
        words = []
        bound = max(bounds.values())
        for piece in PIECE.findall(text):
            if piece in bounds:
                bound = bounds[piece]
                words.append(piece)
            else:
                words += number_words(piece, bound)
        return words

    def as_matrix(run: re.Match) -> str:
        digits = [int(digit) for digit in run[0].split()]
        width, left_over = divmod(len(digits), n * n)
        if left_over:
            return run[0]
        return square([value_of(digits[i : i + width]) for i in range(0, len(digits), width)], n)

    def read(spaced: str) -> str:
        return re.sub(r"(?<!\S)-?\d(?: -?\d)*(?!\S)", as_matrix, spaced)

    return tokenizer_of([*bounds, *DIGITS], spell, read, known)


@lru_cache(maxsize=2**16)
def number_words(piece: str, bound: int) -> list[str]:
    """What is no number within the bound is refused."""
    if not re.fullmatch(r"-?\d+", piece) or abs(int(piece)) > bound:
        raise KeyError(piece)
    return [str(digit) for digit in digits_of(int(piece), width_for(bound))]


def digits_of(number: int, width: int) -> list[int]:
    """Units first. Each lies in -4..5, but for the last, which takes what is left."""
    digits = []
    for _ in range(width - 1):
        digit = (number + 4) % 10 - 4
        digits.append(digit)
        number = (number - digit) // 10
    return [*digits, number]


def value_of(digits: list[int]) -> int:
    return sum(digit * 10**place for place, digit in enumerate(digits))


def width_for(bound: int) -> int:
    """The fewest digits at which the last lies in -9..9. A negative number is the first to need one more."""
    width = 1
    while digits_of(-bound, width)[-1] < -9:
        width += 1
    return width


def square(entries: list[int], n: int) -> str:
    return matrix_text(np.array(entries, object).reshape(n, n))


def tokenizer_of(words: list[str], spell: Callable, read: Callable, known: str) -> Tokenizer:
    """`spell` takes a text to its words, and `read` takes words with spaces between them back."""
    words = SPECIAL + words
    ids = {word: i for i, word in enumerate(words)}

    @lru_cache(maxsize=2**13)  # steps and answers repeat
    def encode(text: str) -> list[int]:
        try:
            return [ids[word] for word in spell(text)]
        except KeyError as error:
            raise InputError(f"this model knows {known}, not {error}") from None

    def decode(tokens: list[int]) -> str:
        bracketed = read(" ".join(words[token] for token in tokens))
        return re.sub(r"(?<=\w) (?=\[)", "=", bracketed)  # between a label and its matrix

    return Tokenizer(lambda text: list(encode(text)), decode, len(words), sep=0, eos=1)
