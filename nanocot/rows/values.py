"""The value that an answer stands for, so that two spellings of it compare equal."""

import json
import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

MINUS = "[-\N{MINUS SIGN}\N{EN DASH}\N{FULLWIDTH HYPHEN-MINUS}]"
GROUPED = r"[1-9]\d{0,2}(?:(?:,|\{,\}|,\\!)\d{3})+"  # 2,125, and LaTeX's 2{,}125 and 2,\!125
DECIMAL = rf"(?:{GROUPED}|\d+)(?:\.\d*)?|\.\d+"
POWER = rf"(?:\+|{MINUS})?\d{{1,3}}(?!\d)"  # three digits, since 1e999999999 has a billion digits
TIMES_TEN = r" ?(?:×|\\times|\\cdot) ?10\^"
EXPONENT = rf"[eE]{POWER}|{TIMES_TEN}(?:{POWER}|\{{{POWER}\}})"
FRACTION = r"\d+/[1-9]\d*"
LATEX_FRACTION = rf"\\[dt]?frac ?(?:\d|\{{{MINUS}?\d+\}})(?:[1-9]|\{{[1-9]\d*\}})"  # \frac{3}{4} or \frac34
NUMBER = re.compile(rf"(?<![\d.]){MINUS}?(?:\\?\$)?(?:{FRACTION}|{LATEX_FRACTION}|(?:{DECIMAL})(?:{EXPONENT})?)")

UNIT = re.compile(r" \(((?:[^\W\d]|[$€£¥%°/.' -])+(?:(?<! )\^?[23])?)\)\Z")  # (oars), (km/h), (cm^2); not (or 13)
CODE = re.compile(r"0\d")  # 007 is not seven
PLUS = re.compile(r"\+[\d.]")
LATEX_WRAPPERS = [("$", "$"), (r"\(", r"\)"), (r"\boxed{", "}")]
TOO_LONG = 4000  # characters. Python converts at most 4,300 digits, and can take quadratic time to compose accents
MATRIX_READER = json.JSONDecoder(parse_float=Decimal, parse_constant=str)

FLOAT_DIGITS = range(12, 18)  # significant digits of a float printed in full: 15 to 17, less any final zeros
RELATIVE_NOISE = Fraction(1, 10**14)
ABSOLUTE_NOISE = Fraction(1, 1000)  # so that a cent counts in the largest sum


def parse(text: str) -> Fraction | list | str:
    """What an answer is compared by: a number's value, a matrix's entries, or else its words."""
    text = tidy(text)
    if text.startswith("[["):
        return matrix_of(text) or text
    if len(text) >= TOO_LONG:
        return text
    if text.lower() in ("true", "false"):  # as Python, JSON and spreadsheets spell them
        return text.lower()
    number = unwrapped(text)
    if PLUS.match(number):
        number = number[1:]
    if CODE.match(number) or not NUMBER.fullmatch(number):
        return text
    return value_of(number)


def same(a: str, b: str) -> bool:
    """Whether two answers say the same. A unit may be left out, but two units must agree."""
    if a == b:
        return True
    first = parse(a)
    second = parse(b)
    if isinstance(first, Fraction) and isinstance(second, Fraction):
        return same_number(first, second) and units_agree(a, b)
    if isinstance(first, list) and isinstance(second, list):
        return same_matrix(first, second)
    return first == second


def tidy(text: str) -> str:
    """One way to write a space, an accent and a minus."""
    text = " ".join(text.split())
    if text.isascii() or len(text) >= TOO_LONG:
        return text
    return re.sub(MINUS, "-", unicodedata.normalize("NFC", text))


def unwrapped(text: str) -> str:
    """Without the unit in brackets, or the LaTeX, that may surround a number."""
    if not text.endswith((")", "$", "}")):
        return text
    text = UNIT.sub("", text)
    for opening, closing in LATEX_WRAPPERS:
        if text.startswith(opening) and text.endswith(closing):
            text = text[len(opening) : -len(closing)].strip()
    return text


def value_of(number: str) -> Fraction:
    """`number` is a whole match of NUMBER."""
    if number.isdecimal():
        return Fraction(int(number))
    if "frac" in number:
        numerator, denominator = re.findall(r"(?<=\{)-?\d+|\d", number)
        value = Fraction(int(numerator), int(denominator))
        return -value if number.startswith("-") else value
    if "^" in number:
        number = re.sub(TIMES_TEN, "e", number)
    return Fraction(re.sub(r"[,$\\!{}]", "", number))


def matrix_of(text: str) -> list | None:
    """None unless the text is JSON made of lists and plain entries."""
    if "{" in text:
        return None
    try:
        return MATRIX_READER.decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        return None


def units_agree(a: str, b: str) -> bool:
    units = UNIT.findall(tidy(a)) + UNIT.findall(tidy(b))
    return len(set(units)) <= 1


def same_number(a: Fraction, b: Fraction) -> bool:
    """Equal, or apart only by the rounding in a float: 0.30000000000000004 is 0.3, but 0.33 is not 1/3."""
    if a == b:
        return True
    noise = min(RELATIVE_NOISE * abs(a), RELATIVE_NOISE * abs(b), ABSOLUTE_NOISE)
    return abs(a - b) < noise and (is_full_float(a) or is_full_float(b))


def is_full_float(value: Fraction) -> bool:
    """It is a decimal of just the length that a program prints a float with."""
    decimal = Decimal(value.numerator) / value.denominator
    digits = decimal.normalize().as_tuple().digits
    return decimal == value and len(digits) in FLOAT_DIGITS


def same_matrix(a: list, b: list) -> bool:
    pairs = [(a, b)]  # a stack, because brackets can be nested deeper than calls
    while pairs:
        first, second = pairs.pop()
        if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
            pairs.extend(zip(first, second, strict=True))
        elif not same_entry(first, second):
            return False
    return True


def same_entry(a: object, b: object) -> bool:
    if isinstance(a, int | Decimal) and isinstance(b, int | Decimal):
        return same(str(a), str(b))
    return not isinstance(a, list) and a == b
