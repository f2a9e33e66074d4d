"""The counts behind Table 1, which the first exchange sums, and what they say to withhold."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from unskew.core.tree import record
from unskew.data.variables import Frame, Variable
from unskew.privacy.cells import count_people, people_by_code
from unskew.queries.describe.histograms import COARSE_CELLS, EDGES, coarse_histogram, origin_of
from unskew.queries.describe.suppression import (
    EMPTY,
    LARGE,
    SMALL,
    Limit,
    hidden_in_line,
    hidden_in_table,
    with_complement,
    with_empty_levels,
)
from unskew.queries.selection import Selection

BUCKET_BITS = 3  # enough to tell that values differ, and too few to tell what they are
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


@record
class TableLayout:
    """What Table 1 describes, and the order of its counts.

    The first line has the groups' sizes. Each column then has a line for each level, or one for a
    number's values, and last one for its missing values. The first group is everybody. With `by`,
    its levels follow, and last the rows that have none. The first of any `joined` groups has the
    rows of them all, and the others are empty.
    """

    selection: Selection
    columns: tuple[str, ...]
    by: str | None = None
    joined: tuple[int, ...] = ()

    def variable(self, name: str) -> Variable:
        return next(variable for variable in self.selection.variables if variable.name == name)

    @cached_property
    def numbers(self) -> list[Variable]:
        return [v for v in map(self.variable, self.columns) if v.kind != "category"]

    @cached_property
    def lines(self) -> dict[str, slice]:
        """Each column's."""
        variables = map(self.variable, self.columns)
        sizes = (len(v.levels) + 1 if v.kind == "category" else 2 for v in variables)
        spans = pairwise(accumulate(sizes, initial=1))
        return {name: slice(*span) for name, span in zip(self.columns, spans, strict=True)}

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of lines and of groups."""
        lines = max((span.stop for span in self.lines.values()), default=1)
        return lines, len(self.variable(self.by).levels) + 2 if self.by else 1

    def groups(self, frame: Frame) -> list[np.ndarray]:
        """Mark each group's rows."""
        everybody = np.ones(frame.size, bool)
        if self.by is None:
            return [everybody]
        codes = frame.codes(self.by)
        groups = np.where(codes < 0, self.shape[1] - 1, codes + 1)
        if self.joined:
            groups[np.isin(groups, self.joined)] = self.joined[0]
        return [everybody, *(groups == group for group in range(1, self.shape[1]))]

    def costs(self, column: str, rows: np.ndarray) -> np.ndarray:
        """Rank a column's lines for withholding. The shares need the missing values, which go last."""
        if column == self.by:  # its lines are the groups' sizes, and must be withheld alike
            return rows + 1.0
        return np.append(rows[:-1], rows.sum() * 1e6) + 1.0


@record
class CellCounts:
    """One site's counts, or their sum. An axis of groups comes after one of lines or of numbers.

    Attributes:
        rows: By line and group.
        people: Likewise.
        unusual: By number and group, the people with another value than their site's commonest.
        buckets: By number and group, the rows by a few bits of their value's hash.
        coarse: By number and group, the coarse histogram.
        with_fractions: By number, the sites at which it is not always whole.
        not_binary: By number, the sites at which it is not always 0 or 1.
        rows_each: The coarse histogram of how many rows each person has.
        grouped: The sites whose rows are grouped by `--group`.
        without_count: By line and group, the sites that sent 0 in place of their count.
        without_moments: By number and group, the sites that will send no mean and no histogram.
    """

    rows: np.ndarray
    people: np.ndarray
    unusual: np.ndarray
    buckets: np.ndarray
    coarse: np.ndarray
    with_fractions: np.ndarray
    not_binary: np.ndarray
    rows_each: np.ndarray
    grouped: int
    without_count: np.ndarray
    without_moments: np.ndarray

    def limit(self, min_cell: int) -> Limit:
        """Work out how many rows are sure to come from `min_cell` people."""
        most_rows = (EDGES[1:] - 1)[self.rows_each > 0].max(initial=1)
        return Limit(min_cell, max(min_cell - 1, 0) * int(most_rows) + 1)


def counts_of(frame: Frame, layout: TableLayout) -> CellCounts:
    """Count one site's rows exactly."""
    groups = [frame[rows] for rows in layout.groups(frame)]
    rows, people = np.stack([np.hstack([*_lines(group, layout)]) for group in groups], -1)
    shape = len(layout.numbers), len(groups)
    unusual, buckets = np.zeros(shape, np.int64), np.zeros((*shape, 2**BUCKET_BITS), np.int64)
    coarse = np.zeros((*shape, COARSE_CELLS), np.int64)
    for number, group in np.ndindex(shape):
        variable = layout.numbers[number]
        values = groups[group].columns[variable.name]
        unusual[number, group] = _unusual(values, groups[group].people)
        buckets[number, group] = _buckets(values[~np.isnan(values)])
        coarse[number, group] = coarse_histogram(values, origin_of(variable))
    filled = [np.nan_to_num(frame.columns[variable.name]) for variable in layout.numbers]
    return CellCounts(
        rows=rows,
        people=people,
        unusual=unusual,
        buckets=buckets,
        coarse=coarse,
        with_fractions=np.array([(values % 1).any() for values in filled], np.int64),
        not_binary=np.array([((v != 0) & (v != 1)).any() for v in filled], np.int64),
        rows_each=coarse_histogram(rows_of_each_person(frame)),
        grouped=int(frame.groups is not None),
        without_count=np.zeros_like(rows),
        without_moments=np.zeros_like(unusual),
    )


def rows_of_each_person(frame: Frame) -> np.ndarray:
    if frame.people is None:
        return np.ones(frame.size)
    return np.unique(frame.people, return_counts=True)[1].astype(float)


def _lines(frame: Frame, layout: TableLayout) -> Iterator[np.ndarray]:
    """Yield the rows and the people of one group: all of them, and then by each column's lines."""
    yield np.array([[frame.size], [count_people(frame.people, np.ones(frame.size, bool))]])
    for name, span in layout.lines.items():
        size = span.stop - span.start
        if frame.variables[name].kind == "category":
            codes = frame.codes(name) % size
        else:
            codes = np.isnan(frame.columns[name]).astype(np.int64)
        yield np.array([people_by_code(codes, who, size) for who in (None, frame.people)])


def _unusual(values: np.ndarray, people: np.ndarray | None) -> int:
    if not (is_known := ~np.isnan(values)).any():
        return 0
    one_each = values[is_known]
    if people is not None:
        one_each = one_each[np.unique(people[is_known], return_index=True)[1]]
    distinct, counts = np.unique(one_each, return_counts=True)
    return count_people(people, is_known & (values != distinct[counts.argmax()]))


def _buckets(values: np.ndarray) -> np.ndarray:
    bits = (values + 0.0).view(np.uint64)  # the addition turns −0 into 0
    hashes = (bits ^ bits >> np.uint64(32)) * _SCRAMBLE >> np.uint64(64 - BUCKET_BITS)
    return np.bincount(hashes.astype(np.int64), minlength=2**BUCKET_BITS)


@dataclass(frozen=True)
class Classes:
    """All that the choice of what to withhold needs to know about some groups.

    Attributes:
        counts: By line and group, whether a count is empty, small or large.
        moments: By number and group. They are small if they would give a few people's values away,
            and large if so many people differ that others can hide among them.
        sizes: The groups', which may be rough.
    """

    counts: np.ndarray
    moments: np.ndarray
    sizes: np.ndarray

    def __getitem__(self, groups: slice) -> "Classes":
        return Classes(self.counts[:, groups], self.moments[:, groups], self.sizes[groups])


def classes_of(counts: CellCounts, layout: TableLayout, limit: Limit) -> Classes:
    valued = [layout.lines[variable.name].start for variable in layout.numbers]
    rows, people = counts.rows[valued], counts.people[valued]
    # Both this and `unusual` are lower bounds of how many differ from the commonest value.
    apart = rows - np.minimum(counts.coarse.max(-1), counts.buckets.max(-1))
    is_varied = (counts.unusual >= limit.people) | (apart >= limit.rows)
    few_differ = (counts.unusual + apart > 0) & (2 * counts.unusual <= people) & (2 * apart <= rows)
    is_few = limit.classes(people) == SMALL
    moments = np.select([rows == 0, is_few, is_varied, few_differ], [EMPTY, SMALL, LARGE, SMALL])
    return Classes(limit.classes(counts.people), moments, counts.rows[0])


@dataclass(frozen=True)
class Hidden:
    """The `counts` to withhold, by line and group, and the `moments`, by number and group."""

    counts: np.ndarray
    moments: np.ndarray


def hidden_of(counts: CellCounts, layout: TableLayout, limit: Limit) -> Hidden:
    """Choose what to withhold from exact counts: one site's own, or the masked totals."""
    classes = classes_of(counts, layout, limit)
    totals = np.zeros(len(counts.rows), bool)
    totals[0] = classes.counts[0, 0] == SMALL
    for name, span in layout.lines.items():
        rows = counts.rows[span, 0]
        costs, own = layout.costs(name, rows), classes.counts[span, 0]
        totals[span] = totals[0] | with_empty_levels(hidden_in_line(rows, own, costs, limit), own)
    everybody = Hidden(totals[:, None], classes.moments[:, :1] == SMALL)
    if layout.by is None:
        return everybody
    groups = classes[1:]
    sizes = small_groups(groups.sizes, groups.counts[0], limit)
    hidden = hidden_by_group(groups, sizes, counts.rows[:, 0], everybody, layout, limit)
    return Hidden(
        np.hstack([everybody.counts, hidden.counts]), np.hstack([everybody.moments, hidden.moments])
    )


def small_groups(rows: np.ndarray, classes: np.ndarray, limit: Limit) -> np.ndarray:
    """Mark those groups of `by` whose sizes cannot be shown."""
    return with_empty_levels(hidden_in_line(rows, classes, rows, limit), classes)


def hidden_by_group(
    groups: Classes,
    hidden_sizes: np.ndarray,
    totals: np.ndarray,
    everybody: Hidden,
    layout: TableLayout,
    limit: Limit,
    *,
    are_sites: bool = False,
) -> Hidden:
    """Choose what to withhold of the `groups`, given their `totals` and what is withheld of those.

    A line that has only a few people in all counts as small in every group, since its zeros would
    tell their group, which may be their outcome. Sites keep their zeros in a single such line.
    """
    counts = np.tile(hidden_sizes, (len(totals), 1))
    for name, span in layout.lines.items():
        costs = np.outer(layout.costs(name, totals[span]), groups.sizes)
        is_few = everybody.counts[span, 0] & (totals[span] < limit.rows)
        if are_sites and is_few.sum() == 1:
            is_few[:] = False
        classes = np.where(np.outer(is_few, groups.counts[0] != EMPTY), SMALL, groups.counts[span])
        rows = np.maximum(totals[span], is_few)
        counts[span] = hidden_in_table(
            classes, rows, everybody.counts[span, 0], hidden_sizes, costs, limit
        )
    moments = (groups.moments == SMALL) | hidden_sizes | everybody.moments
    for number, classes in enumerate(groups.moments):
        moments[number] = with_complement(moments[number], classes, groups.sizes)
    return Hidden(counts, moments)
