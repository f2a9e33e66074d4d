"""Rounded quantiles that are no extremes: the grid that they need, and a site's own."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unskew.queries.describe.histograms import CROWDED, FineGrid, coarse_histogram, divided


class Quantile(NamedTuple):
    """A quantile, which is within half of `step` of that of the unrounded values."""

    value: float
    step: float


def fine_grid(
    coarse: np.ndarray,
    probabilities: Sequence[float],
    fewest: int,
    *,
    is_whole: bool = False,
    origin: float = 0.0,
) -> FineGrid:
    """Choose the grid of the second histogram from the first.

    Args:
        coarse: The `coarse_histogram`.
        probabilities: Those of the wanted quantiles.
        fewest: The rows that must lie on each side of a quantile, so that it is no extreme.
        is_whole: Whether all the values are known to be whole numbers.
        origin: That of `coarse`.
    """
    total = int(coarse.sum())
    ranks = [rank for p in probabilities for rank in _ranks(p, total, fewest)]
    cells = np.searchsorted(np.cumsum(coarse), ranks, "right")
    return divided(cells.tolist(), coarse >= min(CROWDED, total / 3), is_whole, origin)


def own_quantiles(
    values: np.ndarray, probabilities: Sequence[float], fewest: int, origin: float = 0.0
) -> list[Quantile | None]:
    """Find the quantiles of values that are all at hand, rounded as those of several sites are."""
    ordered = np.sort(values[~np.isnan(values)])
    coarse, is_whole = coarse_histogram(ordered, origin), not (ordered % 1).any()
    grid = fine_grid(coarse, probabilities, fewest, is_whole=is_whole, origin=origin)

    def nearest(rank: int, cell: int) -> int:
        return int(np.abs(grid.points(cell) - ordered[rank]).argmin())

    return [quantile(coarse, grid, nearest, p, fewest) for p in probabilities]


def quantile(
    coarse: np.ndarray,
    grid: FineGrid,
    nearest: Callable[[int, int], int],
    probability: float,
    fewest: int,
) -> Quantile | None:
    """Interpolate between two rounded order statistics, as R and NumPy do by default.

    Given a rank and its coarse cell, `nearest` finds that value's place among the cell's points.
    """
    total = int(coarse.sum())
    ranks = _ranks(probability, total, fewest)
    cells = np.searchsorted(np.cumsum(coarse), ranks, "right").tolist()
    if not ranks or not set(cells) <= set(grid.cells):
        return None
    low, high = (grid.points(c)[nearest(rank, c)] for rank, c in zip(ranks, cells, strict=True))
    value = low + (probability * (total - 1) - ranks[0]) * (high - low)
    return Quantile(float(f"{value:.15g}"), max(map(grid.step, cells)))


def _ranks(probability: float, total: int, fewest: int) -> tuple[int, ...]:
    """Return the two ranks, from 0, that a quantile lies between. An extreme has none."""
    position = round(probability * (total - 1), 9)
    low, high = math.floor(position), math.ceil(position)
    return (low, high) if total and min(low + 1, total - high) >= fewest else ()
