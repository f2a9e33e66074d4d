"""Trees: the nested plain data that methods keep and send."""

import dataclasses
import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack
from functools import partial
from types import UnionType
from typing import Any, TypeVar, dataclass_transform, overload

import numpy as np
import optree
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.params import Params

Tree = Any
T = TypeVar("T")

NUMBER_BYTES = 8
SCALARS = (bool, int, float, np.generic)

RECORDS: dict[str, type] = {}
TAGS: dict[type, str] = {}
FIELDS: dict[type, tuple[str, ...]] = {}

NAMESPACE = "unskew"
_FOR_GOOD = ExitStack()  # the setting is our namespace's own, and toggling it is not thread-safe
_FOR_GOOD.enter_context(optree.dict_insertion_ordered(True, namespace=NAMESPACE))
_register_node: Callable[..., Any] = partial(optree.register_pytree_node, namespace=NAMESPACE)
_register_node(
    Params,
    lambda params: ((params.flat,), params.layout),
    lambda layout, flat: Params(flat[0], layout),
)


@overload
def record(cls: type[T], /) -> type[T]: ...
@overload
def record(*, tag: str) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, eq_default=False)
def record(cls: Any = None, /, *, tag: str | None = None) -> Any:
    """Make a class a frozen dataclass that can be sent to sites and saved in checkpoints.

    Args:
        tag: The name under which it is stored. Give one to keep old checkpoints readable after
            the class is renamed or moved. Default: its module and name.

    Example:
        >>> @unskew.record
        ... class State:
        ...     model: unskew.Weights
        ...     momentum: unskew.Params
    """
    if cls is None:
        return partial(record, tag=tag)
    made = dataclasses.dataclass(frozen=True, eq=False)(cls)
    home = "unskew" if cls.__module__.startswith("unskew.") else cls.__module__
    register(made, tag or f"{home}:{cls.__qualname__}")
    return made


def register(kind: Any, tag: str) -> None:
    if RECORDS.get(tag, kind).__module__ != kind.__module__:
        raise TypeError(f"two modules define the record {tag}")
    names = tuple(field.name for field in dataclasses.fields(kind))
    if kind not in FIELDS:
        _register_node(kind, *_node_functions(kind, names))
    RECORDS[tag], TAGS[kind], FIELDS[kind] = kind, tag, names


def _node_functions(kind: Any, names: tuple[str, ...]) -> tuple[Callable[..., Any], ...]:
    """Return the functions that take a record apart and put it together.

    They run several times for each client in a round, so the usual case avoids Python's loops.
    """
    if len(names) > 1 and not any(field.kw_only for field in dataclasses.fields(kind)):
        values_of = operator.attrgetter(*names)
        return lambda node: (values_of(node), None), lambda _, values: kind(*values)
    return (
        lambda node: ([getattr(node, name) for name in names], None),
        lambda _, values: kind(**dict(zip(names, values, strict=True))),
    )


def not_plain(value: object) -> InputError:
    return InputError(
        f"A method tried to keep or send a {type(value).__name__}. Use tensors, arrays, numbers, "
        "strings, lists, tuples, dicts, or a class decorated with @unskew.record."
    )


def leaves_of(tree: Tree, whole: type | UnionType | None = None) -> list[Any]:
    """The values in `tree`, in order. An instance of `whole` is not taken apart."""
    return _flatten(tree, whole and (lambda node: isinstance(node, whole)))[0]


def tensors_of(tree: Tree) -> list[Tensor]:
    return [leaf for leaf in _flatten(tree)[0] if isinstance(leaf, Tensor)]


def map_tensors(change: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """`tree` with each tensor replaced by `change(tensor, *its twins in others)`."""

    def changed(leaf: Any, *twins: Any) -> Any:
        return change(leaf, *twins) if isinstance(leaf, Tensor) else leaf

    if tree is None:
        return None
    return optree.tree_map(changed, tree, *others, namespace=NAMESPACE)


def builder(tree: Tree) -> Callable[[Iterator[Tensor]], Tree]:
    """A function that makes trees like `tree` from other tensors."""
    leaves, structure = _flatten(tree)
    fixed = [(isinstance(leaf, Tensor), leaf) for leaf in leaves]
    return lambda tensors: structure.unflatten([next(tensors) if t else leaf for t, leaf in fixed])


def payload_bytes(tree: Tree) -> int:
    """The bytes of the values in `tree`: what crosses the wire, less names and framing."""
    total = 0
    for leaf in _flatten(tree)[0]:
        if isinstance(leaf, Tensor | np.ndarray):
            total += leaf.nbytes
        elif isinstance(leaf, str | bytes):
            total += len(leaf.encode() if isinstance(leaf, str) else leaf)
        elif isinstance(leaf, SCALARS):
            total += NUMBER_BYTES
        elif isinstance(leaf, dict):  # a subclass, which the codec stores as a plain one
            total += payload_bytes(dict(leaf))
        else:
            raise not_plain(leaf)
    return total


def outline(tree: Tree) -> Hashable:
    """All of `tree` but its tensors' values. Trees with one outline can be stacked."""
    leaves, structure = _flatten(tree)
    return structure, *map(_outline, leaves)


def _outline(leaf: Any) -> Hashable:
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype
    return (type(leaf), leaf) if isinstance(leaf, Hashable) else id(leaf)


def _flatten(tree: Tree, is_leaf: Any = None) -> tuple[list[Any], optree.PyTreeSpec]:
    return optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)
