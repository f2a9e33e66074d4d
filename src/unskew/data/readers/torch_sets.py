"""A torch data set as arrays: one pass reads its labels, and its inputs stay where they are."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, StackDataset, TensorDataset

from unskew.core.errors import InputError, listed
from unskew.core.input_parts import InputPart
from unskew.core.notes import Note, NoteKind
from unskew.core.streams import globals_state, seed_for, seed_globals
from unskew.data.dataset import Dataset, Rows
from unskew.data.large_numbers import rounded_rows
from unskew.data.lazy import CPU, ItemSource, LazyRows, reading, row_key
from unskew.data.readers.arrays import Arrays
from unskew.data.readers.items import Item, as_numpy

PROBED_ITEMS = 16
STREAMED = (
    "An IterableDataset has no row numbers, so it is read once and kept in memory, with one draw of "
    "any augmentation. With __len__ and __getitem__ it would stay lazy."
)
UNSEEDED = (
    "The data set gives other values for an item though torch, numpy.random and random are seeded "
    "alike, so this run will not repeat or resume exactly. Draw from those generators."
)
HELD_OUT_DRAW = (
    "The data set augments at random. Rows that are held out of it are scored on one fixed draw; "
    "test= takes a data set without augmentation."
)
TESTED_DRAW = "The test set augments at random, and is scored on one fixed draw."


def is_item_set(value: Any) -> bool:
    """Of PyTorch, or any other object whose rows are fetched by number, as Hugging Face's are."""
    if isinstance(value, torch.utils.data.Dataset | DataLoader):
        return True
    plain = isinstance(value, str | bytes | tuple | list | Mapping) or hasattr(value, "ndim")
    return not plain and hasattr(value, "__getitem__") and hasattr(value, "__len__")


def item_arrays(dataset: Any, name: str, notes: list[str], is_test: bool = False) -> Arrays:
    if type(dataset) is TensorDataset and len(dataset.tensors) == 2:  # in memory already
        return dict(zip("xy", map(as_numpy, dataset.tensors), strict=True))
    if isinstance(dataset, IterableDataset):
        notes.append(Note(STREAMED, NoteKind.DOUBT))
    facts: dict[str, list[Any]] = defaultdict(list)
    with reading():
        source, rows = _opened(dataset, name, None)
        for index in range(len(rows)):
            item, row = source.read(index)
            rows.keys[index] = row_key(row)
            if rows.rounded is None and (rounded := rounded_rows(row[None])) is not None:
                rows = replace(rows, rounded=rounded)
            for key, value in item.facts.items():
                facts[key].append(value.tolist())
        drawn, unseeded = _probe(source, rows, facts["y"])
    if unseeded:
        rows.keys[:] = 0  # or the run could never be resumed
        notes.append(Note(UNSEEDED, NoteKind.DOUBT))
    elif drawn:
        notes.append(TESTED_DRAW if is_test else HELD_OUT_DRAW)
    if item.skipped:
        notes.append(f"These keys hold no numbers, and are left out: {listed(item.skipped)}.")
    try:
        return {"x": rows, **{key: np.array(values) for key, values in facts.items()}}
    except ValueError:
        raise InputError(f"The labels of {name} differ in shape. Give one for each item.") from None


def rows_of(x: Any) -> LazyRows:
    """An array's rows, to be joined to those of a data set."""
    items = StackDataset(x, np.zeros(len(x)))  # type: ignore[arg-type]
    return item_arrays(items, "the array", [])["x"]


def unlabelled_rows(dataset: Any, name: str, like: tuple[InputPart, ...]) -> LazyRows:
    """For a trained model whose inputs are `like` these."""
    with reading():
        return _opened(dataset, name, like)[1]


def in_memory(dataset: Dataset) -> Dataset:
    """Read each item of a lazy data set once, and keep it, as `--preload` asks."""

    def read(rows: Rows) -> Rows:
        plain = isinstance(rows.x, LazyRows) and not rows.x.parts
        return replace(rows, x=rows.x[:]) if plain else rows

    return replace(dataset, train=read(dataset.train), test=dataset.test and read(dataset.test))


def _opened(
    dataset: Any, name: str, like: tuple[InputPart, ...] | None
) -> tuple[ItemSource, LazyRows]:
    if isinstance(dataset, DataLoader):
        raise InputError(
            f"{name} is a DataLoader, and unskew makes the batches. Pass its .dataset."
        )
    if isinstance(dataset, IterableDataset):
        seed_globals(seed_for("items"), CPU)
        dataset = list(iter(dataset))
    if not hasattr(dataset, "__len__") or not len(dataset):
        raise InputError(f"{name} has no items, or no __len__ that counts them. Add them.")
    source = ItemSource(name, dataset, None, like)
    source = replace(source, first=_in_order(source.read(0)[0], like or ()))
    (item, row), count = source.read(0), len(dataset)
    places = np.column_stack([np.zeros(count, np.int64), np.arange(count)])
    keys = np.zeros(count, np.uint64)
    return source, LazyRows((source,), places, keys, row.shape, row.dtype, item.parts)


def _in_order(item: Item, like: tuple[InputPart, ...]) -> Item:
    names = [part.name for part in like if part.name]
    if set(names) != set(item.inputs):
        return item
    return replace(item, inputs={name: item.inputs[name] for name in names})


def _probe(source: ItemSource, rows: LazyRows, labels: list[Any]) -> tuple[bool, bool]:
    """Whether reading an item draws from the global generators, and whether from any other."""
    drawn = unseeded = False
    for index in np.unique(np.linspace(0, len(rows) - 1, PROBED_ITEMS, dtype=int)).tolist():
        unseeded |= row_key(source.read(index)[1]) != int(rows.keys[index])
        seed = seed_for("another draw", index)
        item, after = source.read(index, seed)[0], globals_state(CPU)
        seed_globals(seed, CPU)
        drawn |= after != globals_state(CPU)
        if repr(item.facts["y"].tolist()) != repr(labels[index]):
            raise InputError(
                f"The label of item {index} of {source.name} changes from one read to the next, and "
                "labels are read once. Return the same item for the same index."
            )
    return drawn, unseeded
