"""The hold-out of a private study, in which no row or group may move another.

Each unit gets coins of its own, drawn from a hash of what it is and never from where it stands.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from unskew.data.dataset import Dataset, Rows
from unskew.data.lazy import LazyRows
from unskew.data.names import header_key, value_key
from unskew.data.sparse import is_sparse
from unskew.data.spellings import code_key
from unskew.data.splits.holdout_options import Holdout
from unskew.data.table import Column, Table


@dataclass(frozen=True)
class RowsWithIds(Rows):
    """Rows that also keep a hash of each group's id, which no other row changes."""

    group_id: np.ndarray | None = None


def split_by_coins(
    dataset: Dataset, rows: np.ndarray, how: Holdout, key: bytes
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split `rows` into training, validation and test rows, by draws that follow from `key`.

    Equal units are numbered, so that each draws anew: adding one more changes the parts by that
    one alone. A site that would be left without training rows holds none out.
    """
    if not (how.tests or how.validation_fraction):
        return rows, rows[:0], rows[:0]
    identities, unit_of_row = _units(dataset, rows)
    key += f" {how.seed}".encode()
    drawn = (
        hashlib.shake_256(key).digest(8 * len(rows)) if how.by_position else _coins(identities, key)
    )
    first, second = np.frombuffer(drawn, "<u4").reshape(-1, 2)[unit_of_row].T / 2**32
    test = np.floor(first * how.folds) == how.fold if how.folds else first < how.test_fraction
    validation = ~test & (second < how.validation_fraction)
    if (test | validation).all():
        return rows, rows[:0], rows[:0]
    return rows[~test & ~validation], rows[validation], rows[test]


def _coins(identities: list[bytes], key: bytes) -> bytes:
    secret, copies, drawn = hashlib.sha256(key).digest(), Counter[bytes](), []
    for identity in identities:
        copies[identity] += 1
        message = identity + copies[identity].to_bytes(8)
        drawn.append(hashlib.blake2b(message, digest_size=8, key=secret).digest())
    return b"".join(drawn)


def value_hashes(column: Column) -> np.ndarray:
    """Return 64 bits for each cell, which depend on its value alone. A blank has 0."""
    numbers = np.where(np.isnan(column.numbers), 0, ~(column.numbers + 0.0).view(np.uint64))
    if column.codes is None:
        return numbers
    texts = np.append(_hashes(code_key(text).encode() for text in column.texts), np.uint64(0))
    return numbers | texts[column.codes]


def _units(dataset: Dataset, rows: np.ndarray) -> tuple[list[bytes], np.ndarray]:
    """Return what identifies each unit, and each row's place among the units."""
    train = dataset.train
    if train.group is None:
        units, place = _row_hashes(dataset, rows), np.arange(len(rows))
    else:
        _, first, place = np.unique(train.group[rows], return_index=True, return_inverse=True)
        if isinstance(train, RowsWithIds) and train.group_id is not None:
            units = train.group_id[rows[first]]
        else:  # arrays keep no ids, so a group is known by its rows, in any order
            units = np.zeros(len(first), np.uint64)
            np.add.at(units, place, _row_hashes(dataset, rows))
    return [unit.to_bytes(8) for unit in units.tolist()], place


def _row_hashes(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    labels = dataset.train.y[rows]
    if dataset.classes:  # by name, since a new class renumbers the others
        labels = _hashes(value_key(name).encode() for name in dataset.classes)[labels]
    pairs = zip(_inputs(dataset.train.x, rows), labels, strict=True)
    return _hashes(inputs + label.tobytes() for inputs, label in pairs)


def _inputs(x: Any, rows: np.ndarray) -> Iterator[bytes]:
    if isinstance(x, Table):
        columns = [x.columns[name][rows] for name in sorted(x.columns, key=header_key)]
        return (row.tobytes() for row in np.stack(list(map(value_hashes, columns)), 1))
    values = x.keys if isinstance(x, LazyRows) else x
    if is_sparse(values):
        part = values[rows]
        cells = np.stack([part.indices, part.data], 1, dtype=np.float64)
        return (cells[start:end].tobytes() for start, end in pairwise(part.indptr))
    return (values[row].tobytes() for row in rows)


def _hashes(contents: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(c).digest()[:8] for c in contents), "<u8")
