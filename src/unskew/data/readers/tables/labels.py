"""The column to predict."""

from collections.abc import Sequence

import numpy as np

from unskew.core.errors import InputError, listed, quoted
from unskew.core.notes import Note, NoteKind
from unskew.data.names import matching, missing_option, number_text
from unskew.data.read_options import ReadOptions
from unskew.data.readers.tables.codes import without_zeros
from unskew.data.spellings import has_leading_zero, zeros_matter
from unskew.data.table import Column, Table

FEW_CLASSES = 20
ROWS_A_CLASS, MOST_LONE_CLASSES = 10, 3


def as_classes(label: Column, table: Table, name: str, reading: ReadOptions) -> Column:
    """The label, cut in two if so asked. One that cannot be classes is refused."""
    if reading.label_above is not None:
        if (words := np.flatnonzero(label.is_text)).size:
            word = next(iter(label[words[:1]].text_counts()))
            raise InputError(
                f"--label-above needs numbers, and column '{name}' has '{word}' in "
                f"{table.place_of(words[0])}. Correct it, or give {missing_option(name, word)}."
            )
        return Column((label.numbers > reading.label_above).astype(float))
    if any(name in matching(wanted, table.headers) for wanted in reading.categorical):
        return label
    names = label.as_names()[0] if label.originals else ()
    if names and not (zeros_matter(names) or any(map(has_leading_zero, names))):
        label = without_zeros(label)  # the 1.00 that SPSS writes is the class 1
    values = np.unique(label.numbers[~np.isnan(label.numbers)])
    fractions = values[values % 1 != 0]
    if fractions.size or len(values) > max(FEW_CLASSES, len(table) / 2):
        example = number_text(float((fractions if fractions.size else values)[0]))
        raise InputError(
            f"In {table.sources[0]}, the label '{name}' is continuous: it has {len(values):,} "
            f"different numbers, such as {example}. To predict the number, add --outcome "
            f"regression. Or cut it in two with --label-above, or add --categorical {quoted(name)} if "
            "each number is a class."
        )
    if len(label.texts) > max(FEW_CLASSES, len(table) / 2):
        raise InputError(
            f"In {table.sources[0]}, the label '{name}' has {len(label.texts):,} different values "
            f"in {len(table):,} rows, like an identifier or free text. Correct --label, or add "
            f"--categorical {quoted(name)} if each is a class."
        )
    return label


def lone_class_notes(classes: Sequence[str], y: np.ndarray, table: Table) -> list[str]:
    """Among a few large classes, one with a single row may be a slip, or a row of medians."""
    if not classes or len(y) < ROWS_A_CLASS * len(classes):
        return []
    lone = np.flatnonzero(np.bincount(y) == 1).tolist()
    if not 0 < len(lone) <= min(MOST_LONE_CLASSES, len(classes) - 2):
        return []
    places = listed(f"'{classes[c]}' in {table.place_of(int(np.argmax(y == c)))}" for c in lone)
    text = f"Only one row has the label {places}. If it is a slip or a total, correct or remove it."
    return [Note(text, NoteKind.DOUBT)]
