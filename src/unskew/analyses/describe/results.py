"""What `describe` finds, as plain data for the Python result, the files and the report.

None stands for a figure that is withheld, or that does not apply.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from unskew.analyses.flow import FlowChart

ALL = "all"  # the name of the group that is everybody


@dataclass(frozen=True)
class Group:
    """Everybody, a site, or a level of `--by`. `size` counts its rows."""

    name: str
    size: int | None


@dataclass(frozen=True)
class Row:
    """One line of Table 1, for one group. A category has one for each level, and a number one.

    Attributes:
        column: The variable's name.
        level: A category's level, or "" for a number.
        group: The group's name.
        kind: A "binary" number has only 0 and 1, and reads best as `ones` and `share`. The mean
            and the quartiles of a "date" are days since 1970.
        n: The rows with this level or, for a number, those with a value.
        missing: The rows without a value in the column.
        share: From 0 to 1: the level's, or the ones', among the rows with a value.
        ones: For a binary number: the rows with 1.
        sd: With n − 1 in the denominator.
        step: The quartiles are within this of those of the pooled rows. It is 0 if they are exact.
        difference: The standardised difference between this group and all the other rows. With two
            groups that is the usual one between them.
    """

    column: str
    level: str
    group: str
    kind: Literal["category", "number", "binary", "date"]
    n: int | None = None
    missing: int | None = None
    share: float | None = None
    ones: int | None = None
    mean: float | None = None
    sd: float | None = None
    median: float | None = None
    q1: float | None = None
    q3: float | None = None
    step: float | None = None
    difference: float | None = None


@dataclass(frozen=True)
class MissingValues:
    """The rows of one site that lack one column's value. `share` is from 0 to 1."""

    site: str
    column: str
    missing: int | None
    share: float | None


@dataclass(frozen=True)
class SurvivalPoint:
    """A Kaplan-Meier estimate at one time, with its 95% interval.

    `at_risk` counts the rows that are followed for at least that long.
    """

    time: float
    at_risk: int | None
    survival: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Curve:
    """One group's Kaplan-Meier curve.

    Attributes:
        group: The group's name.
        n: Its rows with a time and an event.
        events: Those of them with the event.
        steps: The curve to draw, from 1 at time 0. Each has a survival, and rests on enough events.
        at_times: The estimates at `Survival.times`, for the table and the numbers at risk.
        median: The median survival, or None if the curve does not fall to a half.
        median_low: The lower end of its 95% interval.
        median_high: The upper end, or None if that is not reached.
        largest_drop: The most that the curve falls in one step, which says how coarse it is.
        medians_withheld: For the median and the two ends: whether it was reached, but with too few
            people still at risk for it to be given.
    """

    group: str
    n: int | None
    events: int | None
    steps: Sequence[SurvivalPoint]
    at_times: Sequence[SurvivalPoint]
    median: float | None = None
    median_low: float | None = None
    median_high: float | None = None
    largest_drop: float | None = None
    medians_withheld: Sequence[bool] = (False, False, False)


@dataclass(frozen=True)
class LogRank:
    """The log-rank test that the groups' curves are alike, `stratified` by site or not."""

    statistic: float
    freedom: int
    p: float
    stratified: bool


@dataclass(frozen=True)
class Survival:
    """The Kaplan-Meier curves, `ALL` first. A group with too few events has none.

    Attributes:
        time: The name of the column with the times.
        event: That of the column with the events.
        times: Those of `--times`, or round ones across the follow-up.
        curves: By group.
        left_out: The rows that lack a time or an event.
        log_rank: None with one group, or too few events.
        grid: A sentence that says how coarse the grid of times is.
    """

    time: str
    event: str
    times: Sequence[float]
    curves: Sequence[Curve]
    left_out: int | None
    log_rank: LogRank | None
    grid: str


@dataclass(frozen=True)
class Description:
    """All that one `describe` found.

    Attributes:
        flow: Who was left out, and the rows that were described.
        by: The column whose levels are the groups, or None if the sites are.
        sites: The names of all that were asked.
        groups: `ALL` first.
        rows: Table 1: by column, then by level, then by group.
        missing_by_site: By site, then by column. It is empty if the sites keep their results.
        survival: With `--time` and `--event`.
        methods: Full sentences for a paper's methods.
        notes: What the user should know.
    """

    flow: FlowChart
    by: str | None
    sites: Sequence[str]
    groups: Sequence[Group]
    rows: Sequence[Row]
    missing_by_site: Sequence[MissingValues] = ()
    survival: Survival | None = None
    methods: Sequence[str] = ()
    notes: Sequence[str] = ()
