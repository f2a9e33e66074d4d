"""A journal's table: headed lines with others indented under them, in panels if it is wide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from unskew.outcomes.base import MISSING
from unskew.report.exports import LATEX_PREAMBLE
from unskew.report.pages import render
from unskew.report.tables import TextTable

PANEL_COLUMNS = 4
PAGE_ROWS = 40  # that fit on a page of LaTeX, with the notes


@dataclass(frozen=True)
class Line:
    """One row of a table. Cells that it lacks at the end are blank."""

    label: str
    cells: Sequence[str] = ()
    indented: bool = False


def table_of(
    title: str, headers: Sequence[str], lines: Sequence[Line], notes: Sequence[str] = ()
) -> TextTable:
    """Lay out lines under headers, whose first is that of the labels."""
    rows = [
        [line.label, *line.cells, *[""] * (len(headers) - 1 - len(line.cells))] for line in lines
    ]
    indented = frozenset(place for place, line in enumerate(lines) if line.indented)
    return TextTable(title, list(headers), rows, list(notes), indented=indented)


def in_panels(table: TextTable, groups: int, noun: str, min_cell: int) -> list[TextTable]:
    """Split a table whose columns are the labels, everybody, the `groups`, and any others.

    One that fits a page stays whole. Otherwise the first panel has all but the groups, and each
    further panel has a few of them. Each panel explains its own dashes.
    """
    if groups <= PANEL_COLUMNS:
        return [_with_dashes_explained(table, min_cell)]
    panels = [_with_columns(table, [0, 1, *range(2 + groups, len(table.headers))])]
    width = -(-groups // -(-groups // PANEL_COLUMNS))
    for first in range(0, groups, width):
        last = min(first + width, groups)
        title = f"{table.title} (continued: {noun} {first + 1} to {last} of {groups})"
        panel = _with_columns(table, [0, *range(2 + first, 2 + last)])
        panels.append(replace(panel, title=title, notes=[]))
    return [_with_dashes_explained(panel, min_cell) for panel in panels]


def pasteable(stem: str, tables: Sequence[TextTable]) -> dict[str, str]:
    """Return the files, by name, from which the panels of a table are pasted into a manuscript."""
    floats = [page.latex() for table in tables for page in _pages(table)]
    # The floats share one number, and LaTeX can keep only so many waiting for a page.
    between = ("\\clearpage\n" if len(floats) > 2 else "") + "\\addtocounter{table}{-1}\n"
    return {
        f"{stem}.html": render("journal.html", title=tables[0].title, tables=tables),
        f"{stem}.md": "\n".join(table.markdown() for table in tables),
        f"{stem}.tex": LATEX_PREAMBLE + between.join(floats),
    }


def _with_dashes_explained(table: TextTable, min_cell: int) -> TextTable:
    if not any(MISSING in cell for row in (table.headers, *table.rows) for cell in row[1:]):
        return table
    note = (
        f"{MISSING} Withheld, or not defined. A figure is withheld if it rests on fewer than "
        f"{min_cell} people, or if such a figure would follow from it."
    )
    return replace(table, notes=[*table.notes, note if min_cell > 1 else f"{MISSING} Not defined."])


def _with_columns(table: TextTable, columns: Sequence[int]) -> TextTable:
    headers, *rows = ([row[place] for place in columns] for row in (table.headers, *table.rows))
    return replace(table, headers=headers, rows=rows)


def _pages(table: TextTable) -> Iterator[TextTable]:
    """Cut a long table between its headed lines, since a float cannot break. The notes go last."""
    first, number = 0, 1
    while first < len(table.rows):
        end = first + PAGE_ROWS
        if end < len(table.rows):
            end = next((p for p in range(end, first, -1) if p not in table.indented), end)
        title = table.title + (f", part {number}" if number > 1 else "")
        yield replace(
            table,
            title=title,
            caption=f"{title}.",
            rows=table.rows[first:end],
            indented=frozenset(p - first for p in table.indented if first <= p < end),
            footer=" ".join(table.notes) * (end >= len(table.rows)),
        )
        first, number = end, number + 1
