"""Sums over a table's rows, to which one row or group adds a bounded amount whatever it holds."""

import math
from collections.abc import Iterator

import numpy as np

from unskew.core.tree import record
from unskew.data.dataset import Dataset
from unskew.data.schema.encode import category_places
from unskew.data.schema.schema import Feature
from unskew.data.spellings import name_places

POWERS = 3  # a count, Σz and Σz²


@record
class BoundedColumns:
    """A number's bounds are its `mean` ∓ its `deviation`. The label's categories are its classes."""

    features: tuple[Feature, ...]
    label: Feature | None = None

    @property
    def all(self) -> tuple[Feature, ...]:
        return self.features if self.label is None else (*self.features, self.label)

    @property
    def widths(self) -> list[int]:
        """A categorical column has one more count, of its blanks and other values."""
        return [len(f.categories) + 1 if f.kind == "category" else POWERS for f in self.all]

    @property
    def sensitivity(self) -> float:
        """The most by which one unit moves the sums, as a length."""
        return math.sqrt(sum(1 if f.kind == "category" else POWERS for f in self.all))


def bounded_sums(columns: BoundedColumns, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The columns' sums, one after another. A group adds the mean of its rows."""
    weights = np.ones(len(rows))
    if (groups := dataset.train.group) is not None:
        _, group, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
        weights /= sizes[group]
    values = _values(columns, dataset, rows)
    return np.concatenate([_sums(*pair, weights) for pair in zip(columns.all, values, strict=True)])


def _values(columns: BoundedColumns, dataset: Dataset, rows: np.ndarray) -> Iterator[np.ndarray]:
    """By column: each row's number, or its place among the categories."""
    for feature in columns.features:
        column = dataset.train.x.column(feature.name)[rows]
        is_category = feature.kind == "category"
        yield (
            category_places(feature, column)
            if is_category
            else column.with_codes().as_numbers().numbers
        )
    if (label := columns.label) is None:
        return
    y = dataset.train.y[rows]
    if label.kind == "category":
        y = np.array(name_places(label.categories, dataset.classes))[y]
    yield y


def _sums(feature: Feature, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if feature.kind == "category":
        rest = len(feature.categories)
        return np.bincount(np.where(values < 0, rest, values), weights, rest + 1)
    with np.errstate(all="ignore"):
        z = ((values.astype(np.float64) - feature.mean) / feature.deviation).clip(-1, 1)
    known = ~np.isnan(z)
    return np.array([weights[known] @ z[known] ** power for power in range(POWERS)])
