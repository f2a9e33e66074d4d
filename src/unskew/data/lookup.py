"""Finding the cells of a column that an option, a codebook or a model names."""

from collections.abc import Collection, Sequence

import numpy as np

from unskew.data.missing_words import MISSING
from unskew.data.names import is_number, value_key
from unskew.data.read_options import ReadOptions
from unskew.data.spellings import code_key, has_leading_zero, name_places, zeros_matter
from unskew.data.table import Column


def places_among(
    column: Column, listed: Sequence[str], missing: Collection[str] = ()
) -> np.ndarray:
    """Return each row's place among `listed`: their count for another value, and −1 for a blank.

    A listed value is never missing, and a labelled cell is found by its label or else by its code.
    `missing` has the keys of further values that count as blank unless they are listed.
    """
    names, codes = column.as_names()
    places = np.array([*name_places(listed, names), -1])[codes]
    if (originals := column.originals) is not None:
        cells = originals.values
        by_name = name_places(listed, (cell.name for cell in cells))
        usable = (c.code if c.code and not is_number(c.name) else c.name for c in cells)
        by_code = name_places(listed, usable)
        by_either = np.where(np.array(by_name) < 0, by_code, by_name).astype(np.int64)
        places = np.where(places < 0, np.append(by_either, -1)[originals.places], places)
    is_value = np.array([*(value_key(name) not in missing for name in names), False])[codes]
    return np.where((places < 0) & is_value, len(listed), places)


def cells_with(
    column: Column, value: str, number: float, reading: ReadOptions, others: Sequence[str] = ()
) -> np.ndarray:
    """Mark the cells that hold an option's `value`, which is `number` if it is one.

    The value may be a label or its code. 389 also finds 0389, unless that is among the `others`
    that are known to be values of their own, or the column shows that zeros tell its codes apart.
    """
    key = value_key(value)
    if column.dated:
        names, codes = column.as_names()
        hit = np.array([*(value_key(name) == key for name in names), False])[codes]
    else:
        hit = column.numbers == number
        if column.codes is not None:
            hit |= np.array([*(value_key(text) == key for text in column.texts), False])[
                column.codes
            ]
    by_code = np.zeros(len(hit), bool)
    if (originals := column.originals) is not None:
        hit |= originals.where(lambda cell: value_key(cell.name) == key)
        by_code = originals.where(lambda cell: cell.code and value_key(cell.code) == key)
    if is_number(key) and hit.any() and not reading.legacy_values:
        names, codes = column[hit].as_names()
        is_exact = [code_key(name) == code_key(value) for name in names]
        is_loose = reading.formats is not None or _are_one_value(column, [value, *names], is_exact)
        taken = set(map(code_key, others))
        is_free = [is_loose and code_key(name) not in taken for name in names]
        hit[hit] = np.append(np.logical_or(is_exact, is_free), False)[codes]
    return hit | by_code


def _are_one_value(column: Column, spellings: Sequence[str], is_exact: Sequence[bool]) -> bool:
    """Tell whether these spellings of a number mean the same here, as 999 and 999.00 mostly do."""
    if all(is_exact):
        return True
    if len(set(map(has_leading_zero, spellings))) > 1:
        return not zeros_matter(column.as_names()[0])
    has_words = any(value_key(text) not in MISSING for text in column.texts)
    return not (any(is_exact) and has_words)
