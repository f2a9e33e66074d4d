"""The figures that Table 1 gives of a number, whether it is one site's or all the sites'."""

import math
from collections.abc import Sequence

from unskew.queries.describe.quantiles import Quantile

QUARTILES = (0.25, 0.5, 0.75)
FIGURES = ("mean", "sd", "q1", "median", "q3", "step")


def number_figures(
    count: float, mean: float, squares: float, quartiles: Sequence[Quantile | None], is_whole: bool
) -> list[float]:
    """Return the `FIGURES`, with NaN for any that is not known. `squares` are about the mean."""
    sd = math.sqrt(squares / (count - 1)) if count > 1 else math.nan
    # On a grid wider than the values' spread, a rounded quartile could lie outside them all.
    found = [q if q and not 0 < sd < _step(q, is_whole) else None for q in quartiles]
    step = max((_step(quartile, is_whole) for quartile in found if quartile), default=math.nan)
    values = [quartile.value if quartile else math.nan for quartile in found]
    return [mean if count else math.nan, sd, *values, step]


def _step(quantile: Quantile, is_whole: bool) -> float:
    return 0.0 if is_whole and quantile.step <= 1 else quantile.step
