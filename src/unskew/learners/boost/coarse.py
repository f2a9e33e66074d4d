"""How a site whose histograms can be read keeps small cells out of them.

It moves rows into neighbouring bins until no bin of a node holds only a few people, and the rows go
down the tree by those bins. So each side of a split has enough of its people or none. Two siblings
merge the same bins, since their parent less one of them gives the other.
"""

import numpy as np

from unskew.learners.boost.model import Trees


class CoarseBins:
    """The training rows' nodes and bins in each tree of the round under way."""

    def __init__(self, bins: np.ndarray, weights: np.ndarray, least: int) -> None:
        self._weights, self._least = weights, least
        one_node = np.zeros(len(bins), np.int64)
        self._at_root = _merged(bins, one_node, one_node, weights, least)
        self.restart()

    def restart(self) -> None:
        self._depth = -1

    def descend(self, trees: Trees) -> tuple[np.ndarray, np.ndarray]:
        """The node of each tree and row at the deepest level, and the rows' bins, tree by tree."""
        size = len(self._at_root)
        if self._depth < 0:
            self._nodes, self._depth = trees.roots.repeat(size), 0
            self._bins = np.tile(self._at_root, (len(trees.roots), 1))
        for _ in range(self._depth, trees.depth):
            rows = np.flatnonzero(trees.child[self._nodes] != self._nodes)
            parents = self._nodes[rows]
            sides = trees.bits[parents, self._bins[rows, trees.column[parents]]].astype(np.int64)
            pairs = np.unique(parents, return_inverse=True)[1]
            weights = self._weights[rows % size]
            self._bins[rows] = _merged(self._bins[rows], pairs, sides, weights, self._least)
            self._nodes[rows] = trees.child[parents] + sides
        self._depth = max(self._depth, trees.depth)
        return self._nodes.reshape(-1, size), self._bins


def _merged(
    bins: np.ndarray, pairs: np.ndarray, sides: np.ndarray, weights: np.ndarray, least: int
) -> np.ndarray:
    """`bins`, with each run of merged bins replaced by its median, for each pair and column."""
    if not len(bins):
        return bins
    columns, width = bins.shape[1], int(bins.max()) + 1
    lines = (int(pairs.max()) + 1) * columns
    line = pairs[:, None] * columns + np.arange(columns)
    cells = (bins.astype(np.int64) * 2 + sides[:, None]) * lines + line
    held = np.bincount(cells.ravel(), weights.repeat(columns), width * 2 * lines)
    through = held.reshape(width, 2, lines).cumsum(0)

    def is_enough(weight: np.ndarray) -> np.ndarray:
        return ((weight == 0) | (weight >= least)).all(-2)

    # A run ends where both siblings have enough in it, and enough left for another.
    may_end = is_enough(through[-1] - through)
    ends, before = np.empty((width, lines), bool), np.zeros_like(through[0])
    for place in range(width):
        ends[place] = may_end[place] & is_enough(through[place] - before)
        before = np.where(ends[place], through[place], before)
    total = through.sum(1)
    last = np.minimum.accumulate(np.where(ends, total, total[-1])[::-1])[::-1]
    first = np.maximum.accumulate(np.where(ends, total, 0))
    middle = (np.pad(first[:-1], ((1, 0), (0, 0))) + last) / 2
    lift = np.arange(lines) * (total.max() + 1)  # so that one search serves all the lines
    medians = (total + lift).T.ravel().searchsorted(middle + lift) % width
    return medians[bins, line].astype(bins.dtype)
