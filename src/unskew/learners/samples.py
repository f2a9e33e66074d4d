"""One site's rows as NumPy arrays, for the learners that are fitted from sums."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from unskew.core.tree import record
from unskew.data.schema.schema import Schema

Ask = Callable[[Any], Any]  # puts a request to every site, and gives the sum of their replies


@dataclass(frozen=True)
class Sample:
    """Prepared inputs, as a net gets them, with their labels and any patients' numbers."""

    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | np.ndarray) -> "Sample":
        groups = None if self.groups is None else self.groups[rows]
        return Sample(self.x[rows], self.y[rows], groups)

    def joined(self, other: "Sample") -> "Sample":
        """These rows and then the others, whose groups are not known and so count as one, −1."""
        groups = None if self.groups is None else np.append(self.groups, [-1] * len(other))
        x, y = np.concatenate([self.x, other.x]), np.concatenate([self.y, other.y])
        return Sample(x, y, None if groups is None else groups.astype(np.int64))

    @property
    def people(self) -> int:
        """How many there are: the groups or, without any, the rows."""
        return len(self) if self.groups is None else len(np.unique(self.groups))

    @property
    def flat(self) -> np.ndarray:
        """`x` with one axis of inputs."""
        return flattened(self.x)


def flattened(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), math.prod(x.shape[1:]))


def array_names(schema: Schema) -> list[str]:
    """What the inputs are called where the data is no table."""
    return [f"x{place + schema.first_index}" for place in range(math.prod(schema.shape))]


def input_scales(schema: Schema) -> np.ndarray:
    """For each input, the mean and the standard deviation that give it back in the file's units."""
    if schema.features:
        rows = [[(f.mean, f.deviation)] + [(0, 1)] * (f.width - 1) for f in schema.features]
        return np.concatenate(rows, dtype=np.float64)
    by_channel = np.array([schema.mean or (0.0,), schema.deviation or (1.0,)]).T * schema.divisor
    return by_channel.repeat(math.prod(schema.shape) // len(by_channel), axis=0)


@record(tag="unskew:CountRequest")
class CountRequest:
    """The first request of a fit."""


@record(tag="unskew:RowCounts")
class RowCounts:
    """`classes` and `nonzero`, which is by input, count training rows.

    So does `missing`, by column of a table. Only `glm` asks for it, and earlier releases did not.
    """

    train: int
    validation: int
    classes: np.ndarray
    nonzero: np.ndarray
    missing: np.ndarray | None = None


def missing_cells(schema: Schema, rows: Sample) -> np.ndarray:
    """Mark, by row and column of a table, a number that is missing or a category without a level."""
    x, start = rows.flat, 0
    missing = np.empty((len(x), len(schema.features)), bool)
    for column, feature in enumerate(schema.features):
        missing[:, column] = ~x[:, start : start + feature.width - feature.marks_missing].any(1)
        if feature.kind != "category":
            missing[:, column] &= np.signbit(x[:, start])
        start += feature.width
    return missing


def count_rows(schema: Schema, train: Sample, validation: Sample) -> RowCounts:
    classes = np.zeros(1, np.int64)
    if schema.classes:
        classes = np.bincount(train.y, minlength=len(schema.classes))
    nonzero = np.count_nonzero(train.flat, axis=0).astype(np.int64)
    return RowCounts(len(train), len(validation), classes, nonzero)
