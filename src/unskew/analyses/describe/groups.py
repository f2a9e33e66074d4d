"""The groups of a description: their names, and joining those that are too small to stand alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unskew.analyses.describe.results import ALL
from unskew.queries.describe.counts import CellCounts, TableLayout, small_groups
from unskew.queries.describe.suppression import Limit

WITHOUT_GROUP = "(missing)"  # the name of the group of the rows that have no value in `by`


def too_small(rows: np.ndarray, people: np.ndarray, limit: Limit) -> tuple[int, ...]:
    """Number, from 1, the groups of these sizes that must be joined."""
    is_joined = small_groups(rows, limit.classes(people), limit)
    is_joined[-1] &= rows[-1] > 0
    return tuple((np.flatnonzero(is_joined) + 1).tolist())


def with_small_groups_joined(
    layout: TableLayout, counts: CellCounts, limit: Limit
) -> tuple[TableLayout, CellCounts]:
    """Join the groups whose exact sizes would have to be withheld.

    Their figures together follow anyway, from everybody's less the other groups'.
    """
    if not (
        joined := sorted(
            {*layout.joined, *too_small(counts.rows[0, 1:], counts.people[0, 1:], limit)}
        )
    ):
        return layout, counts

    def join(by_group: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        result = by_group.copy()
        result[:, joined] = 0
        result[:, joined[0]] = combine.reduce(by_group[:, joined], 1)
        return result

    of_people = np.maximum if counts.grouped else np.add  # a person may be in several groups
    return replace(layout, joined=tuple(joined)), replace(
        counts,
        rows=join(counts.rows),
        people=join(counts.people, of_people),
        unusual=join(counts.unusual, of_people),
        buckets=join(counts.buckets),
        coarse=join(counts.coarse),
    )


def group_names(layout: TableLayout, counts: CellCounts, sites: Sequence[str]) -> dict[int, str]:
    """Name the groups that are shown, by their places. One with a reserved name says what it is."""
    levels = layout.variable(layout.by).levels if layout.by else sites
    own = [f"{layout.by or 'site'} {n}" if n in (ALL, WITHOUT_GROUP) else n for n in levels]
    names = dict(enumerate([ALL, *own, WITHOUT_GROUP]))
    if layout.joined:
        names[layout.joined[0]] = " + ".join(names[group] for group in layout.joined)
    if not (layout.by and counts.rows[0, -1] + counts.without_count[0, -1]):
        del names[len(names) - 1]
    return {group: name for group, name in names.items() if group not in layout.joined[1:]}
