"""Finding the rows of a table that summarise other rows: totals, subtotals, means and footnotes.

A caption such as "Total" proves nothing, and neither does a large value. A row counts as a summary
only if most of its figures equal a statistic of the other rows more closely than chance allows,
and it is unlike the other rows besides: in evenly spaced values, the third is the first two's sum.
"""

import math
import re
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
BEYOND = 2.5  # times the largest figure of the other rows. A series that doubles stays within it
_DIGITS = re.compile(r"\d+")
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
    amounts = _amounts(columns, len(rows))
    if not amounts or len(rows) < 3:
        return is_summary
    judge = _Judge(columns, amounts)
    is_summary[judge.subtotals(rows)] = True
    rows = rows[~is_summary[rows]]
    is_summary[judge.footer(rows)] = True
    rows = rows[~is_summary[rows]]
    is_summary[rows[0]] = judge.is_total(rows[0], rows[1:])
    ordinary, doubted = rows[~is_summary[rows]], np.flatnonzero(is_summary & (counts > 1))
    if len(doubted) and len(ordinary):
        is_summary[doubted] = (
            _lie_beyond(amounts, doubted, ordinary)
            | _have_own_blank(columns, doubted, ordinary)
            | _have_word_among_numbers(columns, doubted, ordinary)
            | _have_own_category(columns, doubted, ordinary)
        )
    return is_summary


def unfit_for_prediction(
    is_summary: np.ndarray, numeric: Sequence[Column], categorical: Sequence[Column]
) -> np.ndarray:
    """Mark those of the summary rows that cannot be anyone's, given the model's input columns.

    A made-up patient may well hold the others' means, and a spare prediction does no harm.
    """
    rows, ordinary = np.flatnonzero(is_summary), np.flatnonzero(~is_summary)
    is_unfit = is_summary.copy()
    if len(rows):
        is_unfit[rows] = (
            np.all([column[rows].is_blank for column in (*numeric, *categorical)], 0)
            | _have_word_among_numbers(numeric, rows, ordinary)
            | _lie_beyond(_amounts(numeric, len(is_summary)), rows, ordinary)
        )
    return is_unfit


def _amounts(columns: Sequence[Column], row_count: int) -> list[np.ndarray]:
    """Return the first columns whose numbers someone might add up."""
    few = min(FEW_VALUES, 0.6 * row_count)
    return [
        column.numbers
        for column in columns
        if not column.dated and len(np.unique(column.numbers[:SAMPLE_ROWS])) > few
    ][:MOST_JUDGED_COLUMNS]


def _lie_beyond(
    amounts: Sequence[np.ndarray], rows: np.ndarray, ordinary: np.ndarray
) -> np.ndarray:
    found = np.zeros(len(rows), bool)
    for sizes in map(np.abs, amounts):
        found |= sizes[rows] / BEYOND > np.nanmax(sizes[ordinary], initial=0)
    return found


def _have_own_blank(
    columns: Sequence[Column], rows: np.ndarray, ordinary: np.ndarray
) -> np.ndarray:
    """Mark the rows that leave a column blank which all the ordinary rows fill."""
    found = np.zeros(len(rows), bool)
    for column in columns:
        if not (is_blank := column.is_blank)[ordinary].any():
            found |= is_blank[rows]
    return found


def _have_word_among_numbers(
    columns: Sequence[Column], rows: np.ndarray, ordinary: np.ndarray
) -> np.ndarray:
    """Mark the rows with a word where the ordinary ones have numbers, dates or numbered ids."""
    found = np.zeros(len(rows), bool)
    for column in columns:
        if column.codes is not None:
            usual = _words(column[ordinary[:SAMPLE_ROWS]])
            if all(map(_has_digit, usual)):
                found |= [
                    any(_is_unlike(word, usual) for word in _words(column[r : r + 1])) for r in rows
                ]
    return found


def _have_own_category(
    columns: Sequence[Column], rows: np.ndarray, ordinary: np.ndarray
) -> np.ndarray:
    found = np.zeros(len(rows), bool)
    for column in columns:
        if column.codes is not None and not _holds_names(column):
            found |= column.is_text[rows] & ~np.isin(column.codes[rows], column.codes[ordinary])
    return found


class _Judge:
    """Compares a row's figures in the columns of `amounts` with those of other rows."""

    def __init__(self, columns: Sequence[Column], amounts: Sequence[np.ndarray]) -> None:
        self._worded = [column for column in columns if column.codes is not None]
        self._columns, self._amounts = columns, amounts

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
            is_total = self.is_total(row, above)
            if is_total or self._is_statistic(row, above, np.mean):
                further = [
                    other
                    for other in below
                    if self.is_total(other, above)
                    or any(self._is_statistic(other, above, kind) for kind in STATISTICS)
                ]
                if is_total or further or self._is_laid_out_as_footer(row, above):
                    return [row, *further]
        return []

    def _is_laid_out_as_footer(self, row: int, above: np.ndarray) -> bool:
        """Tell a lone row of means from a patient with imputed values and a rare category."""
        rows = np.array([row])
        return bool(
            _caption(self._columns[0], row)
            or _have_own_blank(self._columns, rows, above)[0]
            or _have_word_among_numbers(self._columns, rows, above)[0]
        )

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
    if _holds_names(column):
        others = [
            value_key(other) for other in column.texts[:SAMPLE_ROWS] if other != column.texts[code]
        ]
        if not (all(map(_has_digit, others)) and _is_unlike(text, others)):
            return ""
    return text if np.count_nonzero(column.codes == code) == 1 else ""


def _holds_names(column: Column) -> bool:
    """Tell whether most rows have a text of their own: names, free text or identifiers."""
    return 2 * len(column.texts) > len(column.numbers) + 1


def _words(column: Column) -> list[str]:
    return [key for key in map(value_key, column.text_counts()) if key not in MISSING]


def _is_unlike(text: str, numbered: Sequence[str]) -> bool:
    """Tell a caption from one more date or id, such as "patient 13" below "patient 12"."""
    pattern = _DIGITS.sub("0", text)
    return not _has_digit(text.partition(" ")[0]) and all(
        _DIGITS.sub("0", other) != pattern for other in numbered
    )


def _has_digit(text: str) -> bool:
    return any(map(str.isdecimal, text))
