"""The value labels of Stata, SPSS and SAS. A labelled cell keeps both its code and its label."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from unskew.data.missing_words import ABSENCE_WORDS, MISSING, SURELY_MISSING
from unskew.data.names import header_key, is_number, target_columns, value_key
from unskew.data.originals import Original, Originals
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.cells import parse_cells
from unskew.data.spellings import code_key, name_places
from unskew.data.table import TRUTHS, Column, Table

Labels = Mapping[str, str]  # by code

_NO_VALUE = MISSING - ABSENCE_WORDS  # "None" at the foot of a scale is a value


def distinct_labels(labels: Labels) -> dict[str, str]:
    """Tell apart the codes that share a label, as in Newport (1) and Newport (2)."""
    counts = Counter(map(code_key, labels.values()))
    return {
        code: f"{label} ({code})"
        if counts[code_key(label)] > 1 and value_key(label) not in SURELY_MISSING
        else label
        for code, label in labels.items()
    }


def labels_most_values(column: Column, labels: Labels) -> bool:
    names = column.as_names()[0]
    return 2 * sum(place >= 0 for place in name_places(list(labels), names)) > len(names)


def is_yes_or_no(column: Column, labels: Labels) -> bool:
    """Tell whether the labels are yes and no, and not merely those of a scale's two ends."""
    keys = {code: value_key(label) for code, label in labels.items() if is_number(code)}
    answers = {float(code): TRUTHS.get(key) for code, key in keys.items() if key not in MISSING}
    if set(answers.values()) != {0, 1}:
        return False
    is_between = (column.numbers > min(answers)) & (column.numbers < max(answers))
    return not (is_between & ~np.isin(column.numbers, list(map(float, keys)))).any()


def with_labels(column: Column, labels: Labels, as_words: bool) -> Column:
    """Attach the labels to a column of codes.

    With `as_words` the labels take the codes' place. Otherwise the codes stay, except those whose
    label says that the value is missing.
    """
    names, places = column.as_names()
    places = np.array([*name_places(list(labels), names), -1])[places]
    numbers = _numbers(labels)
    cells = [
        Original(label, value_key(label) not in SURELY_MISSING, code, number)
        for (code, label), number in zip(labels.items(), numbers, strict=True)
    ]
    attached = Originals.of(places, cells)
    column = replace(column, originals=attached.over(column.originals))
    if not as_words:
        is_missing = attached.where(lambda cell: value_key(cell.name) in _NO_VALUE)
        return replace(column.blank_at(is_missing), originals=column.originals)
    numeric = parse_cells(pa.array(list(labels.values()), pa.string()), ".").numbers.tolist()
    meanings = {n: x for n, x in zip(labels.values(), numeric, strict=True) if not math.isnan(x)}
    return column.named_at(places >= 0).pruned().resolved(meanings)


def _numbers(labels: Labels) -> list[float | None]:
    """Return what each label is in a column of numbers."""
    keys = {code: value_key(label) for code, label in labels.items()}
    # Labels that are other numbers are the values themselves, and their codes mean nothing.
    are_values = any(is_number(key) and key != value_key(code) for code, key in keys.items())
    if are_values or not all(map(is_number, keys)):
        return [None] * len(labels)
    return [math.nan if key in _NO_VALUE else float(code) for code, key in keys.items()]


def labels_in(column: Column) -> dict[str, str]:
    """Return the labels that its file declares, if they stand in place of the codes."""
    originals = column.originals
    if originals is None or not (originals.where(lambda cell: cell.code) & column.is_text).any():
        return {}
    return {cell.code: cell.name for cell in originals.values if cell.code}


def shared_labels(
    tables: Sequence[Table], reading: ReadOptions
) -> tuple[tuple[str, str, str], ...]:
    """List each column, code and label on which the files agree, for those that have only codes."""
    recoded = {
        name
        for table in tables
        for edit in reading.recodes()
        for name in target_columns(edit.target, table.headers)
    }
    declared: dict[str, dict[str, set[str]]] = {}
    for table in tables:
        for name in table.columns.keys() - recoded:
            for code, label in labels_in(table.columns[name]).items():
                declared.setdefault(header_key(name), {}).setdefault(code, set()).add(label)
    return tuple(
        (name, code, min(labels))
        for name, codes in sorted(declared.items())
        if all(len(set(map(value_key, labels))) == 1 for labels in codes.values())
        for code, labels in codes.items()
    )


def with_shared_labels(table: Table, shared: Sequence[tuple[str, str, str]]) -> Table:
    """Give the labels of other files to this one's columns of bare codes."""
    by_column: dict[str, dict[str, str]] = {}
    for name, code, label in shared:
        by_column.setdefault(name, {})[code] = label
    labelled = {
        name: with_labels(column, labels, as_words=True)
        for name, column in table.columns.items()
        if (labels := by_column.get(header_key(name))) and _holds_codes_of(column, labels)
    }
    return replace(table, columns=table.columns | labelled) if labelled else table


def _holds_codes_of(column: Column, labels: Labels) -> bool:
    """A column that counts from 0, where the labels count from 1, has codes of its own."""
    if column.dated or (column.originals and any(cell.code for cell in column.originals.values)):
        return False
    keys = set(map(value_key, column.as_names()[0])) - MISSING
    codes = set(map(value_key, labels))
    is_worded = not (keys - codes).isdisjoint(map(value_key, labels.values()))
    return bool(keys & codes) and not is_worded and "0" not in keys - codes
