"""What can be wrong in a column of numbers or dates: words, codes, and values out of range."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from unskew.core.errors import InputError, listed
from unskew.data.checks.fit.expected import USED_AS_THEY_STAND, Cells
from unskew.data.checks.fit.findings import PLACEHOLDER, Finding, Kind, in_quotes, rows_have
from unskew.data.checks.fit.levels import MOST_OPTIONS, meant_level
from unskew.data.checks.fit.units import other_unit
from unskew.data.checks.missing_codes import is_written_as_code, sure_gap_codes
from unskew.data.formulas.conditions import holds
from unskew.data.names import is_number, missing_option, number_text, recode_option
from unskew.data.readers.numeric_labels import EVENT_CODES
from unskew.data.variables import Frame, Variable

MOST_CODES = 3  # different values. More are measurements
FAR, FEW = 20, 0.05  # standard deviations, and a share of the rows
EVENT_WORDS = {"1": ("dead", "died", "death", "event"), "0": ("alive", "censored", "living")}


def wrong_events(cells: Cells) -> Iterator[Finding]:
    """Report the events that are neither 0 nor 1."""
    name, column = cells.expected.name, cells.column
    if not (is_wrong := ~column.is_blank & ~np.isin(column.numbers, (0, 1))).any():
        return
    values, options = cells.values_in(is_wrong), []
    codes = {word: code for code, words in EVENT_WORDS.items() for word in (code, *words)}
    is_shifted = "2" in values and not (column.numbers == 0).any()  # so 1 may mean censored
    for value in ["1", *values] if is_shifted else values:
        meant = None if is_shifted and value == "1" else meant_level(value, list(codes))
        new = codes.get(meant or "", PLACEHOLDER)
        is_gap = meant == ""
        options.append(
            missing_option(name, value) if is_gap else recode_option(None, name, value, new)
        )
    text = f"{rows_have(is_wrong.sum())} {in_quotes(values)}, and an event must be 0 or 1."
    advice = f"{EVENT_CODES} Or use these options, with 0 or 1 in place of any {PLACEHOLDER}."
    yield cells.finding(
        Kind.EVENT_CODE, is_wrong, text, advice, options=tuple(options[:MOST_OPTIONS])
    )


def misfit_numbers(cells: Cells) -> Iterator[Finding]:
    """Report all that is wrong with a column's numbers or dates. No row is reported twice."""
    expected, column = cells.expected, cells.column
    if (words := _words(cells)) is not None:
        yield words
    if column.dated != (expected.kind == "date"):
        return
    values = np.where(_is_included(cells), column.numbers, np.nan)
    if expected.role == "time" and (is_negative := values < 0).any():
        times = listed(cells.values_in(is_negative))
        text = f"{rows_have(is_negative.sum())} {times}, and a time cannot be negative."
        yield _to_correct_or_blank(cells, Kind.NEGATIVE_TIME, is_negative, text)
        values[is_negative] = np.nan
    low, high = expected.entry.bounds
    is_code = np.zeros(len(values), bool)
    if not column.dated:
        is_code = np.isin(values, sure_gap_codes(values))
        if found := other_unit(cells, np.where(is_code, np.nan, values)):
            unit, in_other_unit = found
            yield unit
            values[in_other_unit & unit.is_problem] = np.nan
    if (is_outside := (values < low) | (values > high)).any():
        text = (
            f"{rows_have(is_outside.sum())} {listed(cells.values_in(is_outside))}, and the codebook "
            f"allows {expected.entry.range_in_words}."
        )
        yield _to_correct_or_blank(cells, Kind.OUT_OF_RANGE, is_outside, text, USED_AS_THEY_STAND)
    is_code &= np.isinf(np.where(values > 0, high, low))  # otherwise the bound has settled it
    if is_code.any() and expected.role != "time":
        text = (
            f"{rows_have(is_code.sum())} {listed(cells.values_in(is_code))}, far from all its other "
            "values, as a code for a missing value is."
        )
        yield _to_correct_or_blank(cells, Kind.MISSING_CODE, is_code, text, USED_AS_THEY_STAND)
    if (is_far := _far_from_the_mean(cells, values) & ~is_code).any():
        text = (
            f"{rows_have(is_far.sum())} {listed(cells.values_in(is_far))}, more than {FAR} standard "
            "deviations from the codebook's mean."
        )
        advice = "Correct any that is a typing error."
        yield cells.finding(Kind.OUT_OF_RANGE, is_far, text, advice, is_problem=False)


def _far_from_the_mean(cells: Cells, values: np.ndarray) -> np.ndarray:
    """Mark a few outliers that no bound judges. Many would say only that the scale is rough."""
    entry = cells.expected.entry
    if entry.mean is None or entry.deviation is None or entry.is_bounded:
        return np.zeros(len(values), bool)
    low, high = entry.bounds
    is_far = (
        (np.abs(values - entry.mean) > FAR * entry.deviation) & (low <= values) & (values <= high)
    )
    return is_far & (is_far.mean() < FEW)


def _words(cells: Cells) -> Finding | None:
    """Report the cells that are not of the column's kind."""
    expected, column = cells.expected, cells.column
    wants_dates = expected.kind == "date"
    is_other_kind = column.dated != wants_dates and not np.isnan(column.numbers).all()
    if not (rows := ~column.is_blank if is_other_kind else column.is_text).any():
        return None
    values = cells.values_in(rows)
    kind = Kind.NOT_A_DATE if wants_dates else Kind.NOT_A_NUMBER
    wanted = "a date, such as 2024-03-31" if wants_dates else "a number"
    text = f"{rows_have(rows.sum())} {in_quotes(values)}, and the study needs {wanted}."
    if not wants_dates and any(is_number(value.replace(",", ".")) for value in values):
        advice = "Write the whole column with one decimal mark, and name that mark with --decimal."
    elif is_other_kind and wants_dates:
        advice = "If these are a spreadsheet's numbers for dates, format the column as dates there."
    elif is_other_kind or len(values) > MOST_OPTIONS:
        advice = f"Write {wanted} in each of these rows, or leave the cell empty."
    else:
        advice = "Correct these rows in the file. If the values mean missing, use options instead."
        options = tuple(missing_option(expected.name, value) for value in values)
        return cells.finding(kind, rows, text, advice, options=options)
    return cells.finding(kind, rows, text, advice)


def _is_included(cells: Cells) -> np.ndarray:
    """Mark the rows that the column's own criteria keep. `age >= 18` makes children no problem."""
    expected, values = cells.expected, cells.column.numbers
    variable = Variable(expected.name, "date" if cells.column.dated else "number")
    frame = Frame({expected.name: variable}, {expected.name: values}, len(values))
    is_included = np.ones(len(values), bool)
    for condition in expected.conditions:
        with suppress(InputError):  # a mistake in the criteria is the coordinator's to hear of
            is_included &= holds(condition, frame)
    return is_included


def _to_correct_or_blank(
    cells: Cells, kind: Kind, rows: np.ndarray, text: str, if_allowed: str = ""
) -> Finding:
    """Make a finding that offers `--missing` for those of its values that may be codes."""
    values, counts = np.unique(cells.column.numbers[rows], return_counts=True)
    codes = [
        value
        for value, count in zip(map(number_text, values.tolist()), counts, strict=True)
        if is_written_as_code(value)
        or value in ("0", "-1")
        or (count > 2 and len(values) <= MOST_CODES)
    ]
    if cells.column.dated:
        codes = cells.values_in(rows) if len(values) <= MOST_CODES else []
    advice = "Correct these rows in the file, or leave their cells empty."
    if codes:
        verb = "stands" if len(codes) == 1 else "stand"
        advice = f"Correct these rows. Or, if {listed(codes)} {verb} for missing, use an option."
    options = tuple(missing_option(cells.expected.name, code) for code in codes[:MOST_OPTIONS])
    return cells.finding(kind, rows, text, advice, options=options, if_allowed=if_allowed)
