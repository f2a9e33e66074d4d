"""Finding terms that follow from others, and people whom some combination of terms sets apart.

No single term need be rare for that: `I(age >= 97) + I(age >= 98)` isolates those aged 97. Such a
person's leverage is 1, so that the model fits them exactly and a coefficient gives their outcome.
"""

import numpy as np

from unskew.core.groups import grouped

MOST_LEVERAGE = 0.9
CHUNK_ROWS = 2**13


def cross_products(x: np.ndarray, within_site: bool) -> np.ndarray:
    """Return XᵀX. With an intercept for each site, X is taken about this site's own means."""
    mean, total = _mean(x, within_site), np.zeros((x.shape[1], x.shape[1]))
    for start in range(0, len(x), CHUNK_ROWS):
        chunk = x[start : start + CHUNK_ROWS] - mean
        total += chunk.T @ chunk
    return total


def whitening_of(gram: np.ndarray) -> np.ndarray:
    """Return W for which WWᵀ inverts `gram`, as far as its columns are independent."""
    scales = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    values, vectors = np.linalg.eigh(gram / np.outer(scales, scales))
    kept = values > 1e-11 * values.max(initial=0)
    return vectors[:, kept] / np.sqrt(values[kept]) / scales[:, None]


def dominated_columns(
    x: np.ndarray, people: np.ndarray | None, whitening: np.ndarray, within_site: bool
) -> np.ndarray:
    """Mark the columns whose coefficient one of these people decides nearly alone."""
    mean, marked = _mean(x, within_site), np.zeros(x.shape[1], bool)
    chunks = (x[start : start + CHUNK_ROWS] - mean for start in range(0, len(x), CHUNK_ROWS))
    leverage = np.concatenate([np.empty(0), *(np.square(c @ whitening).sum(1) for c in chunks)])
    person = np.arange(len(x)) if people is None else np.unique(people, return_inverse=True)[1]
    # The site's own intercept takes the rest of a person's leverage.
    room = 1 - np.bincount(person) / max(len(x), 1) * within_site
    limits = MOST_LEVERAGE * np.maximum(room, 0.5)
    suspects = np.flatnonzero((np.bincount(person, leverage) >= limits)[person])
    for number, rows in grouped(suspects.tolist(), lambda row: person[row]).items():
        _, sizes, directions = np.linalg.svd((x[rows] - mean) @ whitening, full_matrices=False)
        if sizes[0] ** 2 >= limits[number]:
            shares = np.abs(whitening @ directions[0]) / np.linalg.norm(whitening, axis=1).clip(
                1e-300
            )
            marked[shares.argmax()] = True
    return marked


def _mean(x: np.ndarray, within_site: bool) -> np.ndarray:
    return x.mean(0) if within_site and len(x) else np.zeros(x.shape[1])
