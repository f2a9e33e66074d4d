"""Boosted trees in terms of values instead of bins, as other programs want them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unskew.learners.boost.model import Forest


@dataclass(frozen=True)
class Node:
    """A leaf with its `value`, or a split whose children are nodes `left` and `left` + 1.

    A prepared number goes left if it is below `cut`. A category goes right if its code is among
    the `right_codes`, which are None for a number.
    """

    value: float = 0.0
    left: int | None = None
    column: int = 0
    gaps_left: bool = False
    cut: float = np.inf
    right_codes: list[int] | None = None


def trees_of(forest: Forest) -> Iterator[tuple[int, list[Node]]]:
    """Each tree's margin, and its nodes from the root. There is always a round of them."""
    trees, margins = forest.trees, len(forest.start)
    if not len(trees.roots):
        yield from ((margin, [Node()]) for margin in range(margins))
    for place, root in enumerate(trees.roots.tolist()):
        waiting, nodes = [root], []
        for node in waiting:
            if (child := int(trees.child[node])) == node:
                nodes.append(Node(float(trees.value[node])))
            else:
                nodes.append(_split(forest, node, len(waiting)))
                waiting += child, child + 1
        yield place % margins, nodes


def _split(forest: Forest, node: int, left: int) -> Node:
    binning, column = forest.binning, int(forest.trees.column[node])
    *goes_right, gaps_right = forest.trees.bits[node, : binning.widths[column]].tolist()
    if binning.columns.levels[column]:
        codes = np.flatnonzero(np.take(goes_right, binning.bins_of_levels(column)))
        return Node(0, left, column, not gaps_right, right_codes=codes.tolist())
    cut = binning.cuts_of(column)[goes_right.index(1) - 1] if any(goes_right) else np.inf
    return Node(0, left, column, not gaps_right, float(cut))
