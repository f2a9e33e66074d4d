"""Durations and times of day in text, read as days, which is how a spreadsheet stores them."""

import re
from collections.abc import Iterable

import numpy as np

from unskew.core.errors import InputError
from unskew.data.missing_words import MISSING
from unskew.data.names import value_key
from unskew.data.readers.tables.dates import is_mostly_text, with_numbers_as_slips
from unskew.data.table import Column

SECONDS_A_DAY = 86_400
JUDGED_TEXTS = 200
_CLOCK = re.compile(
    # Python and pandas write whole days in front. Excel shows 26:00 as an hour of 1 January 1900.
    r"((?P<days>-?\d{1,6}) days?,? \+?|1900-01-(?P<serial>\d\d)[T ]|(?P<minus>-))?"
    r"(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)(:(?P<seconds>[0-5]\d([.,]\d+)?))?"
    r" ?((?P<half>[ap])\.?m\.?|h)?",
    re.IGNORECASE | re.ASCII,
)
_WHOLE_DAYS = re.compile(r"(-?\d{1,6}) days?|1900-01-(\d\d)", re.ASCII)
_ISO = re.compile(
    r"P(?=.)(?:(\d{1,6})D)?(?:T(?:(\d{1,6})H)?(?:(\d{1,6})M)?(?:(\d{1,9}(?:\.\d+)?)S)?)?"
)
_STOPWATCH = re.compile(r"(\d{1,4}):([0-5]\d[.,]\d+)", re.ASCII)  # minutes and seconds
_UNITS = re.compile(  # as in 1h 30m
    r"(?=\d)(?:(\d{1,6}) ?d ?)?(?:(\d{1,6}) ?h ?)?(?:(\d{1,6}) ?m(?:in)? ?)?(?:(\d{1,6}) ?s)?",
    re.ASCII,
)
_ONE_UNIT = re.compile(r"-?\d+ ?[a-z]+")
_RATIO = re.compile(r"\d+:\d+")
_TITRES = frozenset(f"1:{dilution}" for dilution in (10, 16, 20, 25, 32, 40, 50))


def holds_durations(column: Column, is_expected: bool) -> bool:
    """Tell whether most of its values are times. Titres such as 1:40 and 1:80 are not.

    `is_expected` says that a model takes numbers from this column.
    """
    texts = [text for text in column.texts[:JUDGED_TEXTS] if value_key(text) not in MISSING]
    times = [text for text in texts if _seconds(text) is not None]
    # By themselves 24h and 48h may be levels, 5 m a length, and 1900-01-01 a date.
    certain = [t for t in times if not (t.startswith("1900-") or _ONE_UNIT.fullmatch(t))]
    is_certain = certain or (is_expected and any(t.endswith(("h", "min", "days")) for t in times))
    if column.dated or not is_certain or 2 * len(times) <= len(texts):
        return False
    ratios = [text for text in set(texts) - set(times) if _RATIO.fullmatch(text)]
    has_ratios = len(ratios) > 1 or any(text.startswith("1:") for text in ratios)  # not just 99:99
    are_titres = has_ratios or _TITRES.issuperset(times)
    return is_expected or (is_mostly_text(column) and not are_titres)


def with_durations(column: Column, place: str) -> Column:
    """Convert the column that `place` names. A bare number, whose unit is not known, is a slip."""
    clocks = [m for m in map(_CLOCK.fullmatch, column.texts) if m and not m["half"]]
    short, long = ([m[0] for m in clocks if bool(m["seconds"]) == has] for has in (False, True))
    if short and long:
        raise InputError(
            f"In {place} has both {long[0]} and {short[0]}, which may be hours and minutes or "
            "minutes and seconds. Write all its times as h:mm:ss."
        )
    return each_duration(with_numbers_as_slips(column, np.nan_to_num(column.numbers) != 0))


def each_duration(column: Column) -> Column:
    """Convert each cell that is a time, by itself."""
    seconds = {text: _seconds(text) for text in column.texts}
    return column.resolved({t: s / SECONDS_A_DAY for t, s in seconds.items() if s is not None})


def _seconds(text: str) -> float | None:
    if match := _WHOLE_DAYS.fullmatch(text):
        return _total([match[1] or match[2]])
    if match := _STOPWATCH.fullmatch(text):
        return _total([None, None, *match.groups()])
    if match := _ISO.fullmatch(text) or _UNITS.fullmatch(text):
        return _total(match.groups())
    if not (match := _CLOCK.fullmatch(text)):
        return None
    hours = match["hours"]
    if match["half"]:
        hours = str(int(hours) % 12 + 12 * (match["half"].lower() == "p"))
    total = _total([match["days"] or match["serial"], hours, match["minutes"], match["seconds"]])
    return -total if match["minus"] else total


def _total(parts: Iterable[str | None]) -> float:
    """Add up days, hours, minutes and seconds, in seconds."""
    units = zip(parts, (SECONDS_A_DAY, 3600, 60, 1), strict=False)
    return sum(float(part.replace(",", ".")) * unit for part, unit in units if part)
