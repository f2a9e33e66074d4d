"""Agreeing on bins from summed counts alone, so that they do not depend on who holds which row.

Each number has a 32-bit key, in the same order. A column starts as one cell of all keys, and its
fullest cells are cut up again and again. Neighbouring cells are then joined into bins.

Under the small-cell rule the keys are those of the file's own units, so every edge is a round binary
number that no value moves. A cell is then cut up only while it holds enough people for two bins.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unskew.core.tree import record
from unskew.learners.boost.columns import MOST_BINS, Binning, Columns
from unskew.learners.samples import Ask, RowCounts

PARTS, PASSES = 16, 8  # which reach single keys
FEWEST_ROWS = 5
GRID_PARTS, GRID_PASSES = 4, 14  # which reach values that differ by two millionths
PERSON = 2**20  # the weight of one person, which their rows share
SIGN = np.uint32(2**31)
LOWEST_KEY, HIGHEST_KEY = 2**23, 2**32 - 2**23 - 1  # of finite numbers
NUDGE = 2.0**-20
LOW, WIDTH, COUNT = range(3)


@record(tag="unskew:CellRequest")
class CellRequest:
    """For the counts in each part of some cells, which come in the order of their `column`."""

    column: np.ndarray
    low: np.ndarray
    width: np.ndarray


@record(tag="unskew:GridRequest")
class GridRequest(CellRequest):
    """As `CellRequest`, for the weight of the people in cells of the file's own units."""


class Spread(NamedTuple):
    """A column's values at one site in rising order, and the weight of those before each."""

    values: np.ndarray
    below: np.ndarray | None = None  # None where each value is one person's

    def weight_below(self, edges: np.ndarray) -> np.ndarray:
        places = self.values.searchsorted(edges)
        return PERSON * places if self.below is None else self.below[places]


def person_weights(groups: np.ndarray | None, rows: int) -> np.ndarray:
    """Each row's share of its person. Rows that weigh more than n people come from more than n."""
    if groups is None:
        return np.full(rows, PERSON)
    _, person, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.maximum(PERSON // sizes[person], 1)


def least_weight(min_cell: int) -> int:
    """The weight from which rows are sure to come from `min_cell` people."""
    return (min_cell - 1) * PERSON + 1


def spread_of(values: np.ndarray, weights: np.ndarray, pool: int = 0) -> Spread:
    """With `pool`, neighbouring values become one that at least so many people then have.

    That is their mean, or a value that enough of them have already.
    """
    observed = ~np.isnan(values)
    if not pool and (weights == PERSON).all():
        return Spread(np.sort(values[observed]))
    values, places = np.unique(values[observed], return_inverse=True)
    weights = np.bincount(places, weights[observed], len(values)).astype(np.int64)
    if pool and weights.sum() < least_weight(pool):
        values, weights = values[:0], weights[:0]
    elif pool:
        starts = np.append(0, _bin_ends(weights, least_weight(pool), PERSON) + 1)
        common = np.fmax.reduceat(np.where(weights >= least_weight(pool), values, np.nan), starts)
        sums, weights = np.add.reduceat(values * weights, starts), np.add.reduceat(weights, starts)
        values = np.where(np.isnan(common), sums / weights, common).astype(np.float32)
    return Spread(values, np.append(0, weights.cumsum()))


def as_inputs(raw: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Cuts in the file's units as prepared inputs. A value on a cut reaches it despite rounding."""
    raw = raw.astype(np.float64)
    prepared = (raw - NUDGE * np.abs(raw) - scale[0]) / scale[1]
    with np.errstate(over="ignore"):
        return (prepared - NUDGE * np.abs(prepared)).astype(np.float32)


def sorted_keys(values: np.ndarray) -> np.ndarray:
    return np.sort(keys_of(values[~np.isnan(values)]))


def keys_of(values: np.ndarray) -> np.ndarray:
    bits = (values + np.float32(0)).view(np.uint32)  # −0 + 0 is 0
    return np.where(bits & SIGN, ~bits, bits | SIGN)


def values_of(keys: np.ndarray) -> np.ndarray:
    keys = keys.astype(np.uint32)
    values = np.where(keys & SIGN, keys ^ SIGN, ~keys).view(np.float32)
    return np.nan_to_num(values)  # the outermost cells reach past the finite numbers


def count_cells(keys: Sequence[np.ndarray], request: CellRequest) -> np.ndarray:
    """A site's reply, from each column's `sorted_keys`."""
    edges = request.low[:, None] + request.width[:, None] // PARTS * np.arange(PARTS + 1)
    below = np.zeros(edges.shape, np.int64)
    columns, starts = np.unique(request.column, return_index=True)
    for column, start, end in zip(columns, starts, [*starts[1:], len(edges)], strict=True):
        own = edges[start:end]
        found = keys[column].searchsorted((own - 1).astype(np.uint32), "right")
        below[start:end] = np.where(own, found, 0)
    return np.diff(below)


def weigh_cells(spreads: Sequence[Spread], scales: np.ndarray, request: GridRequest) -> np.ndarray:
    """A site's reply, from each column's `spread_of` and its mean and standard deviation."""
    parts = request.width[:, None] // GRID_PARTS * np.arange(GRID_PARTS + 1)
    raw = _edge_values(request.low[:, None] + parts)
    edges = as_inputs(raw, scales[request.column].T[:, :, None])
    below = np.zeros(edges.shape, np.int64)
    columns, starts = np.unique(request.column, return_index=True)
    for column, start, end in zip(columns, starts, [*starts[1:], len(edges)], strict=True):
        below[start:end] = spreads[column].weight_below(edges[start:end])
    return np.diff(below)


def agree_on_bins(
    ask: Ask, columns: Columns, counts: RowCounts, min_cell: int, scales: np.ndarray
) -> Binning:
    """`scales` are by input. Under the small-cell rule, `counts` has 0 for a rare category."""
    widths = np.zeros(len(columns), np.int64)
    cuts = np.zeros((len(columns), MOST_BINS - 1), np.float32)
    level_bins = np.zeros(len(counts.nonzero), np.min_scalar_type(columns.levels.max()))
    numbers = np.flatnonzero(columns.levels == 0).tolist()
    for column, cells in _cells(ask, numbers, min_cell).items():
        scale = scales[columns.first[column]]
        chosen = _grid_cuts(cells, min_cell, scale) if min_cell > 1 else _cuts(cells)
        cuts[column, : len(chosen)], widths[column] = chosen, len(chosen) + 2
    for column in np.flatnonzero(columns.levels).tolist():
        inputs = columns.first[column] + np.arange(columns.levels[column])
        level_bins[inputs], widths[column] = np.arange(len(inputs)), len(inputs) + 1
        if min_cell > 1:
            level_bins[inputs[counts.nonzero[inputs] == 0]] = counts.nonzero[inputs].argmax()
    most_cuts = max(widths[numbers].max(initial=0) - 2, 1)
    return Binning(columns, widths, cuts[:, :most_cuts].copy(), level_bins)


def _cells(ask: Ask, columns: list[int], min_cell: int) -> dict[int, np.ndarray]:
    """Each column's cells that have rows, in order: their lowest key, their width and their count."""
    request, parts, passes, small = CellRequest, PARTS, PASSES, FEWEST_ROWS
    if min_cell > 1:
        request, parts, passes = GridRequest, GRID_PARTS, GRID_PASSES
        small = (2 * min_cell - 1) * PERSON
    cells = {column: np.array([[0, 2**32, small + 1]]) for column in columns}
    for _ in range(passes):
        chosen = {column: _fullest(own, small) for column, own in cells.items()}
        sizes = list(map(len, chosen.values()))
        if not sum(sizes):
            break
        low, width, _ = np.concatenate([cells[column][own] for column, own in chosen.items()]).T
        counts = ask(request(np.repeat(columns, sizes), low, width))
        step = width[:, None] // parts
        finer = np.stack(
            np.broadcast_arrays(low[:, None] + step * np.arange(parts), step, counts), 2
        )
        for column, new in zip(columns, np.split(finer, np.cumsum(sizes)[:-1]), strict=True):
            kept = np.delete(cells[column], chosen[column], axis=0)
            joined = np.concatenate([kept, new[new[..., COUNT] > 0]])
            cells[column] = joined[joined[:, LOW].argsort()]
    return cells


def _fullest(cells: np.ndarray, small: int) -> np.ndarray:
    divisible = np.flatnonzero((cells[:, COUNT] > small) & (cells[:, WIDTH] > 1))
    return divisible[np.argsort(-cells[divisible, COUNT], kind="stable")[:MOST_BINS]]


def _edge_values(keys: np.ndarray) -> np.ndarray:
    """The round number at which each cell starts. Below 0 that is one key before its lowest."""
    return values_of((keys - (keys < SIGN)).clip(LOWEST_KEY, HIGHEST_KEY))


def _grid_cuts(cells: np.ndarray, min_cell: int, scale: np.ndarray) -> np.ndarray:
    """The edge between two bins, or a round number near the middle of the space between them."""
    ends = _bin_ends(cells[:, COUNT], least_weight(min_cell), PERSON)
    edges = np.array([cells[ends, LOW] + cells[ends, WIDTH], cells[ends + 1, LOW]])
    below, above = _edge_values(edges).astype(np.float64)
    step = np.ldexp(0.25, np.frexp(above - below)[1])
    middle = np.rint((below + above) / 2 / step) * step
    return as_inputs(np.where(above > below, middle, above), scale)


def _cuts(cells: np.ndarray) -> np.ndarray:
    """Halfway between bins, so that rounding a training value never changes its side."""
    ends = _bin_ends(cells[:, COUNT], FEWEST_ROWS, 1)
    below = values_of(cells[ends, LOW] + cells[ends, WIDTH] - 1)
    above = values_of(cells[ends + 1, LOW])
    halfway = below / 2 + above / 2
    return np.where(halfway > below, halfway, above)


def _bin_ends(counts: np.ndarray, least: int, step: int) -> np.ndarray:
    """The last cell of each bin but the last. `least` rises by `step` until the bins are few enough."""
    totals = counts.cumsum().tolist()

    def ends_at(size: int) -> list[int]:
        ends: list[int] = []
        end = bisect_left(totals, size)
        while end < len(totals) and len(ends) <= MOST_BINS:
            ends.append(end)
            end = bisect_left(totals, totals[end] + size)
        return ends

    sizes = range(least, least + max(totals, default=0) + step, step)
    size = sizes[bisect_left(sizes, True, key=lambda size: len(ends_at(size)) <= MOST_BINS)]
    return np.array(ends_at(size)[:-1], np.int64)  # the remainder joins the last bin
