"""Quantiles of all the sites' values together, from two summed histograms.

The sites first sum their `coarse_histogram`. The coordinator chooses a `fine_grid` from that, and
the sites sum their `fine_histogram` on it. These three are in `queries/describe/`.
"""

from collections.abc import Sequence

import numpy as np

from unskew.queries.describe.histograms import FineGrid
from unskew.queries.describe.quantiles import Quantile, quantile


def pooled_quantiles(
    coarse: np.ndarray,
    grid: FineGrid,
    fine: np.ndarray,
    probabilities: Sequence[float],
    fewest: int,
) -> list[Quantile | None]:
    """Read the quantiles off the histograms. `grid` is the `fine_grid` for the same arguments.

    A quantile is None if fewer than `fewest` rows lie on one side of it, or it is beyond ±9e23.
    """

    def nearest(rank: int, cell: int) -> int:
        running = coarse[:cell].sum() + np.cumsum(fine[grid.span(cell)])
        return int(np.searchsorted(running, rank, "right"))

    return [quantile(coarse, grid, nearest, p, fewest) for p in probabilities]
