"""A labelled data set, before it is divided among sites."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from unskew.data.lazy import LazyRows
from unskew.data.read_options import ReadOptions
from unskew.data.sparse import is_sparse
from unskew.data.table import Table
from unskew.outcomes.base import Outcome, OutcomeKind
from unskew.outcomes.catalogue import outcome_of

Form = Literal["arrays", "table", "libsvm"]


@dataclass(frozen=True)
class Rows:
    """Inputs, with each row's class, site and domain as numbers from 0.

    For regression `y` is the label itself, and for survival the time and the event code.
    """

    x: Any  # an array, a SciPy CSR matrix or `LazyRows`; or a `Table`, until a schema is applied
    y: np.ndarray
    site: np.ndarray | None = None
    domain: np.ndarray | None = None
    group: np.ndarray | None = None  # rows with one number stay together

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
    reading: ReadOptions = field(default_factory=ReadOptions)
    reshaped: "Callable[[tuple[int, ...]], Dataset] | None" = None  # reads image files again
    outcome_kind: OutcomeKind = "classes"

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.train.x.shape[1:]

    @property
    def outcome(self) -> Outcome:
        """Without the label's scale, on which the sites have yet to agree."""
        return outcome_of(self.outcome_kind, self.classes)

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
            for array in (*_contents(rows.x), rows.y, rows.site, rows.domain, rows.group):
                if array is not None:
                    digest.update(repr((array.shape, array.dtype.str)).encode())
                    digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def _contents(x: Any) -> Iterator[np.ndarray]:
    if isinstance(x, Table | LazyRows):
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
