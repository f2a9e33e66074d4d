"""Fitted trees, and their learner."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from torch import Tensor

from unskew.core.tree import record
from unskew.learners.base import ArrayLearner
from unskew.learners.boost.columns import MOST_BINS, Binning, Columns
from unskew.learners.objectives import as_outputs
from unskew.learners.samples import flattened

BINS = MOST_BINS + 1  # the fewest bits of a node, which has more for a column of many categories
PATHS_AT_ONCE = 2**16  # rows times trees, so that they stay in the cache


@record(tag="unskew:Trees")
class Trees:
    """The nodes of some trees. A node has a bit for each bin of its `column`, set in `right`.

    A row goes on to node `child` plus its bin's bit. A leaf is its own child, and has no bit set.
    `cover` is the weight of the training rows that reach each node: see `cover.py`. It is None in
    trees that are still growing, and in those that an earlier release stored.
    """

    roots: np.ndarray
    column: np.ndarray
    child: np.ndarray
    right: np.ndarray
    value: np.ndarray
    cover: np.ndarray | None = None

    @staticmethod
    def leaves(count: int) -> "Trees":
        nodes, right = np.arange(count), np.zeros((count, BINS // 8), np.uint8)
        return Trees(nodes, 0 * nodes, nodes, right, np.zeros(count, np.float32))

    @staticmethod
    def joined(parts: Sequence["Trees"]) -> "Trees":
        covers = [part.cover for part in parts if part.cover is not None]
        cover = None
        if len(covers) == len(parts):
            cover = np.concatenate([np.zeros(0, np.float32), *covers])
        parts = [Trees.leaves(0), *parts]
        width = max(part.right.shape[1] for part in parts)
        placed = list(zip(parts, np.cumsum([0, *(len(p.child) for p in parts)]), strict=False))
        return Trees(
            np.concatenate([part.roots + first for part, first in placed]),
            np.concatenate([part.column for part in parts]),
            np.concatenate([part.child + first for part, first in placed]),
            np.concatenate([part.widened(width).right for part in parts]),
            np.concatenate([part.value for part in parts]),
            cover,
        )

    def widened(self, width: int) -> "Trees":
        """The same trees, with at least `width` bytes of `right` for each node."""
        lacking = width - self.right.shape[1]
        if lacking <= 0:
            return self
        return replace(self, right=np.pad(self.right, ((0, 0), (0, lacking))))

    @cached_property
    def bits(self) -> np.ndarray:
        """`right`, with a byte for each node and bin."""
        return np.unpackbits(self.right, axis=1)

    @cached_property
    def depth(self) -> int:
        nodes, depth = self.roots, 0
        while len(splits := nodes[self.child[nodes] > nodes]):
            nodes, depth = np.concatenate([self.child[splits], self.child[splits] + 1]), depth + 1
        return depth

    def descend(self, bins: np.ndarray, nodes: np.ndarray | None, levels: int) -> np.ndarray:
        """The node of each tree and row, `levels` below `nodes`, or below the roots."""
        if nodes is None:
            nodes = self.roots[:, None].repeat(len(bins), axis=1)
        row_starts = np.arange(0, bins.size, bins.shape[1])
        for _ in range(levels):
            own = bins.take(row_starts + self.column.take(nodes))
            nodes = self.child.take(nodes) + self.bits.take(nodes * self.bits.shape[1] + own)
        return nodes


@record(tag="unskew:Forest")
class Forest:
    """The margins are `start` plus the leaves of the trees, which serve the margins in turn."""

    binning: Binning
    start: np.ndarray
    trees: Trees

    def margins(self, x: np.ndarray) -> np.ndarray:
        bins, trees = self.binning.bins(x), self.trees
        margins = np.tile(self.start, (len(x), 1))
        step = max(PATHS_AT_ONCE // max(len(trees.roots), 1), 1)
        for first in range(0, len(x), step):
            own = bins[first : first + step]
            leaves = trees.value.take(trees.descend(own, None, trees.depth))
            by_round = leaves.reshape(-1, len(self.start), len(own))
            margins[first : first + step] += by_round.sum(0, np.float64).T
        return margins

    def without_unused_cuts(self) -> "Forest":
        """The same model. A cut that no tree uses would only tell how the values are spread."""
        binning, trees = self.binning, self.trees
        widths, cuts, bits = binning.widths.copy(), 0 * binning.cuts, trees.bits.copy()
        is_split = trees.child > np.arange(len(trees.child))
        for column in np.flatnonzero(binning.columns.levels == 0):
            nodes, gaps = np.flatnonzero(is_split & (trees.column == column)), widths[column] - 1
            used = np.flatnonzero(np.diff(bits[nodes, :gaps]).any(0))
            old_bins = np.full(bits.shape[1], gaps)
            old_bins[: len(used) + 1] = 0, *(used + 1)
            bits[nodes] = bits[nodes][:, old_bins]
            cuts[column, : len(used)], widths[column] = binning.cuts[column, used], len(used) + 2
        longest = max(widths[binning.columns.levels == 0].max(initial=0) - 2, 1)
        binning = replace(binning, widths=widths, cuts=cuts[:, :longest] + np.float32(0))
        return Forest(binning, self.start, replace(trees, right=np.packbits(bits, axis=1)))


class BoostLearner(ArrayLearner[Forest]):
    name, kind = "boost", Forest

    def __init__(self, shape: tuple[int, ...], n_outputs: int) -> None:
        self.n_outputs, zero = n_outputs, np.zeros(1, np.int64)
        binning = Binning(Columns(zero, zero, zero > 0), zero + 2, np.zeros((1, 1)), zero)
        self.initial = Forest(binning, np.zeros(margin_count(n_outputs)), Trees.leaves(0))

    def predict(self, model: Forest, x: Tensor) -> Tensor:
        return as_outputs(model.margins(flattened(x.cpu().numpy())), self.n_outputs)


def margin_count(n_outputs: int) -> int:
    """The trees of one round."""
    return n_outputs if n_outputs > 2 else 1
