"""Dates in text, read as days since 1970."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unskew.core.errors import InputError
from unskew.data.names import value_key
from unskew.data.table import Column
from unskew.data.tables.cells import MISSING

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"([ T,]+\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(Z|UTC|[+-]\d\d:?\d\d)?)?"
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{{4}}|\d\d){_TIME}", re.IGNORECASE)
_CERTAIN = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|([a-z]{{3,9}},? )?(\d\d?(st|nd|rd|th|\.)?[- ]?{_MONTH}|"
    rf"{_MONTH} \d\d?(st|nd|rd|th)?)[-, ]*(\d{{4}}|\d\d)){_TIME}",
    re.IGNORECASE,
)
_CENTURY_PIVOT = 69  # as in POSIX


def with_dates(columns: dict[str, Column], order: str | None, source: str) -> dict[str, Column]:
    """Convert the columns of dates. All of a file's dates are taken to be in one order."""
    dated = {name: column for name, column in columns.items() if _holds_dates(column)}
    order = order or _order(dated, source)
    return columns | {name: _converted(c, order == "day-first") for name, c in dated.items()}


def _holds_dates(column: Column) -> bool:
    texts = [text for text in column.texts[:200] if value_key(text) not in MISSING]
    dates = sum(bool(_CERTAIN.fullmatch(text) or _YEAR_LAST.fullmatch(text)) for text in texts)
    return 2 * dates > len(texts) and (column.dated or bool(np.isnan(column.numbers).all()))


def _order(columns: dict[str, Column], source: str) -> str | None:
    shown: dict[str, str] = {}
    doubt = None
    for name, column in columns.items():
        for match in filter(None, map(_YEAR_LAST.fullmatch, column.texts)):
            first, second = int(match[1]), int(match[3])
            example = f"column '{name}' has {match[0]}"
            if first > 12 >= second or (match[2] == "." and second <= 12):
                shown.setdefault("day-first", example)
            elif second > 12 >= first:
                shown.setdefault("month-first", example)
            elif first != second:
                doubt = doubt or example
    if len(shown) == 2:
        raise InputError(
            f"In {source}, {shown['day-first']} but {shown['month-first']}. Write all dates in one "
            "order, and name it with --dates."
        )
    if doubt and not shown:
        raise InputError(
            f"In {source}, {doubt}, which may give the day or the month first. Say which: --dates "
            "day-first or --dates month-first."
        )
    return next(iter(shown), None)


def _converted(column: Column, day_first: bool) -> Column:
    written = {text: iso for text in column.texts if (iso := _unambiguous(text, day_first))}
    days = zip(written, _days(list(written.values())).tolist(), strict=True)
    meanings = {text: day for text, day in days if day == day}
    return replace(column.resolved(meanings), dated=True) if meanings else column


def _unambiguous(text: str, day_first: bool) -> str | None:
    match = _YEAR_LAST.fullmatch(text)
    if match is None:
        return text if _CERTAIN.fullmatch(text) else None
    day, month = (match[1], match[3]) if day_first else (match[3], match[1])
    year = int(match[4])
    if len(match[4]) == 2:
        year += 1900 if year >= _CENTURY_PIVOT else 2000
    return f"{year:04}-{month:0>2}-{day:0>2}{match[5] or ''}" if int(month) <= 12 else None


def _days(texts: Sequence[str]) -> np.ndarray:
    import pandas as pd  # slow to import

    def parsed(part: np.ndarray, form: str) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            times = pd.to_datetime(part, format=form, errors="coerce", utc=True)
        return days_of(times.tz_localize(None).to_numpy())

    cells = np.array(texts, object)
    days = parsed(cells, "ISO8601")
    if (others := np.isnan(days)).any():
        days[others] = parsed(cells[others], "mixed")
    return days


def days_of(times: np.ndarray) -> np.ndarray:
    return (times.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
