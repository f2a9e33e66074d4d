"""Rows that stay in a torch data set, and are read a batch at a time."""

import hashlib
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.input_parts import InputPart
from unskew.core.plugins import explain
from unskew.core.streams import globals_restored, seed_for, seed_globals
from unskew.data.images import turn
from unskew.data.readers.items import Item, as_inputs, joined, read_item

CPU = torch.device("cpu")
_READING = threading.RLock()  # a data set draws from the global generators, and may hold open files


@contextmanager
def reading() -> Iterator[None]:
    with _READING, globals_restored(CPU):
        yield


@dataclass(frozen=True)
class ItemSource:
    """A data set whose items must all be like its `first`."""

    name: str
    dataset: Any
    first: Item | None = None
    like: tuple[InputPart, ...] | None = None  # a trained model's inputs; labels are then optional

    def read(self, index: int, seed: int | None = None) -> tuple[Item, np.ndarray]:
        """With its row. Without `seed`, any random augmentation is the same at every read."""
        seed_globals(seed_for("item", index) if seed is None else seed, CPU)
        try:
            raw = self.dataset[index]
        except Exception as error:
            raise InputError(
                f"Reading item {index} of {self.name} failed: {explain(error)}. Correct it."
            ) from error
        try:
            item = self._matched(read_item(raw, self.like))
            row = as_inputs(joined(item)[None])[0]
        except InputError as error:
            raise InputError(f"Item {index} of {self.name} cannot be used. {error}") from None
        if row.dtype.kind == "f" and not np.isfinite(row).all():
            raise InputError(f"Item {index} of {self.name} is NaN or infinite. Fill it in.")
        return item, row

    def _matched(self, item: Item) -> Item:
        if self.first is None:
            return item
        if (item.form, item.facts.keys()) != (self.first.form, self.first.facts.keys()):
            raise InputError(
                f"It has {item.describe()}, but the first has {self.first.describe()}. Resize or "
                "pad every item to one shape, and give each the same keys."
            )
        return replace(item, inputs={key: item.inputs[key] for key in self.first.inputs})


@dataclass(frozen=True)
class LazyRows:
    """With the part of an array's interface that the data's preparation uses."""

    sources: tuple[ItemSource, ...]
    places: np.ndarray  # for each row: its source, and its index there
    keys: np.ndarray  # for each row, a hash of its values
    row_shape: tuple[int, ...]
    dtype: np.dtype
    parts: tuple[InputPart, ...] = ()
    degrees: np.ndarray | None = None  # by which each image is turned
    rounded: np.ndarray | None = None  # a row with whole numbers that float32 cannot hold

    @staticmethod
    def concatenate(pieces: Sequence["LazyRows"]) -> "LazyRows":
        offsets = np.cumsum([0, *(len(piece.sources) for piece in pieces)])
        return replace(
            pieces[0],
            sources=tuple(source for piece in pieces for source in piece.sources),
            places=np.concatenate(
                [p.places + np.array([offsets[i], 0]) for i, p in enumerate(pieces)]
            ),
            keys=np.concatenate([piece.keys for piece in pieces]),
            dtype=np.result_type(*(piece.dtype for piece in pieces)),
            rounded=next((piece.rounded for piece in pieces if piece.rounded is not None), None),
        )

    def __len__(self) -> int:
        return len(self.places)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.read(np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows)

    def take(self, rows: np.ndarray) -> "LazyRows":
        """These rows, still unread."""
        degrees = None if self.degrees is None else self.degrees[rows]
        return replace(self, places=self.places[rows], keys=self.keys[rows], degrees=degrees)

    def astype(self, dtype: Any, copy: bool = False) -> "LazyRows":
        return replace(self, dtype=np.dtype(dtype))

    def turned(self, degrees: np.ndarray) -> "LazyRows":
        return replace(self, degrees=degrees + (0 if self.degrees is None else self.degrees))

    def read(self, rows: np.ndarray, seed: int | None = None) -> np.ndarray:
        """With `seed`, the data set's augmentation is drawn anew."""
        x = np.empty((len(rows), *self.row_shape), self.dtype)
        with reading():
            for place, (source, index) in enumerate(self.places[rows].tolist()):
                own = None if seed is None else seed_for(seed, "item", place)
                x[place] = self.sources[source].read(index, own)[1]
        if self.degrees is not None:
            for degrees in np.unique(self.degrees[rows]).tolist():
                chosen = self.degrees[rows] == degrees
                x[chosen] = turn(torch.from_numpy(x[chosen]), degrees).numpy()
        return x

    def contents(self) -> Iterator[np.ndarray]:
        """What tells these rows from any others."""
        yield self.keys
        yield np.frombuffer(repr((self.row_shape, self.parts)).encode(), np.uint8)


def row_key(row: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(np.ascontiguousarray(row).data).digest()[:8], "little")


def first_rows(x: Any, most: int, values: int = 2**22) -> np.ndarray:
    """Up to `most` rows of an array. Of a data set, no more than hold about that many values."""
    if isinstance(x, LazyRows):
        most = min(most, max(values // math.prod(x.row_shape), 8))
    return x[:most]


def parts_of(x: Any) -> tuple[InputPart, ...]:
    return x.parts if isinstance(x, LazyRows) else ()


def subset(x: Any, rows: np.ndarray) -> Any:
    """`x[rows]`, without reading a data set."""
    return x.take(rows) if isinstance(x, LazyRows) else x[rows]


@dataclass(frozen=True)
class LazyTensor:
    """Lazy rows, with the part of a tensor's interface that splits and loaders use."""

    rows: LazyRows
    device: torch.device = CPU

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray | Tensor) -> Tensor:
        return self.index_select(0, torch.as_tensor(rows))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    @property
    def dtype(self) -> torch.dtype:
        return torch.from_numpy(np.empty(0, self.rows.dtype)).dtype

    def float(self) -> "LazyTensor":
        return replace(self, rows=self.rows.astype(np.float32))

    def to(self, device: torch.device) -> "LazyTensor":
        return replace(self, device=device)

    def index_select(self, dim: int, index: Tensor) -> Tensor:
        assert dim == 0
        return torch.from_numpy(self.rows.read(index.cpu().numpy())).to(self.device)
