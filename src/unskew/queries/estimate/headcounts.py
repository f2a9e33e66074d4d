"""Counting the people whom each part of a regression sets apart, at one site.

A term that sets apart only a few people would show their rows in any sum of derivatives, and their
outcomes in its coefficient. Every count stops at the threshold, since more is not needed.
"""

from collections.abc import Iterator

import numpy as np

from unskew.core.tree import record
from unskew.data.formulas.design import Design
from unskew.learners.rare import usual_value
from unskew.privacy.cells import count_people, people_by_code
from unskew.privacy.small_cells import fewest_rows

NOT_ZERO, NOT_ONE, UNUSUAL = range(3)


@record
class Headcounts:
    """Counts of people, which add up over the sites.

    Attributes:
        columns: For each column of the design, then the outcome and the offset: those whose value
            is not 0, not 1, and not the usual one at their site.
        unequal: For each pair of columns, those in whom they differ.
        equal: For each pair, those in whom one is not 1 less the other.
        levels: By categorical factor: those at each level.
        cells: By interaction: those with each combination of levels, or of 0 and 1.
        conditions: By condition in the formula: those who fail it, and those who meet it.
    """

    columns: np.ndarray
    unequal: np.ndarray
    equal: np.ndarray
    levels: dict[str, np.ndarray]
    cells: dict[str, np.ndarray]
    conditions: dict[str, np.ndarray]


def headcounts_of(
    design: Design, outcome: np.ndarray, people: np.ndarray | None, enough: int
) -> Headcounts:
    """Count up to `enough` people. A missing value counts for nothing."""

    def by_code(codes: np.ndarray, size: int) -> np.ndarray:
        known = codes >= 0
        own = None if people is None else people[known]
        return np.minimum(people_by_code(codes[known].astype(np.int64), own, size), enough)

    columns = [*design.x.T, outcome, design.offset]
    is_binary = [_is_binary(values) for values in design.x.T]
    for rows in _first_rows_then_all(enough):
        persons = None if people is None else people[rows]
        unequal, equal = _pairs(design.x[rows], np.array(is_binary, bool), persons, enough)
        if (np.minimum(unequal, equal) >= enough).all():
            break
    cells = {}
    for term, factors in design.term_factors.items():
        if len(factors) > 1 and (parts := list(_crossed(design, factors))):
            codes, size = np.zeros(len(outcome), np.int64), 1
            for own, levels in parts:
                if own is None:  # a number with many values, so that it makes no cells here
                    own = np.zeros(len(outcome), np.int64)
                codes, size = (
                    np.where((codes < 0) | (own < 0), -1, codes * levels + own),
                    size * levels,
                )
            counts = by_code(codes, size).reshape([levels for _, levels in parts])
            for axis in (axis for axis, (own, _) in enumerate(parts) if own is None):
                counts = counts.take([0, 0], axis)
            cells[term] = counts.ravel()
    return Headcounts(
        columns=np.array([people_apart(values, people, enough) for values in columns], np.int64),
        unequal=unequal,
        equal=equal,
        levels={text: by_code(f.codes, len(f.levels)) for text, f in design.factors.items()},
        cells=cells,
        conditions={
            text: by_code(met.astype(np.int64), 2) for text, met in design.conditions.items()
        },
    )


def people_apart(values: np.ndarray, people: np.ndarray | None, enough: int) -> list[int]:
    """Count the people whose value is not 0, not 1, and not the usual one."""
    for rows in _first_rows_then_all(enough):
        known = ~np.isnan(values[rows])
        present, own = values[rows][known], None if people is None else people[rows][known]
        counts = [count_people(own, present != value) for value in (0, 1)]
        counts.append(usual_value(present, own, enough)[1])
        if min(counts) >= enough:
            break
    return [min(count, enough) for count in counts]


def _first_rows_then_all(enough: int) -> tuple[slice, slice]:
    """The first rows mostly have enough people of every kind, which saves a pass over the rest."""
    return slice(200 * enough), slice(None)


def _is_binary(values: np.ndarray) -> bool:
    parts = values[:100], values
    return all(((part == 0) | (part == 1) | np.isnan(part)).all() for part in parts)


def _pairs(
    x: np.ndarray, is_binary: np.ndarray, people: np.ndarray | None, enough: int
) -> tuple[np.ndarray, np.ndarray]:
    """Compare the columns of 0 and 1 in pairs. Any other pair counts as far enough apart."""
    places = np.flatnonzero(is_binary)
    ones, zeros = ((x[:, places] == value).astype(np.float32) for value in (1, 0))
    mixed, sure = ones.T @ zeros, fewest_rows(people, enough)
    counts = np.full((2, len(is_binary), len(is_binary)), enough, np.int64)
    for side, rows in enumerate([mixed + mixed.T, ones.T @ ones + zeros.T @ zeros]):
        if people is not None:
            for i, j in np.argwhere((rows > 0) & (rows < sure)):
                difference = np.abs(x[:, places[i]] - x[:, places[j]])
                rows[i, j] = count_people(people, difference == 1 - side)
        counts[side][np.ix_(places, places)] = np.minimum(rows, enough)
        np.fill_diagonal(counts[side], enough)
    return counts[0], counts[1]


def _crossed(design: Design, factors: tuple[str, ...]) -> Iterator[tuple[np.ndarray | None, int]]:
    """Give the codes and the number of levels of those factors that may divide the rows in cells."""
    for factor in factors:
        if factor in design.factors:
            yield design.factors[factor].codes, len(design.factors[factor].levels)
        elif len(places := design.terms.get(factor, ())) == 1:
            values = design.x[:, places[0]]
            yield np.nan_to_num(values, nan=-1).astype(np.int64) if _is_binary(values) else None, 2
