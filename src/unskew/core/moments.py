"""Counts, means and sums of squares by column, and how they add up over parts of the rows."""

from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from unskew.core.tree import record


@record
class ColumnStats:
    """By column or channel. `squares` sums the squared distances from the mean."""

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    def power_sums(self) -> np.ndarray:
        """Return n, Σx and Σx² of each column as exact fractions, which simply add up."""
        if not np.isfinite([self.mean, self.squares]).all():
            raise OverflowError
        columns = zip(*(map(Fraction, v.tolist()) for v in vars(self).values()), strict=True)
        sums = [(n, n * mean, squares + n * mean**2) for n, mean, squares in columns]
        return np.array(sums, object).reshape(-1, 3)

    @staticmethod
    def of_power_sums(sums: np.ndarray, rounding: float) -> "ColumnStats":
        """Undo `power_sums`, each of which may be off by `rounding`."""
        columns = []
        for count, total, squares in sums.tolist():
            mean = total / max(count, 1)
            spread = squares - mean * total
            columns.append((count, mean, spread if spread > rounding * (1 + 2 * abs(mean)) else 0))
        return ColumnStats(*np.array(columns, float).reshape(-1, 3).T)


@np.errstate(over="ignore", invalid="ignore")  # the caller names the column that overflows
def pooled(parts: Iterable[ColumnStats]) -> ColumnStats:
    """Return the moments of all the parts' values together (Chan, Golub and LeVeque, 1979)."""
    count = mean = squares = np.zeros(())
    for part in parts:
        total, gap = count + part.count, part.mean - mean
        share = part.count / np.maximum(total, 1)
        # An overflow times a weight of 0 is NaN, which would pass for a constant column.
        between = np.where(count * share > 0, gap**2 * count * share, 0)
        squares = squares + part.squares + between
        count, mean = total, mean + gap * share
    return ColumnStats(count, mean, squares)
