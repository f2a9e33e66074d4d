"""Reading a table for `describe` and `estimate`, which have no label and keep incomplete rows."""

from collections.abc import Callable

import numpy as np

from unskew.core.errors import InputError
from unskew.data.missing_words import MISSING
from unskew.data.names import matching
from unskew.data.read_options import Unlabelled
from unskew.data.readers.numeric_labels import (
    check_censored_are_filled,
    labels_of_columns,
    unlabelled_note,
)
from unskew.data.readers.tables.cells import blanked
from unskew.data.readers.tables.events import check_marks_events
from unskew.data.readers.tables.named_columns import columns_named
from unskew.data.table import Column, Table


def without_empty_rows(table: Table, notes: list[str]) -> Table:
    """Leave out the rows that have no value at all, such as a line of dashes, and add a note."""
    is_empty = np.ones(len(table), bool)
    for column in table.columns.values():
        is_empty &= blanked(column, MISSING).is_blank
        if not is_empty.any():
            return table
    if is_empty.all():
        raise InputError(f"{table.sources[0]} has no values below its header. Add the data.")
    notes.append(unlabelled_note(table, is_empty, "value", table.sources[0]))
    return table[~is_empty]


def unneeded_columns(table: Table, reading: Unlabelled) -> set[str]:
    """Name the columns that the analysis does not use, and that therefore cannot stop it."""
    wanted = {name for text in reading.needed for name in matching(text, table.headers)}
    return table.columns.keys() - wanted if reading.needed else set()


def survival_columns(
    table: Table, reading: Unlabelled, cleaned: Callable[[Column, str, bool], Column]
) -> dict[str, Column]:
    """Return any time and event as numbers, checked as a label's are. Blank cells stay."""
    if reading.time is None or reading.event is None:
        return {}
    time, event = (
        columns_named(table, reading.time, "--time")[0],
        columns_named(table, reading.event, "--event")[0],
    )
    if time == event:
        raise InputError("--time and --event name the same column. Change one.")
    check_marks_events(table.columns[event], event, table, reading)
    columns = {
        time: cleaned(table.columns[time], time, True),
        event: cleaned(table.columns[event].with_codes(), event, True),
    }
    check_censored_are_filled(columns, table.sources[0])
    filled = ~(columns[time].is_blank | columns[event].is_blank)
    labels_of_columns({name: c[filled] for name, c in columns.items()}, table[filled], "survival")
    return {name: column.as_numbers().without_originals() for name, column in columns.items()}
