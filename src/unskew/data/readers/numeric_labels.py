"""Labels without classes: a number to predict, or a time with its event code."""

from collections.abc import Callable, Sequence

import numpy as np

from unskew.core.errors import InputError, listed, quoted
from unskew.data.names import missing_option, number_text
from unskew.data.table import Column, Table
from unskew.outcomes.base import OutcomeKind

EVENT_CODES = "Write 1 where the event was observed, and 0 where the row is censored."


def labels_of_columns(columns: dict[str, Column], table: Table, kind: OutcomeKind) -> np.ndarray:
    """From the label's column, or those of the time and the event. None of their cells is blank."""
    roles = ["label"] if kind == "regression" else ["time", "event"]
    values = [
        _numbers(column, name, role, table)
        for role, (name, column) in zip(roles, columns.items(), strict=True)
    ]
    if kind == "regression":
        return values[0]
    y = np.stack(values, 1)
    names = [f"Column '{name}'" for name in columns]
    _check_survival(y, names, lambda row: f"in {table.place_of(row)}", _recode([*columns][1]))
    return y


def unlabelled_note(table: Table, blank: np.ndarray, what: str, source: str) -> str:
    rows = listed(map(str, table.origin[blank, 1]))
    return f"Left out for having no {what}: {blank.sum():,} of the rows of {source} ({rows})."


def check_censored_are_filled(columns: dict[str, Column], source: str) -> None:
    """Where only events are written down, leaving out the blank rows would keep no censored one."""
    (time_name, time), (event_name, event) = columns.items()
    codes, blank = event.as_numbers().numbers, time.is_blank | event.is_blank
    if not (codes[~blank] == 1).all():
        return
    if (codes[blank] == 0).any():
        raise InputError(
            f"In {source}, the time '{time_name}' is blank in every censored row. Give those rows "
            "the time for which they were followed."
        )
    if event.is_blank[~time.is_blank].any():
        raise InputError(
            f"In {source}, the event '{event_name}' is only 1 or blank, so a blank may mean "
            "censored. Write 0 where it does, and remove the rows whose event is unknown."
        )


def labels_of_array(y: np.ndarray, key: str, source: str, kind: OutcomeKind) -> np.ndarray:
    where = f"In {source}, '{key}'"
    if y.dtype.kind not in "biuf":
        raise InputError(f"{where} holds {y.dtype} values, and {kind} needs numbers. Convert them.")
    if kind == "survival" and y.shape[1:] != (2,):
        raise InputError(f"{where} has shape {y.shape}. Give two columns: the time and the event.")
    if (bad := np.flatnonzero(~np.isfinite(y.reshape(len(y), -1)).all(1))).size:
        raise InputError(f"{where} is NaN or infinite at index {bad[0]}. Fill it in.")
    if kind == "survival":
        names = [f"In {source}, the {role} in '{key}'" for role in ("time", "event")]
        _check_survival(y, names, lambda row: f"at index {row}")
    return y.astype(np.float64)


def _recode(name: str) -> str:
    return f" Or translate each code with --recode {quoted(name + ':OLD=NEW')}."


def _numbers(column: Column, name: str, role: str, table: Table) -> np.ndarray:
    what = f"{role} '{name}'"
    column = column.as_numbers() if role == "event" else column
    if (words := np.flatnonzero(column.is_text)).size:
        word = next(iter(column[words[:1]].text_counts()))
        fix = f"Correct it, or give {missing_option(name, word)} to leave such rows out."
        if role == "event":
            fix = EVENT_CODES + _recode(name)
        elif role == "label" and 2 * len(words) > len(table):
            fix = "If its values are classes, drop --outcome regression."
        raise InputError(
            f"The {what} must be a number, but {table.place_of(words[0])} has '{word}'. {fix}"
        )
    if column.dated:
        fix = (
            EVENT_CODES if role == "event" else "Give the time since each row's start, as in days."
        )
        raise InputError(f"In {table.sources[0]}, the {what} holds dates. {fix}")
    return column.numbers


def _check_survival(
    y: np.ndarray, names: Sequence[str], place: Callable[[int], str], hint: str = ""
) -> None:
    for values, wrong, name, fix in (
        (y[:, 0], y[:, 0] < 0, names[0], "A time cannot be negative. Correct or remove the row."),
        (y[:, 1], ~np.isin(y[:, 1], (0, 1)), names[1], EVENT_CODES + hint),
    ):
        if wrong.any():
            row = int(wrong.argmax())
            raise InputError(f"{name} is {number_text(float(values[row]))} {place(row)}. {fix}")
