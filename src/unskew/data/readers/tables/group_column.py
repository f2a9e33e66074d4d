"""The column of `--group`, as numbers."""

from collections.abc import Sequence

import numpy as np

from unskew.data.readers.tables.codes import in_one_format
from unskew.data.splits.coins import value_hashes
from unskew.data.table import Column, join_columns


def group_numbers(train: Sequence[Column | None], tests: Sequence[Column | None]) -> list:
    """Number the groups of the training rows and of the test rows. No cell is blank."""
    columns = [column for column in (*train, *tests) if column is not None]
    if not columns:
        return [None, None]
    codes = join_columns(in_one_format(columns)).as_names()[1]
    return np.split(codes, [sum(len(column.numbers) for column in columns[: len(train)])])


def group_ids(train: Sequence[Column | None]) -> np.ndarray | None:
    """Hash each training row's id. Unlike its number, that does not depend on the other ids."""
    columns = [column for column in train if column is not None]
    if not columns:
        return None
    ids = join_columns(columns)
    if ids.originals is not None:  # a float tells neither 007 from 7, nor long ids apart
        ids = ids.named_at(ids.originals.where(lambda cell: not cell.name.endswith(".0")))
    return value_hashes(ids)
