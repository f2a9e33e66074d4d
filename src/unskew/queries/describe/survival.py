"""The queries for Kaplan-Meier curves: the summed life tables, and each site's own curve."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.privacy.cells import Coarsened, Pooled, count_people
from unskew.privacy.releases import Release
from unskew.privacy.small_cells import fewest_rows
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.describe.counts import TableLayout, counts_of, hidden_of
from unskew.queries.describe.follow_up import FollowUp
from unskew.queries.describe.histograms import blurred
from unskew.queries.describe.life_table import kaplan_meier, life_table, pair_order
from unskew.queries.describe.steps import END, shown_points
from unskew.queries.forms import check_form
from unskew.queries.selection import own_result, selected


@record
class LifeTables:
    """The summed life tables.

    Attributes:
        tables: One for each group that was asked for, and last one for all the other rows.
        pairs: The `pair_order` of all the rows.
        changed: By table, the sites that counted a few events as censorings, or the reverse.
        moved: By table, the sites that put its rows in the last one.
        shifted: By table and time, the sites whose blurring moved a few events across that time.
    """

    tables: np.ndarray
    pairs: np.ndarray
    changed: np.ndarray
    moved: np.ndarray
    shifted: np.ndarray


@record
class SiteCurve:
    """A site's own curve: in `lines` its survival, Greenwood's sum, events and rows at risk.

    They are given at the start, at each mark and at the end. `medians` has the median and its
    interval. What is withheld is −1.
    """

    lines: np.ndarray
    medians: np.ndarray


LIFE_TABLES = Release(
    "life tables",
    "For survival curves: how many rows of each group had the event, or were censored, at each "
    "rounded time",
    Pooled,
    LifeTables,
    summed=True,
)


SITE_CURVE = Release(
    "survival by site",
    "The site's own survival curve and numbers at risk, at round times with enough events between "
    "them, and its median survival",
    Coarsened,
    SiteCurve,
    result=True,
)


@record
class SurvivalTables(RowsQuery[LifeTables]):
    """Sum the life tables of some `groups` on a grid of `points`, which include the `times`."""

    layout: TableLayout
    groups: tuple[int, ...]
    points: np.ndarray
    times: tuple[float, ...]

    releases = (LIFE_TABLES,)

    def compute(self, site: SiteSplit) -> Computed:
        rows, last = FollowUp.at(site, self.layout), len(self.groups)
        places = np.full(self.layout.shape[1], last)
        places[list(self.groups)] = range(last)
        rows = replace(rows, groups=places[rows.groups])
        known = rows[rows.is_known]
        pairs = pair_order(known.times, known.is_event, self.points)

        def alone(min_cell: int) -> LifeTables:
            layout = replace(self.layout, columns=())
            counts = counts_of(selected(site, layout.selection), layout)
            no_size = hidden_of(counts, layout, counts.limit(min_cell)).counts[0, 1:]
            moved = np.append(no_size[list(self.groups)], False)
            own = replace(rows, groups=np.where(moved[rows.groups], last, rows.groups))
            own = own.without_few_gaps(min_cell)
            told, changed = self._blurred(own, min_cell)
            shifted = self._events_by(told) != self._events_by(replace(told, times=own.times))
            return LifeTables(self._tables(told), pairs * 0, changed, moved * 1, shifted * 1)

        exact = replace(self._nothing(), tables=self._tables(rows), pairs=pairs)
        return {LIFE_TABLES: Pooled(exact, alone)}

    def _nothing(self) -> LifeTables:
        tables = len(self.groups) + 1
        shapes = (tables, 2, 2 * len(self.points) + 1), 2, tables, tables, (tables, len(self.times))
        return LifeTables(*(np.zeros(shape, np.int64) for shape in shapes))

    def _events_by(self, rows: FollowUp) -> np.ndarray:
        """Count each table's events up to each of the `times`."""
        parts = (
            rows.times[rows.is_event & (rows.groups == n)] for n in range(len(self.groups) + 1)
        )
        return np.array([np.searchsorted(np.sort(part), self.times, "right") for part in parts])

    def _tables(self, rows: FollowUp) -> np.ndarray:
        parts = (rows[rows.is_known & (rows.groups == n)] for n in range(len(self.groups) + 1))
        return np.array([life_table(part.times, part.is_event, self.points) for part in parts])

    def _blurred(self, rows: FollowUp, min_cell: int) -> tuple[FollowUp, np.ndarray]:
        """Give each time to enough events or censorings. A few of one kind join the other kind."""
        times, is_event = rows.times.copy(), rows.is_event.copy()
        changed = np.zeros(len(self.groups) + 1, np.int64)
        just_before = np.nextafter(self.times, -np.inf).tolist()
        for group in range(len(changed)):
            inside = rows.is_known & (rows.groups == group)
            for kind in (True, False):
                if rows.are_few(inside & (is_event == kind), min_cell):
                    is_event[inside], changed[group] = not kind, 1
            for kind, cuts in ((True, self.times), (False, just_before)):
                part = inside & (is_event == kind)
                times[part] = blurred(times[part], rows[part].people, min_cell, cuts)
        return replace(rows, times=times, is_event=is_event), changed

    def combine(self, answers: Answers) -> LifeTables:
        return answers.total(LIFE_TABLES)

    def check(self, released: Mapping[str, Tree]) -> None:
        if LIFE_TABLES.name in released:
            check_form(released[LIFE_TABLES.name], self._nothing())


@record
class SiteCurves(RowsQuery[dict[str, SiteCurve]]):
    """Ask some `sites` for their own curves at the `marks`, of which the `wanted` come first.

    Both are places in the estimates on the `points`.
    """

    layout: TableLayout
    sites: tuple[str, ...]
    points: np.ndarray
    marks: tuple[int, ...]
    wanted: tuple[int, ...]

    releases = (SITE_CURVE,)

    def compute(self, site: SiteSplit) -> Computed:
        if site.name not in self.sites:
            return {}
        everyone = FollowUp.at(site, self.layout)
        rows = everyone[everyone.is_known]
        arguments = rows.times, rows.is_event, self.points
        curve = kaplan_meier(life_table(*arguments)[None], pair_order(*arguments))

        def rule(min_cell: int) -> SiteCurve:
            fewest = max(fewest_rows(rows.people, min_cell), 1)
            sizes = np.array([len(everyone.times)])
            shown = shown_points(curve, sizes, fewest, self.wanted, self.marks)
            lines = [
                *np.where(shown.survival, [curve.survival, curve.greenwood, curve.events], -1.0),
                np.where(shown.at_risk, curve.at_risk, -1.0),
            ]
            medians = curve.medians(self.points, fewest)[0]
            own = SiteCurve(np.array(lines)[:, [0, *self.marks, END], 0], medians)
            own.lines[:2, END] = -1  # the end stands only for the total of the events
            if count_people(rows.people, rows.is_event) < max(min_cell, 1):
                return SiteCurve(np.full_like(own.lines, -1), np.full(3, -1.0))
            return own

        return {SITE_CURVE: own_result(site, self.layout.selection, rule)}

    def combine(self, answers: Answers) -> dict[str, SiteCurve]:
        return answers.by_site(SITE_CURVE)

    def check(self, released: Mapping[str, Tree]) -> None:
        if SITE_CURVE.name in released:
            example = SiteCurve(np.zeros((4, len(self.marks) + 2)), np.zeros(3))
            check_form(released[SITE_CURVE.name], example)
