"""Each site's own column of Table 1.

Under masks the totals are exact, so a count that one site withholds would be the total less the
others. The sites therefore first tell which of their cells are small, but not what they hold. The
coordinator answers with the cells that each must keep back as well.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from unskew.core.errors import Refusal
from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.data.variables import Frame
from unskew.privacy.cells import Coarsened, Moments
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.describe.counts import CellCounts, TableLayout, classes_of, counts_of, hidden_of
from unskew.queries.describe.figures import FIGURES, QUARTILES, number_figures
from unskew.queries.describe.histograms import origin_of
from unskew.queries.describe.quantiles import own_quantiles
from unskew.queries.describe.suppression import (
    SMALL,
    Limit,
    hidden_in_line,
    with_complement,
    with_empty_levels,
)
from unskew.queries.forms import check_form
from unskew.queries.selection import own_result, selected


@record
class SiteClasses:
    """A site's classes of `counts` by line and of `moments` by number, and its rough `size`."""

    counts: np.ndarray
    moments: np.ndarray
    size: int


@record
class SiteColumn:
    """A site's `rows` by line and its `figures` by number. What is not shown is 0."""

    rows: np.ndarray
    rows_shown: np.ndarray
    figures: np.ndarray
    figures_shown: np.ndarray


SITE_CLASSES = Release(
    "table small cells",
    "For Table 1 by site: which of the site's counts are zero or too small to tell, and its size "
    "to within a factor of two",
    Coarsened,
    SiteClasses,
    result=True,
)
SITE_COLUMN = Release(
    "table by site",
    "The site's own column of Table 1: counts, missing values, means, standard deviations and "
    "rounded quartiles",
    Coarsened,
    SiteColumn,
    result=True,
)


@record
class SmallCells(RowsQuery[dict[str, SiteClasses]]):
    """Ask each site which of its cells are small."""

    layout: TableLayout

    releases = (SITE_CLASSES,)

    def compute(self, site: SiteSplit) -> Computed:
        layout = replace(self.layout, by=None)
        counts = counts_of(selected(site, layout.selection), layout)

        def rule(min_cell: int) -> SiteClasses:
            classes = classes_of(counts, layout, counts.limit(min_cell))
            lines, moments = classes.counts[:, 0], classes.moments[:, 0]
            if lines[0] == SMALL:  # even its zeros would tell about its few people
                return SiteClasses(np.full_like(lines, SMALL), np.full_like(moments, SMALL), 1)
            return SiteClasses(lines, moments, 2 ** int(classes.sizes[0]).bit_length())

        return {SITE_CLASSES: own_result(site, self.layout.selection, rule)}

    def combine(self, answers: Answers) -> dict[str, SiteClasses]:
        return answers.by_site(SITE_CLASSES)

    def check(self, released: Mapping[str, Tree]) -> None:
        if SITE_CLASSES.name in released:
            sizes = self.layout.shape[0], len(self.layout.numbers)
            counts, moments = (np.zeros(size, np.int64) for size in sizes)
            check_form(released[SITE_CLASSES.name], SiteClasses(counts, moments, 0))


@record
class SiteColumns(RowsQuery[dict[str, SiteColumn]]):
    """Ask each site for its column. It withholds what its own rule says, and what is marked.

    Attributes:
        layout: Its groups are ignored.
        sites: Their names.
        counts: By line and site, those to keep back.
        moments: By number and site, those to keep back, with their quartiles.
    """

    layout: TableLayout
    sites: tuple[str, ...]
    counts: np.ndarray
    moments: np.ndarray

    releases = (SITE_COLUMN,)

    def compute(self, site: SiteSplit) -> Computed:
        if site.name not in self.sites:
            raise Refusal("It was not told which cells of its Table 1 to keep back.")
        place, layout = self.sites.index(site.name), replace(self.layout, by=None)
        frame = selected(site, layout.selection)
        counts = counts_of(frame, layout)

        def rule(min_cell: int) -> SiteColumn:
            limit = counts.limit(min_cell)
            hidden = self._hidden_counts(counts, self.counts[:, place], limit)
            no_moments = hidden_of(counts, layout, limit).moments[:, 0] | self.moments[:, place]
            figures = np.full((len(layout.numbers), len(FIGURES)), np.nan)
            for number in np.flatnonzero(~no_moments):
                figures[number] = _figures(frame, layout.numbers[number].name, limit)
            is_shown = np.isfinite(figures)
            rows = np.where(hidden, 0, counts.rows[:, 0])
            return SiteColumn(rows, ~hidden, np.where(is_shown, figures, 0), is_shown)

        return {SITE_COLUMN: own_result(site, self.layout.selection, rule)}

    def _hidden_counts(self, counts: CellCounts, marked: np.ndarray, limit: Limit) -> np.ndarray:
        """Add the site's own rule to the `marked` lines, in which it may find its complements."""
        classes = limit.classes(counts.people[:, 0])
        hidden = marked | (classes == SMALL) | (classes[0] == SMALL)
        for name, span in self.layout.lines.items():
            rows = counts.rows[span, 0]
            costs = self.layout.costs(name, rows)
            own = hidden_in_line(rows, classes[span], costs, limit)
            if self.layout.by or not marked[span].any():  # as in its sums, which may be unmasked
                hidden[span] |= with_empty_levels(own, classes[span])
            elif (own & ~hidden[span]).any():
                hidden[span] = with_complement(hidden[span], classes[span], costs)
        return hidden

    def combine(self, answers: Answers) -> dict[str, SiteColumn]:
        return answers.by_site(SITE_COLUMN)

    def check(self, released: Mapping[str, Tree]) -> None:
        if SITE_COLUMN.name in released:
            rows = np.zeros(len(self.counts), np.int64)
            figures = np.zeros((len(self.moments), len(FIGURES)))
            check_form(released[SITE_COLUMN.name], SiteColumn(rows, rows > 0, figures, figures > 0))


def _figures(frame: Frame, name: str, limit: Limit) -> list[float]:
    values = frame.columns[name]
    stats = Moments.of([values], None).stats
    quartiles = own_quantiles(values, QUARTILES, limit.rows, origin_of(frame.variables[name]))
    is_whole = not (np.nan_to_num(values) % 1).any()
    return number_figures(stats.count[0], stats.mean[0], stats.squares[0], quartiles, is_whole)
