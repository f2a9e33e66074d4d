"""Dates in text, read as days since 1970."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unskew.core.errors import InputError
from unskew.data.missing_words import MISSING
from unskew.data.names import number_text, value_key
from unskew.data.originals import Original, Originals
from unskew.data.readers.tables.cells import blanked
from unskew.data.table import Column

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"([ T,]+\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(Z|UTC|[+-]\d\d:?\d\d)?)?"
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{{4}}|\d\d){_TIME}", re.IGNORECASE)
_CERTAIN = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|([a-z]{{3,9}},? )?(\d\d?(st|nd|rd|th|\.)?[- ]?{_MONTH}|"
    rf"{_MONTH} \d\d?(st|nd|rd|th)?)[-, ]*(\d{{4}}|\d\d)){_TIME}",
    re.IGNORECASE,
)
_CENTURY_PIVOT = 69  # as in POSIX
FEWEST_TO_SHOW_AN_ORDER = 5  # different dates, against four times as many that could have either


def with_dates(columns: dict[str, Column], stated: str | None, source: str) -> dict[str, Column]:
    """Convert dates, in the order that their column shows, or the stated one, or the others'."""
    evidence = {n: _evidence(c, n, source, stated) for n, c in columns.items() if _holds_dates(c)}
    orders = {stated} if stated else {order for order, _ in evidence.values() if order}
    converted = {}
    for name, (order, doubt) in evidence.items():
        if doubt and not order and len(orders) != 1:
            raise InputError(
                f"In {source}, column '{name}' has {doubt}, which may give the day or the month "
                "first. Say which: --dates day-first or --dates month-first."
            )
        day_first = order == "day-first" if order else orders == {"day-first"}
        column = columns[name]
        if not column.dated:
            column = with_numbers_as_slips(column, ~np.isnan(column.numbers))
        converted[name] = _converted(column, day_first)
    return columns | converted


def with_numbers_as_slips(column: Column, rows: np.ndarray) -> Column:
    """Turn the marked numbers into text, which an option must mend or the schema will refuse."""
    if not rows.any():
        return column
    numbers, places = np.unique(np.where(rows, column.numbers, 0), return_inverse=True)
    written = Originals.of(places, [Original(number_text(number)) for number in numbers.tolist()])
    return replace(replace(column, originals=written).named_at(rows), originals=None)


def each_date(column: Column, stated: str | None) -> Column:
    """Convert each date by itself: in the stated order, or else in the only one that it allows."""
    written = {}
    for text in column.texts:
        match = _YEAR_LAST.fullmatch(text)
        order = stated or (match and _order_shown(match))
        is_ambiguous = match and not order and int(match[1]) != int(match[3])
        if not is_ambiguous and (iso := _unambiguous(text, order == "day-first")):
            # One time in nanoseconds would narrow the range of dates that pandas reads.
            written[text] = re.sub(r"(:\d\d[.,]\d{6})\d+", r"\1", iso)
    days = zip(written, _days(list(written.values())).tolist(), strict=True)
    return replace(column.resolved({text: day for text, day in days if day == day}), dated=True)


def has_short_years(column: Column) -> bool:
    dates = filter(None, map(_YEAR_LAST.fullmatch, column.texts[:200]))
    return any(len(match[4]) == 2 for match in dates)


def is_mostly_text(column: Column) -> bool:
    return bool(blanked(column, MISSING).is_text.sum() > (~np.isnan(column.numbers)).sum())


def _holds_dates(column: Column) -> bool:
    texts = [text for text in column.texts[:200] if value_key(text) not in MISSING]
    dates = sum(bool(_CERTAIN.fullmatch(text) or _YEAR_LAST.fullmatch(text)) for text in texts)
    return 2 * dates > len(texts) and (column.dated or is_mostly_text(column))


def _evidence(
    column: Column, name: str, source: str, stated: str | None
) -> tuple[str | None, str | None]:
    """Return the order that the dates show, and a date that could have either.

    A few dates do not decide how many others are read, since they may be slips.
    """
    shown: dict[str, list[str]] = {}
    doubtful = []
    for match in filter(None, map(_YEAR_LAST.fullmatch, column.texts)):
        if order := _order_shown(match):
            shown.setdefault(order, []).append(match[0])
        elif int(match[1]) != int(match[3]):
            doubtful.append(match[0])
    if len(shown) == 2:
        raise InputError(
            f"In {source}, column '{name}' has both {shown['day-first'][0]} and "
            f"{shown['month-first'][0]}. Write all its dates in one order."
        )
    order, dates = next(iter(shown.items()), (None, []))
    if dates and len(dates) < min(FEWEST_TO_SHOW_AN_ORDER, len(doubtful) / 4) and order != stated:
        raise InputError(
            f"In {source}, column '{name}' has {dates[0]}, which is {order}, and many dates that "
            f"could have either order. Correct it if it is a slip, or else give --dates {order}."
        )
    return order, next(iter(doubtful), None)


def _order_shown(match: re.Match[str]) -> str | None:
    first, second = int(match[1]), int(match[3])
    if first > 12 >= second or (match[2] == "." and second <= 12):
        return "day-first"
    return "month-first" if second > 12 >= first else None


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
