"""The small-cell rule for a site's own coefficients: which of them rest on enough people.

A coefficient rests on a set of rows if leaving them out would multiply its variance many times.
The sets tried are the cells of the model's terms that hold a few people, events or non-events, and
for each coefficient the few people who weigh most in it.
"""

from collections.abc import Iterator

import numpy as np

from unskew.learners.census import SiteRows
from unskew.learners.glm.own_fit import OwnFit
from unskew.privacy.cells import count_people, people_by_code
from unskew.queries.estimate.model import ModelRows

INFLATION = 10  # of a variance. One row does that from a leverage of 0.9
MOST_LEVELS = 10  # with more values, a column is split only into its commonest value and the rest
LEAST_REST = 1e-10  # of the information in a direction, so that losing all of it is a large number


def rests_on_enough(fit: OwnFit, rows: ModelRows, family: str, min_cell: int) -> np.ndarray:
    """Mark those of a site's estimates that may leave it."""
    is_supported = np.ones(len(fit.places), bool)
    if min_cell <= 1:
        return is_supported
    kinds = _kinds_of_people(rows.y, family)
    counts = [count_people(rows.people, kind) for kind in kinds]
    if min(counts) < min_cell or counts[0] < SiteRows.PEOPLE_PER_COEFFICIENT * fit.parameters:
        return ~is_supported
    variances = np.square(fit.influences).sum(1)
    for few in (*_small_cells(fit, rows, kinds, min_cell), *_weightiest(fit, rows, min_cell)):
        shares, directions = np.linalg.eigh(fit.basis[few].T @ fit.basis[few])
        without = np.square(fit.influences @ directions) @ (1 / np.maximum(1 - shares, LEAST_REST))
        # A cell of just enough people is not withheld for losing all but one of them.
        is_supported &= without <= max(INFLATION, 2 * min_cell) * variances
    return is_supported


def _kinds_of_people(y: np.ndarray, family: str) -> list[np.ndarray]:
    """Mark everyone, and then each kind of outcome that a few people must not be alone in having."""
    everyone = np.ones(len(y), bool)
    if family == "cox":
        return [everyone, y[:, 1] > 0]
    values, counts = np.unique(y, return_counts=True)
    if len(values) == 2:
        return [everyone, y == values[0], y == values[1]]
    kinds = [everyone] if family == "gaussian" else [everyone, y > 0]
    return [*kinds, y != values[counts.argmax()]] if 2 * counts.max() > len(y) else kinds


def _small_cells(
    fit: OwnFit, rows: ModelRows, kinds: list[np.ndarray], min_cell: int
) -> Iterator[np.ndarray]:
    """Mark each cell that has a few people of some kind, and leverage enough to matter."""
    codes, leverages = [*map(_codes, rows.design.x.T)], np.square(fit.basis).sum(1)
    parts = {term: set(rows.design.term_factors.get(term, ())) for term in rows.design.terms}
    for term, places in rows.design.terms.items():
        # An interaction's cells are those of its own columns and its main effects' together.
        related = [p for t in parts if parts[t] <= parts[term] for p in rows.design.terms[t]]
        for columns in {tuple(related), *((place,) for place in places)}:
            cells = np.zeros(len(leverages), np.int64)
            for place in columns:
                cells = np.unique(cells * MOST_LEVELS + codes[place], return_inverse=True)[1]
            matters = np.bincount(cells, leverages) > 1 - 1 / INFLATION
            is_small = np.zeros(len(matters), bool)
            for kind in kinds:
                people = None if rows.people is None else rows.people[kind]
                counts = people_by_code(cells[kind], people, len(matters))
                is_small |= (counts > 0) & (counts < min_cell)
            yield from (cells == cell for cell in np.flatnonzero(is_small & matters))


def _codes(column: np.ndarray) -> np.ndarray:
    _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
    return codes if len(counts) <= MOST_LEVELS else codes != counts.argmax()


def _weightiest(fit: OwnFit, rows: ModelRows, min_cell: int) -> Iterator[np.ndarray]:
    """Mark, for each coefficient, the rows of the few people who weigh most in it."""
    owners = np.arange(len(rows.y))
    if rows.people is not None:
        owners = np.unique(rows.people, return_inverse=True)[1]
    for influence in fit.influences:
        weights = np.bincount(owners, np.square(fit.basis @ influence))
        yield np.isin(owners, np.argpartition(-weights, min_cell - 1)[: min_cell - 1])
