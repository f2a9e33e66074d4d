"""The times at which survival is worked out and given, chosen from a rough count of the follow-up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unskew.core.errors import InputError
from unskew.queries.describe.follow_up import TIME_EDGES
from unskew.queries.describe.histograms import CROWDED
from unskew.queries.describe.steps import END

MOST_INTERVALS = 6  # between the default times
MARKS_IN_INTERVAL = 5
MOST_TIMES = 1000
CELLS_IN_DECADE = 90


@dataclass(frozen=True)
class TimeGrid:
    """The times of a study's curves. All but the first two are places in the `Estimates`.

    Attributes:
        points: The fine grid of the life tables.
        times: Those of the table of estimates.
        marks: Where the sites give their own curves.
        wanted: The `times` and the total of the events, in the order of their claim to be shown.
    """

    points: np.ndarray
    times: tuple[float, ...]
    marks: tuple[int, ...]
    wanted: tuple[int, ...]


def check_times(times: Sequence[float]) -> None:
    if len(times) > MOST_TIMES or not all(0 <= time < math.inf for time in times):
        raise InputError(
            f"--times takes up to {MOST_TIMES} numbers that are not negative, such as 14,90,180."
        )


def time_grid(counts: np.ndarray, times: Sequence[float], fewest: int) -> TimeGrid:
    """`counts` has the rows by cell of `TIME_EDGES`. Without `times`, round ones are chosen."""
    followed = np.cumsum(counts[::-1])[::-1]
    end = TIME_EDGES[followed >= min(max(2 * fewest, followed[0] / 50), followed[0] / 2)].max()
    end = end if end and counts.any() else 1.0
    unit = 10.0 ** math.floor(math.log10(end / MOST_INTERVALS))
    step = next(m * unit for m in (1, 2, 3, 5, 10) if end / (m * unit) < MOST_INTERVALS + 1)
    marks = _multiples(step / MARKS_IN_INTERVAL, end)
    chosen = sorted(set(map(float, times))) or _multiples(step, end)
    marks = sorted({*marks, *chosen})
    points = np.union1d(_fine_points(counts), marks)
    *earlier, last = places_of(chosen, points)
    wanted = (last, *earlier, END) if len(times) else (END, last, *earlier)
    return TimeGrid(points, tuple(chosen), places_of(marks, points), wanted)


def places_of(times: Sequence[float], points: np.ndarray) -> tuple[int, ...]:
    """Return where some of the `points` are in the `Estimates`."""
    return tuple((np.searchsorted(points, times) + 1).tolist())


def _multiples(step: float, end: float) -> list[float]:
    return _rounded(step * np.arange(math.floor(end / step + 1e-9) + 1))


def _rounded(times: np.ndarray) -> list[float]:
    """Make each time the very number that its decimal digits are read as."""
    return [float(f"{time:.6g}") for time in times]


def _fine_points(counts: np.ndarray) -> list[float]:
    """Give the times three significant digits, and four where many rows end."""
    points, occupied = [0.0], np.flatnonzero(counts[:-1])
    for cell in occupied:
        parts = 100 if counts[cell] >= max(CROWDED, counts.sum() / 50) else 10
        points += _rounded(np.linspace(TIME_EDGES[cell], TIME_EDGES[cell + 1], parts + 1))
    if len(occupied):  # the counts of a site without masks are blurred, and may skip a cell
        first = occupied[occupied > 0].min(initial=occupied[-1])
        points += TIME_EDGES[first : occupied[-1] + CELLS_IN_DECADE].tolist()
    return points
