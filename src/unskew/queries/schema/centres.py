"""Centring a column whose mean lies far from its values, as a few huge ones make it.

Inputs are kept in single precision, as distances from the column's centre. Values that lie close
together, far from the mean, would all become one. Such a column is centred where its values are
densest instead, which the sites tell only as a round number that many people lie around.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from unskew.privacy.cells import Coarsened
from unskew.privacy.releases import Release

STRETCHES = 64  # with equally many people, of which the narrowest is told
NOISE = 2.0**-44  # the share of a value by which another differs only through rounding
WIDEST_EXPONENT = 90  # of a width whose inverse can be masked
FARTHEST_MEAN = 2**16  # in widths. Beyond it, a stretch keeps fewer than 8 of 24 bits

# By column: 1 if the site has such a range, the inverse of its width, and its middle in widths.
DENSEST = Release(
    "densest range",
    "A round range in which each numeric column's values lie closest together",
    Coarsened,
    np.ndarray,
    summed=True,
)


class Densest(NamedTuple):
    """By column, over all the sites. Both are NaN where no site told a range."""

    middle: np.ndarray
    width: np.ndarray

    @staticmethod
    @np.errstate(divide="ignore", invalid="ignore")
    def of(total: np.ndarray) -> "Densest":
        """From the sum of the sites' releases, in which the narrowest ranges count most."""
        sites, inverse_widths, middles = total
        width = np.exp2(np.rint(np.log2(sites / inverse_widths)))
        return Densest(np.rint(middles / inverse_widths / width) * width, width)

    def centres(self, means: np.ndarray) -> np.ndarray:
        """Each column's mean, unless that is too far from its densest range."""
        return np.where(abs(means - self.middle) > FARTHEST_MEAN * self.width, self.middle, means)


def densest_ranges(columns: Sequence[np.ndarray], people: np.ndarray | None) -> Coarsened:
    """Measure columns of numbers, in which NaN marks a missing value. Each person counts once."""
    ordered = []
    for values in columns:
        known = np.flatnonzero(~np.isnan(values))
        if people is not None:
            known = known[np.unique(people[known], return_index=True)[1]]
        ordered.append(np.sort(values[known].astype(np.float64)))
    return Coarsened(partial(_ranges, ordered))


def _ranges(ordered: Sequence[np.ndarray], min_cell: int) -> np.ndarray:
    return np.array([_narrowest(values, max(min_cell, 1)) for values in ordered]).T


@np.errstate(over="ignore")
def _narrowest(values: np.ndarray, fewest: int) -> tuple[float, float, float]:
    """Each stretch has `fewest` people, and so many lie at or beyond either of its ends."""
    inner = values[fewest - 1 : max(len(values) - fewest + 1, 0)]
    ends = inner[:: max(fewest, len(values) // STRETCHES)]
    spans = np.diff(ends)
    usable = np.flatnonzero(spans > NOISE * abs(ends[1:]))
    if not len(usable):
        return 0.0, 0.0, 0.0
    place = usable[spans[usable].argmin()]
    exponent = 2 * np.ceil(np.log2(spans[place]) / 2)
    width = 2.0 ** max(exponent, -WIDEST_EXPONENT)
    if exponent > WIDEST_EXPONENT:
        return 0.0, 0.0, 0.0
    return 1.0, 1 / width, float(np.rint(ends[place] / width))
