"""A node's cover: the weight of the training rows that reach it, which SHAP values need.

In `boost` that is their summed curvature, as in XGBoost, and in a site's own trees their count.
"""

import numpy as np

from unskew.learners.boost.model import Trees


def cover_of(trees: Trees, weight: np.ndarray, people: np.ndarray, min_cell: int) -> np.ndarray:
    """By node, from each leaf's `weight` and `people`. A split has the sum of its children's.

    The leaves of two trees may differ by one person. So under the small-cell rule a leaf's weight
    is scaled as if it had the nearest multiple of `min_cell` people.
    """
    cover = weight.astype(np.float64)
    if min_cell > 1:
        rounded = min_cell * np.maximum(np.rint(people / min_cell), 1)
        cover *= rounded / np.maximum(people, 1)
    splits = np.flatnonzero(trees.child > np.arange(len(cover)))
    for _ in range(trees.depth):
        cover[splits] = cover[trees.child[splits]] + cover[trees.child[splits] + 1]
    return cover.astype(np.float32)
