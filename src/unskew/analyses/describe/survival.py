"""Kaplan-Meier curves and the log-rank test: what to ask the sites, and how to join the answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.analyses.describe import wording
from unskew.analyses.describe.asking import later
from unskew.analyses.describe.curves import NEAR, shown_curves
from unskew.analyses.describe.results import Curve, LogRank, Survival
from unskew.analyses.describe.rows import count_or_none
from unskew.analyses.describe.time_grid import TimeGrid, places_of, time_grid
from unskew.queries.describe.counts import TableLayout
from unskew.queries.describe.follow_up import Outset
from unskew.queries.describe.life_table import Estimates, kaplan_meier
from unskew.queries.describe.log_rank import LogRankSums, RankSums
from unskew.queries.describe.steps import END, roundest_points, shown_points
from unskew.queries.describe.suppression import LARGE, SMALL, Limit
from unskew.queries.describe.survival import LifeTables, SiteCurve, SiteCurves, SurvivalTables

MOST_CHANGED = 0.01  # how far sites without masks may have moved an estimate, by changing events


class SurvivalStudy:
    """Asks for the curves and the test with the next exchange, after which `result` has them.

    Args:
        consortium: The sites.
        layout: With any groups joined.
        outset: What the first exchange found, for the groups as they were before.
        times: Those of `--times`, if any.
        has_size: By level of `by`, or else by site, whether the group's size is shown.
        limit: What is small.
    """

    def __init__(
        self,
        consortium: Consortium,
        layout: TableLayout,
        outset: Outset,
        times: Sequence[float],
        has_size: np.ndarray,
        limit: Limit,
    ) -> None:
        self._consortium, self._layout, self._limit = consortium, layout, limit
        self._grid = grid = time_grid(outset.times, times, limit.rows)
        self._summed: tuple[int, ...] = ()
        self._tables: Callable[[], LifeTables] | None = None
        self._rank_sums: Callable[[], RankSums] | None = None
        self._own_curves: Callable[[], Mapping[str, SiteCurve]] = dict
        self._has_small_level = bool((limit.classes(outset.people[:-1]) == SMALL).any())
        if not self._is_enough(outset, slice(None)):
            return
        if layout.by:
            joined = [group - 1 for group in layout.joined]
            self._summed = tuple(
                group
                for group in np.flatnonzero(has_size).tolist()
                if self._is_enough(outset, joined if group in joined else [group])
            )
            compared = np.flatnonzero(limit.classes(outset.people[:-1]) == LARGE).tolist()
            if len(compared) > 1 and limit.classes(outset.events[compared].sum()) == LARGE:
                query = LogRankSums(replace(layout, joined=()), tuple(compared))
                self._rank_sums = later(consortium, query)
        elif has_size.any():
            sites = tuple(compress(consortium.names, has_size))
            own = SiteCurves(layout, sites, grid.points, grid.marks, grid.wanted)
            self._own_curves = later(consortium, own)
        tables = SurvivalTables(layout, self._summed, grid.points, grid.times)
        self._tables = later(consortium, tables)

    def _is_enough(self, outset: Outset, groups: slice | list[int]) -> bool:
        people, events = outset.people[groups].sum(), outset.events[groups].sum()
        return bool(self._limit.classes(people) == LARGE and self._limit.classes(events) != SMALL)

    def result(self, names: Mapping[int, str], sizes: np.ndarray) -> tuple[Survival, list[str]]:
        """Return the curves with notes on them, given the groups' names and sizes by place."""
        selection, rules = self._layout.selection, self._consortium.rules
        curves = self._curves(self._tables(), names, sizes) if self._tables else []
        n = curves[0].n if curves else None
        sums = self._rank_sums() if self._rank_sums else None
        survival = Survival(
            time=selection.time or "",
            event=selection.event or "",
            times=self._grid.times,
            curves=curves,
            left_out=None if n is None else count_or_none(sizes[0] - n),
            log_rank=log_rank(sums) if sums else None,
            grid=wording.grid(curves, rules.min_cell, NEAR) if curves else "",
        )
        if not curves:
            return survival, [wording.too_few_events(rules)]
        drawn = {curve.group for curve in curves}
        others = [name for place, name in names.items() if sizes[place] != 0 and name not in drawn]
        is_partial = bool(sums and (sums.partial or self._has_small_level))
        return survival, wording.survival_notes(
            survival, others, is_partial, self._layout.by, rules
        )

    def _curves(self, told: LifeTables, names: Mapping[int, str], sizes: np.ndarray) -> list[Curve]:
        grid, fewest = self._grid, self._limit.rows
        tables = np.concatenate([told.tables.sum(0)[None], told.tables[:-1]])
        changed = np.append(told.changed.sum(), told.changed[:-1])
        is_usable = changed * (fewest - 1) <= MOST_CHANGED * tables.sum((1, 2))
        is_usable &= np.append(True, told.moved[:-1] == 0) & tables.any((1, 2))
        if not is_usable[0]:
            return []
        places = list(compress([0, *(1 + group for group in self._summed)], is_usable))
        estimates = kaplan_meier(tables[is_usable], told.pairs)
        medians = estimates.medians(grid.points, fewest)
        sites = {site: own for site, own in self._own_curves().items() if own.lines[0, 0] > 0}
        if sites:
            places += [1 + self._consortium.names.index(site) for site in sites]
            estimates = _with_sites(estimates, list(sites.values()), grid)
            medians = np.vstack([medians, *(own.medians for own in sites.values())])
        marks, steps = (
            grid.marks if sites else (),
            roundest_points(grid.points, estimates.events[:, 0]),
        )
        shown = shown_points(estimates, sizes[places], fewest, grid.wanted, marks, steps)
        shown.survival[END, np.flatnonzero(changed[is_usable])] = False  # the total would be wrong
        # Blurring moves up to half of a run of events across a time.
        shifted = np.zeros_like(estimates.events)
        by_table = np.vstack([told.shifted.sum(0), told.shifted[:-1]])[is_usable]
        shifted[places_of(grid.times, grid.points), : len(by_table)] = by_table.T * (fewest // 2)
        is_rough = shifted * estimates.survival > MOST_CHANGED * estimates.at_risk
        if not self._consortium.rules.masks and fewest > 1:
            # Where each site has only its last run of rows left, blurring decides their order.
            is_end = estimates.at_risk[1:END] < fewest * len(self._consortium.names)
            is_end[:, len(by_table) :] = False
            is_rough[1:END] |= is_end
            shown.at_risk[1:END][is_end] = False
        shown.survival[is_rough] = False
        estimates.survival[is_rough] = np.nan
        groups = [names[place] for place in places]
        return shown_curves(groups, estimates, shown, medians, grid, fewest)


def _with_sites(pooled: Estimates, sites: Sequence[SiteCurve], grid: TimeGrid) -> Estimates:
    """Add the sites' own curves, which have applied the rule on censorings themselves."""
    lines = np.full((4, len(pooled.events), len(sites)), np.nan)
    told = np.stack([site.lines for site in sites], -1)
    lines[:, [0, *grid.marks, END]] = np.where(told < 0, np.nan, told)
    survival, greenwood, events, at_risk = lines
    none = np.zeros_like(events)
    own = Estimates(survival, greenwood, at_risk, events, tied=none, censored=none)
    return Estimates(*map(np.hstack, zip(vars(pooled).values(), vars(own).values(), strict=True)))


def log_rank(sums: RankSums) -> LogRank | None:
    """Test the summed differences. There is no test if no site has two of the groups."""
    from scipy.special import chdtrc

    variances, directions = np.linalg.eigh(sums.variance)
    is_informative = variances > 1e-9 * max(variances.max(), 1)
    if not (freedom := int(is_informative.sum())):
        return None
    statistic = float(
        ((sums.excess @ directions)[is_informative] ** 2 / variances[is_informative]).sum()
    )
    return LogRank(statistic, freedom, float(chdtrc(freedom, statistic)), stratified=True)
