"""Boosted trees as ONNX's TreeEnsembleRegressor."""

from typing import NamedTuple

import numpy as np

from unskew.data.schema.schema import Schema
from unskew.exporting.graph import Graph
from unskew.exporting.splits import Node, trees_of
from unskew.learners.boost.model import Forest


class _Test(NamedTuple):
    """The fields have the names of the operator's attributes."""

    nodeids: int
    modes: str
    featureids: int = 0
    values: float = 0.0
    truenodeids: int = 0
    falsenodeids: int = 0
    missing_value_tracks_true: int = 0


def add_forest(graph: Graph, forest: Forest, schema: Schema, columns: str) -> str:
    """The margins, from prepared numbers with NaN for a gap, and categories' codes."""
    tests, leaves = [], []
    for tree, (margin, nodes) in enumerate(trees_of(forest, schema)):
        tests += [(tree, *test) for test in _tests(nodes)]
        leaves += [(tree, n, margin, own.value) for n, own in enumerate(nodes) if own.left is None]
    names = [f"nodes_{name}" for name in ("treeids", *_Test._fields)]
    names += [f"target_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    lists = [*zip(*tests, strict=True), *zip(*leaves, strict=True)]
    # Rounded as for binning, then widened so that the leaves are summed in double precision.
    values = graph.cast(graph.cast(columns, np.float32), np.float64)
    summed = graph.node(
        "TreeEnsembleRegressor",
        values,
        domain="ai.onnx.ml",
        n_targets=len(forest.start),
        **dict(zip(names, lists, strict=True)),
    )
    return graph.node("Add", graph.cast(summed, np.float64), forest.start)


def _tests(nodes: list[Node]) -> list[_Test]:
    """A split by category becomes a chain of tests, one for each code that goes right."""
    tests, spare = [], len(nodes)
    for place, node in enumerate(nodes):
        if node.left is None:
            tests.append(_Test(place, "LEAF"))
            continue
        left, right = node.left, node.left + 1
        if node.right_codes is None:
            split = node.column, node.cut, left, right, int(node.missing_left)
            tests.append(_Test(place, "BRANCH_LT", *split))
            continue
        codes = node.right_codes
        chain = [place, *range(spare, spare + len(codes) - 1), left]
        spare += len(codes) - 1
        for own, code, after in zip(chain, codes, chain[1:], strict=False):
            tests.append(_Test(own, "BRANCH_EQ", node.column, float(code), right, after))
    return tests
