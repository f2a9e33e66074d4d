"""Finding the rows of a table that summarise other rows: totals, subtotals, means and footnotes.

A caption such as "Total" proves nothing, and neither does a large value. A row counts as a summary
only if most of its figures equal a statistic of the other rows more closely than chance allows.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from unskew.data.names import value_key
from unskew.data.readers.tables.cells import MISSING
from unskew.data.table import Column

MOST_FOOTER_ROWS = 20
MOST_JUDGED_COLUMNS = 8
MOST_SUBTOTALS = 200
MOST_NEAR_MISSES = 20  # before each subtotal
MOST_ROWS_IN_A_SUBTOTAL = 32_000
SAMPLE_ROWS = 2000
FEW_VALUES = 12  # a column with no more than these holds codes, which nobody adds up
SLACK = 1e-3  # relative, since the figures that were added up may be shown rounded
# The odds against a coincidence that prove a total: by its figures alone, and beside a caption.
ODDS, ODDS_WITH_CAPTION = 1e5, 100
Statistic = Callable[..., Any]
STATISTICS: list[Statistic] = [np.mean, np.std, partial(np.std, ddof=1), np.median, np.min, np.max]


@np.errstate(over="ignore", invalid="ignore")  # the schema names the column that overflows
def summary_rows(columns: Sequence[Column], counts: np.ndarray) -> np.ndarray:
    """Mark the summary rows. `counts` holds each row's number of cells that are not blank."""
    is_summary, rows = np.zeros(len(counts), bool), np.flatnonzero(counts)
    while len(rows) > 1 and len(columns) > 2 and counts[rows[-1]] == 1:
        if not any(" " in _caption(column, rows[-1]) for column in columns):
            break
        is_summary[rows[-1]], rows = True, rows[:-1]  # a footnote: some words, and no other cell
    few = min(FEW_VALUES, 0.6 * len(rows))
    amounts = [
        column.numbers
        for column in columns
        if not column.dated and len(np.unique(column.numbers[:SAMPLE_ROWS])) > few
    ][:MOST_JUDGED_COLUMNS]
    if not amounts or len(rows) < 3:
        return is_summary
    judge = _Judge(columns, amounts)
    is_summary[judge.subtotals(rows)] = True
    rows = rows[~is_summary[rows]]
    is_summary[judge.footer(rows)] = True
    rows = rows[~is_summary[rows]]
    is_summary[rows[0]] = judge.is_total(rows[0], rows[1:])
    return is_summary


class _Judge:
    """Compares a row's figures in the columns of `amounts` with those of other rows."""

    def __init__(self, columns: Sequence[Column], amounts: Sequence[np.ndarray]) -> None:
        self._worded = [column for column in columns if column.codes is not None]
        self._amounts = amounts

    def subtotals(self, rows: np.ndarray) -> list[int]:
        """Find each row that is the total of the rows since the previous such row."""
        subtotals: list[int] = []
        while len(subtotals) < MOST_SUBTOTALS:
            span = rows[:MOST_ROWS_IN_A_SUBTOTAL]
            figures = np.stack([numbers[span] for numbers in self._amounts])
            sums = np.nancumsum(figures, axis=1) - figures
            near = (np.abs(figures - sums) < SLACK * np.abs(sums)).sum(0)
            places = np.flatnonzero(2 * near > (~np.isnan(figures)).sum(0))
            tried = places[:MOST_NEAR_MISSES]
            place = next((p for p in tried if self.is_total(span[p], span[:p])), None)
            if place is None:
                break
            subtotals.append(span[place])
            rows = rows[place + 1 :]
        return subtotals

    def footer(self, rows: np.ndarray) -> list[int]:
        """Find a total or mean among the last rows, and further statistics below it."""
        for place in range(max(len(rows) - MOST_FOOTER_ROWS, 2), len(rows)):
            row, above, below = rows[place], rows[:place], rows[place + 1 :]
            if len(below) and not self._has_caption(row):
                continue
            if self.is_total(row, above) or self._is_statistic(row, above, np.mean):
                return [row] + [
                    other
                    for other in below
                    if self.is_total(other, above)
                    or any(self._is_statistic(other, above, kind) for kind in STATISTICS)
                ]
        return []

    def is_total(self, row: int, others: np.ndarray) -> bool:
        """Whether the figures are sums. Some may be means, as is usual for an age or a rate."""
        figures = self._figures(row, others)
        odds = {}  # by value, so that a repeated column counts once
        matches = 0
        for value, addends in figures:
            total = addends.sum()
            error = abs(value - total)
            is_sum = error < SLACK * abs(total) or _rounds_to(total, value)
            matches += is_sum or _rounds_to(addends.mean(), value)
            if is_sum and abs(value) > np.abs(addends).max():  # unlike a repeated row among zeros
                odds[value] = abs(value) / max(error, _last_digit(value))
        product = math.prod(odds.values())
        return 2 * matches > len(figures) and (
            product >= ODDS or (product >= ODDS_WITH_CAPTION and self._has_caption(row))
        )

    def _is_statistic(self, row: int, others: np.ndarray, statistic: Statistic) -> bool:
        """It needs a caption too, since a real row's missing values may be filled in with means."""
        if not self._has_caption(row):
            return False
        figures = self._figures(row, others)
        matches = sum(
            _rounds_to(statistic(rest), value) and min(_last_digit(value), 1) < rest.std() / 5
            for value, rest in figures
        )
        return matches > 1 and 2 * matches > len(figures)

    def _figures(self, row: int, others: np.ndarray) -> list[tuple[float, np.ndarray]]:
        """Each of the row's figures, with the other rows' figures in that column."""
        pairs = ((float(numbers[row]), numbers[others]) for numbers in self._amounts)
        known = ((value, rest[~np.isnan(rest)]) for value, rest in pairs if math.isfinite(value))
        return [(value, rest) for value, rest in known if len(rest) > 1]

    def _has_caption(self, row: int) -> bool:
        return any(_caption(column, row) for column in self._worded)


def _rounds_to(exact: float, shown: float) -> bool:
    return abs(exact - shown) <= min(_last_digit(shown), 1) / 2


def _last_digit(value: float) -> float:
    """The place value of the last digit that is not zero: 0.01 for 2.25, and 100 for 3300."""
    return 10.0 ** int(Decimal(f"{value:.9g}").normalize().as_tuple().exponent)


def _caption(column: Column, row: int) -> str:
    """The cell's text if it is unique, in a column of numbers, categories or numbered identifiers."""
    if column.codes is None or (code := column.codes[row]) < 0:
        return ""
    text = value_key(column.texts[code])
    if text in MISSING:
        return ""
    if 2 * len(column.texts) > len(column.codes) + 1:  # names, free text or identifiers
        others = (other for place, other in enumerate(column.texts) if place != code)
        if _has_digit(text.partition(" ")[0]) or not all(map(_has_digit, others)):
            return ""
    return text if np.count_nonzero(column.codes == code) == 1 else ""


def _has_digit(text: str) -> bool:
    return any(map(str.isdecimal, text))
