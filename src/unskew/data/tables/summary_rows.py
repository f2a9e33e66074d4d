"""Rows that hold no example: totals, subtotals, means, and the notes below a table."""

import re
from collections.abc import Sequence

import numpy as np

from unskew.data.names import value_key
from unskew.data.table import Column
from unskew.data.tables.cells import MISSING

MOST_FOOTER_ROWS = 20
MOST_JUDGED_COLUMNS = 30
MOST_SUBTOTALS = 200
FEWEST_SUMMED_ROWS = 4
SAMPLE_ROWS = 2000
FEW_VALUES = 12
# Only for a row whose figures do not give it away. A count may follow, as in "Total (n=60)".
_CAPTION = re.compile(
    r"((grand |sub-?)?totals?|sum(me)?|gesamt|average|mean)\W*(\(.*\)|n ?= ?\d+)?:?"
)


@np.errstate(over="ignore", invalid="ignore")  # the schema names the column that overflows
def summary_rows(columns: Sequence[Column], counts: np.ndarray) -> np.ndarray:
    """Which rows they are. `counts` are each row's cells that are not blank."""
    found, rows = np.zeros(len(counts), bool), np.flatnonzero(counts)
    numeric = [c for c in columns if not c.dated and not np.isnan(c.numbers[rows[:200]]).all()]
    few = min(FEW_VALUES, 0.6 * len(rows))
    amounts = [c for c in numeric if _distinct(c.numbers) > few][:MOST_JUDGED_COLUMNS]
    found[_subtotals(amounts, rows)] = True
    rows = rows[~found[rows]]
    end = len(rows)
    for last in range(len(rows) - 1, max(len(rows) - 1 - MOST_FOOTER_ROWS, 0), -1):
        row, above = rows[last], rows[:last]
        lone = [c for c in columns if _lone_text(c, row)]
        odd = any(_stands_out(c, row, above[:SAMPLE_ROWS]) for c in lone)
        captioned = any(_CAPTION.fullmatch(_text(c, row)) for c in lone)
        worded = odd or any(" " in _text(c, row) for c in lone)  # unlike an identifier alone
        is_note = worded and counts[row] == 1 and len(columns) > 2
        if last == end - 1 and (captioned or is_note):
            end = last
        elif _sums_up(amounts, row, above, odd or _lone_fraction(numeric, row, above)):
            end = last  # with the rows below, such as the standard deviation under the mean
        elif not odd:
            break
    found[rows[end:]] = True
    if end > 1:  # a total may also come first
        first, below = rows[0], rows[1:end]
        odd = any(_lone_text(c, first) and _stands_out(c, first, below) for c in columns)
        found[first] = odd and _sums_up(amounts, first, below, odd)
    return found


def _distinct(numbers: np.ndarray) -> int:
    return len(np.unique(numbers[:SAMPLE_ROWS]))


def _text(column: Column, row: int) -> str:
    code = -1 if column.codes is None else column.codes[row]
    return "" if code < 0 else value_key(column.texts[code])


def _lone_text(column: Column, row: int) -> bool:
    """Whether the cell is a text that no other row has there."""
    if column.codes is None or _text(column, row) in MISSING:
        return False
    return np.count_nonzero(column.codes == column.codes[row]) == 1


def _stands_out(column: Column, row: int, others: np.ndarray) -> bool:
    """A lone text does so among numbers or categories, and as a word among identifiers."""
    texts = column[others].text_counts()
    if 2 * len(texts) <= len(others):
        return True
    digit = re.compile(r"\d").search
    return all(map(digit, texts)) and not digit(_text(column, row).partition(" ")[0])


def _lone_fraction(columns: Sequence[Column], row: int, others: np.ndarray) -> bool:
    """As a mean is, below whole numbers."""
    split = (column for column in columns if column.numbers[row] % 1 > 0)
    return any(not (column.numbers[others[:SAMPLE_ROWS]] % 1 > 0).any() for column in split)


def _sums_up(amounts: Sequence[Column], row: int, others: np.ndarray, odd: bool) -> bool:
    """Whether most of the row's figures are totals or means. An `odd` text makes one enough."""
    totals, means, judged = 0, 0, 0
    for column in amounts if len(others) >= FEWEST_SUMMED_ROWS else ():
        value, rest = float(column.numbers[row]), column.numbers[others]
        if np.isnan(value) or not len(rest := rest[~np.isnan(rest)]):
            continue
        judged += 1
        total, largest = rest.sum(), np.abs(rest).max()
        # Near enough: a total may be rounded, or stem from before a few rows were removed.
        totals += abs(value) > 2 * largest and abs(value - total) < 0.25 * abs(total)
        rounding = 0.5 * 10.0 ** -len(f"{value:.6f}".rstrip("0").partition(".")[2])
        means += abs(value - rest.mean()) <= rounding < 0.1 * rest.std()
    hits = totals + means * odd
    return 2 * hits > judged and (hits > 1 or (odd and totals > 0))


def _subtotals(amounts: Sequence[Column], rows: np.ndarray) -> list[int]:
    """The rows in which most figures are exactly the sum of the rows since the last such row."""
    if len(amounts) < 2:
        return []
    found: list[int] = []
    start, size = 0, SAMPLE_ROWS
    while start < len(rows) and len(found) < MOST_SUBTOTALS:
        span = rows[start : start + size]
        hits, judged = np.zeros((2, len(span)), np.int32)
        for column in amounts[:8]:
            values = column.numbers[span]
            plain = np.nan_to_num(values)
            sums = np.r_[0, plain[:-1].cumsum()]
            largest = np.r_[0, np.maximum.accumulate(np.abs(plain))[:-1]]
            hits += (np.abs(values - sums) <= 1e-6 * np.abs(sums)) & (np.abs(sums) > 2 * largest)
            judged += ~np.isnan(values)
        places = np.flatnonzero((hits > 1) & (2 * hits > judged))
        if (places := places[places >= FEWEST_SUMMED_ROWS]).size:
            found.append(span[places[0]])
            start += places[0] + 1
        elif start + size >= len(rows) or size > 10 * SAMPLE_ROWS:
            break
        else:
            size *= 4
    return found
