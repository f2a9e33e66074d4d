"""The column of `--group`, as numbers."""

from collections.abc import Sequence

import numpy as np

from unskew.data.table import Column, join_columns


def group_numbers(train: Sequence[Column | None], tests: Sequence[Column | None]) -> list:
    """Those of the training rows and of the test rows. A row without an id is a group by itself."""
    columns = [column for column in (*train, *tests) if column is not None]
    if not columns:
        return [None, None]
    names, codes = join_columns(columns).as_names()
    blank = codes < 0
    codes[blank] = len(names) + np.arange(blank.sum())
    return np.split(codes, [sum(len(column.numbers) for column in columns[: len(train)])])
