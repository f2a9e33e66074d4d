"""The kinds of thing that a query can compute at a site, each with its small-cell rule.

A query only wraps its figures in one of these. The site's runtime calls `withheld`, and sends what
that returns. Every threshold counts people: groups under `--group`, and otherwise rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from unskew.core.errors import Refusal
from unskew.core.moments import ColumnStats
from unskew.core.tree import Tree
from unskew.privacy import entropy
from unskew.privacy.small_cells import withheld


class Cells(ABC):
    """Figures that have not left the site yet."""

    exact: ClassVar[bool] = True  # whether they are statistics without noise

    @abstractmethod
    def withheld(self, min_cell: int) -> Tree:
        """Return what may leave. Numbers that add up keep their shape, with zeros for the rest."""


def count_people(people: np.ndarray | None, rows: np.ndarray) -> int:
    """Count the people among the `rows` that are marked. Without `people`, each row is one."""
    return int(np.count_nonzero(rows)) if people is None else len(np.unique(people[rows]))


def people_by_code(codes: np.ndarray, people: np.ndarray | None, size: int = 2) -> np.ndarray:
    """Count, for each code below `size`, the people who have a row with it."""
    if people is not None:
        codes = np.unique(people.astype(np.int64) * size + codes) % size
    return np.bincount(codes, minlength=size)


@dataclass(frozen=True)
class Tally:
    """The rows and the people that have each value of one column."""

    names: Sequence[str]
    rows: np.ndarray
    people: np.ndarray

    @staticmethod
    def of(names: Sequence[str], codes: np.ndarray, people: np.ndarray | None) -> "Tally":
        """`codes` has each row's place among `names`, or −1 for a row that has none."""
        filled = codes >= 0
        rows = np.bincount(codes[filled], minlength=len(names))
        if people is None:
            return Tally(names, rows, rows)
        return Tally(names, rows, people_by_code(codes[filled], people[filled], len(names)))


@dataclass(frozen=True)
class Public(Cells):
    """Facts that are no statistic of anyone's values, such as the columns' names."""

    exact = False
    value: Tree

    def withheld(self, min_cell: int) -> Tree:
        return self.value


@dataclass(frozen=True)
class Figures(Cells):
    """Figures that leave whole if they rest on enough people. Otherwise `blank` stands in."""

    value: Tree
    people: int
    blank: Tree = None

    def withheld(self, min_cell: int) -> Tree:
        return self.value if self.people >= min_cell else self.blank


@dataclass(frozen=True)
class Names(Cells):
    """By column: the values that enough people share, and whether there are any others."""

    tallies: Sequence[Tally]
    fewest: int = 1  # a threshold that holds even without the small-cell rule

    def withheld(self, min_cell: int) -> list[tuple[list[str], bool]]:
        columns = []
        for tally in self.tallies:
            common = tally.people >= max(min_cell, self.fewest)
            names = [name for name, told in zip(tally.names, common, strict=True) if told]
            columns.append((names, bool(tally.rows[~common].any())))
        return columns


@dataclass(frozen=True)
class Counts(Cells):
    """Rows by value. A small count is 0, and so are enough others that no total gives it back."""

    tally: Tally

    def withheld(self, min_cell: int) -> np.ndarray:
        return np.where(withheld(self.tally.people, min_cell), 0, self.tally.rows)


@dataclass(frozen=True)
class MergedCounts(Cells):
    """By column: rows by kind of cell. A small count joins the largest, so that the total holds."""

    tallies: Sequence[Tally]

    def withheld(self, min_cell: int) -> np.ndarray:
        rows = np.array([tally.rows for tally in self.tallies])
        people = np.array([tally.people for tally in self.tallies])
        merged = np.where(people < min_cell, 0, rows)
        merged[np.arange(len(rows)), people.argmax(1)] += (rows - merged).sum(1)
        return merged


@dataclass(frozen=True)
class Moments(Cells):
    """Each column's count, mean and sum of squares, with the people that they rest on.

    Where nearly everyone has the usual value, the mean and the standard deviation would give the
    few other values away. Those count as the usual one if they are codes next to it, and otherwise
    the column is withheld.

    Attributes:
        stats: The exact moments.
        rows: The site's rows, which stand in for a count that only a few people lack.
        people: Who has a value. This and the rest are by column.
        lacking: Who has none.
        usual: The middle value.
        unusual: Who has another.
        near: Whether the others are codes within 1 of it.
    """

    stats: ColumnStats
    rows: int
    people: np.ndarray
    lacking: np.ndarray
    usual: np.ndarray
    unusual: np.ndarray
    near: np.ndarray

    @staticmethod
    @np.errstate(over="ignore", invalid="ignore")  # the coordinator names the column that overflows
    def of(columns: Sequence[np.ndarray], people: np.ndarray | None) -> "Moments":
        """Measure columns of numbers, in which NaN marks a missing value."""
        table, rows = np.zeros((8, len(columns))), 0
        for place, values in enumerate(columns):
            rows, known = len(values), ~np.isnan(values)
            if not (present := values[known].astype(np.float64)).size:
                continue
            mean = present[0] + (present - present[0]).sum() / len(present)  # exact if constant
            each = present if people is None else present[np.unique(people[known], True)[1]]
            usual = np.partition(each, len(each) // 2)[len(each) // 2]
            table[:, place] = (
                *(len(present), mean, np.square(present - mean).sum()),
                *(len(each), count_people(people, ~known)),
                *(usual, count_people(people, known & (values != usual))),
                np.abs(present - usual).max() <= 1,
            )
        holders, lacking, usuals, unusual, near = table[3:]
        return Moments(ColumnStats(*table[:3]), rows, holders, lacking, usuals, unusual, near > 0)

    def withheld(self, min_cell: int) -> ColumnStats:
        few = (self.unusual > 0) & (self.unusual < min_cell) & (2 * self.unusual <= self.people)
        hidden = (self.people < min_cell) | (few & ~self.near)
        count, mean, squares = vars(self.stats).values()
        told = np.where((self.lacking > 0) & (self.lacking < min_cell), self.rows, count)
        squares = np.where(few, 0, squares * (told / np.maximum(count, 1)))
        moments = told, np.where(few, self.usual, mean), squares
        return ColumnStats(*(np.where(hidden, 0.0, part) for part in moments))


@dataclass(frozen=True)
class Coarsened(Cells):
    """Figures that `rule` merges or coarsens for a given threshold, such as counts by risk."""

    rule: Callable[[int], Tree]

    def withheld(self, min_cell: int) -> Tree:
        return self.rule(min_cell)


@dataclass(frozen=True)
class Pooled(Cells):
    """Sums whose people are counted over all the sites, where masks hide each site's part.

    In a masked sum `value` leaves exactly, and the analysis has checked beforehand that enough
    people are behind the total. Where the site's own figure could be read, `alone` applies the
    small-cell rule for a given threshold to this site by itself, or refuses.
    """

    value: Tree
    alone: Callable[[int], Tree]

    def withheld(self, min_cell: int) -> Tree:
        return self.alone(min_cell)


@dataclass(frozen=True)
class Noised(Cells):
    """Sums that leave with the Gaussian noise of differential privacy."""

    exact = False
    sums: np.ndarray
    deviation: float

    def withheld(self, min_cell: int) -> np.ndarray:
        if min_cell > 1 and self.deviation < min_cell / 2:  # one person moves a sum by 1 at most
            raise Refusal(
                f"Noise with a standard deviation of {self.deviation:.3g} would not hide one "
                f"person among its --min-cell {min_cell}. Lower --epsilon."
            )
        return entropy.noised(torch.from_numpy(self.sums), self.deviation, 1).numpy()


@dataclass(frozen=True)
class Reply(Cells):
    """A method's reply, which leaves whole or not at all. Its tasks withhold their own cells.

    `people` are those that it was trained on, if it was and has no noise.
    """

    exact = False  # a private study refuses the methods that it does not cover
    value: Tree
    people: int | None = None

    def withheld(self, min_cell: int) -> Tree:
        return self.value


def check_update_size(people: int | None, min_update: int) -> None:
    """Refuse an update without noise from so few `people` that their rows could be read off it."""
    if people is not None and people < min_update:
        raise Refusal(
            f"An update would rest on fewer people than its --min-update {min_update}, and give "
            "their rows away. Raise --batch-size, --steps or --epochs, or mask the sum over three "
            "or more sites."
        )
