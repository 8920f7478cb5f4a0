"""Text to tokens and back. Text stays text: nothing in it, "<|endoftext|>" and "####" included, becomes eos or sep."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Tokenizer:
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]
    size: int
    sep: int  # "####", between chain and answer
    eos: int
    prefix: list[int] = field(default_factory=list)  # what the model expects at the start of a text
    known_lead_ins: dict[int, bool] = field(default_factory=dict, repr=False)

    def is_lead_in(self, token: int) -> bool:
        """It holds only spaces and opening brackets, and so says nothing of the answer that it begins."""
        if token not in self.known_lead_ins:
            self.known_lead_ins[token] = not self.decode([token]).strip(" \n\t[({")
        return self.known_lead_ins[token]


def of_bytes() -> Tokenizer:
    """For a tiny model on text: a token for each byte, and nothing to download."""
    pieces = [bytes([byte]) for byte in range(256)] + [b"####", b"<eos>"]

    def encode(text: str) -> list[int]:
        return list(text.encode())

    def decode(tokens: list[int]) -> str:
        return b"".join(pieces[token] for token in tokens).decode(errors="replace")

    return Tokenizer(encode, decode, len(pieces), sep=256, eos=257)
