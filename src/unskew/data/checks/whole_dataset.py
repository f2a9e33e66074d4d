"""Warnings on a whole data set: a test set that would mislead, empty classes, unscaled arrays."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from unskew.core.errors import listed
from unskew.core.notes import Note, NoteKind
from unskew.data.dataset import Dataset, Rows
from unskew.data.lazy import LazyRows, first_rows
from unskew.data.schema.schema import Schema
from unskew.data.sparse import is_sparse
from unskew.data.table import Table, join_columns

LARGE_PIXEL = 100
SAMPLE_ROWS = 500


def doubts_on_test_set(dataset: Dataset, name: str) -> list[str]:
    """For the rows of `--test`, which is called `name`."""
    assert dataset.test is not None
    notes = []
    if repeats := _repeats(dataset.train, dataset.test):
        notes.append(
            f"{repeats:,} of the {len(dataset.test):,} rows of {name} are also among the training "
            "rows, so the test scores will flatter. Remove them from one, or drop --test."
        )
    if len(dataset.sites) > 1 and dataset.test.site is None:
        notes.append(
            f"The test set {name} names no sites, so its rows are shared out among them by class, "
            "and a site's score is not that of its own rows. If it comes from another site, drop "
            "--test and score the model with `unskew evaluate`."
        )
    return [Note(text, NoteKind.DOUBT) for text in notes]


def _repeats(train: Rows, test: Rows) -> int:
    """The test rows that equal a training row, if there are more than chance would give.

    A fresh row equals a training row about as often as one training row equals another.
    """
    keys = _row_keys(train, test)
    trained, tested = keys[: len(train)], keys[len(train) :]
    counts = Counter(trained)
    repeats = sum(key in counts for key in tested)
    twins = sum(count for count in counts.values() if count > 1)
    expected = (twins + 1) / len(train) * len(test)
    beyond_chance = repeats > max(1.2 * expected + 3 * math.sqrt(2 * expected), 1)
    certain = Counter(tested) == counts or (
        repeats and not twins and _chance_of_a_twin(train.x) < 1e-4 / len(keys) ** 2
    )
    return repeats if beyond_chance or certain else 0


def _chance_of_a_twin(x: Any) -> float:
    """That two rows are equal, if their columns were independent."""
    if is_sparse(x):
        return 1
    if isinstance(x, Table):
        columns = [column[:SAMPLE_ROWS].as_names()[1] for column in x.columns.values()]
    else:
        rows = first_rows(x, SAMPLE_ROWS)
        columns = list(rows.reshape(len(rows), -1).T[:SAMPLE_ROWS])
    shares = (np.unique(column, return_counts=True)[1] / len(column) for column in columns)
    return math.prod(float(share @ share) for share in shares)


def _row_keys(train: Rows, test: Rows) -> list[Hashable]:
    """Equal for rows with the same inputs and label: first the training rows, then the others."""
    labels = [row.tobytes() for rows in (train, test) for row in rows.y]
    if isinstance(train.x, Table):
        inputs: Sequence[Hashable] = _table_keys(train.x, test.x).tolist()
    else:
        inputs = [*_array_keys(train.x), *_array_keys(test.x)]
    return list(zip(inputs, labels, strict=True))


def _table_keys(train: Table, test: Table) -> np.ndarray:
    from pandas.util import hash_array  # slow to import

    keys = np.zeros(len(train) + len(test), np.uint64)
    for name in train.columns:
        column = join_columns([train.column(name), test.column(name)]).as_numbers()
        values = column.as_names()[1] if column.texts else np.nan_to_num(column.numbers, nan=np.inf)
        keys = hash_array(keys ^ hash_array(values + 0))
    return keys


def _array_keys(x: Any) -> list[int]:
    if isinstance(x, LazyRows):  # a key of 0 stands for a row that differs at every read
        return [key or hash((id(x), row)) for row, key in enumerate(x.keys.tolist())]
    if is_sparse(x):
        spans = (slice(*ends) for ends in pairwise(x.indptr.tolist()))
        return [hash((x.indices[span].tobytes(), x.data[span].tobytes())) for span in spans]
    return [hash(row.tobytes()) for row in x]


def empty_class_notes(dataset: Dataset) -> list[str]:
    """Class numbers are taken to count from 0, so 0, 2 and 5 make six classes."""
    if not dataset.classes:
        return []
    parts = filter(None, (dataset.train, dataset.test))
    counts = np.sum([np.bincount(rows.y, minlength=len(dataset.classes)) for rows in parts], 0)
    if not (empty := [dataset.classes[place] for place in np.flatnonzero(counts == 0)]):
        return []
    text = (
        f"No row has the class {listed(empty)}. Labels are taken to count from 0, so the model has "
        "an output for each of these too. To avoid that, number the classes without gaps."
    )
    return [Note(text, NoteKind.DOUBT)]


def doubts_on_scale(dataset: Dataset, schema: Schema) -> list[str]:
    """Only bytes are scaled as pixels by themselves."""
    x = dataset.train.x
    if schema.form != "arrays" or schema.mean or schema.divisor != 1 or x.ndim < 3:
        return []
    if (largest := np.abs(first_rows(x, 1000)).max()) <= LARGE_PIXEL:
        return []
    text = (
        f"The arrays hold values as large as {largest:,.0f}, as 16-bit images do, and the model gets "
        "them unscaled. Unless it expects that, add --normalize."
    )
    return [Note(text, NoteKind.DOUBT)]
