"""Events and censorings on a fine grid of times, and the Kaplan-Meier estimates that they give."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

Z = NormalDist().inv_cdf(0.975)
WITHHELD, NOT_REACHED = -1.0, -2.0  # in place of a median


def life_table(times: np.ndarray, is_event: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Count the events (first line) and the censorings (second) by cell.

    The cells are, in turn: before the first point, at it, between it and the next, at that, and so
    on to after the last point.
    """
    cells = np.searchsorted(points, times, "left") + np.searchsorted(points, times, "right")
    size = 2 * len(points) + 1
    return np.array([np.bincount(cells[rows], minlength=size) for rows in (is_event, ~is_event)])


def pair_order(times: np.ndarray, is_event: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Count the pairs of an event and a censoring between the same two points, and those of them
    in which the censoring is the earlier. That is half for exact times, and none for tied ones."""
    is_between = ~np.isin(times, points)
    events, censored = times[is_between & is_event], np.sort(times[is_between & ~is_event])
    bounds, after = np.concatenate([[-np.inf], points, [np.inf]]), np.searchsorted(points, events)
    first, last, own = np.searchsorted(censored, [bounds[after], bounds[after + 1], events])
    return np.array([(last - first).sum(), (own - first).sum()], np.int64)


@dataclass(frozen=True)
class Estimates:
    """By point and curve. There is one more point at each end: before all times, and after all.

    Attributes:
        survival: The Kaplan-Meier estimate.
        greenwood: The variance of its logarithm.
        at_risk: The rows whose time is not before the point.
        events: Those with an event up to and including the point.
        tied: Those with an event exactly at it.
        censored: Those that were censored before it.
    """

    survival: np.ndarray
    greenwood: np.ndarray
    at_risk: np.ndarray
    events: np.ndarray
    tied: np.ndarray
    censored: np.ndarray

    @np.errstate(divide="ignore", invalid="ignore")
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the 95% log-log interval, which is NaN where the estimate is 0 or 1."""
        survival = np.where((self.survival > 0) & (self.survival < 1), self.survival, np.nan)
        factor = np.exp(Z * np.sqrt(self.greenwood) / -np.log(survival))
        return survival**factor, survival ** (1 / factor)

    def medians(self, points: np.ndarray, fewest: int) -> np.ndarray:
        """Return by curve the median and its interval. Each needs `fewest` rows on both sides."""
        times = np.concatenate([[NOT_REACHED], points, [NOT_REACHED]])
        curves = np.arange(self.survival.shape[1])
        is_inside = (self.events >= fewest) & (self.at_risk >= fewest)
        is_inside[0] = True  # which is where a curve that stays above a half is found
        firsts = [(line <= 0.5 + 1e-12).argmax(0) for line in (self.survival, *self.interval())]
        return np.transpose([np.where(is_inside[at, curves], times[at], WITHHELD) for at in firsts])


def kaplan_meier(tables: np.ndarray, pairs: np.ndarray) -> Estimates:
    """Estimate a curve from each of some life tables. `pairs` is their `pair_order`."""
    events, censored = tables.astype(float).transpose(1, 2, 0)
    at_risk = np.cumsum((events + censored)[::-1], 0)[::-1]
    exposed = at_risk.copy()
    exposed[::2] -= censored[::2] * (pairs[1] + 0.5) / (pairs[0] + 1)
    has_events = events > 0
    hazard = np.divide(events, exposed, np.zeros_like(events), where=has_events)
    terms = np.divide(
        hazard, exposed - events, np.zeros_like(events), where=has_events & (hazard < 1)
    )

    def at_points(
        by_cell: np.ndarray, start: np.ndarray | float, end: np.ndarray | float
    ) -> np.ndarray:
        row = np.ones(len(tables))
        return np.vstack([start * row, by_cell[1::2], end * row])

    survival, greenwood = np.cumprod(1 - hazard, 0), np.cumsum(terms, 0)
    return Estimates(
        survival=at_points(survival, 1, survival[-1]),
        greenwood=at_points(greenwood, 0, greenwood[-1]),
        at_risk=at_points(at_risk, at_risk[0], 0),
        events=at_points(np.cumsum(events, 0), 0, events.sum(0)),
        tied=at_points(events, 0, 0),
        censored=at_points(np.cumsum(censored, 0) - censored, 0, censored.sum(0)),
    )
