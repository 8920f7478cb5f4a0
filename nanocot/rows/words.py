"""The tiny model's tokens on text: the words and numbers of the training rows, and bytes for all else.

    text      next=[5,3] start=2          tokens    next  =[  5  ,  3  ]_  start  =  2

A piece is a word or a number, or all that stands between two of them. One that the training rows have twice or more
gets a token, up to the MOST_WORDS commonest. Any other is spelled out in bytes, so no text is refused or lost.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from nanocot.rows.examples import Example
from nanocot.rows.tokenizer import Tokenizer

MOST_WORDS = 2048
LONGEST_PIECE = 32  # characters
PIECE = re.compile(r"\w+|\W+")
WORD = re.compile(r"\w+")
SEP = 256  # the bytes come first
EOS = 257
FIRST_WORD = 258


def pieces_of(text: str) -> list[str]:
    """Two things go without a token: the space that an answer begins with, and the end of a line of one word."""
    text = text.removeprefix(" ")
    if text.endswith("\n") and WORD.fullmatch(text[:-1]):
        text = text[:-1]
    return PIECE.findall(text)


def texts_of(row: Example) -> Iterator[str]:
    """As a batch encodes them."""
    yield row.question + "\n"
    for chain in row.chains[:5]:
        yield from (step + "\n" for step in chain)
    yield " " + row.answer


def commonest(rows: Iterable[Example]) -> list[str]:
    """The vocabulary. Rare pieces are left to the bytes, which is how the model learns to read and write those."""
    counts = Counter(piece for row in rows for text in texts_of(row) for piece in pieces_of(text))
    fit = [piece for piece, count in counts.most_common() if count >= 2 and len(piece) <= LONGEST_PIECE]
    return sorted(fit[:MOST_WORDS])


def of_words(vocabulary: list[str]) -> Tokenizer:
    """A single space between two words of the vocabulary has no token. Decoding puts it back."""
    ids = {piece: FIRST_WORD + i for i, piece in enumerate(vocabulary)}
    spellings = [bytes([byte]) for byte in range(256)] + [piece.encode() for piece in ["####", "<eos>", *vocabulary]]
    words = {piece for piece in vocabulary if WORD.fullmatch(piece)}
    spaced = {SEP, EOS, *(ids[word] for word in words)}

    def encode(text: str) -> list[int]:
        pieces = ["", *pieces_of(text), ""]
        tokens: list[int] = []
        for before, piece, after in zip(pieces, pieces[1:], pieces[2:], strict=False):
            if piece == " " and before in words and after in words:
                continue
            tokens += [ids[piece]] if piece in ids else piece.encode()
        return tokens

    def decode(tokens: list[int]) -> str:
        text = bytearray()
        for before, token in zip([None, *tokens], tokens, strict=False):
            if before in spaced and token in spaced:
                text += b" "
            text += spellings[token]
        return text.decode(errors="replace")

    return Tokenizer(encode, decode, len(spellings), sep=SEP, eos=EOS)
