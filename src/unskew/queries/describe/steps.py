"""The points at which survival curves, and their numbers at risk, may be shown.

Two points of a curve give the events between them, and the curve of everybody less those of some
groups gives the other groups'. So a point is shown only if each such difference with any point
that is shown already is zero or large. The same holds for the numbers at risk.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unskew.queries.describe.life_table import Estimates

END = -1  # the point after all times
MOST_STEPS = 1000


class Shown(NamedTuple):
    """By point and curve. `survival` at the `END` stands for the total of the events."""

    survival: np.ndarray
    at_risk: np.ndarray


def shown_points(
    curves: Estimates,
    sizes: np.ndarray,
    fewest: int,
    wanted: Sequence[int],
    marks: Sequence[int],
    steps: Sequence[int] = (),
) -> Shown:
    """Choose what to show of the curves, the first of which is that of everybody.

    Args:
        curves: With NaN for what a site has withheld.
        sizes: The groups' rows, with those that lack a time or an event.
        fewest: The rows that are sure to come from enough people.
        wanted: The points that come first, in this order, and that get numbers at risk.
        marks: The points to try next, at which the sites gave their own curves.
        steps: The points to try last, wherever the curve of everybody falls far enough.
    """
    is_complete = bool(sizes[0] == sizes[1:].sum())
    have_all_events = bool(curves.events[END, 0] == curves.events[END, 1:].sum())
    events = _Ledger([np.zeros_like(sizes)], fewest, is_complete or have_all_events)
    shown = Shown(*np.zeros((2, *curves.events.shape), bool))
    shown.survival[0] = True
    survivors = curves.at_risk - curves.tied
    is_safe = ~(_is_few(survivors, fewest) | _is_few(curves.at_risk[0] - curves.events, fewest))
    is_safe[:-1] &= (curves.at_risk[:-1] != 0) | (curves.survival[:-1] == 0)  # nobody is followed
    # Once a wanted point has only a few at risk, a later 0 would mark the longest time of all.
    in_order = sorted({*wanted} - {END})
    is_thin = np.zeros_like(is_safe)
    is_thin[in_order] = np.logical_or.accumulate(_is_few(curves.at_risk[in_order], fewest))
    is_safe &= ~is_thin
    for point in wanted:
        shown.survival[point] = events.admit(curves.events[point], is_safe[point])

    at_risk = _Ledger([np.zeros_like(sizes), sizes], fewest, is_complete)
    censored_earlier = np.zeros_like(sizes)
    for point in sorted({0, *wanted} - {END}):
        # The fall in the number at risk, less the events, is the censorings less any events at
        # the point itself. One of those two must be large, unless both are zero.
        censored, tied = curves.censored[point] - censored_earlier, curves.tied[point]
        is_mixed = (censored >= fewest) | (shown.survival[point] & (tied >= fewest))
        is_plain = shown.survival[point] & (censored + tied == 0)
        later = curves.censored[END] - curves.censored[point]
        allowed = (is_mixed | is_plain) & ~(shown.survival[END] & _is_few(later + tied, fewest))
        allowed = (allowed | (curves.at_risk[point] == 0)) & ~is_thin[point]
        shown.at_risk[point] = is_told = at_risk.admit(curves.at_risk[point], allowed)
        censored_earlier = np.where(is_told, curves.censored[point], censored_earlier)
        since = curves.events[point] - tied - curves.events[:point]
        is_safe[:point] &= ~(is_told & _is_few(censored + since, fewest))

    is_safe &= survivors != 0  # the last step would be at the longest time of all
    for point in marks:
        if point not in wanted:
            shown.survival[point] = events.admit(curves.events[point], is_safe[point])
    least = max(fewest, curves.events[END, 0] / MOST_STEPS)
    for point in steps:
        if events.distance(curves.events[point, 0]) >= least:
            shown.survival[point] = events.admit(curves.events[point], is_safe[point])
    return shown


def roundest_points(points: np.ndarray, events: np.ndarray) -> list[int]:
    """Pick the roundest time from each stretch without events, which need be nobody's own time.

    `events` and the result follow the `Estimates`, which have one more point before the `points`.
    """
    digits = np.array([len(f"{point:.6e}".split("e")[0].rstrip("0")) for point in points])
    order = np.lexsort([digits, events[1:-1]])
    return (1 + order[np.unique(events[1:-1][order], return_index=True)[1]]).tolist()


def _is_few(rows: np.ndarray, fewest: int) -> np.ndarray:
    return (np.abs(rows) > 0) & (np.abs(rows) < fewest)


class _Ledger:
    """The running counts that are known so far: everybody's, and then each group's or NaN.

    `is_complete` says whether the groups add up to everybody.
    """

    def __init__(self, known: Sequence[np.ndarray], fewest: int, is_complete: bool) -> None:
        self._known, self._fewest, self._is_complete = np.array(known, float), fewest, is_complete

    def distance(self, total: float) -> float:
        return float(np.abs(self._known[:, 0] - total).min())

    def admit(self, counts: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Return which of the `allowed` counts may be shown as well, and note those as known."""
        gaps = counts - self._known
        is_shown = allowed & ~np.isnan(counts) & ~_is_few(gaps, self._fewest).any(0)
        if not is_shown[0]:
            return np.zeros_like(is_shown)
        groups = is_shown[1:]  # a view
        while groups.any():
            parts = np.nan_to_num(gaps[:, 1:]) * groups
            leaks = _is_few(gaps[:, 0] - parts.sum(1), self._fewest)
            if leaks.any():
                sizes = np.abs(parts[leaks.argmax()])
            elif self._is_complete and (~groups).sum() == 1:  # which is everybody less the others
                sizes = np.where(groups, counts[1:] + 1, 0)
            else:
                break
            groups[np.where(sizes > 0, sizes, np.inf).argmin()] = False
        self._known = np.vstack([self._known, np.where(is_shown, counts, np.nan)])
        return is_shown
