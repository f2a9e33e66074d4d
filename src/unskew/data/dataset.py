"""A labelled data set in memory, before it is divided among sites."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from unskew.data.reading import Reading
from unskew.data.sparse import is_sparse
from unskew.data.table import Table

Form = Literal["arrays", "table", "libsvm"]


@dataclass(frozen=True)
class Rows:
    """Inputs, with each row's class, site and domain as numbers from 0."""

    x: Any  # an array or a SciPy CSR matrix; or a `Table`, until a schema is applied
    y: np.ndarray
    site: np.ndarray | None = None
    domain: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True)
class Dataset:
    name: str
    train: Rows
    test: Rows | None
    classes: list[str]
    sites: list[str]
    augmentation: str = "crop"
    description: str = ""  # how the files were read
    notes: tuple[str, ...] = ()
    form: Form = "arrays"
    reading: Reading = field(default_factory=Reading)
    reshaped: "Callable[[tuple[int, ...]], Dataset] | None" = None  # reads image files again

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.train.x.shape[1:]

    @property
    def is_images(self) -> bool:
        return len(self.input_shape) == 3

    def at_shape(self, shape: tuple[int, ...]) -> "Dataset":
        return self if self.reshaped is None or shape == self.input_shape else self.reshaped(shape)

    @cached_property
    def digest(self) -> str:
        """Changes whenever any row does, so that a resumed run can refuse other data."""
        digest = hashlib.sha256(repr((self.classes, self.sites)).encode())
        for rows in filter(None, (self.train, self.test)):
            for array in (*_contents(rows.x), rows.y, rows.site, rows.domain):
                if array is not None:
                    digest.update(repr((array.shape, array.dtype.str)).encode())
                    digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def _contents(x: Any) -> Iterator[np.ndarray]:
    if isinstance(x, Table):
        return x.contents()
    return iter((x.indptr, x.indices, x.data) if is_sparse(x) else (x,))


def with_absent_numbers(classes: Iterable[str]) -> list[str]:
    """Class names in order. Where they are class numbers with a few absent, those are added."""
    names = list(classes)
    if not all(re.fullmatch(r"0|-?[1-9][0-9]*", name) for name in names):
        return sorted(names)
    values = sorted(map(int, names))
    counted = values[0] == 0 and values[-1] < 2 * len(values)
    return list(map(str, range(values[-1] + 1) if counted else values))
