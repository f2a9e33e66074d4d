"""Reading a private study's table, in which no cell may change how another is read.

The schema says what each column holds, so nothing is inferred from the column. A cell that does
not fit counts as missing, with a note for the site's operator, and is never a reason to refuse.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unskew.core.errors import listed
from unskew.core.notes import Note, NoteKind
from unskew.data.names import gaps_of, header_key, matching, value_key
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.cells import MISSING, blanked, each_number, each_text
from unskew.data.readers.tables.dates import each_date
from unskew.data.table import Column, Table

LARGEST = 1e24  # so that a standardised number still fits in float32
FIXES = {
    "number": "Correct them, or name the decimal mark with --decimal.",
    "date": "Correct them, or name the order of day and month with --dates.",
    "class": "Correct them, or translate them with --recode.",
}


def kinds_of(names: Sequence[str], reading: ReadOptions) -> dict[str, str]:
    """Return the kind of each of these columns that the schema or the label's options name."""
    assert reading.formats is not None
    by_key = {header_key(name): kind for name, kind in reading.formats.kinds}
    kinds = {name: by_key[header_key(name)] for name in names if header_key(name) in by_key}
    is_class = reading.outcome_kind == "classes" and reading.label_above is None
    for wanted in reading.label_columns.values():
        own = matching(wanted, names)  # several are one-hot
        kinds |= dict.fromkeys(own, "class" if is_class and len(own) == 1 else "number")
    return kinds


def parsed(cells: Any, kind: str | None, reading: ReadOptions, commas_likely: bool) -> Column:
    """Parse an Arrow array of strings. What is not of its `kind` stays text, for `--recode`."""
    if kind == "number":
        return each_number(cells, reading.decimal, commas_likely)
    column = each_text(cells)
    return each_date(column, reading.dates) if kind == "date" else column


def fitted(
    column: Column, name: str, kind: str, table: Table, reading: ReadOptions, notes: list[str]
) -> Column:
    """Blank the missing values and the cells that do not fit. `notes` gains the latter's rows."""
    assert reading.formats is not None
    classes = set(map(value_key, reading.formats.classes if kind == "class" else ()))
    column = blanked(column, MISSING - classes, gaps_of(name, table.headers, reading))
    if kind == "category":
        return column
    if kind == "class":
        names, places = column.as_names()
        misfit = np.array([*(value_key(name) not in classes for name in names), False])[places]
    elif kind == "date":
        misfit = column.is_text if column.dated else ~column.is_blank  # numbers in a typed file
        column = replace(column, dated=True)
    else:
        column = column.as_numbers()
        misfit = column.is_text | (np.abs(column.numbers) > LARGEST)
    if not misfit.any():
        return column
    text = (
        f"In {table.sources[0]}, {misfit.sum():,} of the cells of column '{name}' are no {kind} "
        f"that --schema allows, and count as missing (rows "
        f"{listed(map(str, table.origin[misfit, 1]))}). {FIXES[kind]}"
    )
    notes.append(Note(text, NoteKind.DOUBT))
    codes = None if column.codes is None else np.where(misfit, -1, column.codes)
    return replace(column, numbers=np.where(misfit, np.nan, column.numbers), codes=codes).pruned()
