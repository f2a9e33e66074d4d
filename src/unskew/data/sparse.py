"""Inputs that are mostly zeros. They are stored sparse, and only a batch is ever made dense."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unskew.data.lazy import LazyRows, LazyTensor

DENSE_BYTES = 64 * 2**20
DENSE_SHARE = 0.25


def is_sparse(x: object) -> bool:
    return hasattr(x, "tocsr")


def compact(x: Any) -> Any:
    """A SciPy matrix as an array where that costs little, since arrays are quicker to read."""
    cells = x.shape[0] * x.shape[1]
    return x.toarray() if 4 * cells <= DENSE_BYTES or x.nnz >= DENSE_SHARE * cells else x


@dataclass(frozen=True)
class SparseRows:
    """Compressed rows, with the part of a tensor's interface that splits and feeders use."""

    starts: Tensor
    columns: Tensor
    values: Tensor
    width: int

    @classmethod
    def of(cls, matrix: Any) -> "SparseRows":
        parts = matrix.indptr.astype(np.int64), matrix.indices, matrix.data
        starts, columns, values = map(torch.from_numpy, parts)
        return cls(starts, columns, values, matrix.shape[1])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: np.ndarray | Tensor) -> Tensor:
        return self.index_select(0, torch.as_tensor(rows, device=self.device))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        return self.values.device

    def float(self) -> "SparseRows":
        return replace(self, values=self.values.float())

    def to(self, device: torch.device) -> "SparseRows":
        starts, columns, values = (t.to(device) for t in (self.starts, self.columns, self.values))
        return SparseRows(starts, columns, values, self.width)

    def index_select(self, dim: int, index: Tensor) -> Tensor:
        """These rows, dense."""
        assert dim == 0
        first = self.starts[index]
        counts = self.starts[index + 1] - first
        row = torch.repeat_interleave(counts)
        entry = (
            torch.arange(len(row), device=self.device) + (first - counts.cumsum(0) + counts)[row]
        )
        dense = self.values.new_zeros(len(index), self.width)
        dense[row, self.columns[entry].long()] = self.values[entry]
        return dense


Stored = Tensor | SparseRows | LazyTensor


def resident(x: Any) -> Stored:
    if isinstance(x, LazyRows):
        return LazyTensor(x)
    if is_sparse(x):
        return SparseRows.of(x)
    return torch.from_numpy(np.require(x, requirements=["C", "W"]))
