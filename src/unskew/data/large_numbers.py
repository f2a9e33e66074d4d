"""Finding rows with whole numbers that float32 would round, such as identifiers and timestamps."""

import numpy as np
import torch

EXACT_IN_FLOATS = 2**24
KEPT_ROWS = 4
BLOCK_VALUES = 2**22


def are_rounded(values: np.ndarray) -> np.ndarray:
    """Tell for each value whether it is a whole number that float32 cannot hold."""
    rounded = (values > EXACT_IN_FLOATS) | (values < -EXACT_IN_FLOATS)
    if rounded.any():
        large = values[rounded]
        with np.errstate(over="ignore", invalid="ignore"):
            rounded[rounded] = (large % 1 == 0) & (large.astype("f4").astype(large.dtype) != large)
    return rounded


def may_be_rounded(dtype: np.dtype | torch.dtype) -> bool:
    return dtype.itemsize > 4


def rounded_rows(x: np.ndarray) -> np.ndarray | None:
    """Return the first few rows that hold such a number, if any does."""
    size = max(BLOCK_VALUES // max(x[:1].size, 1), 1)
    for first in range(0, len(x), size) if may_be_rounded(x.dtype) else ():
        block = x[first : first + size]
        if (rows := np.flatnonzero(are_rounded(block).reshape(len(block), -1).any(1))).size:
            return block[rows[:KEPT_ROWS]]
    return None
