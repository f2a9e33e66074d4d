"""The queries for Kaplan-Meier curves and the log-rank test."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from unskew.core.errors import InputError
from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.privacy.cells import Coarsened, Pooled, count_people
from unskew.privacy.releases import Release
from unskew.privacy.small_cells import fewest_rows
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.describe.counts import TableLayout, counts_of, hidden_of
from unskew.queries.describe.forms import check_form
from unskew.queries.describe.histograms import blurred
from unskew.queries.describe.life_table import kaplan_meier, life_table, pair_order
from unskew.queries.describe.steps import shown_points
from unskew.queries.selection import selected

# Times to two significant digits. Cell i is from TIME_EDGES[i] to just below the next.
TIME_EDGES = np.array(
    [0, *(float(f"{d}e{power}") for power in range(-6, 10) for d in range(10, 100))]
)


@dataclass(frozen=True)
class FollowUp:
    """A site's rows. `times` is NaN where a row lacks its time or its event.

    `groups` has each row's place among the layout's groups after the first, or 0 without `by`.
    """

    times: np.ndarray
    is_event: np.ndarray
    groups: np.ndarray
    people: np.ndarray | None

    @staticmethod
    def at(site: SiteSplit, layout: TableLayout) -> "FollowUp":
        frame = selected(site, layout.selection)
        time, event = layout.selection.time or "", layout.selection.event or ""
        times, events = frame.columns[time], frame.columns[event]
        if (times < 0).any() or (times > TIME_EDGES[-1]).any():
            raise InputError(
                f"Column '{time}' has a time that is negative or above {TIME_EDGES[-1]:g}. Correct "
                "it, or leave such rows out with --where."
            )
        if ((events != 0) & (events != 1) & ~np.isnan(events)).any():
            raise InputError(
                f"Column '{event}' must hold 1 for an event and 0 for a censored row, but has "
                "other values. Translate them with --recode."
            )
        times = np.where(np.isnan(events), np.nan, times)
        groups = np.argmax(layout.groups(frame)[bool(layout.by) :], 0)
        return FollowUp(times, (events == 1) & ~np.isnan(times), groups, frame.people)

    @property
    def is_known(self) -> np.ndarray:
        return ~np.isnan(self.times)

    def __getitem__(self, rows: np.ndarray) -> "FollowUp":
        people = None if self.people is None else self.people[rows]
        return FollowUp(self.times[rows], self.is_event[rows], self.groups[rows], people)

    def are_few(self, rows: np.ndarray, min_cell: int) -> bool:
        return 0 < count_people(self.people, rows) < min_cell

    def without_few_gaps(self, min_cell: int) -> "FollowUp":
        """Censor at time 0 the rows without a time, in each group that has only a few of them."""
        times = self.times.copy()
        for group in np.unique(self.groups):
            if self.are_few(rows := (self.groups == group) & ~self.is_known, min_cell):
                times[rows] = 0
        return replace(self, times=times)


@record
class Outset:
    """The rows by cell of `TIME_EDGES`, and for each group the people with a time and with an event.

    A site without masks gives 0 for a group of too few people, and otherwise just the fewest.
    """

    times: np.ndarray
    people: np.ndarray
    events: np.ndarray


@record
class LifeTables:
    """The summed life tables.

    Attributes:
        tables: One for each group that was asked for, and last one for all the other rows.
        pairs: The `pair_order` of all the rows.
        changed: By table, the sites that counted a few events as censorings, or the reverse.
        moved: By table, the sites that put its rows in the last one.
    """

    tables: np.ndarray
    pairs: np.ndarray
    changed: np.ndarray
    moved: np.ndarray


@record
class RankSums:
    """By group, the `excess` of observed over expected events, with its `variance`.

    `partial` counts the sites that left out some or all of their rows.
    """

    excess: np.ndarray
    variance: np.ndarray
    partial: int


@record
class SiteCurve:
    """A site's own curve: in `lines` its survival, Greenwood's sum, events and rows at risk.

    They are given at the start, at each mark and at the end. `medians` has the median and its
    interval. What is withheld is −1.
    """

    lines: np.ndarray
    medians: np.ndarray


OUTSET = Release(
    "follow_up",
    "How many rows have each length of follow-up, to two digits, and how many people of each group "
    "had the event",
    Pooled,
    Outset,
    summed=True,
)
LIFE_TABLES = Release(
    "life_tables",
    "For survival curves: how many rows of each group had the event, or were censored, at each "
    "rounded time",
    Pooled,
    LifeTables,
    summed=True,
)
RANK_SUMS = Release(
    "log_rank",
    "For the log-rank test: each group's observed less its expected events, and their variance",
    Pooled,
    RankSums,
    summed=True,
)
SITE_CURVE = Release(
    "survival_by_site",
    "The site's own survival curve and numbers at risk, at round times with enough events between "
    "them, and its median survival",
    Coarsened,
    SiteCurve,
    result=True,
)


@record
class SurvivalOutset(RowsQuery[Outset]):
    """Find out how long the follow-up is, and which groups have enough people and events."""

    layout: TableLayout

    releases = (OUTSET,)

    def compute(self, site: SiteSplit) -> Computed:
        rows = FollowUp.at(site, self.layout)
        groups = [rows.groups == group for group in range(self._groups)]
        people, events = (
            np.array([count_people(rows.people, group & marked) for group in groups], np.int64)
            for marked in (rows.is_known, rows.is_event)
        )

        def alone(min_cell: int) -> Outset:
            times = blurred(rows.without_few_gaps(min_cell).times, rows.people, min_cell)
            least = max(min_cell, 1)
            return Outset(_by_time(times), (people >= least) * least, (events >= least) * least)

        return {OUTSET: Pooled(Outset(_by_time(rows.times), people, events), alone)}

    @property
    def _groups(self) -> int:
        return max(self.layout.shape[1] - 1, 1)

    def combine(self, answers: Answers) -> Outset:
        return answers.total(OUTSET)

    def check(self, released: Mapping[str, Tree]) -> None:
        if OUTSET.name in released:
            zeros = np.zeros(self._groups, np.int64)
            check_form(released[OUTSET.name], Outset(_by_time(np.empty(0)), zeros, zeros))


def _by_time(times: np.ndarray) -> np.ndarray:
    cells = np.searchsorted(TIME_EDGES, times[~np.isnan(times)], "right") - 1
    return np.bincount(cells, minlength=len(TIME_EDGES))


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
        rows, zeros = replace(rows, groups=places[rows.groups]), np.zeros(last + 1, np.int64)
        known = rows[rows.is_known]
        pairs = pair_order(known.times, known.is_event, self.points)

        def alone(min_cell: int) -> LifeTables:
            layout = replace(self.layout, columns=())
            counts = counts_of(selected(site, layout.selection), layout)
            no_size = hidden_of(counts, layout, counts.limit(min_cell)).counts[0, 1:]
            moved = np.append(no_size[list(self.groups)], False)
            own = replace(rows, groups=np.where(moved[rows.groups], last, rows.groups))
            own, changed = self._blurred(own.without_few_gaps(min_cell), min_cell)
            return LifeTables(self._tables(own), pairs * 0, changed, moved.astype(np.int64))

        return {LIFE_TABLES: Pooled(LifeTables(self._tables(rows), pairs, zeros, zeros), alone)}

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
            tables = np.zeros((len(self.groups) + 1, 2, 2 * len(self.points) + 1), np.int64)
            zeros, pairs = tables[:, 0, 0], tables[0, :, 0]
            check_form(released[LIFE_TABLES.name], LifeTables(tables, pairs, zeros, zeros))


@record
class LogRankSums(RowsQuery[RankSums]):
    """Compare some `groups` within each site, on its exact times."""

    layout: TableLayout
    groups: tuple[int, ...]

    releases = (RANK_SUMS,)

    def compute(self, site: SiteSplit) -> Computed:
        rows = FollowUp.at(site, self.layout)
        rows = rows[rows.is_known & np.isin(rows.groups, self.groups)]

        def alone(min_cell: int) -> RankSums:
            few = [group for group in self.groups if rows.are_few(rows.groups == group, min_cell)]
            is_kept = ~np.isin(rows.groups, few)
            is_kept &= not rows.are_few(is_kept & rows.is_event, min_cell)
            return replace(self._sums(rows[is_kept]), partial=int(not is_kept.all()))

        return {RANK_SUMS: Pooled(self._sums(rows), alone)}

    def _sums(self, rows: FollowUp) -> RankSums:
        times = np.unique(rows.times[rows.is_event])
        parts = [rows[rows.groups == group] for group in self.groups]
        at_risk = np.array([len(p.times) - np.searchsorted(np.sort(p.times), times) for p in parts])
        events = np.bincount(np.searchsorted(times, rows.times[rows.is_event]))
        total = at_risk.sum(0)
        shares, weights = at_risk / total, events * (total - events) / np.maximum(total - 1, 1)
        observed = np.array([part.is_event.sum() for part in parts])
        variance = np.diag(shares @ weights) - (shares * weights) @ shares.T
        return RankSums(observed - shares @ events, variance, 0)

    def combine(self, answers: Answers) -> RankSums:
        return answers.total(RANK_SUMS)

    def check(self, released: Mapping[str, Tree]) -> None:
        if RANK_SUMS.name in released:
            zeros = np.zeros((len(self.groups), len(self.groups)))
            check_form(released[RANK_SUMS.name], RankSums(zeros[0], zeros, 0))


@record
class SiteCurves(RowsQuery[dict[str, SiteCurve]]):
    """Ask some `sites` for their own curves at the `marks`, of which the `times` come first.

    Both are among the `points`, on which the curves are worked out.
    """

    layout: TableLayout
    sites: tuple[str, ...]
    points: np.ndarray
    marks: tuple[float, ...]
    times: tuple[float, ...]

    releases = (SITE_CURVE,)

    def compute(self, site: SiteSplit) -> Computed:
        if site.name not in self.sites:
            return {}
        everyone = FollowUp.at(site, self.layout)
        rows = everyone[everyone.is_known]
        arguments = rows.times, rows.is_event, self.points
        curve = kaplan_meier(life_table(*arguments)[None], pair_order(*arguments))
        marks, times = (places_of(part, self.points) for part in (self.marks, self.times))

        def rule(min_cell: int) -> SiteCurve:
            fewest = max(fewest_rows(rows.people, min_cell), 1)
            shown = shown_points(curve, np.array([len(everyone.times)]), fewest, times, marks)
            lines = [
                *np.where(shown.survival, [curve.survival, curve.greenwood, curve.events], -1.0),
                np.where(shown.at_risk, curve.at_risk, -1.0),
            ]
            medians = np.nan_to_num(curve.medians(self.points, fewest)[0], nan=-1)
            own = SiteCurve(np.array(lines)[:, [0, *marks, -1], 0], medians)
            own.lines[:2, -1] = -1  # the end stands only for the total of the events
            if count_people(rows.people, rows.is_event) < max(min_cell, 1):
                return SiteCurve(np.full_like(own.lines, -1), np.full(3, -1.0))
            return own

        return {SITE_CURVE: Coarsened(rule)}

    def combine(self, answers: Answers) -> dict[str, SiteCurve]:
        return answers.by_site(SITE_CURVE)

    def check(self, released: Mapping[str, Tree]) -> None:
        if SITE_CURVE.name in released:
            example = SiteCurve(np.zeros((4, len(self.marks) + 2)), np.zeros(3))
            check_form(released[SITE_CURVE.name], example)


def places_of(times: tuple[float, ...], points: np.ndarray) -> list[int]:
    """Return where some of the `points` are in the `Estimates`."""
    return (np.searchsorted(points, times) + 1).tolist()
