"""A first guess at what each site's labels mean, from its class means alone.

Two camps with different meanings blur every pooled mean, so this is k-means in which each site
gives each of its labels to a different centre, started from several sites.
"""

import numpy as np
import scipy  # its parts load on first use

STARTS = 5
SWEEPS = 8
NEARLY_ALL = 0.9
LOYALTY = 0.5  # the cost of moving a label, in the variance of one row


def matched_labels(rows: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """By site and label. `sums` are of features whose variance within a class is about one."""
    pooled = sums.sum(0) / np.maximum(rows.sum(0), 1)[:, None]
    broadest = np.argsort(-np.sqrt(rows).sum(1), kind="stable")[:STARTS]
    starts = [pooled, *((sums[site] + pooled) / (rows[site, :, None] + 1) for site in broadest)]
    _, meanings = min((_settled(rows, sums, start) for start in starts), key=lambda end: end[0])
    readings = [_as_named_by(_camp(site, meanings, rows), meanings, rows) for site in broadest]
    return max(readings, key=lambda own: _agreeing(own, np.arange(rows.shape[1]), rows).sum())


def _agreeing(meanings: np.ndarray, reading: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The sites whose `rows` nearly all mean what they do under `reading`."""
    return (rows * (meanings == reading)).sum(1) >= NEARLY_ALL * rows.sum(1)


def _camp(site: int, meanings: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return _agreeing(meanings, meanings[site], np.minimum(rows, rows[site]))


def _as_named_by(camp: np.ndarray, meanings: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`meanings`, with each centre numbered by the label that the sites in `camp` give it."""
    votes = np.zeros((rows.shape[1],) * 2)
    np.add.at(votes, (meanings[camp], np.arange(len(votes))), np.sqrt(rows[camp]))
    return scipy.optimize.linear_sum_assignment(votes, maximize=True)[1][meanings]


def _settled(rows: np.ndarray, sums: np.ndarray, centres: np.ndarray) -> tuple[float, np.ndarray]:
    """The cost and the meanings at which the sweeps end."""
    moving = LOYALTY * sums.shape[2] * (1 - np.eye(len(centres))) * (rows[..., None] > 0)
    meanings = np.zeros_like(rows)
    for _ in range(SWEEPS):
        costs = rows[..., None] * (centres**2).sum(1) - 2 * sums @ centres.T + moving
        before, meanings = (
            meanings,
            np.array([scipy.optimize.linear_sum_assignment(own)[1] for own in costs]),
        )
        if np.array_equal(before, meanings):
            break
        totals = np.zeros_like(centres)
        np.add.at(totals, meanings, sums)
        centres = totals / np.maximum(np.bincount(meanings.ravel(), rows.ravel()), 1)[:, None]
    return float(np.take_along_axis(costs, meanings[..., None], 2).sum()), meanings
