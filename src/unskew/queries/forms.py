"""Checking that what a site released has the form that was asked for."""

from collections.abc import Mapping

import numpy as np

from unskew.core.tree import Tree, leaves_of
from unskew.privacy.releases import Release


def check_form(released: Tree, example: Tree) -> None:
    """Raise ValueError unless the arrays have the `example`'s shapes and kinds of number."""
    parts, expected = ([np.asarray(leaf) for leaf in leaves_of(t)] for t in (released, example))
    if [(a.shape, a.dtype.kind) for a in parts] != [(a.shape, a.dtype.kind) for a in expected]:
        raise ValueError("figures of the wrong shape")
    if any(part.dtype.kind == "i" and (part < 0).any() for part in parts):
        raise ValueError("a negative count")


def check_shapes(released: Tree, example: Tree, what: str) -> None:
    """Raise ValueError, calling them `what`, unless the arrays have the `example`'s shapes."""
    parts, expected = (leaves_of(tree, np.ndarray) for tree in (released, example))
    if list(map(np.shape, parts)) != list(map(np.shape, expected)):
        raise ValueError(f"{what} of the wrong shape")


def check_sums(released: Mapping[str, Tree], release: Release, zeros: Tree) -> None:
    """Raise ValueError unless a site's `release` is finite, and shaped as `zeros`."""
    if release.name not in released:
        return
    check_shapes(released[release.name], zeros, "sums")
    if not all(np.isfinite(part).all() for part in leaves_of(released[release.name], np.ndarray)):
        raise ValueError("sums that are not finite")
