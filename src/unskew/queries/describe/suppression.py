"""Which cells of Table 1 to withhold, so that no small count follows from those that are shown.

One column of the data is a table of its levels, and of the missing values, by group. Its totals
are the group `all` and the groups' sizes. Think of the levels and the groups as the nodes of a
graph, whose edges are the withheld cells. A cell follows by subtraction unless it lies on a cycle,
around which people could be moved without changing any total. So each small cell is put on a cycle
of large ones. Where there is none, all the cells between the parts of the table are withheld.

Only each cell's class is needed, so the coordinator can also plan for cells that it has not seen.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

EMPTY, SMALL, LARGE = 0, 1, 2  # the classes of a cell


class Limit(NamedTuple):
    """The fewest `people` behind a figure, and the `rows` that are sure to come from so many."""

    people: int
    rows: int

    def classes(self, people: np.ndarray) -> np.ndarray:
        return np.select([people == 0, people < self.people], [EMPTY, SMALL], LARGE)

    def is_open(self, cells: int, rows: int) -> bool:
        """Whether `rows` are many enough, and can be shared out over small `cells` in several ways."""
        return rows >= self.rows and cells < rows < cells * (self.rows - 1)


def with_complement(hidden: np.ndarray, classes: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Withhold the cheapest large cell too, unless one is `hidden`. Without any, withhold all."""
    is_large = classes == LARGE
    if not (hidden & (classes != EMPTY)).any() or (hidden & is_large).any():
        return hidden
    if not is_large.any():
        return np.ones_like(hidden)
    return hidden | (np.arange(len(hidden)) == np.where(is_large, costs, np.inf).argmin())


def hidden_in_line(
    rows: np.ndarray, classes: np.ndarray, costs: np.ndarray, limit: Limit
) -> np.ndarray:
    """Mark the counts to withhold from one line of them, whose total is shown."""
    is_small = classes == SMALL
    if limit.is_open(int(is_small.sum()), int(rows[is_small].sum())):
        return is_small
    return with_complement(is_small, classes, costs)


def with_empty_levels(hidden: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Withhold the empty levels too if one is small. The last place is for the missing values.

    Otherwise a codebook that lists many values, or patients' numbers, would show which occur.
    """
    is_level = np.arange(len(classes)) < len(classes) - 1
    return hidden | (is_level & (classes == EMPTY) & (classes[is_level] == SMALL).any())


def hidden_in_table(
    classes: np.ndarray,
    totals: np.ndarray,
    hidden_totals: np.ndarray,
    hidden_groups: np.ndarray,
    costs: np.ndarray,
    limit: Limit,
) -> np.ndarray:
    """Mark the cells to withhold from a table of levels by groups.

    Args:
        classes: By level and group.
        totals: By level, the rows of all the groups.
        hidden_totals: The levels whose total is withheld.
        hidden_groups: Those whose size is withheld, and with it all of their cells.
        costs: By level and group, how much it would hurt to withhold a cell.
        limit: What is small.
    """
    classes = np.where(totals[:, None] > 0, classes, EMPTY)
    is_small, is_large = classes == SMALL, classes == LARGE
    if not is_small.any():
        return np.broadcast_to(hidden_groups, classes.shape)
    # People can move freely between lines whose totals are withheld, so those are one node.
    level_nodes, group_nodes = _nodes(hidden_totals), len(totals) + _nodes(hidden_groups)
    levels, groups = np.broadcast_arrays(level_nodes[:, None], group_nodes)
    parts, _ = _spanning_forest(levels[is_large], groups[is_large], sum(classes.shape))
    is_between = parts[levels] != parts[groups]
    hidden = is_small
    if (is_small & is_between).any():
        # Zeros go too, unless a level's small cells hide each other already.
        is_open = np.array(list(map(limit.is_open, is_small.sum(1), totals)))
        is_open &= ~(is_large.any(1) | hidden_totals | (is_small & ~is_large.any(0)).any(1))
        is_spared = is_open[:, None] & is_large.any(0)
        is_in_use = (totals > 0)[:, None] & (classes != EMPTY).any(0)
        hidden = is_small | (is_between & is_in_use & ~is_spared)
    ends = np.union1d(levels[hidden], groups[hidden])
    new_nodes = np.isin([levels, groups], ends, invert=True).sum(0)
    keys = costs, new_nodes, np.broadcast_to(~hidden_groups, classes.shape)
    cells = np.flatnonzero(is_large)[np.lexsort([key[is_large] for key in keys])]
    hidden = hidden | hidden_groups
    hidden.flat[cells[_joining(levels.flat[cells], groups.flat[cells], ends, len(parts))]] = True
    return hidden


def _nodes(is_merged: np.ndarray) -> np.ndarray:
    return np.where(is_merged, is_merged.argmax(), np.arange(len(is_merged)))


def _spanning_forest(
    starts: np.ndarray, stops: np.ndarray, nodes: int
) -> tuple[np.ndarray, list[int]]:
    """Take each edge in turn that joins two parts. Return each node's part, and those edges."""
    parts, taken = np.arange(nodes), []
    for edge, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        if parts[start] != parts[stop]:
            parts[parts == parts[stop]] = parts[start]
            taken.append(edge)
    return parts, taken


def _joining(starts: np.ndarray, stops: np.ndarray, ends: np.ndarray, nodes: int) -> list[int]:
    """Choose edges that join the `ends` as far as they can be joined, and prefer the first ones."""
    _, edges = _spanning_forest(starts, stops, nodes)
    while True:
        degrees = Counter([*starts[edges], *stops[edges], *ends])
        needed = [edge for edge in edges if min(degrees[starts[edge]], degrees[stops[edge]]) > 1]
        if needed == edges:
            return edges
        edges = needed
