"""Table 1: the participants' characteristics, overall and by group."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import groupby

from unskew.analyses.describe.results import ALL, Description, Row
from unskew.outcomes.base import MISSING
from unskew.report.studies.journal import Line, in_panels, table_of
from unskew.report.studies.numbers import count_text, decimals_for, fixed, in_words
from unskew.report.tables import TextTable

LONGEST_RANGE = 16  # characters of an IQR that stays on its median's line in a page
EPOCH = date(1970, 1, 1)


def table1(description: Description, min_cell: int) -> list[TextTable]:
    """Return the table's panels."""
    groups = shown_groups(description)
    sizes = {group.name: group.size for group in description.groups}
    heads = [f"{group_label(description, g)}\n(n = {count_text(sizes[g])})" for g in groups]
    is_compared = any(row.difference is not None for row in description.rows)
    lines = [
        line
        for _, rows in groupby(description.rows, lambda row: row.column)
        for line in _lines(_by_level(list(rows), groups), is_compared)
    ]
    difference = "SMD" if len(groups) == 3 else "Largest\nSMD"
    notes = list(_notes(description, len(groups) - 1, is_compared))
    title = f"Characteristics of the participants{by_phrase(description)}"
    headers = ["Characteristic", *heads, *([difference] if is_compared else [])]
    table = table_of(title, headers, lines, notes)
    return in_panels(table, len(groups) - 1, "groups" if description.by else "sites", min_cell)


def shown_groups(description: Description) -> list[str]:
    """Name everybody and each group. A single group would only repeat everybody."""
    names = [group.name for group in description.groups]
    return names if len(names) > 2 or description.by else names[:1]


def group_label(description: Description, group: str) -> str:
    if group == ALL:
        return "All"
    if not description.by:
        return group
    level = ALL if group == f"{description.by} {ALL}" else group  # renamed to differ from everybody
    return f"{description.by} = {level}"


def by_phrase(description: Description) -> str:
    return f", by {description.by or 'site'}" if len(shown_groups(description)) > 1 else ""


def _by_level(rows: Sequence[Row], groups: Sequence[str]) -> list[list[Row]]:
    """Arrange one column's rows: for each level, one for each of the groups."""
    found = {(row.level, row.group): row for row in rows}
    column, kind = rows[0].column, rows[0].kind
    return [
        [found.get((level, group)) or Row(column, level, group, kind) for group in groups]
        for level in dict.fromkeys(row.level for row in rows)
    ]


def _lines(levels: Sequence[Sequence[Row]], is_compared: bool) -> Iterator[Line]:
    def line(
        label: str, cells: list[str], compared: Sequence[Row] = (), indented: bool = False
    ) -> Line:
        sizes = [abs(row.difference) for row in compared if row.difference is not None]
        largest = fixed(max(sizes), 2) if sizes else ""
        return Line(label, cells + ([largest] if is_compared else []), indented)

    rows = levels[0]
    column, kind = rows[0].column, rows[0].kind
    if kind == "category":
        yield Line(f"{column}, n (%)")
        for own in levels:
            yield line(own[0].level, [_share(row.n, row.share) for row in own], own, True)
    elif kind == "binary":
        yield line(f"{column} = 1, n (%)", [_share(row.ones, row.share) for row in rows], rows)
    else:
        spread = next((row.sd for row in rows if row.sd), None)
        decimals = decimals_for(spread and 2 * spread, 3)
        mean = "mean (SD in days)" if kind == "date" else "mean (SD)"
        yield line(f"{column}, {mean}", [_mean(row, decimals) for row in rows], rows)
        yield line("Median (IQR)", [_quartiles(row, decimals) for row in rows], indented=True)
    if rows[0].missing != 0:
        yield line("Missing", [count_text(row.missing) for row in rows], indented=True)


def _share(count: int | None, share: float | None) -> str:
    if count is None or share is None:
        return count_text(count)
    percent = "<0.1" if 0 < share < 0.0005 else ">99.9" if 0.9995 <= share < 1 else None
    return f"{count:,} ({percent or fixed(100 * share, 1)})"


def _mean(row: Row, decimals: int) -> str:
    if row.mean is None:
        return MISSING
    return f"{_value(row, row.mean, decimals)} ({fixed(row.sd, decimals)})"


def _quartiles(row: Row, most_decimals: int) -> str:
    """Write a median and its quartiles, without decimals that would all be 0."""
    if row.median is None:
        return MISSING
    values = (row.median, row.q1, row.q3)
    rounded = [round(value, most_decimals) for value in values if value is not None]
    exact = (d for d in range(most_decimals) if all(round(v, d) == v for v in rounded))
    decimals = next(exact, most_decimals)
    median, q1, q3 = (_value(row, value, decimals) for value in values)
    between = MISSING if row.q1 is row.q3 is None else f"{q1} to {q3}"
    gap = "\n" if len(between) > LONGEST_RANGE else " "
    return f"{median}{gap}({between})"


def _value(row: Row, value: float | None, decimals: int) -> str:
    if row.kind == "date" and value is not None:
        return str(EPOCH + timedelta(round(value)))
    return fixed(value, decimals)


def _notes(description: Description, groups: int, is_compared: bool) -> Iterator[str]:
    kinds = {row.kind for row in description.rows}
    has_numbers = bool(kinds & {"number", "date"})
    words = ["SD, standard deviation", "IQR, interquartile range"] if has_numbers else []
    if is_compared:
        between = "the two groups" if groups == 2 else "one group and all the others"
        words.append(f"SMD, absolute standardised mean difference between {between}")
    if words:
        yield f"{'; '.join(words)}."
    if kinds & {"category", "binary"}:
        yield "Percentages are of those with a value."
    steps: dict[str, float] = {}
    for row in description.rows:
        if row.step and row.median is not None and row.kind != "binary":
            steps[row.column] = max(row.step, steps.get(row.column, 0))
    if any(row.median is not None and row.step is None for row in description.rows):
        yield "Medians and quartiles come from counts on a grid, and are approximate."
    elif steps:
        limits = [f"{step:g} for {column}" for column, step in steps.items()]
        yield (
            "Medians and quartiles come from counts on a grid. They differ from the exact ones "
            f"by at most {in_words(limits)}."
        )
