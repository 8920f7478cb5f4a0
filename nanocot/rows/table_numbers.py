"""A table's answers, where a spreadsheet has written numbers in its own way."""

import re
from collections.abc import Sequence

from nanocot.process import InputError, say
from nanocot.rows.examples import Example

SIGN = "[-+−]?"
EXPONENT = r"(?:[eE][-+]?\d+)?"
SPACES = " \u2009\u202f"
EITHER = re.compile(rf"{SIGN}[1-9]\d{{0,2}}[.,]\d{{3}}")  # 2.125 and 2,125 are each a fraction in one convention
COMMA_NUMBER = re.compile(rf"{SIGN}(?:[1-9]\d{{0,2}}(?:[.{SPACES}]\d{{3}})+|\d+)(?:,\d+)?{EXPONENT}")
POINT_NUMBER = re.compile(rf"{SIGN}(?:[1-9]\d{{0,2}}(?:,\d{{3}})+|\d+)(?:\.\d+)?{EXPONENT}")
LIST_OF_NUMBERS = re.compile(r"-?\d+(?:,-?\d+){2,}")
SPREADSHEET_ERROR = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|#{4,})")
MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
ALTERED_NUMBER = re.compile(rf"\([\d.,]+\)|[\d.,]+-|nan|n/a|\d\d?-{MONTH}|{MONTH}-\d\d", re.IGNORECASE)
TO_DECIMAL_POINT = str.maketrans(",", ".", "." + SPACES)


def settle_numbers(rows: Sequence[Example], delimiter: str) -> None:
    """Give the answers decimal points, or refuse those whose value is in doubt."""
    refuse_altered_numbers(rows)
    if has_decimal_commas(rows, delimiter):
        for row in rows:
            if COMMA_NUMBER.fullmatch(row.answer):
                row.answer = row.answer.translate(TO_DECIMAL_POINT)


def refuse_altered_numbers(rows: Sequence[Example]) -> None:
    words = [row for row in rows if not is_number(row.answer)]
    for row in words:
        if SPREADSHEET_ERROR.fullmatch(row.answer):
            raise InputError(f"{row.source}: its answer is {row.answer}, a spreadsheet's error")
    others_are_numbers = 0 < len(words) < len(rows)
    if others_are_numbers and all(ALTERED_NUMBER.fullmatch(row.answer) for row in words):
        raise InputError(
            f"{words[0].source}: among numbers, {words[0].answer[:40]} looks like a spreadsheet's way to write a "
            "negative number, a missing one or a fraction. Write it plainly, as -3 or 3/4, or save the rows as JSON"
        )


def is_number(text: str) -> bool:
    return bool(POINT_NUMBER.fullmatch(text) or COMMA_NUMBER.fullmatch(text))


def shows_decimal_comma(text: str) -> bool:
    return "," in text and bool(COMMA_NUMBER.fullmatch(text)) and not POINT_NUMBER.fullmatch(text)


def rules_out_decimal_comma(text: str) -> bool:
    if COMMA_NUMBER.fullmatch(text):
        return False
    return bool(POINT_NUMBER.fullmatch(text) or LIST_OF_NUMBERS.fullmatch(text))


def has_decimal_commas(rows: Sequence[Example], delimiter: str) -> bool:
    """Spreadsheets that write a decimal comma split by semicolons. In any other file, 2,5 may be two numbers."""
    comma = next((row for row in rows if shows_decimal_comma(row.answer)), None)
    point = next((row for row in rows if rules_out_decimal_comma(row.answer)), None)
    if delimiter != ";":
        if comma and not point:
            raise InputError(
                f"{comma.source}: {comma.answer[:40]} may have a decimal comma, or be two numbers. Write a decimal "
                "point or split the file by semicolons; for two numbers, put a space after the comma"
            )
        return False

    if comma and point:
        raise InputError(
            f"{comma.source}: {comma.answer[:40]} has a decimal comma, but {point.answer[:40]} in {point.source} "
            "does not. Write all numbers with a decimal point"
        )
    if comma:
        say(f"Answers are read with a decimal comma, like {comma.answer[:40]} in {comma.source}.")
        return True
    unclear = next((row for row in rows if EITHER.fullmatch(row.answer)), None)
    if unclear and not point:
        raise InputError(
            f"{unclear.source}: in a file split by semicolons, {unclear.answer} has one value with a decimal comma and "
            "another with a decimal point. Write thousands with no separator, and a fraction with a fourth decimal"
        )
    return False
