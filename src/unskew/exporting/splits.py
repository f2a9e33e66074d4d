"""Boosted trees in terms of the data's columns and values, as other programs want them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from unskew.data.schema.schema import Feature, Schema
from unskew.learners.boost.model import Forest


@dataclass(frozen=True)
class Node:
    """A leaf with its `value`, or a split whose children are nodes `left` and `left` + 1.

    `column` counts a table's columns, or the entries of a flattened row. A prepared number goes
    left if it is below `cut`. A category goes right if its code is among the `right_codes`, which
    are None for a number. A missing category always goes left, so `right_codes` is never empty.
    `cover` is the weight of the training rows that reach the node, or 0 if that is not known.
    """

    value: float = 0.0
    cover: float = 0.0
    left: int | None = None
    column: int = 0
    missing_left: bool = True
    cut: float = np.inf
    right_codes: list[int] | None = None


def trees_of(forest: Forest, schema: Schema) -> Iterator[tuple[int, list[Node]]]:
    """Yield each tree's margin and its nodes from the root. There is always one round of trees."""
    trees, margins = forest.trees, len(forest.start)
    if not len(trees.roots):
        yield from ((margin, [Node(cover=1.0)]) for margin in range(margins))
    sources = sources_of(forest, schema)
    covers = np.zeros(len(trees.child)) if trees.cover is None else trees.cover
    for place, root in enumerate(trees.roots.tolist()):
        waiting, nodes = [root], []
        for node in waiting:
            if (child := int(trees.child[node])) == node:
                nodes.append(Node(float(trees.value[node]), float(covers[node])))
                continue
            column, offset = sources[trees.column[node]]
            feature = schema.features[column] if schema.features else None
            split, is_mirrored = _split(forest, node, feature, offset)
            nodes.append(
                replace(split, cover=float(covers[node]), left=len(waiting), column=column)
            )
            waiting += (child + 1, child) if is_mirrored else (child, child + 1)
        yield place % margins, nodes


def sources_of(forest: Forest, schema: Schema) -> list[tuple[int, int]]:
    """For each column of a forest, find the data's column and which of that one's inputs it reads.

    `boost` takes a table's columns whole. A site's own trees take single inputs of the model: a
    number with 0 where it is missing, or the indicator of one category or of a missing value.
    """
    inputs = forest.binning.columns.first
    if not schema.features:
        return [(index, 0) for index in inputs.tolist()]
    starts = np.cumsum([0, *(feature.width for feature in schema.features)])
    columns = starts.searchsorted(inputs, "right") - 1
    return list(zip(columns.tolist(), (inputs - starts[columns]).tolist(), strict=True))


def _split(forest: Forest, node: int, feature: Feature | None, offset: int) -> tuple[Node, bool]:
    """Describe a node's test, and say whether its two children must change places for that."""
    binning, column = forest.binning, int(forest.trees.column[node])
    bits = forest.trees.bits[node, : binning.widths[column]].astype(bool)
    if binning.columns.levels[column]:
        parted = bits[binning.bins_of_levels(column)] != bits[-1]
        return Node(right_codes=np.flatnonzero(parted).tolist()), bool(bits[-1])
    cuts = binning.cuts_of(column)
    zero_goes_right = bool(bits[cuts.searchsorted(0, "right")])
    if feature is not None and feature.marks_missing and offset == feature.width - 1:
        if feature.kind == "category":
            every_code = list(range(len(feature.categories) + 1))
            return Node(right_codes=every_code), not zero_goes_right
        return Node(missing_left=False), zero_goes_right
    if feature is not None and feature.kind == "category":
        return Node(right_codes=[offset]), zero_goes_right
    missing_goes_right = bits[-1] if binning.columns.has_gaps[column] else zero_goes_right
    cut = cuts[bits.argmax() - 1] if bits[:-1].any() else np.inf
    return Node(missing_left=not missing_goes_right, cut=float(cut)), False
