"""Agreeing on bins from summed counts alone, so that they do not depend on who holds which row.

Each number has a 32-bit key, in the same order. A column starts as one cell of all keys, and its
fullest cells are cut up again and again. Neighbouring cells are then joined into bins.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from unskew.core.tree import record
from unskew.learners.boost.columns import MOST_BINS, Binning, Columns
from unskew.learners.samples import Ask, RowCounts

PARTS, PASSES = 16, 8  # which reach single keys
FEWEST_ROWS = 5
SIGN = np.uint32(2**31)
LOW, WIDTH, COUNT = range(3)


@record(tag="unskew:CellRequest")
class CellRequest:
    """For the counts in each part of some cells, which come in the order of their `column`."""

    column: np.ndarray
    low: np.ndarray
    width: np.ndarray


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


def agree_on_bins(ask: Ask, columns: Columns, counts: RowCounts) -> Binning:
    widths = np.zeros(len(columns), np.int64)
    cuts = np.zeros((len(columns), MOST_BINS - 1), np.float32)
    level_bins = np.zeros(len(counts.nonzero), np.uint8)
    for column, cells in _cells(ask, np.flatnonzero(columns.levels == 0).tolist()).items():
        own = _cuts(cells)
        cuts[column, : len(own)], widths[column] = own, len(own) + 2
    for column in np.flatnonzero(columns.levels).tolist():
        inputs = columns.first[column] + np.arange(columns.levels[column])
        shared = MOST_BINS - 1
        frequent = np.sort(inputs[np.argsort(-counts.nonzero[inputs], kind="stable")[:shared]])
        level_bins[inputs] = shared
        level_bins[frequent] = np.arange(len(frequent))
        widths[column] = min(len(inputs), MOST_BINS) + 1
    return Binning(columns, widths, cuts[:, : max(widths.max() - 2, 1)].copy(), level_bins)


def _cells(ask: Ask, columns: list[int]) -> dict[int, np.ndarray]:
    """Each column's cells that have rows, in order: their lowest key, their width and their count."""
    cells = {column: np.array([[0, PARTS**PASSES, FEWEST_ROWS + 1]]) for column in columns}
    for _ in range(PASSES):
        chosen = {column: _fullest(own) for column, own in cells.items()}
        sizes = list(map(len, chosen.values()))
        if not sum(sizes):
            break
        low, width, _ = np.concatenate([cells[column][own] for column, own in chosen.items()]).T
        counts = ask(CellRequest(np.repeat(columns, sizes), low, width))
        step = width[:, None] // PARTS
        parts = np.stack(
            np.broadcast_arrays(low[:, None] + step * np.arange(PARTS), step, counts), 2
        )
        for column, new in zip(columns, np.split(parts, np.cumsum(sizes)[:-1]), strict=True):
            kept = np.delete(cells[column], chosen[column], axis=0)
            joined = np.concatenate([kept, new[new[..., COUNT] > 0]])
            cells[column] = joined[joined[:, LOW].argsort()]
    return cells


def _fullest(cells: np.ndarray) -> np.ndarray:
    divisible = np.flatnonzero((cells[:, COUNT] > FEWEST_ROWS) & (cells[:, WIDTH] > 1))
    return divisible[np.argsort(-cells[divisible, COUNT], kind="stable")[:MOST_BINS]]


def _cuts(cells: np.ndarray) -> np.ndarray:
    """Halfway between bins, so that rounding a training value never changes its side."""
    totals = cells[:, COUNT].cumsum().tolist()
    sizes = range(FEWEST_ROWS, FEWEST_ROWS + max(totals, default=0) + 1)
    least = sizes[bisect_left(sizes, True, key=lambda n: len(_bin_ends(totals, n)) <= MOST_BINS)]
    ends = np.array(_bin_ends(totals, least)[:-1], np.int64)  # the remainder joins the last bin
    below, above = (
        values_of(cells[ends, LOW] + cells[ends, WIDTH] - 1),
        values_of(cells[ends + 1, LOW]),
    )
    halfway = below / 2 + above / 2
    return np.where(halfway > below, halfway, above)


def _bin_ends(totals: list[int], rows: int) -> list[int]:
    """The last cell of each bin, if one is closed once it has `rows`. It stops at one too many."""
    ends: list[int] = []
    end = bisect_left(totals, rows)
    while end < len(totals) and len(ends) <= MOST_BINS:
        ends.append(end)
        end = bisect_left(totals, totals[end] + rows)
    return ends
