"""Tables and decimal numbers, as spreadsheets save them and as people type them."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from ECONIBLib.core.errors import InputError

type Rows = dict[int, list[str]]  # the stripped cells of each row that has any, by line number

MAX_TABLE_BYTES = 20_000_000
DECIMAL_PATTERN = r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?"


def parse_decimal(text: str, mark: str | None = None) -> float | None:
    """Return the number in `text`, or None. A thousands separator is never accepted.

    `mark` is the decimal mark. If it is unknown, "1,650" gives None: it is 1650 in one country and 1.65 in the next.
    """
    is_ambiguous = not mark and re.fullmatch(r"[-+]?[1-9]\d{,2},\d{3}", text)
    has_other_mark = mark and {".": ",", ",": "."}[mark] in text
    if is_ambiguous or has_other_mark or not re.fullmatch(DECIMAL_PATTERN, text):
        return None
    return float(text.replace(",", "."))


def read_table(
    path: Path,
    rate_rows: Callable[[Rows], Any],
    delimiters: str = ",;\t",
    errors: Literal["strict", "replace"] = "strict",
) -> Rows:
    """Return the rows of a UTF-8 table, split by the first of `delimiters` that `rate_rows` rates highest."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(
            "{path} is larger than {limit} MB. Give a CSV table.", path=path, limit=MAX_TABLE_BYTES // 10**6
        )
    try:
        text = path.read_text("utf-8-sig", errors)
        return max((_split_rows(text, delimiter) for delimiter in delimiters), key=rate_rows)
    except (UnicodeDecodeError, csv.Error) as error:
        message = "{path} is not a UTF-8 table ({error}). Save it as CSV (UTF-8)."
        raise InputError(message, path=path, error=error) from error


def _split_rows(text: str, delimiter: str) -> Rows:
    if delimiter == " ":  # any run of white space
        return {number: cells for number, line in enumerate(text.split("\n"), 1) if (cells := line.split())}
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return {number: cells for number, cells in rows if any(cells)}
