"""The value that an answer stands for, so that two spellings of it compare equal."""

import json
import re
from fractions import Fraction

NUMBER = re.compile(r"(?<![\d.])-?\$?(?:\d+/[1-9]\d*|(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)")


def parse(text: str) -> Fraction | list | str:
    """What an answer is compared by: a number's value (2,125 36. $18 -3 2/5), a matrix's entries, or else its words."""
    text = " ".join(text.split())
    if NUMBER.fullmatch(text) and not re.match(r"0\d", text) and len(text) < 4000:  # 007 is a code, not seven
        return Fraction(text.replace(",", "").replace("$", ""))
    try:
        return json.loads(text) if text.startswith("[[") else text
    except ValueError:
        return text
