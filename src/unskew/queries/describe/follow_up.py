"""A site's times and events, and the first exchange's rough count of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from unskew.core.errors import InputError
from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.privacy.cells import Pooled, count_people
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.describe.counts import TableLayout
from unskew.queries.describe.histograms import blurred
from unskew.queries.forms import check_form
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


OUTSET = Release(
    "follow up",
    "How many rows have each length of follow-up, to two digits, and how many people of each group "
    "had the event",
    Pooled,
    Outset,
    summed=True,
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
