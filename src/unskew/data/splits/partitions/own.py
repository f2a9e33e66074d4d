"""A partition that a user's function makes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from unskew.core.errors import InputError, listed
from unskew.core.streams import globals_restored, seed_globals
from unskew.data.splits.partitions.counts import Rng

Partitioner = Callable[[np.ndarray, int, Rng], Any]
CPU = torch.device("cpu")


def owners_by(
    function: Partitioner, y: np.ndarray, clients: int, minimum: int, rng: Rng
) -> np.ndarray:
    """Each row's client. The function returns that, or else a list of each client's rows."""
    with globals_restored(CPU):
        seed_globals(int(rng.integers(2**63)), CPU)
        given = function(y.copy(), clients, rng)
    by_client = isinstance(given, list | tuple) and any(map(np.ndim, given[:1]))
    owner = _from_rows(given, len(y)) if by_client else np.asarray(given)
    if owner.shape != (len(y),) or owner.dtype.kind not in "iub":
        raise InputError(
            f"The partition must return a whole client number for each of the {len(y):,} rows, or "
            "a list of each client's row numbers. Correct it."
        )
    if owner.min() < 0 or owner.max() >= clients:
        raise InputError(
            f"The partition names clients {owner.min()} to {owner.max()}, and they are 0 to "
            f"{clients - 1}. Correct it, or set --clients."
        )
    owner = owner.astype(np.int64)
    if (small := np.flatnonzero(np.bincount(owner, minlength=clients) < minimum)).size:
        raise InputError(
            f"The partition gives fewer than {minimum} rows to these of the {clients} clients: "
            f"{listed(map(str, small))}. Correct it, or lower --clients or --min-size."
        )
    return owner


def _from_rows(parts: Any, rows: int) -> np.ndarray:
    every = np.concatenate([np.ravel(part) for part in parts])
    if not np.array_equal(np.sort(every), np.arange(rows)):
        raise InputError(
            f"The partition must give each of the {rows:,} rows to exactly one client. Correct it."
        )
    return np.repeat(np.arange(len(parts)), list(map(np.size, parts)))[np.argsort(every)]
