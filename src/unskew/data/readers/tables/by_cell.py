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
from unskew.data.lookup import places_among
from unskew.data.missing_words import MISSING
from unskew.data.names import gaps_of, header_key, matching
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.cells import blanked, each_number, each_text
from unskew.data.readers.tables.dates import each_date
from unskew.data.readers.tables.durations import each_duration
from unskew.data.readers.tables.missing_values import input_cells, without_gaps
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
    for wanted in reading.label_columns.values():
        own = matching(wanted, names)  # several are one-hot
        kinds |= dict.fromkeys(
            own, "class" if reading.has_class_label and len(own) == 1 else "number"
        )
    return kinds


def parsed(cells: Any, kind: str | None, reading: ReadOptions, commas_likely: bool) -> Column:
    """Parse an Arrow array of strings. What is not of its `kind` stays text, for `--recode`."""
    if kind == "number":
        return each_duration(each_number(cells, reading.decimal, commas_likely))
    column = each_text(cells)
    return each_date(column, reading.dates) if kind == "date" else column


def fitted(
    column: Column, name: str, kind: str, table: Table, reading: ReadOptions, notes: list[str]
) -> Column:
    """Blank the missing values and the cells that do not fit. `notes` gains the latter's rows."""
    assert reading.formats is not None
    column = without_gaps(column, gaps_of(name, table.headers, reading), reading)
    if kind == "category":
        return input_cells(column, reading, is_category=True)
    column = blanked(column, MISSING)
    if kind == "class":
        classes = reading.formats.classes
        places = places_among(column, classes, MISSING)
        misfit = places == len(classes)
        codes = np.where(misfit, -1, places).astype(np.int32)
        column = Column(np.full(len(codes), np.nan), codes, classes).pruned()
    elif kind == "date":
        misfit = column.is_text if column.dated else ~column.is_blank  # numbers in a typed file
        column = replace(column, dated=True)
    else:
        column = column.with_codes().as_numbers()
        misfit = column.is_text | (np.abs(column.numbers) > LARGEST)
    if not misfit.any():
        return column
    text = (
        f"In {table.sources[0]}, {misfit.sum():,} of the cells of column '{name}' are no {kind} "
        f"that --schema allows, and count as missing (rows "
        f"{listed(map(str, table.origin[misfit, 1]))}). {FIXES[kind]}"
    )
    notes.append(Note(text, NoteKind.DOUBT))
    return column.blank_at(misfit)
