"""The figures of Table 1: what the second exchange asks for, and what is made of its answers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.analyses.describe.asking import later
from unskew.analyses.describe.quantiles import pooled_quantiles
from unskew.privacy.protections import Protections
from unskew.queries.describe.by_site import SiteClasses, SiteColumns
from unskew.queries.describe.counts import (
    CellCounts,
    Classes,
    Hidden,
    TableLayout,
    hidden_by_group,
    hidden_of,
)
from unskew.queries.describe.figures import FIGURES, QUARTILES, number_figures
from unskew.queries.describe.histograms import EDGES, origin_of
from unskew.queries.describe.quantiles import fine_grid
from unskew.queries.describe.suppression import SMALL, with_complement
from unskew.queries.describe.table import Measure, TableNumbers


@dataclass(frozen=True)
class Columns:
    """Some groups' columns of Table 1, with NaN for all that is withheld.

    Attributes:
        rows: By line and group.
        figures: By number and group, the `FIGURES`.
    """

    rows: np.ndarray
    figures: np.ndarray

    @staticmethod
    def joined(parts: Sequence["Columns"]) -> "Columns":
        return Columns(np.hstack([p.rows for p in parts]), np.hstack([p.figures for p in parts]))

    def __getitem__(self, groups: list[int]) -> "Columns":
        return Columns(self.rows[:, groups], self.figures[:, groups])


def hidden_in_totals(counts: CellCounts, layout: TableLayout, rules: Protections) -> Hidden:
    """Choose what to withhold of the sums. Without masks, that is whatever a site has withheld."""
    if rules.masks:
        return hidden_of(counts, layout, counts.limit(rules.min_cell))
    return Hidden(counts.without_count > 0, counts.without_moments > 0)


def ask_pooled(
    consortium: Consortium, layout: TableLayout, counts: CellCounts, hidden: Hidden
) -> Callable[[], Columns]:
    """Ask, with the next exchange, for the rest of the columns that are sums over the sites."""
    fewest = counts.limit(consortium.rules.min_cell).rows
    wanted = np.argwhere(~hidden.moments & counts.coarse.any(-1)).tolist()
    measures = tuple(_measure(layout, counts, number, group, fewest) for number, group in wanted)
    answer = later(consortium, TableNumbers(layout, measures)) if measures else None

    def columns() -> Columns:
        figures = np.full((*hidden.moments.shape, len(FIGURES)), np.nan)
        for place, measure in enumerate(measures):
            assert answer
            (stats, histograms), cell = answer(), (measure.number, measure.group)
            coarse, fine = counts.coarse[cell], histograms[place]
            figures[cell] = number_figures(
                stats.count[place],
                stats.mean[place] * measure.scale,
                stats.squares[place] * measure.scale**2,
                pooled_quantiles(coarse, measure.grid, fine, QUARTILES, fewest),
                is_whole=not counts.with_fractions[measure.number],
            )
        if not consortium.rules.masks and consortium.rules.min_cell > 1:
            figures[..., FIGURES.index("step")] = np.nan  # blurred values may be further off
        return Columns(np.where(hidden.counts, np.nan, counts.rows), figures)

    return columns


def _measure(
    layout: TableLayout, counts: CellCounts, number: int, group: int, fewest: int
) -> Measure:
    coarse, origin = counts.coarse[number, group], origin_of(layout.numbers[number])
    is_whole = not counts.with_fractions[number]
    grid = fine_grid(coarse, QUARTILES, fewest, is_whole=is_whole, origin=origin)
    largest = np.abs(np.clip(EDGES[:-1], EDGES[1], None)[coarse > 0] + origin).max()
    # The sites are told the scale, which is so rough that it says nothing of the largest value.
    return Measure(number, group, 2.0 ** (40 * round(math.frexp(largest)[1] / 40)), grid)


def ask_sites(
    consortium: Consortium,
    layout: TableLayout,
    counts: CellCounts,
    hidden: Hidden,
    small_cells: Mapping[str, SiteClasses],
) -> tuple[Callable[[], Columns], np.ndarray]:
    """Ask, with the next exchange, for the sites' own columns. Also mark those that tell their size.

    With `by`, a site gives only its size and its missing values.
    """
    names = consortium.names
    marked = Hidden(*(np.zeros((len(part), len(names)), bool) for part in vars(hidden).values()))
    if small_cells:
        marked = _kept_back(
            [small_cells[name] for name in names], layout, counts, hidden, consortium
        )
    if layout.by:
        marked.moments[:] = True
        for span in layout.lines.values():
            marked.counts[span.start : span.stop - 1] = True
    answer = later(consortium, SiteColumns(layout, tuple(names), marked.counts, marked.moments))

    def columns() -> Columns:
        told = [answer()[name] for name in names]
        return Columns(
            np.stack([np.where(site.rows_shown, site.rows, np.nan) for site in told], 1),
            np.stack([np.where(site.figures_shown, site.figures, np.nan) for site in told], 1),
        )

    return columns, ~marked.counts[0]


def _kept_back(
    told: Sequence[SiteClasses],
    layout: TableLayout,
    counts: CellCounts,
    hidden: Hidden,
    consortium: Consortium,
) -> Hidden:
    """Choose what each site must keep back, so that the totals give none of its small cells away."""
    sites = Classes(
        counts=np.stack([site.counts for site in told], 1),
        moments=np.stack([site.moments for site in told], 1),
        sizes=np.array([site.size for site in told]),
    )
    sizes = with_complement(sites.counts[0] == SMALL, sites.counts[0], sites.sizes)
    everybody = Hidden(hidden.counts[:, :1], hidden.moments[:, :1])
    limit = counts.limit(consortium.rules.min_cell)
    return hidden_by_group(
        sites, sizes, counts.rows[:, 0], everybody, layout, limit, are_sites=True
    )
