"""Kaplan-Meier curves and the log-rank test: what to ask the sites, and what to show."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.analyses.describe import wording
from unskew.analyses.describe.asking import later
from unskew.analyses.describe.results import Curve, LogRank, Survival, SurvivalPoint
from unskew.analyses.describe.rows import count_or_none, number_or_none
from unskew.analyses.describe.time_grid import TimeGrid, time_grid
from unskew.queries.describe.counts import TableLayout
from unskew.queries.describe.life_table import Estimates, kaplan_meier
from unskew.queries.describe.steps import Shown, roundest_points, shown_points
from unskew.queries.describe.suppression import LARGE, SMALL, Limit
from unskew.queries.describe.survival import (
    LifeTables,
    LogRankSums,
    Outset,
    RankSums,
    SiteCurve,
    SiteCurves,
    SurvivalTables,
    places_of,
)

NEAR = 0.004  # how far off a step may be, to stand in for an estimate that is withheld
MOST_CHANGED = 0.01  # the share of a curve's rows whose event sites without masks may have changed

Finish = Callable[[Sequence[str], np.ndarray], tuple[Survival, list[str]]]


def ask_curves(
    consortium: Consortium,
    layout: TableLayout,
    outset: Outset,
    times: Sequence[float],
    groups: np.ndarray,
    limit: Limit,
) -> Finish:
    """Ask, with the next exchange, for the curves of everybody and of some groups or sites.

    `groups` has the places of those whose size is shown, among the levels of `by` or the sites.
    The result takes the names and the sizes of all the groups, everybody first, and returns the
    curves with notes on them.
    """
    grid, rules = time_grid(outset.times, times, limit.rows), consortium.rules
    blank = Survival(
        layout.selection.time or "", layout.selection.event or "", grid.times, (), None, None, ""
    )
    people, events = limit.classes(outset.people), limit.classes(outset.events)
    if limit.classes(outset.people.sum()) != LARGE or limit.classes(outset.events.sum()) == SMALL:
        return lambda names, sizes: (blank, [wording.too_few_events(limit.people)])
    summed: tuple[int, ...] = ()
    own_curves: Callable[[], Mapping[str, SiteCurve]] = dict
    rank_sums = None
    if layout.by:
        summed = tuple(int(g) for g in groups if people[g] == LARGE and events[g] != SMALL)
        compared = tuple(np.flatnonzero(people[:-1] == LARGE).tolist())
        if len(compared) > 1 and limit.classes(outset.events[list(compared)].sum()) == LARGE:
            rank_sums = later(consortium, LogRankSums(layout, compared))
    elif len(groups):
        sites = tuple(consortium.names[site] for site in groups)
        own_curves = later(
            consortium, SiteCurves(layout, sites, grid.points, grid.marks, grid.times)
        )
    answer = later(consortium, SurvivalTables(layout, summed, grid.points, grid.times))

    def finish(names: Sequence[str], sizes: np.ndarray) -> tuple[Survival, list[str]]:
        tables, places = _usable(answer(), summed, limit.rows)
        if not places:
            return blank, [wording.too_few_events(limit.people)]
        estimates = kaplan_meier(tables, answer().pairs)
        medians = estimates.medians(grid.points, limit.rows)
        told = {site: curve for site, curve in own_curves().items() if curve.lines[0, 0] > 0}
        if told:
            places += [1 + consortium.names.index(site) for site in told]
            estimates = _with_sites(estimates, list(told.values()), grid)
            own_medians = np.array([curve.medians for curve in told.values()])
            medians = np.vstack([medians, np.where(own_medians < 0, np.nan, own_medians)])
        wanted, marks = (places_of(part, grid.points) for part in (grid.times, grid.marks))
        steps = roundest_points(grid.points, estimates.events[:, 0])
        shown = shown_points(
            estimates, sizes[places], limit.rows, wanted, marks if told else (), steps
        )
        curves = _curves([names[place] for place in places], estimates, shown, medians, grid)
        n = curves[0].n
        survival = replace(
            blank,
            curves=curves,
            left_out=None if n is None else count_or_none(sizes[0] - n),
            log_rank=log_rank(rank_sums()) if rank_sums else None,
            grid=wording.grid(curves, limit.people, NEAR),
        )
        without_curve = [n for place, n in enumerate(names) if sizes[place] and place not in places]
        is_partial = bool(rank_sums and (rank_sums().partial or (people[:-1] == SMALL).any()))
        return survival, wording.survival_notes(
            survival, without_curve, is_partial, layout.by, rules
        )

    return finish


def _usable(told: LifeTables, groups: Sequence[int], fewest: int) -> tuple[np.ndarray, list[int]]:
    """Return the life tables that sites have left whole enough, and their groups' places."""
    tables = np.concatenate([told.tables.sum(0)[None], told.tables[:-1]])
    changed = np.append(told.changed.sum(), told.changed[:-1]) * (fewest - 1)
    is_usable = (changed <= MOST_CHANGED * tables.sum((1, 2))) & np.append(
        True, told.moved[:-1] == 0
    )
    is_usable &= is_usable[0] & tables.any((1, 2))
    return tables[is_usable], np.array([0, *(1 + group for group in groups)])[is_usable].tolist()


def _with_sites(pooled: Estimates, sites: Sequence[SiteCurve], grid: TimeGrid) -> Estimates:
    """Add the sites' own curves, which have applied the rule on censorings themselves."""
    lines = np.full((4, len(pooled.events), len(sites)), np.nan)
    told = np.stack([site.lines for site in sites], -1)
    lines[:, [0, *places_of(grid.marks, grid.points), -1]] = np.where(told < 0, np.nan, told)
    survival, greenwood, events, at_risk = lines
    none = np.zeros_like(events)
    own = Estimates(survival, greenwood, at_risk, events, tied=none, censored=none)
    return Estimates(*map(np.hstack, zip(vars(pooled).values(), vars(own).values(), strict=True)))


def _curves(
    names: Sequence[str], estimates: Estimates, shown: Shown, medians: np.ndarray, grid: TimeGrid
) -> list[Curve]:
    times, wanted = np.append(0.0, grid.points), places_of(grid.times, grid.points)
    survival, (low, high) = estimates.survival, estimates.interval()
    values = np.stack([survival, *np.where(survival == 1, 1.0, [low, high])], -1)
    at_risk = np.where(shown.at_risk, estimates.at_risk, np.nan)

    def point(at: int, curve: int, source: int | None) -> SurvivalPoint:
        figures = [None] * 3 if source is None else map(number_or_none, values[source, curve])
        return SurvivalPoint(float(times[at]), count_or_none(at_risk[at, curve]), *figures)

    def curve_of(curve: int) -> Curve:
        places = np.flatnonzero(shown.survival[:-1, curve])
        drops = -np.diff(survival[places, curve], prepend=1)
        is_drawn = (drops > 0) | np.isin(places, (0, places[-1]))

        def nearest_step(at: int) -> int | None:
            if at in places:
                return at
            gaps = np.abs(survival[places, curve] - survival[at, curve])
            is_near = gaps.min() <= NEAR and estimates.at_risk[at, curve] > 0
            return int(places[gaps.argmin()]) if is_near else None

        median, median_low, median_high = map(number_or_none, medians[curve])
        return Curve(
            group=names[curve],
            n=count_or_none(at_risk[0, curve]),
            events=count_or_none(estimates.events[-1, curve])
            if shown.survival[-1, curve]
            else None,
            steps=[point(at, curve, at) for at in places[is_drawn]],
            at_times=[point(at, curve, nearest_step(at)) for at in wanted],
            median=median,
            median_low=median_low,
            median_high=median_high,
            largest_drop=float(drops.max()),
        )

    return [curve_of(curve) for curve in range(len(names))]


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
