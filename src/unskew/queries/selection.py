"""Which of a site's rows an analysis uses, and the query that counts those it leaves out."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from unskew.core.codec import encode
from unskew.core.errors import Refusal
from unskew.core.tree import Tree, record
from unskew.data.formulas.conditions import conditions_of, holds
from unskew.data.formulas.pinpoints import pinpoints
from unskew.data.names import matching
from unskew.data.splits.holdout import SiteSplit
from unskew.data.table import Table
from unskew.data.variables import Frame, Variable, values_of
from unskew.learners.rare import is_rare
from unskew.privacy.cells import Coarsened, Pooled, count_people, people_by_code
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.forms import check_shapes
from unskew.queries.recoded_outliers import check_recodes

MASKS_NEEDED = "mask the sums over three or more sites, whose people are then counted together."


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


def own_result(site: SiteSplit, selection: Selection, rule: Callable[[int], Tree]) -> Coarsened:
    """Wrap a result by site, which `rule` makes for a given threshold.

    A real site keeps all of it if the criteria set apart only a few of its people. Their values
    would be the difference from its result without those criteria.
    """

    def guarded(min_cell: int) -> Tree:
        is_exposed = site.is_real and _isolates_few(site, selection, min_cell)
        return rule(len(site.train) + 1 if is_exposed else min_cell)

    return Coarsened(guarded)


def _isolates_few(site: SiteSplit, selection: Selection, min_cell: int) -> bool:
    """Tell whether the criteria as a whole, or a part that could point at people, set a few apart."""
    if not selection.where:
        return False
    frame = _all_rows(site, selection)
    excluded = count_people(frame.people, ~holds(selection.where, frame))
    return bool(is_rare(np.append(_sides(frame, selection), excluded), min_cell).any())


def _sides(frame: Frame, selection: Selection) -> np.ndarray:
    """Count the people who fail, and who meet, each part of the criteria that could point at some."""
    parts = pinpoints(selection.where, frame).values()
    return np.array([people_by_code(met, frame.people) for met in parts], np.int64).reshape(-1, 2)


def _all_rows(site: SiteSplit, selection: Selection) -> Frame:
    table = site.dataset.train.x
    if not isinstance(table, Table):
        raise Refusal("Its data is no table, which describe and estimate need.")

    def make() -> Frame:
        rows = Table({}, table.headers, table.sources, table.origin[site.train])
        columns = {
            v.name: values_of(v, table.column(_own_name(site, selection, v.name))[site.train], rows)
            for v in selection.variables
        }
        variables = {variable.name: variable for variable in selection.variables}
        frame = Frame(variables, columns, len(site.train), groups=site.groups, people=site.people)
        if site.is_real:
            check_recodes(frame, site.dataset.reading)
        return frame

    key = encode((selection.variables, selection.time, selection.event))
    return site.remembered("all rows", key, make)


def _own_name(site: SiteSplit, selection: Selection, name: str) -> str:
    """A site's operator may have named other columns for the time and the event."""
    reading, headers = site.dataset.reading, site.dataset.train.x.headers
    own = {selection.time: reading.time, selection.event: reading.event}.get(name)
    return next(iter(matching(own, headers)), name) if own else name


def _steps(frame: Frame, selection: Selection) -> Iterator[np.ndarray]:
    """Mark the rows that pass each condition, and then those that have each needed value."""
    for condition in conditions_of(selection.where):
        yield holds(condition, frame)
    for name in selection.complete:
        yield ~np.isnan(frame.columns[name])


@record
class FlowCounts:
    """What each step of a selection leaves out, in turn. The steps are its conditions, and then its
    `complete` columns.

    Attributes:
        rows: By step. Two more entries follow: those left out by a site that does not say at which
            step, and those that remain.
        people: Likewise.
        groups: The rows and the people that remain, by the levels of `by` and last without one.
        pinpointed: For each part of the conditions that could point at single people: those who
            fail it and those who meet it, as far as they were counted.
        lacking: For each variable, the sites whose file has no such column.
        emptied: The sites at which no row remains.
        scrambled: The sites that made the rest of this exchange useless, as `Screened` explains.
    """

    rows: np.ndarray
    people: np.ndarray
    groups: np.ndarray
    pinpointed: np.ndarray
    lacking: np.ndarray
    emptied: int
    scrambled: int = 0


FLOW = Release(
    "flow",
    "How many rows and people an analysis uses, how many each inclusion criterion or missing value "
    "leaves out, and which of its columns the file lacks",
    Pooled,
    FlowCounts,
    summed=True,
)


@record
class Flow(RowsQuery[FlowCounts]):
    """Count the rows and the people that a selection leaves out, and those that remain.

    The people behind the parts of its conditions are counted only up to `enough`.
    """

    selection: Selection
    enough: int
    by: str | None = None

    releases = (FLOW,)

    def compute(self, site: SiteSplit) -> Computed:
        frame, table = _all_rows(site, self.selection), site.dataset.train.x
        steps = [*_steps(frame, self.selection), np.ones(frame.size, bool)]
        left_at = np.argmin([*steps, np.zeros(frame.size, bool)], 0)
        names = (_own_name(site, self.selection, v.name) for v in self.selection.variables)
        lacking = np.array([not table.has(name) for name in names], np.int64)
        sides = _sides(frame, self.selection).clip(max=self.enough)

        def counted(left_at: np.ndarray, groups: np.ndarray) -> FlowCounts:
            rows = np.bincount(left_at, minlength=len(steps) + 1)
            people = people_by_code(left_at, frame.people, len(rows))
            return FlowCounts(rows, people, groups, sides, lacking, emptied=int(rows[-1] == 0))

        groups = self._groups(frame[left_at == len(steps)])

        def alone(min_cell: int) -> FlowCounts:
            counts = counted(left_at, 0 * groups)
            if is_rare(counts.people[-1], min_cell) or _isolates_few(
                site, self.selection, min_cell
            ):
                raise Refusal(
                    f"The analysis would use, or --where would set apart, fewer than {min_cell} of "
                    f"its people. Change --where, have the site remove those rows from its file, "
                    f"or {MASKS_NEEDED}"
                )
            if is_rare(counts.people, min_cell).any():
                return counted(np.maximum(left_at, len(steps) - 1), 0 * groups)
            return counts

        return {FLOW: Pooled(counted(left_at, groups), alone)}

    def _groups(self, remaining: Frame) -> np.ndarray:
        if self.by is None:
            return np.zeros((2, 0), np.int64)
        size = len(remaining.variables[self.by].levels) + 1
        codes = remaining.codes(self.by) % size
        return np.array([people_by_code(codes, who, size) for who in (None, remaining.people)])

    def combine(self, answers: Answers) -> FlowCounts:
        return answers.total(FLOW)

    def check(self, released: Mapping[str, Tree]) -> None:
        if (counts := released.get(FLOW.name)) is None:
            return
        nobody = Frame.empty(self.selection.variables)
        steps = np.empty(len([*_steps(nobody, self.selection)]) + 2)
        sent = counts.rows, counts.people, counts.groups, counts.pinpointed, counts.lacking
        sides, variables = _sides(nobody, self.selection), np.empty(len(nobody.variables))
        expected = steps, steps, self._groups(nobody), sides, variables
        check_shapes(sent, expected, "counts")
        if counts.scrambled:  # only a masked answer can be
            raise ValueError("counts of the wrong shape")
