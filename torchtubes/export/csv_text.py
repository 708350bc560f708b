"""Tables that a spreadsheet can open safely."""

import csv
import io
import math
from collections.abc import Iterable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def csv_text(header: Iterable[str], rows: Iterable[Iterable[str | float]], line_end: str = "\r\n") -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator=line_end).writerows([header, *(map(_cell, row) for row in rows)])
    return text.getvalue()


def _cell(value: str | float) -> str | float:
    if isinstance(value, str):  # a spreadsheet would run it
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value
    return "" if math.isnan(value) else value
