"""Which counts of a table are too small to report."""

import numpy as np


def withheld(counts: np.ndarray, least: int) -> np.ndarray:
    """A mask of the cells to withhold from a table whose total is known.

    Those from 1 to `least` − 1 go. So that the total does not give them back, the smallest other
    nonzero cells go too, until at least two are withheld and they add up to `least`.
    """
    flat = np.ravel(counts)
    hidden = (flat > 0) & (flat < least)
    for cell in np.argsort(flat, kind="stable") if hidden.any() else ():
        if hidden.sum() > 1 and flat[hidden].sum() >= least:
            break
        hidden[cell] = flat[cell] > 0
    return hidden.reshape(np.shape(counts))


def fewest_rows(groups: np.ndarray | None, least: int) -> int:
    """How many rows are sure to come from `least` different groups."""
    if groups is None or least < 2:
        return least
    sizes = np.sort(np.unique(groups, return_counts=True)[1])
    return int(sizes[1 - least :].sum()) + 1
