"""Histograms that add up over the sites, and that give quantiles in two exchanges.

The first is on a coarse grid that suits numbers of any size: by sign, power of ten and leading
digit. The second divides only the coarse cells in which the wanted quantiles lie. Both leave out
missing values. A site whose sums are not masked counts its `blurred` values in both.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from unskew.core.errors import Refusal
from unskew.core.tree import record
from unskew.data.variables import Variable
from unskew.privacy.cells import count_people
from unskew.privacy.small_cells import fewest_rows

_POSITIVE = np.union1d(
    [float(f"{digit}e{power}") for power in range(-15, 24) for digit in range(1, 10)],
    np.arange(10_000, 100_000, 1000),  # so that a date can be found to the day
)
# Cell i is from EDGES[i] to just below EDGES[i + 1].
EDGES = np.concatenate([[-np.inf], -_POSITIVE[::-1], [0.0], _POSITIVE, [np.inf]])
COARSE_CELLS = len(EDGES) - 1
FEW_PARTS, MANY_PARTS = 100, 1000  # of a coarse cell, for three or four significant digits
CROWDED = 50  # the rows in a coarse cell that earn it the fourth digit


@record
class FineGrid:
    """Some coarse cells, each divided into equal parts. A value counts at the nearest point.

    Attributes:
        cells: The coarse cells, in rising order.
        parts: For each, a power of ten.
        origin: What was subtracted from the values before they were put in coarse cells.
    """

    cells: tuple[int, ...]
    parts: tuple[int, ...]
    origin: float = 0.0

    @property
    def size(self) -> int:
        return sum(self.parts) + len(self.parts)

    def step(self, cell: int) -> float:
        """Return the distance between the points of one of the cells."""
        width = EDGES[cell + 1] - EDGES[cell]
        return float(f"{width / self.parts[self.cells.index(cell)]:.0e}")

    def points(self, cell: int) -> np.ndarray:
        """Return the round numbers in one of the cells, with both of its ends."""
        step, parts = self.step(cell), self.parts[self.cells.index(cell)]
        multiples = round(EDGES[cell] / step) + np.arange(parts + 1)
        return self.origin + (multiples * step if step >= 1 else multiples / float(round(1 / step)))

    def span(self, cell: int) -> slice:
        """Return where one of the cells' counts are in the histogram."""
        place = self.cells.index(cell)
        start = sum(self.parts[:place]) + place
        return slice(start, start + self.parts[place] + 1)


def origin_of(variable: Variable) -> float:
    """Return a round number to subtract from a variable whose leading digits are all alike."""
    centre, spread = variable.centre, variable.spread
    if not centre or not spread or abs(centre) < 100 * spread:
        return 0.0
    return float(round(centre, min(0, -int(np.ceil(np.log10(spread))))))


def coarse_histogram(values: np.ndarray, origin: float = 0.0) -> np.ndarray:
    return np.bincount(_coarse_cells(values[~np.isnan(values)] - origin), minlength=COARSE_CELLS)


def fine_histogram(values: np.ndarray, grid: FineGrid) -> np.ndarray:
    if not all(0 < parts <= MANY_PARTS for parts in grid.parts):
        raise Refusal("It was asked for a histogram with more than four significant digits.")
    shifted = values[~np.isnan(values)] - grid.origin
    counts = np.zeros(grid.size, np.int64)
    for cell, parts in zip(grid.cells, grid.parts, strict=True):
        inside = shifted[(shifted >= EDGES[cell]) & (shifted < EDGES[cell + 1])]
        nearest = np.rint((inside - EDGES[cell]) / grid.step(cell)).astype(np.int64)
        counts[grid.span(cell)] = np.bincount(nearest, minlength=parts + 1)
    return counts


def _coarse_cells(values: np.ndarray) -> np.ndarray:
    return np.minimum(np.searchsorted(EDGES, values, "right") - 1, COARSE_CELLS - 1)


def divided(
    cells: Sequence[int], is_crowded: np.ndarray, is_whole: bool, origin: float = 0.0
) -> FineGrid:
    """Divide the `cells`, except the two without an end. Whole numbers need no step below 1."""
    bounded = tuple(sorted({int(cell) for cell in cells} - {0, COARSE_CELLS - 1}))
    parts = [MANY_PARTS if is_crowded[cell] else FEW_PARTS for cell in bounded]
    if is_whole:
        widths = (round(EDGES[cell + 1] - EDGES[cell]) for cell in bounded)
        parts = [min(most, max(width, 1)) for most, width in zip(parts, widths, strict=True)]
    return FineGrid(bounded, tuple(parts), origin)


def blurred(
    values: np.ndarray, people: np.ndarray | None, min_cell: int, cuts: Sequence[float] = ()
) -> np.ndarray:
    """Give each run of neighbouring values the run's median, so that `min_cell` people share it.

    A value that enough people have already stays as it is. With too few people in all, every value
    becomes missing. Where enough people lie on both sides, a run ends at each of the `cuts`.
    """
    is_known = ~np.isnan(values)
    if count_people(people, is_known) < max(min_cell, 1):
        return np.full(len(values), np.nan)
    fewest = max(fewest_rows(None if people is None else people[is_known], min_cell), 1)
    distinct, places, counts = np.unique(values[is_known], return_inverse=True, return_counts=True)
    below = np.concatenate([[0], np.cumsum(counts)])
    ends = np.array(_run_ends(below, fewest, np.searchsorted(distinct, sorted(cuts), "right")))
    middles = np.searchsorted(below, (below[ends[:-1]] + below[ends[1:]]) / 2) - 1
    result = values.copy()
    result[is_known] = np.repeat(distinct[middles], np.diff(ends))[places]
    return result


def _run_ends(below: np.ndarray, fewest: int, cuts: np.ndarray) -> list[int]:
    """Split distinct values into runs of `fewest` rows or more. `below` is their running count."""
    kept = [0]
    for cut in cuts:
        if min(below[cut] - below[kept[-1]], below[-1] - below[cut]) >= fewest:
            kept.append(int(cut))
    enough_at, rows = np.searchsorted(below, below + fewest).tolist(), below.tolist()
    ends = [0]
    for start, stop in pairwise([*kept, len(below) - 1]):
        while (start := enough_at[start]) < stop and rows[stop] - rows[start] >= fewest:
            ends.append(start)
        ends.append(stop)
    return ends
