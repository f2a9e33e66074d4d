"""The hold-out of a private study, in which no row may move another."""

import hashlib

import numpy as np

from unskew.data.holdout_options import Holdout


def split_by_coins(
    rows: np.ndarray, groups: np.ndarray | None, how: Holdout, key: bytes
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Training, validation and test rows, by independent draws for each group that follow from `key`.

    A site that would be left without training rows holds none out.
    """
    unit = np.arange(len(rows)) if groups is None else np.unique(groups[rows], False, True)[1]
    drawn = hashlib.shake_256(key + f" {how.seed}".encode()).digest(8 * len(rows))
    first, second = np.frombuffer(drawn, "<u4").reshape(-1, 2)[unit].T / 2**32
    test = np.floor(first * how.folds) == how.fold if how.folds else first < how.test_fraction
    validation = ~test & (second < how.validation_fraction)
    if (test | validation).all():
        return rows, rows[:0], rows[:0]
    return rows[~test & ~validation], rows[validation], rows[test]
