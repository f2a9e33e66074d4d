"""Trees: the nested plain data that methods keep and send."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar, dataclass_transform

import numpy as np
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.params import Params

Tree = Any
T = TypeVar("T")

NUMBER_BYTES = 8
SCALARS = (bool, int, float, np.generic)

RECORDS: dict[str, type] = {}
FIELDS: dict[type, tuple[str, ...]] = {}


@dataclass_transform(frozen_default=True, eq_default=False)
def record(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass that can be sent to sites and saved in checkpoints."""
    made: Any = dataclasses.dataclass(frozen=True, eq=False)(cls)
    register(made)
    return made


def register(kind: Any) -> None:
    if RECORDS.get(record_name(kind), kind).__module__ != kind.__module__:
        raise TypeError(f"two modules define the record {record_name(kind)}")
    RECORDS[record_name(kind)] = kind
    FIELDS[kind] = tuple(field.name for field in dataclasses.fields(kind))


def record_name(cls: type) -> str:
    # Ours are stored under their layer alone, so that moving one within it breaks no checkpoint.
    if cls.__module__.startswith("unskew."):
        return f"{cls.__module__.split('.')[1]}.{cls.__qualname__}"
    return f"{cls.__module__}:{cls.__qualname__}"


def not_plain(value: object) -> InputError:
    return InputError(
        f"A method tried to keep or send a {type(value).__name__}. Use tensors, arrays, numbers, "
        "strings, lists, tuples, dicts, or a class decorated with @unskew.record."
    )


def map_tensors(change: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """`tree` with each tensor replaced by `change(tensor, *its twins in others)`."""
    if isinstance(tree, Tensor):
        return change(tree, *others)
    kind = type(tree)
    if kind is Params:
        return tree.like(change(tree.flat, *[other.flat for other in others]))
    if kind in FIELDS:
        return kind(
            **{
                name: map_tensors(change, getattr(tree, name), *[getattr(o, name) for o in others])
                for name in FIELDS[kind]
            }
        )
    if isinstance(tree, dict):
        return {k: map_tensors(change, v, *[o[k] for o in others]) for k, v in tree.items()}
    if kind is list or kind is tuple:
        return kind(map_tensors(change, *twins) for twins in zip(tree, *others, strict=True))
    return tree


def builder(tree: Tree) -> Callable[[Iterator[Tensor]], Tree]:
    """A function that makes trees like `tree` from other tensors, faster than walking it anew."""
    kind = type(tree)
    if isinstance(tree, Tensor):
        return next
    if kind is Params:
        return lambda tensors: tree.like(next(tensors))
    if kind in FIELDS:
        fields = {name: builder(getattr(tree, name)) for name in FIELDS[kind]}
        return lambda tensors: kind(**{name: build(tensors) for name, build in fields.items()})
    if isinstance(tree, dict):
        values = {key: builder(value) for key, value in tree.items()}
        return lambda tensors: {key: build(tensors) for key, build in values.items()}
    if kind is list or kind is tuple:
        items = list(map(builder, tree))
        return lambda tensors: kind([build(tensors) for build in items])
    return lambda tensors: tree


def tensors_of(tree: Tree) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, tree)
    return found


def payload_bytes(tree: Tree) -> int:
    """The bytes of the values in `tree`: what crosses the wire, less names and framing."""
    kind = type(tree)
    if kind is Params:
        return tree.flat.nbytes
    if tree is None:
        return 0
    if kind in FIELDS:
        return sum([payload_bytes(getattr(tree, name)) for name in FIELDS[kind]])
    if isinstance(tree, dict):
        return sum(map(payload_bytes, tree.values()))
    if kind is list or kind is tuple:
        return sum(map(payload_bytes, tree))
    if isinstance(tree, Tensor | np.ndarray):
        return tree.nbytes
    if isinstance(tree, str | bytes):
        return len(tree.encode() if isinstance(tree, str) else tree)
    if isinstance(tree, SCALARS):
        return NUMBER_BYTES
    raise not_plain(tree)


def outline(tree: Tree) -> Any:
    """All of `tree` but its tensors' values. Trees with one outline can be stacked."""
    kind = type(tree)
    if tree is None:
        return None
    if kind is Params:
        return tree.layout, tree.flat.dtype
    if isinstance(tree, Tensor):
        return tree.shape, tree.dtype
    if kind in FIELDS:
        return kind, *[outline(getattr(tree, name)) for name in FIELDS[kind]]
    if isinstance(tree, dict):
        return dict, *[(key, outline(value)) for key, value in tree.items()]
    if kind is list or kind is tuple:
        return kind, *map(outline, tree)
    return (kind, tree) if isinstance(tree, Hashable) else id(tree)
