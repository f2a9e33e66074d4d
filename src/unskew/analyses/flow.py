"""The flow of participants: how many rows each inclusion criterion and missing value left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.core.errors import InputError, listed
from unskew.core.notes import Note, NoteKind
from unskew.data.formulas.conditions import conditions_of
from unskew.learners.rare import is_rare
from unskew.queries.base import T
from unskew.queries.selection import Flow, FlowCounts, Selection


@dataclass(frozen=True)
class FlowStep:
    """Rows left out. A step of a few people is joined with a neighbour, and so has several reasons.

    Attributes:
        conditions: The criteria that these rows did not meet.
        missing: The columns in which they had no value.
        removed: Their number, or None if all the steps together left out only a few people.
    """

    conditions: Sequence[str]
    missing: Sequence[str]
    removed: int | None


@dataclass(frozen=True)
class FlowChart:
    """The rows that the sites hold, those left out, and those analysed.

    `held` is None where it would give away that only a few were left out. `people` counts those
    analysed, and differs from `analysed` under `--group`.
    """

    held: int | None
    steps: Sequence[FlowStep]
    analysed: int
    people: int
    notes: Sequence[str] = ()


class _Removal(NamedTuple):
    """The rows that some steps, given by their numbers, leave out. `people` is a lower bound."""

    steps: tuple[int, ...]
    rows: int
    people: int


class _Scrambled(Exception):
    """A site with only a few of the selected people has made the first exchange useless."""


class Screening:
    """Counts the flow along with an analysis's first exchange, which may ask only for counts.

    That exchange raises an error if the selection leaves too few people, or singles some out.

    Attributes:
        chart: The flow, once that exchange is over.
        groups: Before then None, and afterwards the rows and the people by the levels of `by`.
    """

    chart: FlowChart

    def __init__(self, consortium: Consortium, selection: Selection, by: str | None = None) -> None:
        self._consortium, self._selection = consortium, selection
        self.groups: np.ndarray | None = None
        consortium.with_next(Flow(selection, consortium.rules.min_cell, by), self._take)

    def run(self, first_steps: Callable[[], T]) -> T:
        """Take an analysis's first steps. They are taken again if a site had to wait for the flow."""
        try:
            return first_steps()
        except _Scrambled:
            return first_steps()

    def _take(self, counts: FlowCounts) -> None:
        self.chart, self.groups = _chart(self._consortium, self._selection, counts), counts.groups
        if counts.scrambled:
            raise _Scrambled


def _chart(consortium: Consortium, selection: Selection, counts: FlowCounts) -> FlowChart:
    conditions, min_cell = conditions_of(selection.where), consortium.rules.min_cell
    *removed, unexplained, analysed = counts.rows.tolist()
    is_grouped = bool((counts.rows != counts.people).any())

    def removal(steps: Sequence[int]) -> _Removal:
        people = counts.people[list(steps)].tolist() or [0]
        rows = int(counts.rows[list(steps)].sum())
        return _Removal(tuple(steps), rows, max(people) if is_grouped else sum(people))

    for variable, sites in zip(selection.variables, counts.lacking.tolist(), strict=True):
        if sites == len(consortium.names):
            raise InputError(
                f"No site has a column '{variable.name}'. Correct the name, or give --rename."
            )
    if counts.people[-1] < max(min_cell, 1):
        after = (removal(range(step + 1, len(counts.rows))) for step in range(len(removed)))
        step = next((n for n, rest in enumerate(after) if rest.people < max(min_cell, 1)), None)
        raise _too_few(selection, step, min_cell)
    if not consortium.is_simulated:
        _check_differences(selection, counts, removal(range(len(conditions))).people, min_cell)
    if unexplained:
        removals = [removal(range(len(removed) + 1))]
    else:
        removals = _without_small_steps(removal, len(removed), min_cell)
    is_few = any(0 < part.people < min_cell for part in removals)
    missing = dict(enumerate(selection.complete, len(conditions)))
    steps = [
        FlowStep(
            conditions=[conditions[step] for step in part.steps if step < len(conditions)],
            missing=[missing[step] for step in part.steps if step in missing],
            removed=None if is_few else part.rows,
        )
        for part in removals
    ]
    held = None if is_few else int(counts.rows.sum())
    notes = _notes(selection, counts, len(consortium.names))
    return FlowChart(held, steps, analysed, int(counts.people[-1]), notes)


def _check_differences(
    selection: Selection, counts: FlowCounts, excluded: int, min_cell: int
) -> None:
    """Refuse criteria whose results, less those of another analysis, would be a few people's."""
    if is_rare(np.append(counts.pinpointed, excluded), min_cell).any():
        # To name the part would tell which of several values somebody has.
        raise InputError(
            f"In --where, {selection.where}, or a part of it, sets apart fewer than {min_cell} "
            "people, whose values would follow by comparison with an analysis without it. Change "
            "the condition, or have the sites remove such rows from their files."
        )


def _without_small_steps(
    removal: Callable[[Sequence[int]], _Removal], steps: int, min_cell: int
) -> list[_Removal]:
    """Join each step of a few people with those after it or, at the end, with those before it.

    The empty steps are then joined too, or `age < 99 and age < 98` would tell the highest age.
    """
    joined: list[_Removal] = []
    least = 0 if any(0 < removal([step]).people < min_cell for step in range(steps)) else 1
    for step in range(steps):
        is_open = joined and least <= joined[-1].people < min_cell
        joined.append(removal([*(joined.pop().steps if is_open else ()), step]))
    while len(joined) > 1 and least <= joined[-1].people < min_cell:
        joined[-2:] = [removal([*joined[-2].steps, *joined[-1].steps])]
    return joined


def _too_few(selection: Selection, step: int | None, min_cell: int) -> InputError:
    few = f"Fewer than {min_cell} people" if min_cell > 1 else "No rows"
    conditions = conditions_of(selection.where)
    if step is None:
        return InputError(f"{few} are in the data. Give more rows.")
    if step < len(conditions):
        return InputError(
            f"{few} remain after the condition {conditions[step]} of --where, which is too few to "
            "analyse. Widen it."
        )
    name = selection.complete[step - len(conditions)]
    return InputError(
        f"{few} remain once those without a value in '{name}' are left out. Leave that column out "
        "of the analysis, widen any --where, or fill in missing values with --impute."
    )


def _notes(selection: Selection, counts: FlowCounts, sites: int) -> list[str]:
    notes: list[str] = []
    pairs = zip(selection.variables, counts.lacking.tolist(), strict=True)
    if lacking := [f"'{variable.name}' at {n} of {sites} sites" for variable, n in pairs if n]:
        text = (
            f"These columns are absent, and count as missing there: {listed(lacking, 12)}. If one "
            "has another name at a site, give --rename."
        )
        notes.append(Note(text, NoteKind.DOUBT, "absent columns"))
    if counts.emptied:
        text = f"No row is left to analyse at {counts.emptied} of the {sites} sites."
        notes.append(Note(text, NoteKind.LEFT_OUT, "sites without rows"))
    return notes
