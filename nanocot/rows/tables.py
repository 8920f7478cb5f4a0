"""The records of a CSV or TSV file, as spreadsheets and people save them."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nanocot.process import InputError, say
from nanocot.rows.records import IsHeader, Placed, Reject

DELIMITERS = ",;\t"
MOST_LINES_ABOVE_HEADER = 20
BLANK = re.compile(r"[\s-]*")  # a row of nothing, or a rule of dashes
TOTALS = {"total", "totals", "grand total"}
csv.field_size_limit(2**30)


@dataclass(frozen=True)
class Header:
    lines_above: int
    delimiter: str


def find_header(text: str, is_header: IsHeader) -> Header:
    """The first line that names the fields. Failing that, the first with two cells, for a refusal to quote."""
    filled_lines = ((i, line) for i, line in enumerate(io.StringIO(text)) if line.strip(DELIMITERS + " \n"))
    header = None
    guess = None
    for i, line in itertools.islice(filled_lines, MOST_LINES_ABOVE_HEADER + 1):
        delimiters = sorted(DELIMITERS, key=line.count, reverse=True)
        fitting = [delimiter for delimiter in delimiters if is_header(filled_cells(line, delimiter))]
        if fitting:
            header = Header(i, fitting[0])  # until the next line does as well: "Input,,Output" may group the names
        elif header:
            break
        elif not guess and len(filled_cells(line, delimiters[0])) > 1:
            guess = Header(i, delimiters[0])
    return header or guess or Header(0, ",")


def filled_cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell for cell in cells if cell.strip()]


def table_records(path: Path, text: str, header: Header, reject: Reject) -> Iterator[Placed]:
    table = enumerate(cells_of(path, text, header), header.lines_above + 1)
    rows = [(i, cells) for i, cells in table if not BLANK.fullmatch("".join(cells))]
    if not rows:
        return
    header_row, header_cells = rows.pop(0)
    names = column_names(f"{path}, row {header_row}", header_cells)
    if rows and is_totals_row(rows[-1][1]):
        totals_row, _ = rows.pop()
        say(f"Skipped {path}, row {totals_row}: it holds totals.")

    for i, cells in rows:
        if "".join(cells[len(names) :]).strip():
            reject(f"row {i}", f"{len(cells)} cells for {len(names)} headers; is a quote missing?")
        elif not repeats(header_cells, cells):  # files that were joined keep their headers
            cells += [""] * (len(names) - len(cells))
            pairs = zip(names, header_cells, cells, strict=False)
            yield f"row {i}", {name: cell for name, heading, cell in pairs if heading.strip() or cell.strip()}


def cells_of(path: Path, text: str, header: Header) -> list[list[str]]:
    """The rows from the header on, under the first style of quoting that fits all of them."""
    styles: list[dict[str, Any]] = [{"skipinitialspace": True}, {}]
    if header.delimiter == "\t" and '""' not in text:  # many programs write tabs and never quote
        styles.append({"quoting": csv.QUOTE_NONE})
    for style in styles:
        lines = itertools.islice(io.StringIO(text), header.lines_above, None)
        rows: list[list[str]] = []
        try:
            rows.extend(csv.reader(lines, delimiter=header.delimiter, strict=True, **style))
        except csv.Error as error:
            fault = f"row {header.lines_above + len(rows) + 1}: {error}"
        else:
            return rows
    raise InputError(f"{path}, {fault}; is a quote missing?")


def column_names(source: str, header_cells: list[str]) -> list[str]:
    names = [cell.strip().lower() or f"column_{i}" for i, cell in enumerate(header_cells, 1)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{source}: two columns are called {name[:40]}")
    return names


def repeats(header_cells: list[str], cells: list[str]) -> bool:
    pairs = itertools.zip_longest(header_cells, cells, fillvalue="")
    return all(heading.strip().lower() == cell.strip().lower() for heading, cell in pairs)


def is_totals_row(cells: list[str]) -> bool:
    """The word Total, and then only figures."""
    label, *others = [cell.strip() for cell in cells if cell.strip()]
    has_words = any(character.isalpha() for character in "".join(others))
    return label.lower().removesuffix(":") in TOTALS and not has_words
