"""The two summed queries of Table 1: the counts, and then the means and the fine histograms."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from unskew.core.moments import ColumnStats
from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.data.variables import Frame
from unskew.privacy.cells import Moments, Pooled
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.describe.counts import (
    CellCounts,
    Hidden,
    TableLayout,
    counts_of,
    hidden_of,
    rows_of_each_person,
)
from unskew.queries.describe.histograms import (
    FineGrid,
    blurred,
    coarse_histogram,
    fine_histogram,
    origin_of,
)
from unskew.queries.forms import check_form
from unskew.queries.selection import selected

TABLE_COUNTS = Release(
    "table counts",
    "For Table 1: how many rows of each group have each category, a missing value, or a number "
    "with a given leading digit, and how many differ from the commonest value",
    Pooled,
    CellCounts,
    summed=True,
)
TABLE_MEANS = Release(
    "table means",
    "For Table 1: each number's mean and standard deviation, by group",
    Pooled,
    ColumnStats,
    summed=True,
)
TABLE_HISTOGRAMS = Release(
    "table histograms",
    "For Table 1: how many rows have each rounded value near a number's median and quartiles",
    Pooled,
    np.ndarray,
    summed=True,
)


@record
class TableCounts(RowsQuery[CellCounts]):
    """Count the rows and the people in each cell of Table 1."""

    layout: TableLayout

    releases = (TABLE_COUNTS,)

    def compute(self, site: SiteSplit) -> Computed:
        frame, layout = selected(site, self.layout.selection), self.layout
        counts = counts_of(frame, layout)

        def alone(min_cell: int) -> CellCounts:
            own = _Unmasked(frame, layout, counts, min_cell)
            coarse = np.zeros_like(counts.coarse)
            for number, group in np.ndindex(counts.unusual.shape):
                origin = origin_of(layout.numbers[number])
                coarse[number, group] = coarse_histogram(own.values(number, group), origin)
            return replace(
                counts,
                rows=np.where(own.hidden.counts, 0, counts.rows),
                people=np.zeros_like(counts.people),
                unusual=np.zeros_like(counts.unusual),
                buckets=np.zeros_like(counts.buckets),
                coarse=coarse,
                rows_each=coarse_histogram(blurred(rows_of_each_person(frame), None, min_cell)),
                without_count=own.hidden.counts.astype(np.int64),
                without_moments=own.hidden.moments.astype(np.int64),
            )

        return {TABLE_COUNTS: Pooled(counts, alone)}

    def combine(self, answers: Answers) -> CellCounts:
        return answers.total(TABLE_COUNTS)

    def check(self, released: Mapping[str, Tree]) -> None:
        if TABLE_COUNTS.name in released:
            nobody = counts_of(Frame.empty(self.layout.selection.variables), self.layout)
            check_form(released[TABLE_COUNTS.name], nobody)


@record
class Measure:
    """One number in one group, by their places in the layout.

    Its values are divided by `scale`, so that their sums are neither too large nor too small for
    masks. The `grid` is that of its fine histogram.
    """

    number: int
    group: int
    scale: float
    grid: FineGrid


@record
class TableNumbers(RowsQuery[tuple[ColumnStats, list[np.ndarray]]]):
    """Sum the moments and the fine histogram of each of the `measures`."""

    layout: TableLayout
    measures: tuple[Measure, ...]

    releases = (TABLE_MEANS, TABLE_HISTOGRAMS)

    def compute(self, site: SiteSplit) -> Computed:
        frame, layout = selected(site, self.layout.selection), self.layout
        groups = layout.groups(frame)
        columns = [
            frame.columns[layout.numbers[measure.number].name][groups[measure.group]]
            for measure in self.measures
        ]
        scaled = [values / m.scale for values, m in zip(columns, self.measures, strict=True)]
        stats = Moments.of(scaled, None).stats

        def own(min_cell: int) -> _Unmasked:
            return _Unmasked(frame, layout, counts_of(frame, layout), min_cell)

        def means_alone(min_cell: int) -> ColumnStats:
            rule = own(min_cell)
            told = np.array([rule.count(m.number, m.group) for m in self.measures], float)
            squares = stats.squares * np.maximum(told - 1, 0) / np.maximum(stats.count - 1, 1)
            return ColumnStats(told, np.where(told > 0, stats.mean, 0.0), squares)

        def histograms_alone(min_cell: int) -> np.ndarray:
            rule = own(min_cell)
            return self._histograms(rule.values(m.number, m.group) for m in self.measures)

        return {
            TABLE_MEANS: Pooled(stats, means_alone),
            TABLE_HISTOGRAMS: Pooled(self._histograms(iter(columns)), histograms_alone),
        }

    def _histograms(self, columns: Iterator[np.ndarray]) -> np.ndarray:
        pairs = zip(columns, self.measures, strict=True)
        return np.concatenate([fine_histogram(values, measure.grid) for values, measure in pairs])

    def combine(self, answers: Answers) -> tuple[ColumnStats, list[np.ndarray]]:
        ends = np.cumsum([measure.grid.size for measure in self.measures])
        return answers.total(TABLE_MEANS), np.split(answers.total(TABLE_HISTOGRAMS), ends[:-1])

    def check(self, released: Mapping[str, Tree]) -> None:
        if TABLE_MEANS.name in released:
            zeros = np.zeros(len(self.measures))
            check_form(released[TABLE_MEANS.name], ColumnStats(zeros, zeros, zeros))
        if TABLE_HISTOGRAMS.name in released:
            size = sum(measure.grid.size for measure in self.measures)
            check_form(released[TABLE_HISTOGRAMS.name], np.zeros(size, np.int64))


class _Unmasked:
    """What a site may tell of its numbers when no masks hide its part in the sums."""

    def __init__(
        self, frame: Frame, layout: TableLayout, counts: CellCounts, min_cell: int
    ) -> None:
        self._frame, self._layout, self._rows, self._min_cell = frame, layout, counts.rows, min_cell
        self._groups = layout.groups(frame)
        self.hidden: Hidden = hidden_of(counts, layout, counts.limit(min_cell))

    def count(self, number: int, group: int) -> int:
        """Return the rows with a value or, if that is withheld, a slightly larger stand-in."""
        line = self._layout.lines[self._layout.numbers[number].name].start
        valued, missing = self._rows[line : line + 2, group].tolist()
        if self.hidden.moments[number, group] or not valued:
            return 0
        return (
            valued + missing % (2 * self._min_cell) if self.hidden.counts[line, group] else valued
        )

    def values(self, number: int, group: int) -> np.ndarray:
        """Return the blurred values, with some repeated so that there are as many as `count`."""
        if not (count := self.count(number, group)):
            return np.empty(0)
        rows, people = self._groups[group], self._frame.people
        values = self._frame.columns[self._layout.numbers[number].name][rows]
        values = blurred(values, None if people is None else people[rows], self._min_cell)
        values = np.sort(values[~np.isnan(values)])
        return values[((np.arange(count) + 0.5) * len(values) / count).astype(np.int64)]
