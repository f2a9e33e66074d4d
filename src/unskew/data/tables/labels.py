"""The column to predict."""

from collections.abc import Sequence

import numpy as np

from unskew.core.errors import InputError
from unskew.data.names import matching, number_text
from unskew.data.reading import Reading
from unskew.data.table import Column, Table
from unskew.data.tables.cells import MISSING, SURELY_MISSING, blanked

FEW_CLASSES = 20


def with_gaps(column: Column, extra: Sequence[str]) -> Column:
    """Among words, the likes of "none" are classes. Among numbers they are gaps."""
    strict = blanked(column, MISSING, extra)
    numeric = not strict.texts and not strict.is_blank.all()
    return strict if numeric else blanked(column, SURELY_MISSING, extra)


def as_classes(label: Column, table: Table, name: str, reading: Reading) -> Column:
    """The label, cut in two if so asked. One that cannot be classes is refused."""
    if reading.label_above is not None:
        if (words := np.flatnonzero(label.is_text)).size:
            raise InputError(
                f"--label-above needs numbers, and column '{name}' has "
                f"'{next(iter(label[words[:1]].text_counts()))}' in {table.place_of(words[0])}. "
                "Correct it, or name it with --missing."
            )
        return Column((label.numbers > reading.label_above).astype(float))
    if any(name in matching(wanted, table.headers) for wanted in reading.categorical):
        return label
    values = np.unique(label.numbers[~np.isnan(label.numbers)])
    fractions = values[values % 1 != 0]
    if fractions.size or len(values) > max(FEW_CLASSES, len(table) / 2):
        example = number_text(float((fractions if fractions.size else values)[0]))
        raise InputError(
            f"In {table.sources[0]}, the label '{name}' is continuous: it has {len(values):,} "
            f"different numbers, such as {example}, and unskew trains classifiers. Cut it in two "
            f"with --label-above, or add --categorical '{name}' if each number is a class."
        )
    if len(label.texts) > max(FEW_CLASSES, len(table) / 2):
        raise InputError(
            f"In {table.sources[0]}, the label '{name}' has {len(label.texts):,} different values "
            f"in {len(table):,} rows, like an identifier or free text. Correct --label, or add "
            f"--categorical '{name}' if each is a class."
        )
    return label
