"""Holding one column to what a study expects of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from unskew.data.checks.fit.constants import constant_column, empty_column
from unskew.data.checks.fit.expected import Cells, Expected
from unskew.data.checks.fit.findings import Finding, Kind
from unskew.data.checks.fit.levels import unknown_levels
from unskew.data.checks.fit.numbers import misfit_numbers, wrong_events
from unskew.data.formulas.conditions import columns_in, conditions_of
from unskew.data.names import header_key
from unskew.data.readers.tables.missing_values import FEW_NUMBERS
from unskew.data.schema.codebook import ColumnEntry

MOST_SLIPS = 0.2  # words for each number, beyond which a column may hold categories


def expected_columns(
    entries: Mapping[str, ColumnEntry], where: str, is_analysed: bool
) -> list[Expected]:
    """Say what a codebook's entries expect, in a study with the inclusion criteria `where`."""
    return [
        Expected(name, entry.kind, entry, "input", conditions_on(name, where), is_analysed)
        for name, entry in entries.items()
    ]


def conditions_on(name: str, where: str) -> tuple[str, ...]:
    """List the criteria that name only this column.

    Others must not choose the rows that are checked. A coordinator could single out a person with
    them, and learn that person's value from whether the check fails.
    """
    own = {header_key(name)}
    return tuple(c for c in conditions_of(where) if set(map(header_key, columns_in(c))) == own)


@np.errstate(over="ignore", invalid="ignore")  # a cell may hold 1e308
def findings_in(cells: Cells) -> Sequence[Finding]:
    """List all that is wrong with a column, and any remarks on it."""
    expected = cells.expected
    if empty := empty_column(cells):
        return [empty]
    if expected.role == "group":
        return []
    if expected.kind == "category":
        misfits = list(unknown_levels(cells))
    else:
        numbers = replace(cells, column=cells.column.with_codes().as_numbers())
        misfits = list(wrong_events(numbers) if expected.role == "event" else _in_numbers(numbers))
    if (constant := constant_column(cells)) is None:
        return misfits
    if constant.is_problem:  # one value that is also out of range is one problem
        return [constant, *(misfit for misfit in misfits if misfit.kind != Kind.OUT_OF_RANGE)]
    return misfits or [constant]


def _in_numbers(cells: Cells) -> list[Finding]:
    """Check a column of numbers. Without a stated kind, check one that is mostly measurements."""
    expected, column = cells.expected, cells.column
    if expected.kind is None:
        numbers = column.numbers[~np.isnan(column.numbers)]
        if (words := column.is_text.sum()) and (
            words > MOST_SLIPS * len(numbers) or len(np.unique(numbers)) <= FEW_NUMBERS
        ):
            return []
        expected = replace(expected, kind="date" if column.dated else "number")
    return list(misfit_numbers(replace(cells, expected=expected)))
