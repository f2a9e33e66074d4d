"""Finding the terms that follow from earlier ones, and so have no estimate of their own."""

from collections.abc import Iterator

import numpy as np

LEAST_PIVOT = 1e-9  # as a share of the term's own curvature
SHARE = 1e-6  # of a term's length, below which an earlier term has no part in it


def dependent_terms(gram: np.ndarray, floors: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    """Each term whose Cholesky pivot is not above its floor, with the kept terms that give it."""
    from scipy.linalg import solve_triangular  # slow to import

    factor = np.zeros_like(gram)
    kept: list[int] = []
    for term in range(len(gram)):
        rest = gram[term:, term] - factor[term:, :term] @ factor[term, :term]
        if rest[0] > floors[term]:
            factor[term:, term] = rest / np.sqrt(rest[0])
            kept.append(term)
        elif gram[term, term] <= floors[term]:
            yield term, []
        else:
            parts = solve_triangular(factor[np.ix_(kept, kept)].T, factor[term, kept])
            lengths = np.abs(parts) * np.sqrt(gram.diagonal()[kept] / gram[term, term])
            yield term, [kept[place] for place in np.flatnonzero(lengths > SHARE)]
