"""Noisy statistics as tables."""

from unskew.analyses.statistics.estimates import CountEstimate, NumberEstimate, Statistics
from unskew.outcomes.base import MISSING
from unskew.report.tables import TextTable

AT_FLOOR = "* The noise hides a smaller spread, so this is the least that it can tell from 0."
UNMEASURED = "A column without a mean has too few values for the noise, and keeps its bounds."


def statistics_tables(statistics: Statistics) -> list[TextTable]:
    found = [*statistics.columns, statistics.label]
    numbers = [column for column in found if isinstance(column, NumberEstimate)]
    counted = [column for column in found if isinstance(column, CountEstimate)]
    units = f"{statistics.unit.capitalize()}s"
    notes = ["± is the standard deviation of the noise."]
    notes += [AT_FLOOR] * any(column.deviation_at_floor for column in numbers)
    notes += [UNMEASURED] * any(column.mean is None for column in numbers)
    counts = [
        [column.name, value, _count(count)]
        for column in counted
        for value, count in [*column.counts.items(), ("(blank or other)", column.rest)]
    ]
    noise = f"Each count has noise of deviation {statistics.noise:,.3g}."
    tables = [
        TextTable("Numbers", ["Column", units, "Mean", "Spread"], [*map(_row, numbers)], notes),
        TextTable("Categories", ["Column", "Value", units], counts, [noise], words=2),
    ]
    return [table for table in tables if table.rows]


def _row(column: NumberEstimate) -> list[str]:
    if column.mean is None:
        return [column.name, _count(column.count), MISSING, MISSING]
    spread = f"{column.deviation:.3g}{'*' * column.deviation_at_floor}"
    return [column.name, _count(column.count), f"{column.mean:.5g} ± {column.se:.2g}", spread]


def _count(count: float) -> str:
    return f"{max(round(count), 0):,}"
