"""Agreeing on bins from summed counts alone, so that they do not depend on who holds which row.

Each number in the file's own units has a key, in the same order. A column starts as one cell of all
keys, and its fullest cells are cut up again and again, while they hold enough people for two bins.
Neighbouring cells are then joined into bins. So every edge is a round binary number that no value
moves.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unskew.core.tree import record
from unskew.learners.boost.columns import MOST_BINS, Binning, Columns
from unskew.learners.samples import Ask, RowCounts

FEWEST_ROWS = 5  # in a bin, without the small-cell rule
PARTS = 4  # into which a pass cuts a cell
USUAL_PASSES = 14  # which reach values that differ by two millionths
FRACTION_BITS = 28  # that a key has after the 32 bits of a single-precision number
RESOLVED = 2.0**-8  # the width of a cell, as a share of its distance from the column's centre
COARSE_SHARE = 0.2  # of a column's weight that may lie in wider cells
FARTHEST_EXPONENT = 100  # of a standard deviation whose column has its keys in the file's own units
PERSON = 2**20  # the weight of one person, which their rows share
SIGN = np.uint32(2**31)
LOWEST_KEY, HIGHEST_KEY = 2**23, 2**32 - 2**23 - 1  # of finite numbers
NUDGE = 2.0**-20
COLUMN, LOW, WIDTH, WEIGHT = range(4)


@record(tag="unskew:CellRequest")
class CellRequest:
    """For the weight in each part of some cells, which come in the order of their `column`."""

    column: np.ndarray
    low: np.ndarray
    width: np.ndarray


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


def keys_of(values: np.ndarray) -> np.ndarray:
    bits = (values + np.float32(0)).view(np.uint32)  # −0 + 0 is 0
    return np.where(bits & SIGN, ~bits, bits | SIGN)


def values_of(keys: np.ndarray) -> np.ndarray:
    keys = keys.astype(np.uint32)
    values = np.where(keys & SIGN, keys ^ SIGN, ~keys).view(np.float32)
    return np.nan_to_num(values)  # the outermost cells reach past the finite numbers


def weigh_cells(spreads: Sequence[Spread], scales: np.ndarray, request: CellRequest) -> np.ndarray:
    """A site's reply, from each column's `spread_of` and its mean and standard deviation."""
    keys = request.low[:, None] + request.width[:, None] // PARTS * np.arange(PARTS + 1)
    scale = scales[request.column].T[:, :, None]
    edges = as_inputs(_edge_values(keys, scale), scale)
    below = np.zeros(edges.shape, np.int64)
    columns, starts = np.unique(request.column, return_index=True)
    for column, start, end in zip(columns, starts, [*starts[1:], len(edges)], strict=True):
        below[start:end] = spreads[column].weight_below(edges[start:end])
    return np.diff(below)


def agree_on_bins(
    ask: Ask, columns: Columns, counts: RowCounts, min_cell: int, scales: np.ndarray
) -> Binning:
    """`scales` are by input. Under the small-cell rule, `counts` has 0 for a rare category."""
    is_number = columns.levels == 0
    varying = np.flatnonzero(is_number & (counts.nonzero[columns.first] > 0))
    found = find_cuts(ask, varying, scales[columns.first], min_cell)
    widths = np.where(is_number, 2, columns.levels + 1)
    cuts = np.zeros((len(columns), max([1, *map(len, found)])), np.float32)
    for column, chosen in zip(varying, found, strict=True):
        cuts[column, : len(chosen)], widths[column] = chosen, len(chosen) + 2
    level_bins = np.zeros(len(counts.nonzero), np.min_scalar_type(columns.levels.max()))
    for column in np.flatnonzero(columns.levels):
        inputs = columns.first[column] + np.arange(columns.levels[column])
        level_bins[inputs] = np.arange(len(inputs))
        if min_cell > 1:
            level_bins[inputs[counts.nonzero[inputs] == 0]] = counts.nonzero[inputs].argmax()
    return Binning(columns, widths, cuts, level_bins)


def find_cuts(
    weigh: Callable[[CellRequest], np.ndarray],
    columns: np.ndarray,
    scales: np.ndarray,
    min_cell: int,
) -> list[np.ndarray]:
    """The cuts of each of `columns`, as prepared inputs. `scales` are by column."""
    fewest = min_cell if min_cell > 1 else FEWEST_ROWS
    cells = _cells(weigh, columns, scales, (2 * fewest - 1) * PERSON)
    bounds = zip(*(cells[:, COLUMN].searchsorted(columns + end) for end in (0, 1)), strict=True)
    return [
        _cuts(cells[start:end], least_weight(fewest), scales[column])
        for column, (start, end) in zip(columns, bounds, strict=True)
    ]


def _cells(
    weigh: Callable[[CellRequest], np.ndarray],
    columns: np.ndarray,
    scales: np.ndarray,
    small: int,
) -> np.ndarray:
    """The cells that have rows, by column and then by key. A `small` one is not cut up."""
    cells = np.tile([0, 0, 2 ** (32 + FRACTION_BITS), small + 1], (len(columns), 1))
    cells[:, COLUMN], passes = columns, 0
    while True:
        divisible = (cells[:, WEIGHT] > small) & (cells[:, WIDTH] > 1)
        if passes >= USUAL_PASSES:
            divisible &= _are_coarse(cells, scales)
        if not len(chosen := _fullest(cells, np.flatnonzero(divisible))):
            return cells
        column, low, width, _ = cells[chosen].T
        weights, step = weigh(CellRequest(column, low, width)), width[:, None] // PARTS
        parts = column[:, None], low[:, None] + step * np.arange(PARTS), step, weights
        finer = np.stack(np.broadcast_arrays(*parts), 2)[weights > 0]
        cells = np.concatenate([np.delete(cells, chosen, axis=0), finer])
        cells, passes = cells[np.lexsort((cells[:, LOW], cells[:, COLUMN]))], passes + 1


def _fullest(cells: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Of the cells at `places`, the fullest `MOST_BINS` of each column."""
    places = places[np.lexsort((-cells[places, WEIGHT], cells[places, COLUMN]))]
    column = cells[places, COLUMN]
    return places[np.arange(len(places)) - column.searchsorted(column) < MOST_BINS]


def _are_coarse(cells: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Mark the cells that the usual passes leave too wide, as those of timestamps within an hour.

    Any column may have one, by chance, at its centre. So they must hold a fair share of its weight.
    """
    scale = scales[cells[:, COLUMN]].T
    keys = np.array([cells[:, LOW], cells[:, LOW] + cells[:, WIDTH]])
    low, high = edges = np.nan_to_num(as_inputs(_edge_values(keys, scale), scale)).astype(float)
    is_wide = high - low > np.maximum(RESOLVED * abs(edges).max(0), np.finfo(np.float32).tiny)
    is_wide &= cells[:, WIDTH] <= 2 ** (32 + FRACTION_BITS) // PARTS**USUAL_PASSES
    column, weight = cells[:, COLUMN], cells[:, WEIGHT]
    is_much = np.bincount(column, weight * is_wide) > COARSE_SHARE * np.bincount(column, weight)
    return is_wide & is_much[column]


def _edge_values(keys: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The round number, in the file's units, at which the cell with each lowest key starts."""
    single, fraction = np.divmod(keys, 2**FRACTION_BITS)
    # Below 0 a cell starts one key before its lowest.
    start, end = (
        values_of((key - (key < SIGN)).clip(LOWEST_KEY, HIGHEST_KEY)).astype(np.float64)
        for key in (single, single + 1)
    )
    exponent = np.frexp(scale[1])[1]
    unit = np.ldexp(1.0, np.where(abs(exponent) > FARTHEST_EXPONENT, exponent, 0))
    return (start + (end - start) * fraction / 2**FRACTION_BITS) * unit


def _cuts(cells: np.ndarray, least: int, scale: np.ndarray) -> np.ndarray:
    ends = _bin_ends(cells[:, WEIGHT], least, PERSON)
    keys = np.array([cells[ends, LOW] + cells[ends, WIDTH], cells[ends + 1, LOW]])
    return as_inputs(_round_between(*_edge_values(keys, scale)), scale)


def _round_between(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """The edge between two bins, or a round number near the middle of the space between them."""
    step = np.ldexp(0.25, np.frexp(above - below)[1])
    return np.where(above > below, np.rint((below + above) / 2 / step) * step, above)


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
