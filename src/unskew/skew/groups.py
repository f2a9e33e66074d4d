"""Groups of similar sites, from any measure's matrix."""

import numpy as np
import scipy  # its parts load on first use

MOST_GROUPS = 20
CLEAR = 0.5  # a mean silhouette


def as_distances(matrix: np.ndarray, is_distance: bool) -> np.ndarray:
    """Symmetric, with zeros on the diagonal."""
    if is_distance:
        return (matrix + matrix.T) / 2
    own = matrix.diagonal()
    apart = np.maximum((own[:, None] + own - matrix - matrix.T) / 2, 0)
    return np.sqrt(apart)


def clustered_order(distances: np.ndarray) -> np.ndarray:
    """An order of the sites in which similar ones are neighbours."""
    return (
        scipy.cluster.hierarchy.leaves_list(_tree(distances))
        if len(distances) > 1
        else np.zeros(1, np.int64)
    )


def groups_of(distances: np.ndarray) -> list[list[int]]:
    """The cut of an average-linkage tree with the best silhouette, or nothing if none is clear."""
    from sklearn.metrics import silhouette_score  # slow to import

    if len(distances) < 3:
        return []
    tree, counts = _tree(distances), range(2, min(len(distances) - 1, MOST_GROUPS) + 1)
    cuts = [scipy.cluster.hierarchy.fcluster(tree, count, "maxclust") for count in counts]
    cuts, squares = [cut for cut in cuts if cut.max() > 1], distances**2
    widths = [silhouette_score(squares, cut, metric="precomputed") for cut in cuts]
    if max(widths, default=0) < CLEAR:
        return []
    best = cuts[int(np.argmax(widths))]
    return sorted(np.flatnonzero(best == number).tolist() for number in np.unique(best))


def branches(distances: np.ndarray) -> list[np.ndarray]:
    """A mask of the sites under each fork of the tree, the closest first."""
    masks = list(np.eye(len(distances), dtype=bool))
    for left, right, *_ in _tree(distances) if len(distances) > 1 else []:
        masks.append(masks[int(left)] | masks[int(right)])
    return masks[len(distances) :]


def _tree(distances: np.ndarray) -> np.ndarray:
    return scipy.cluster.hierarchy.linkage(
        scipy.spatial.distance.squareform(distances, checks=False), "average"
    )
