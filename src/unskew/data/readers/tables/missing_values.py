"""Which of a column's cells are missing, and which words for "missing" are levels there."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from unskew.data.lookup import cells_with, places_among
from unskew.data.missing_words import ABSENCE_WORDS, LEVEL_WORDS, MISSING, SURELY_MISSING
from unskew.data.names import value_key
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.cells import blanked, parse_cells
from unskew.data.table import Column, Table

FEW_NUMBERS = 12  # different ones, which may be levels beside words, as in None, 1, 2 and 3+
FEWEST_ANSWERS = 5  # rows
_CAPITALS = re.compile(r"[A-Z]{2,5}")


def without_gaps(
    column: Column, gaps: Sequence[str], reading: ReadOptions, listed: Sequence[str] = ()
) -> Column:
    """Blank the user's own spellings of a missing value, such as -999. They are never a level.

    `listed` are the categories that a model has for the column.
    """
    if not gaps:
        return column
    pairs = zip(gaps, parse_cells(pa.array(gaps, pa.string()), ".").numbers.tolist(), strict=True)
    hits = [cells_with(column, text, number, reading, listed) for text, number in pairs]
    return column.blank_at(np.any(hits, 0))


def input_cells(column: Column, reading: ReadOptions, is_category: bool = False) -> Column:
    """Blank an input's missing values.

    "None", "-" and their like stay in a column of words. In any other they are blank, and still
    count as levels if the sites agree that the column holds categories.
    """
    has_blanks = _has_empty_cells(column)
    column = blanked(column, MISSING)
    if reading.legacy_values or column.originals is None:
        return replace(column, originals=None)
    is_worded = reading.formats is None and (_holds_words(column) or _has_third_answer(column))
    if not (is_category or is_worded):
        return column
    # A file that leaves missing values empty does not also write NA, so beside EU it is a place.
    is_place = has_blanks and not reading.formats and _holds_capitals(column)
    levels = column.originals.where(lambda cell: cell.is_level or (is_place and cell.name == "NA"))
    return column.named_at(levels & column.is_blank)


def with_level_words(table: Table) -> Table:
    """Judge the joined files' columns of words again, since one file may have had only "None"."""
    restored = {
        name: column.named_at(column.is_blank & column.originals.where(lambda cell: cell.is_level))
        for name, column in table.columns.items()
        if column.originals and _holds_words(column)
    }
    return replace(table, columns=table.columns | restored)


def label_cells(column: Column, listed: Sequence[str] = (), is_category: bool = False) -> Column:
    """Blank a label's missing values. "None" and its like are classes, except among numbers.

    So is any word among the `listed` classes of a codebook or a model.
    """
    strict = blanked(column, MISSING)
    is_numeric = not strict.texts and not strict.is_blank.all()
    column = strict if is_numeric and not is_category else blanked(column, SURELY_MISSING)
    return with_listed_words(column, listed)


def with_listed_words(column: Column, listed: Sequence[str]) -> Column:
    """Bring back the blanked words that are among `listed`."""
    if not listed or column.originals is None:
        return column
    places = places_among(column, listed)
    return column.named_at(column.is_blank & (places >= 0) & (places < len(listed)))


def with_every_name(column: Column) -> Column:
    """Bring back all the blanked words, since a site may be called NA or Unknown."""
    if column.originals is None:
        return column
    return column.named_at(column.is_blank & (column.originals.places >= 0))


def _holds_words(column: Column) -> bool:
    """Tell whether its words are too many to be slips among numbers."""
    if not column.texts or column.dated:
        return False
    words, numbers = column.as_numbers().is_text.sum(), column.numbers[~np.isnan(column.numbers)]
    return words > (0.02 if len(np.unique(numbers)) <= FEW_NUMBERS else 4) * len(numbers)


def _has_third_answer(column: Column) -> bool:
    """Tell whether a column of yes and no has a level word that does not just mean "missing".

    So it is with "None", and with any such word beside empty cells. Python writes True, False and None.
    """
    keys = set(map(value_key, column.texts))
    if column.originals is None or not keys or keys & {"true", "false"}:
        return False
    words = LEVEL_WORDS if _has_empty_cells(column) else ABSENCE_WORDS
    rows = column.originals.where(lambda cell: value_key(cell.name) in words) & column.is_blank
    return bool(rows.sum() >= FEWEST_ANSWERS and np.isnan(column.numbers).all())


def _has_empty_cells(column: Column) -> bool:
    has_no_word = True if column.originals is None else column.originals.places < 0
    return bool((column.is_blank & has_no_word).any())


def _holds_capitals(column: Column) -> bool:
    return bool(column.texts) and all(map(_CAPITALS.fullmatch, column.texts))
