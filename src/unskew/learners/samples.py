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
        """These rows and then the others, without their groups."""
        return Sample(np.concatenate([self.x, other.x]), np.concatenate([self.y, other.y]))

    @property
    def flat(self) -> np.ndarray:
        """`x` with one axis of inputs."""
        return flattened(self.x)


def flattened(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), math.prod(x.shape[1:]))


def array_names(schema: Schema) -> list[str]:
    """What the inputs are called where the data is no table."""
    return [f"x{place + schema.first_index}" for place in range(math.prod(schema.shape))]


@record(tag="unskew:CountRequest")
class CountRequest:
    """The first request of a fit."""


@record(tag="unskew:RowCounts")
class RowCounts:
    """`classes` and `nonzero`, which is by input, count training rows."""

    train: int
    validation: int
    classes: np.ndarray
    nonzero: np.ndarray


def count_rows(schema: Schema, train: Sample, validation: Sample) -> RowCounts:
    classes = np.zeros(1, np.int64)
    if schema.classes:
        classes = np.bincount(train.y, minlength=len(schema.classes))
    nonzero = np.count_nonzero(train.flat, axis=0).astype(np.int64)
    return RowCounts(len(train), len(validation), classes, nonzero)
