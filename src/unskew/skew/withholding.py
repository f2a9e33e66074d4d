"""The small-cell rule for tables of counts: what a real site leaves out, and how it is filled in.

A site counts only some of its rows, so each cell that it reports is a lower bound. The server knows
the table's total, and puts the withheld rows where they make the sites most alike. So withholding
can hide a difference between sites, but cannot make one.
"""

import numpy as np

from unskew.federation.server import Federation
from unskew.federation.site import Site

SWEEPS = 50


def cell_limit(party: Site | Federation) -> int:
    """Return `--min-cell` where each site's own counts can be read, and 0 where it asks nothing."""
    is_exposed = party.is_exposed if isinstance(party, Site) else party.exposes_sites
    return party.min_cell if is_exposed and party.min_cell > 1 else 0


def countable(
    cells: np.ndarray,
    people: np.ndarray,
    min_cell: int,
    rng: np.random.Generator,
    always_withhold: bool = False,
) -> np.ndarray:
    """Mark the rows that may be counted in a table whose total is known.

    The rows of small cells are left out. So that the total does not give those back, people drawn
    from the largest cell are left out too, until `min_cell` people are.
    """
    counted = ~in_small_cell(cells, people, min_cell)
    left_out = np.unique(people[~counted])
    if len(left_out) < min_cell and (len(left_out) or always_withhold) and counted.any():
        largest = cells == np.bincount(cells[counted]).argmax()
        others = rng.permutation(np.setdiff1d(people[largest], left_out))
        counted &= ~(largest & np.isin(people, others[: min_cell - len(left_out)]))
        counted[counted] = ~in_small_cell(cells[counted], people[counted], min_cell)
    return counted


def in_small_cell(cells: np.ndarray, people: np.ndarray, min_cell: int) -> np.ndarray:
    """Mark the rows whose cell, a number from 0, has fewer than `min_cell` people."""
    persons, person = np.unique(people, return_inverse=True)
    memberships = np.unique(cells.astype(np.int64) * len(persons) + person)
    return np.bincount(memberships // max(len(persons), 1))[cells] < min_cell


def countable_labels(site: Site, min_cell: int) -> np.ndarray:
    """Mark the training rows that may be counted by class, or by the band that stands for one."""
    if not min_cell:
        return np.ones(site.size, bool)
    bands = site.outcome.band_of(site.labels)
    return countable(bands, site.people, min_cell, site.rng("withheld labels"))


def filled_in(reported: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Raise counts by site (first axis) and cell (last) to their `totals`, with the least G.

    Two steps alternate, each of which lowers G: pool the sites, then raise the cells of each site
    that lie furthest below the pooled shares.
    """
    totals = np.broadcast_to(totals, reported.shape[:-1])[..., None]
    if (reported.sum(-1, keepdims=True) >= totals).all():
        return reported
    pooled = reported.sum(0).astype(float)
    pooled[..., pooled.shape[-1] // 2] += ~pooled.any(-1)  # a table that every site withheld
    for _ in range(SWEEPS):
        counts = _raised(reported, totals, pooled)
        pooled = counts.sum(0)
    added = np.diff(np.rint((counts - reported).cumsum(-1) + 1e-6), prepend=0)
    return reported + added.astype(reported.dtype)


def _raised(reported: np.ndarray, totals: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    """Find max(reported, level × pooled) at the level where each table reaches its total."""
    rising = np.ones(reported.shape, bool)
    while True:
        free = totals - (reported * ~rising).sum(-1, keepdims=True)
        level = free / np.maximum((pooled * rising).sum(-1, keepdims=True), 1e-12)
        if not (above := rising & (reported > level * pooled + 1e-9)).any():
            return np.where(rising, np.maximum(level * pooled, reported), reported)
        rising &= ~above
