"""Captions for the selection of rows, for Table 1 and for survival curves."""

import math

from unskew.data.formulas.conditions import conditions_of
from unskew.data.formulas.pinpoints import pinpoints
from unskew.data.names import number_text
from unskew.data.variables import Frame
from unskew.queries.describe import by_site, follow_up, log_rank, survival, table
from unskew.queries.describe.counts import TableLayout
from unskew.queries.describe.histograms import origin_of
from unskew.queries.other_levels import OTHER_VALUES, OtherValues
from unskew.queries.selection import FLOW, Flow
from unskew.report.answers.captions import (
    Caption,
    Captions,
    captions_of,
    coarse_cells,
    fine_points,
    moments,
    ranges,
)

SIZE_CLASSES = "0 for nobody, 1 for too few to tell and 2 for enough"
FIGURES = "mean", "standard deviation", "lower quartile", "median", "upper quartile", "rounded to"


@captions_of.register
def _of_other_values(query: OtherValues) -> Captions:
    names = (variable.name for variable in query.variables)
    return {OTHER_VALUES.name: Caption("1 if the column has a value that no site named", names)}


@captions_of.register
def _of_flow(query: Flow) -> Captions:
    selection = query.selection
    steps = [
        *(f"left out for not meeting {text}" for text in conditions_of(selection.where)),
        *(f"left out for lacking {name}" for name in selection.complete),
        "left out at a step that is not told",
        "used",
    ]
    levels = next((v.levels for v in selection.variables if v.name == query.by), ())
    parts = pinpoints(selection.where, Frame.empty(selection.variables))
    flow = {
        "rows": Caption("Rows", steps),
        "people": Caption("People", steps),
        "groups": Caption(f"Used, by {query.by}", ["rows", "people"], [*levels, "missing"]),
        "pinpointed": Caption(
            f"People behind a criterion, counted up to {query.enough}", parts, ["fail", "meet"]
        ),
        "lacking": Caption("1 if the file lacks the column", (v.name for v in selection.variables)),
        "emptied": Caption("1 if no row is used"),
        "scrambled": Caption(
            "1 if so few people are selected that this answer's other counts have large random "
            "numbers added, which make them useless"
        ),
    }
    return {FLOW.name: flow}


@captions_of.register
def _of_table_counts(query: table.TableCounts) -> Captions:
    layout = query.layout
    lines, groups, numbers = _lines(layout), _groups(layout), _numbers(layout)
    shifted = [
        f"{variable.name} less {number_text(origin)}" if origin else variable.name
        for variable, origin in zip(layout.numbers, map(origin_of, layout.numbers), strict=True)
    ]
    counts = {
        "rows": Caption("Rows", lines, groups),
        "people": Caption("People", lines, groups),
        "unusual": Caption("People whose value is not the commonest here", numbers, groups),
        "buckets": Caption(
            "Rows in eight arbitrary classes of value, which show only that values differ",
            numbers,
            groups,
        ),
        "coarse": Caption("Rows by range of value", shifted, groups, coarse_cells()),
        "with_fractions": Caption("1 if the column has numbers that are not whole", numbers),
        "not_binary": Caption("1 if the column has other values than 0 and 1", numbers),
        "rows_each": Caption("People by their number of rows", coarse_cells()),
        "grouped": Caption("1 if a column names the person whom each row is about"),
        "without_count": Caption("1 where a count is withheld, and sent as 0", lines, groups),
        "without_moments": Caption("1 where the mean will be withheld", numbers, groups),
    }
    return {table.TABLE_COUNTS.name: counts}


@captions_of.register
def _of_table_numbers(query: table.TableNumbers) -> Captions:
    numbers, groups = _numbers(query.layout), _groups(query.layout)
    names, scaled, points = [], [], []
    for measure in query.measures:
        names.append(name := f"{numbers[measure.number]}, {groups[measure.group]}")
        unit = "" if measure.scale == 1 else f", in units of {number_text(measure.scale)}"
        scaled.append(name + unit)
        points += [f"{name}: {point}" for point in fine_points(measure.grid)]
    return {
        table.TABLE_MEANS.name: {**moments("the column", scaled), "count": Caption("Rows", names)},
        table.TABLE_HISTOGRAMS.name: Caption("Rows by rounded value", points),
    }


@captions_of.register
def _of_small_cells(query: by_site.SmallCells) -> Captions:
    classes = {
        "counts": Caption(f"People behind each count: {SIZE_CLASSES}", _lines(query.layout)),
        "moments": Caption(f"People behind each mean: {SIZE_CLASSES}", _numbers(query.layout)),
        "size": Caption("Rows, raised to the next power of two"),
    }
    return {by_site.SITE_CLASSES.name: classes}


@captions_of.register
def _of_site_columns(query: by_site.SiteColumns) -> Captions:
    lines, numbers = _lines(query.layout), _numbers(query.layout)
    column = {
        "rows": Caption("Rows", lines),
        "rows_shown": Caption("Whether the count is told. If not, it is sent as 0", lines),
        "figures": Caption("Figures of each numeric column", numbers, FIGURES),
        "figures_shown": Caption(
            "Whether the figure is told. If not, it is sent as 0", numbers, FIGURES
        ),
    }
    return {by_site.SITE_COLUMN.name: column}


@captions_of.register
def _of_outset(query: follow_up.SurvivalOutset) -> Captions:
    groups = _compared_groups(query.layout)
    lengths = ranges([*follow_up.TIME_EDGES.tolist(), math.inf])
    unmasked = "Without masks it says only whether there are enough"
    outset = {
        "times": Caption(f"Rows by {query.layout.selection.time}", lengths),
        "people": Caption(f"People with a time. {unmasked}", groups),
        "events": Caption(f"People with the event. {unmasked}", groups),
    }
    return {follow_up.OUTSET.name: outset}


@captions_of.register
def _of_life_tables(query: survival.SurvivalTables) -> Captions:
    compared = _compared_groups(query.layout)
    groups = [*(compared[group] for group in query.groups), "all other rows"]
    cells, before = [], "before"
    for point in map(number_text, query.points.tolist()):
        cells += [f"{before} {point}", f"at {point}"]
        before = f"after {point} and before"
    cells.append(before.removesuffix(" and before"))
    tables = {
        "tables": Caption(
            f"Rows by {query.layout.selection.time}", groups, ["event", "censored"], cells
        ),
        "pairs": Caption(
            "Pairs of an event and a censoring between the same two round times",
            ["all", "with the censoring first"],
        ),
        "changed": Caption("1 if a few events are counted as censorings, or the reverse", groups),
        "moved": Caption("1 if the group is counted among the other rows", groups),
        "shifted": Caption(
            "1 if blurring moved a few events across a time", groups, map(number_text, query.times)
        ),
    }
    return {survival.LIFE_TABLES.name: tables}


@captions_of.register
def _of_site_curves(query: survival.SiteCurves) -> Captions:
    times = ["start", *map(number_text, query.points.tolist()), "end"]
    curve = {
        "lines": Caption(
            "The survival curve by time. −1 is withheld",
            ["survival", "variance of its logarithm", "events so far", "rows at risk"],
            [times[mark] for mark in (0, *query.marks, -1)],
        ),
        "medians": Caption(
            "Median survival. −1 is withheld, and −2 is not reached",
            ["median", "lower 95% limit", "upper 95% limit"],
        ),
    }
    return {survival.SITE_CURVE.name: curve}


@captions_of.register
def _of_log_rank(query: log_rank.LogRankSums) -> Captions:
    compared = _compared_groups(query.layout)
    groups = [compared[group] for group in query.groups]
    sums = {
        "excess": Caption("Observed less expected events", groups),
        "variance": Caption("Variance of those differences", groups, groups),
        "partial": Caption("1 if some or all of the rows were left out"),
    }
    return {log_rank.RANK_SUMS.name: sums}


def _lines(layout: TableLayout) -> list[str]:
    lines = ["all"]
    for variable in map(layout.variable, layout.columns):
        values = variable.levels if variable.kind == "category" else ["has a value"]
        lines += [f"{variable.name}: {value}" for value in (*values, "missing")]
    return lines


def _groups(layout: TableLayout) -> list[str]:
    if layout.by is None:
        return ["everybody"]
    levels = [*layout.variable(layout.by).levels, "missing"]
    groups = ["everybody", *(f"{layout.by}: {level}" for level in levels)]
    if layout.joined:
        groups[layout.joined[0]] = " or ".join(groups[group] for group in layout.joined)
    return groups


def _compared_groups(layout: TableLayout) -> list[str]:
    """Name the groups that have a survival curve, which is everybody only if there is no other."""
    return _groups(layout)[bool(layout.by) :]


def _numbers(layout: TableLayout) -> list[str]:
    return [variable.name for variable in layout.numbers]
