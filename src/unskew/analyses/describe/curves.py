"""Survival curves as they are shown, from their estimates and the points that may be shown."""

from collections.abc import Sequence

import numpy as np

from unskew.analyses.describe.results import Curve, SurvivalPoint
from unskew.analyses.describe.rows import count_or_none, number_or_none
from unskew.analyses.describe.time_grid import TimeGrid, places_of
from unskew.queries.describe.life_table import WITHHELD, Estimates
from unskew.queries.describe.steps import END, Shown

NEAR = 0.004  # how far off a step may be, to stand in for an estimate that is withheld


def shown_curves(
    names: Sequence[str],
    estimates: Estimates,
    shown: Shown,
    medians: np.ndarray,
    grid: TimeGrid,
    fewest: int,
) -> list[Curve]:
    """Make a curve for each of the `names`, except those of which only the start may be shown."""
    times, wanted = np.append(0.0, grid.points), places_of(grid.times, grid.points)
    survival, (low, high) = estimates.survival, estimates.interval()
    values = np.stack([survival, *np.where(survival == 1, 1.0, [low, high])], -1)
    at_risk = np.where(shown.at_risk, estimates.at_risk, np.nan)

    def point(at: int, curve: int, source: int | None) -> SurvivalPoint:
        figures = [None] * 3 if source is None else map(number_or_none, values[source, curve])
        return SurvivalPoint(float(times[at]), count_or_none(at_risk[at, curve]), *figures)

    def curve_of(curve: int) -> Curve:
        places = np.flatnonzero(shown.survival[:END, curve])
        drops = -np.diff(survival[places, curve], prepend=1)
        is_drawn = (drops > 0) | np.isin(places, (0, places[-1]))

        def nearest_step(at: int) -> int | None:
            if at in places:
                return at
            gaps = np.abs(survival[places, curve] - survival[at, curve])
            is_near = gaps.min() <= NEAR and estimates.at_risk[at, curve] >= fewest
            return int(places[gaps.argmin()]) if is_near else None

        median, median_low, median_high = (t if t >= 0 else None for t in medians[curve].tolist())
        return Curve(
            group=names[curve],
            n=count_or_none(at_risk[0, curve]),
            events=count_or_none(estimates.events[END, curve])
            if shown.survival[END, curve]
            else None,
            steps=[point(at, curve, at) for at in places[is_drawn]],
            at_times=[point(at, curve, nearest_step(at)) for at in wanted],
            median=median,
            median_low=median_low,
            median_high=median_high,
            largest_drop=float(drops.max()),
            medians_withheld=tuple((medians[curve] == WITHHELD).tolist()),
        )

    return [curve_of(curve) for curve in np.flatnonzero(shown.survival[1:END].any(0)).tolist()]
