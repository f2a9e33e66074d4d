"""Which of a site's rows an analysis uses, and the query that counts those it leaves out."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from unskew.core.codec import encode
from unskew.core.errors import Refusal
from unskew.core.tree import record
from unskew.data.formulas.conditions import conditions_of, holds
from unskew.data.splits.holdout import SiteSplit
from unskew.data.table import Table
from unskew.data.variables import Frame, Variable, values_of
from unskew.privacy.cells import Pooled, count_people
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery

FLOW = Release(
    "flow",
    "How many rows and people meet the inclusion criteria, and how many each criterion or missing "
    "value leaves out",
    Pooled,
    np.ndarray,
    summed=True,
)


@record
class Selection:
    """The columns and the rows of an analysis.

    Attributes:
        variables: All the columns that it uses, those of `where` too.
        where: The inclusion criteria, or "".
        complete: The columns in which a row must have a value.
        time: For survival, the name of the variable with the time.
        event: Likewise, that with 1 for an event and 0 for a censored row.
    """

    variables: tuple[Variable, ...]
    where: str = ""
    complete: tuple[str, ...] = ()
    time: str | None = None
    event: str | None = None


def selected(site: SiteSplit, selection: Selection) -> Frame:
    """Return the site's rows that meet the criteria and are complete. There may be none."""

    def make() -> Frame:
        frame = _all_rows(site, selection)
        return frame[np.all([np.ones(frame.size, bool), *_steps(frame, selection)], 0)]

    return site.remembered("selected", encode(selection), make)


def _all_rows(site: SiteSplit, selection: Selection) -> Frame:
    table, reading = site.dataset.train.x, site.dataset.reading
    if not isinstance(table, Table):
        raise Refusal("Its data is no table, which describe and estimate need.")

    def make() -> Frame:
        # A site may have named its own columns for the time and the event.
        own_names = {selection.time: reading.time, selection.event: reading.event}
        rows = Table({}, table.headers, table.sources, table.origin[site.train])
        columns = {
            v.name: values_of(v, table.column(own_names.get(v.name) or v.name)[site.train], rows)
            for v in selection.variables
        }
        variables = {variable.name: variable for variable in selection.variables}
        people = None if site.rows_are_people else site.people
        return Frame(variables, columns, len(site.train), groups=site.people, people=people)

    key = encode((selection.variables, selection.time, selection.event))
    return site.remembered("all rows", key, make)


def _steps(frame: Frame, selection: Selection) -> Iterator[np.ndarray]:
    """Mark the rows that pass each condition, and then those that have each needed value."""
    for condition in conditions_of(selection.where):
        yield holds(condition, frame)
    for name in selection.complete:
        yield ~np.isnan(frame.columns[name])


@record
class Flow(RowsQuery[np.ndarray]):
    """Count the rows (first line) and the people (second) that each step leaves out, in turn.

    The steps are the conditions, and then the `complete` columns. The last entry has those that
    remain. A site whose sums are not masked counts a step of a few people with the next.
    """

    selection: Selection

    releases = (FLOW,)

    def compute(self, site: SiteSplit) -> Computed:
        frame = _all_rows(site, self.selection)
        steps = [*_steps(frame, self.selection), np.zeros(frame.size, bool)]
        left_at = np.argmin(steps, 0)
        conditions = len(conditions_of(self.selection.where))
        alone = partial(_without_small_steps, left_at, frame.people, len(steps), conditions)
        return {FLOW: Pooled(_counts(left_at, frame.people, len(steps)), alone)}

    def combine(self, answers: Answers) -> np.ndarray:
        return answers.total(FLOW)


def _counts(left_at: np.ndarray, people: np.ndarray | None, steps: int) -> np.ndarray:
    by_person = [count_people(people, left_at == step) for step in range(steps)]
    return np.array([np.bincount(left_at, minlength=steps), by_person], np.int64)


def _without_small_steps(
    left_at: np.ndarray, people: np.ndarray | None, steps: int, conditions: int, min_cell: int
) -> np.ndarray:
    raise NotImplementedError
