"""The sums of the log-rank test, stratified by site."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.privacy.cells import Pooled
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.describe.counts import TableLayout
from unskew.queries.describe.follow_up import FollowUp
from unskew.queries.forms import check_form


@record
class RankSums:
    """By group, the `excess` of observed over expected events, with its `variance`.

    `partial` counts the sites that left out some or all of their rows.
    """

    excess: np.ndarray
    variance: np.ndarray
    partial: int


RANK_SUMS = Release(
    "log rank",
    "For the log-rank test: each group's observed less its expected events, and their variance",
    Pooled,
    RankSums,
    summed=True,
)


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
