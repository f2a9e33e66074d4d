"""The first query of an imputation: who lacks what, and are enough people behind each regression?"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from unskew.core.errors import Refusal
from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.data.variables import Frame
from unskew.learners.rare import is_rare
from unskew.privacy.cells import Pooled, count_people
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.estimate.imputation_inputs import Layout
from unskew.queries.estimate.imputation_scales import Scale
from unskew.queries.estimate.model import Model, model_frame
from unskew.queries.forms import check_sums
from unskew.queries.selection import MASKS_NEEDED

LARGE_SITE = 10  # the fewest people with a value from whom a site's own mean enters a sum
AMPLE_SITE = 30  # with so many, the other sites add next to nothing on the site's intercept
LARGEST_COPIED_SHARE = 0.1  # of the people, whose values may be copied once instead of imputed


@record
class ColumnCounts:
    """How one variable is missing. All of it adds up over the sites.

    Attributes:
        rows_lacking: Those without a value.
        lacking: The people with such a row.
        observed: The people with a value.
        groups_lacking: The people in groups that have no value in any row.
        few_lacking: The sites that, without masks, count the few who lack it among the `observed`.
        sparse_rows: Those without a value at sites that have few values of their own to go by.
        not_binary: The sites with a value other than 0 and 1.
        not_whole: Those with a fraction.
        off_scale: Those with a value that the variable's scale cannot take.
        varying: Those at which it varies within a group.
        repeated: The groups with several values, up to the threshold.
        levels: The people at each level or, for a number, with 0 and with 1.
        total: Of the values, at sites where enough people differ.
        summed_rows: The rows in `total`.
        observed_cells: The people with a value in each cell of the layout, up to the threshold.
        lacking_cells: Likewise, those without one.
        lacking_others: Likewise, those with a value who lack each other variable.
    """

    rows_lacking: int
    lacking: int
    observed: int
    groups_lacking: int
    few_lacking: int
    sparse_rows: int
    not_binary: int
    not_whole: int
    off_scale: int
    varying: int
    repeated: int
    levels: np.ndarray
    total: float
    summed_rows: int
    observed_cells: np.ndarray
    lacking_cells: np.ndarray
    lacking_others: np.ndarray


@record
class MissingCounts:
    """The rows and the people of the analysis, and how each of the layout's variables is missing."""

    rows: int
    people: int
    columns: tuple[ColumnCounts, ...]


MISSING_COUNTS = Release(
    "missing counts",
    "For imputation: how many people lack each column, how many have each of its levels, its mean, "
    "and whether enough people with and without a value are behind each predictor",
    Pooled,
    MissingCounts,
    summed=True,
)


@record
class CountMissing(RowsQuery[MissingCounts]):
    """Count who lacks each variable of a model, and up to `enough` people in each cell."""

    model: Model
    enough: int

    releases = (MISSING_COUNTS,)

    def compute(self, site: SiteSplit) -> Computed:
        frame = model_frame(site, self.model)
        counts = self._counted(frame)

        def alone(min_cell: int) -> MissingCounts:
            if self.enough < min_cell or is_rare(counts.people, min_cell):
                raise Refusal(f"Its counts would rest on fewer than {min_cell} people.")
            columns = (_alone(column, counts, min_cell) for column in counts.columns)
            return replace(counts, columns=tuple(columns))

        return {MISSING_COUNTS: Pooled(counts, alone)}

    def combine(self, answers: Answers) -> MissingCounts:
        return answers.total(MISSING_COUNTS)

    def check(self, released: Mapping[str, Tree]) -> None:
        frame = Frame.empty(self.model.selection.variables).with_levels_of(self.model.merged)
        check_sums(released, MISSING_COUNTS, self._counted(frame))

    def _counted(self, frame: Frame) -> MissingCounts:
        layout = Layout.of(self.model)
        values = layout.values_in(frame)
        cells = layout.cells_of(values, layout.blocks)
        lacks = np.isnan(values[: len(layout.variables)])
        columns = (
            self._of_column(frame, values[place], len(variable.levels), scale, cells, lacks)
            for place, (variable, scale) in enumerate(
                zip(layout.variables, layout.scales, strict=True)
            )
        )
        people = count_people(frame.people, np.ones(frame.size, bool))
        return MissingCounts(frame.size, people, tuple(columns))

    def _of_column(
        self,
        frame: Frame,
        values: np.ndarray,
        levels: int,
        scale: Scale,
        cells: np.ndarray,
        lacks: np.ndarray,
    ) -> ColumnCounts:
        people, is_known = frame.people, ~np.isnan(values)
        known, observed = values[is_known], count_people(people, is_known)

        def up_to_enough(marks: np.ndarray) -> np.ndarray:
            return np.minimum(people_in(marks, people), self.enough)

        is_binary = not levels and bool(((known == 0) | (known == 1)).all())
        by_level = [count_people(people, values == level) for level in range(levels or 2)]
        sides = values < known.max(initial=-np.inf), values > known.min(initial=np.inf)
        differing = min(count_people(people, side) for side in sides)
        is_summed = not levels and differing >= max(self.enough, LARGE_SITE)
        groups = np.arange(0) if frame.groups is None else frame.groups[is_known]
        _, first, group, sizes = np.unique(groups, True, True, True)
        in_unknown_group = ~is_known if frame.groups is None else ~np.isin(frame.groups, groups)
        return ColumnCounts(
            rows_lacking=frame.size - len(known),
            lacking=count_people(people, ~is_known),
            observed=observed,
            groups_lacking=count_people(people, in_unknown_group),
            few_lacking=0,
            sparse_rows=(frame.size - len(known)) * (observed < AMPLE_SITE),
            not_binary=int(not is_binary),
            not_whole=int((known % 1).any()),
            off_scale=int(not np.isfinite(scale.applied(known)).all()),
            varying=int(frame.groups is not None and (known != known[first][group]).any()),
            repeated=min(int((sizes > 1).sum()), self.enough),
            levels=np.array(by_level, np.int64) * bool(levels or is_binary),
            total=float(known.sum()) * is_summed,
            summed_rows=len(known) * is_summed,
            observed_cells=up_to_enough(cells & is_known),
            lacking_cells=up_to_enough(cells & ~is_known),
            lacking_others=up_to_enough(lacks & is_known),
        )


def people_in(marks: np.ndarray, people: np.ndarray | None) -> np.ndarray:
    """Count the people among the rows that each line of `marks` picks."""
    if people is None:
        return np.count_nonzero(marks, 1)
    return np.array([count_people(people, rows) for rows in marks], np.int64)


def _alone(column: ColumnCounts, site: MissingCounts, min_cell: int) -> ColumnCounts:
    """Leave no count of a few people, nor one from which such a count follows."""

    def hidden(people: np.ndarray) -> np.ndarray:
        return np.where(people < min_cell, 0, people)

    levels = column.levels
    if is_rare(levels, min_cell).any() or is_rare(column.lacking, min_cell):
        levels = np.where(levels < min_cell, 0, min_cell)
    column = replace(
        column,
        groups_lacking=column.groups_lacking * (column.groups_lacking >= min_cell),
        repeated=column.repeated * (column.repeated >= min_cell),
        levels=levels,
        observed_cells=hidden(column.observed_cells),
        # The site itself allows for these, when it sums a regression.
        lacking_cells=0 * column.lacking_cells,
        lacking_others=0 * column.lacking_others,
    )
    if is_rare(column.lacking, min_cell):
        if min_cell - 1 > LARGEST_COPIED_SHARE * site.people:
            raise Refusal(
                f"Fewer than {min_cell} of its people lack a column, and imputing would show their "
                f"rows in its unmasked sums. Leave out --impute, or {MASKS_NEEDED}"
            )
        column = replace(column, rows_lacking=0, sparse_rows=0, total=0.0, summed_rows=0)
        return replace(column, lacking=0, observed=site.people, few_lacking=1)
    if is_rare(column.observed, min_cell) or is_rare(site.people - column.lacking, min_cell):
        column = replace(column, lacking=site.people)
    if is_rare(site.people - column.observed, min_cell):
        column = replace(column, observed=site.people)
    if is_rare(column.observed, min_cell):
        column = replace(column, observed=0, not_binary=0, not_whole=0, off_scale=0, varying=0)
        rows, people = site.rows, site.people
        return replace(column, rows_lacking=rows, sparse_rows=rows, groups_lacking=people)
    return column
