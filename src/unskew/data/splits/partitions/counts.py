"""Arithmetic on tables of counts: cutting, topping up, and handing out the rows."""

import numpy as np

Rng = np.random.Generator

# Cutting in a fixed order rounds in the same clients' favour every time. That is harmless
# while each gets many rows, and makes skew of its own when they get few.
FEW_ROWS_EACH = 20


def cut(total: int, shares: np.ndarray, rng: Rng) -> np.ndarray:
    """Whole numbers that sum to `total`, each within one of its share. A zero share gets none."""
    holders = np.flatnonzero(shares > 0)
    offset = 0.0
    if total < FEW_ROWS_EACH * len(shares):
        holders, offset = rng.permutation(holders), rng.random()
    ends = np.floor(np.cumsum(shares[holders] / shares.sum()) * total + offset).astype(np.int64)
    ends[-1] = total
    counts = np.zeros(len(shares), np.int64)
    counts[holders] = np.diff(np.minimum(ends, total), prepend=0)
    return counts


def evenly(total: int, holders: np.ndarray) -> np.ndarray:
    """`total` split among the clients marked in `holders`, larger parts first."""
    each, extra = divmod(total, int(holders.sum()))
    return holders * (each + (np.cumsum(holders) <= extra))


def top_up(counts: np.ndarray, minimum: int, own_cells_only: bool) -> int:
    """Move rows to clients below `minimum`, in place, and return how many moved.

    A client first gets more of what it already holds, so that the repair keeps the skew.
    """
    sizes = counts.sum(0)
    moved = 0
    for client in np.flatnonzero(sizes < minimum).tolist():
        while sizes[client] < minimum:
            gift = _best_gift(counts, sizes - minimum, client, own_cells_only)
            if gift is None:
                break
            cell, donor = gift
            rows = min(counts[cell, donor], sizes[donor] - minimum, minimum - sizes[client])
            counts[cell, [donor, client]] += (-rows, rows)
            sizes[[donor, client]] += (-rows, rows)
            moved += int(rows)
    return moved


def _best_gift(
    counts: np.ndarray, spare: np.ndarray, client: int, own_cells_only: bool
) -> tuple[int, int] | None:
    mine = counts[:, client]
    for cell in np.argsort(-mine, kind="stable")[: np.count_nonzero(mine)]:
        offers = np.minimum(counts[cell], spare)
        if offers.max() > 0:
            return int(cell), int(offers.argmax())
    if own_cells_only or spare.max() <= 0:
        return None
    donor = int(spare.argmax())
    return int(counts[:, donor].argmax()), donor


def hand_out(counts: np.ndarray, cell: np.ndarray, rng: Rng) -> np.ndarray:
    """Each row's client, given each row's cell."""
    shuffled = rng.permutation(len(cell))
    by_cell = shuffled[np.argsort(cell[shuffled], kind="stable")]
    owner = np.empty(len(cell), np.int64)
    cells, clients = np.nonzero(counts)
    owner[by_cell] = np.repeat(clients, counts[cells, clients])
    return owner


def tabulate(cell: np.ndarray, owner: np.ndarray, cells: int, clients: int) -> np.ndarray:
    """The table of counts that `hand_out` would have followed."""
    return np.bincount(cell * clients + owner, minlength=cells * clients).reshape(cells, clients)
