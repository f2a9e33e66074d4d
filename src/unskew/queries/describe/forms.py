"""Checking that what a site released has the form that was asked for."""

import numpy as np

from unskew.core.tree import Tree, leaves_of


def check_form(released: Tree, example: Tree) -> None:
    """Raise ValueError unless the arrays have the `example`'s shapes and kinds of number."""
    parts, expected = ([np.asarray(leaf) for leaf in leaves_of(t)] for t in (released, example))
    if [(a.shape, a.dtype.kind) for a in parts] != [(a.shape, a.dtype.kind) for a in expected]:
        raise ValueError("figures of the wrong shape")
    if any(part.dtype.kind == "i" and (part < 0).any() for part in parts):
        raise ValueError("a negative count")
