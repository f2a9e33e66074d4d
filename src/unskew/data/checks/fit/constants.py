"""Columns that are empty or have one value, and from how many rows on that is no accident.

A rare finding is often absent from a small site, and a site may well see one ethnic group or one
kind of tumour. A measurement that never varies, or a long column of zeros, is a failed export.
"""

import math

import numpy as np

from unskew.data.checks.fit.expected import USED_AS_THEY_STAND, Cells, Expected
from unskew.data.checks.fit.findings import Finding, Kind
from unskew.data.checks.fit.quantities import quantity_of
from unskew.data.names import is_number, missing_option

FEWEST_JUDGED = 10  # values. From here on, a measurement that is constant is a problem
FEWEST_ZEROS_OF_A_SCALE = 30
FEWEST_ZEROS_OF_AN_INDICATOR = 150
FEWEST_OF_ONE_ANSWER = 300  # of two possible ones, or of a short scale
FEWEST_OF_ONE_LEVEL = 1000  # of three or more categories
FEWEST_EXPECTED_OTHERS = 25  # rows with the other value, by the codebook's mean
WIDEST_INDICATOR = 0.55  # its standard deviation, which is at most a half before rounding
LONGEST_SCALE = 10  # steps, as from 0 to 10


def empty_column(cells: Cells) -> Finding | None:
    expected, is_blank = cells.expected, cells.column.is_blank
    if not is_blank.all():
        return None
    may_be_empty = expected.entry.optional or expected.is_imputed or not expected.is_named
    is_input = expected.role == "input"
    return cells.finding(
        Kind.EMPTY,
        is_blank,
        "It is empty in every row.",
        "If this site records it, export the file again with the values.",
        is_problem=not (is_input and may_be_empty),
        if_allowed=missing_everywhere(expected) if is_input else "",
    )


def missing_everywhere(expected: Expected) -> str:
    """Say what a study does with a column that has no values at a site."""
    text = "It then counts as missing in every row."
    if expected.is_analysed and not expected.is_imputed:
        text += " A regression that needs it will use none of this site's rows."
    return text


def constant_column(cells: Cells) -> Finding | None:
    expected, numbers = cells.expected, cells.column.numbers
    is_filled = ~cells.column.is_blank
    count = int(is_filled.sum())
    if count < FEWEST_JUDGED or np.fmin.reduce(numbers) < np.fmax.reduce(numbers):
        return None
    value, *others = cells.values_in(is_filled)
    if others or len(expected.entry.categories) == 1:
        return None
    is_zero = is_number(value) and float(value) == 0
    advice = "If it should vary, export the file again with the real values."
    options: tuple[str, ...] = ()
    if is_zero and expected.role == "input":
        advice += " If 0 stands for missing, add this option. The column then counts as empty."
        options = (missing_option(expected.name, "0"),)
    may_be_constant = expected.entry.optional or bool(expected.conditions and not is_zero)
    return cells.finding(
        Kind.CONSTANT,
        is_filled,
        f"All its {count:,} values are {value}.",
        advice,
        options=options,
        is_problem=not may_be_constant and count >= _fewest_for_a_problem(expected, value),
        if_allowed=USED_AS_THEY_STAND,
    )


def _fewest_for_a_problem(expected: Expected, value: str) -> float:
    """Return how many rows must share this one value before it fails the check."""
    entry, number = expected.entry, float(value) if is_number(value) else math.nan
    is_zero, (low, high) = number == 0, entry.bounds
    if expected.kind is None:  # nothing says that it should vary, and pixels or dummies need not
        is_used = expected.is_named or expected.is_analysed
        return FEWEST_ZEROS_OF_AN_INDICATOR if is_zero and is_used else math.inf
    if expected.role == "time":  # everybody may have been followed to the end
        return FEWEST_JUDGED if is_zero else math.inf
    if entry.categories and is_zero and not any(map(is_number, entry.categories)):
        return FEWEST_JUDGED
    has_two_codes = entry.deviation is not None and entry.deviation <= WIDEST_INDICATOR
    if has_two_codes and 0 < (share := abs((entry.mean or 0) - number)) < 1:
        return max(FEWEST_EXPECTED_OTHERS / share, 0 if is_zero else FEWEST_OF_ONE_ANSWER)
    steps = len(entry.categories) - 1 if entry.categories else high - low
    is_bare = entry.mean is None and math.isinf(steps) and quantity_of(expected.name) is None
    if expected.role == "event" or steps == 1 or (is_bare and number in (0, 1)):
        return FEWEST_ZEROS_OF_AN_INDICATOR if is_zero else FEWEST_OF_ONE_ANSWER
    if entry.categories:
        return FEWEST_ZEROS_OF_A_SCALE if is_zero else FEWEST_OF_ONE_LEVEL
    if steps <= LONGEST_SCALE and low <= number <= high:
        return FEWEST_ZEROS_OF_A_SCALE if is_zero else FEWEST_OF_ONE_ANSWER
    return FEWEST_JUDGED
