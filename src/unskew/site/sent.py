"""What one answer holds, in a form that the site can keep and a person can read."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import torch

from unskew.core.codec import decode
from unskew.core.params import Params
from unskew.core.tree import FIELDS, Tree, leaves_of
from unskew.federation.aggregators.fixed_point import Encoded, Slot, from_words
from unskew.privacy.cells import Reply
from unskew.privacy.releases import Release, Route
from unskew.privacy.words import WIDE_BYTES
from unskew.site.runtime import Leaving

Form = Literal["clear", "masked"]

LARGE_UPDATE = 1000  # numbers. Of a method's reply with more, only the shapes and a hash are kept
SHORT_ARRAY = 32  # numbers. A longer array that is mostly zeros is stored as its other entries


@dataclass(frozen=True)
class LargeUpdate:
    """What is kept of a large update: the shape of each array by its name, and its numbers' hash."""

    shapes: dict[str, tuple[int, ...]]
    sha256: str


@dataclass(frozen=True)
class Sent:
    """One release in one form. If that is masked, `value` has the site's figures before masking."""

    release: Release
    form: Form
    value: Tree | LargeUpdate

    @staticmethod
    def of(release: Release, form: Form, value: Tree) -> "Sent":
        """Take a value as it passes the gate, where a method's masked reply is in fixed point."""
        if release.kind is not Reply or value is None:
            return Sent(release, form, value)
        if isinstance(value, Encoded):
            if len(value.narrow) + len(value.wide) // WIDE_BYTES <= LARGE_UPDATE:
                return Sent(release, form, from_words(value))
            large = LargeUpdate(_shapes_in_form(value.form), _hash([value.narrow, value.wide]))
            return Sent(release, form, large)
        arrays = [leaf for leaf in leaves_of(value) if hasattr(leaf, "shape") or _is_bytes(leaf)]
        if sum(len(a) if _is_bytes(a) else math.prod(a.shape) for a in arrays) <= LARGE_UPDATE:
            return Sent(release, form, value)
        return Sent(release, form, LargeUpdate(_shapes(value), _hash(leaves_of(value))))

    def to_json(self) -> dict[str, Any]:
        """Return its entry in the audit log."""
        entry = {"release": self.release.name, "form": self.form}
        if isinstance(self.value, LargeUpdate):
            return entry | vars(self.value)
        key = "values" if self.form == "clear" else "values_before_masking"
        return entry | {key: json_of(self.value)}


def sent_in(leaving: Iterable[Leaving]) -> Iterator[Sent]:
    """List an answer's releases. One that leaves in both forms is given twice."""
    for part in leaving:
        if Route.CLEAR in part.route:
            yield Sent.of(part.release, "clear", part.clear)
        if Route.MASKED in part.route:
            yield Sent.of(part.release, "masked", part.summed)


def children_of(node: Tree) -> dict[Any, Tree] | None:
    """Return the parts of a node by field name, key or position, or None if it is a single value."""
    if (kind := type(node)) in FIELDS:
        return {name: getattr(node, name) for name in FIELDS[kind]}
    if kind is Params:
        return dict(zip(node.layout.names, node.layout.views(node.flat), strict=True))
    if isinstance(node, dict):
        return node
    return dict(enumerate(node)) if isinstance(node, list | tuple) else None


def array_of(values: torch.Tensor | np.ndarray) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values.astype(float) if values.dtype == object else values  # of exact fractions
    values = values.detach().cpu()
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()


def json_of(node: Tree) -> Any:
    """Turn a tree into lists, numbers and texts under their fields' names. Nothing is rounded."""
    if node is None or isinstance(node, int | float | str):
        return node
    if isinstance(node, torch.Tensor | np.ndarray):
        return _json_of_array(array_of(node))
    if isinstance(node, list | tuple):
        return [json_of(item) for item in node]
    if (children := children_of(node)) is not None:
        return {str(key): json_of(child) for key, child in children.items()}
    return node.hex() if _is_bytes(node) else node.item()


def _json_of_array(values: np.ndarray) -> Any:
    if values.size <= SHORT_ARRAY or 4 * np.count_nonzero(values) > values.size:
        return values.tolist()
    places = np.flatnonzero(values)
    return {"shape": values.shape, "at": places.tolist(), "nonzero": values.flat[places].tolist()}


def _shapes(node: Tree, name: str = "") -> dict[str, tuple[int, ...]]:
    if isinstance(node, Slot) and node.layout:
        node = dict(zip(node.layout[0], map(_empty, node.layout[1]), strict=True))
    if isinstance(node, Slot) or (children := children_of(node)) is None:
        shape = (len(node),) if _is_bytes(node) else tuple(getattr(node, "shape", ()))
        return {} if node is None else {name or "values": shape}
    named = ((f"{name}.{key}" if name else str(key), child) for key, child in children.items())
    return {path: shape for own, child in named for path, shape in _shapes(child, own).items()}


@lru_cache(maxsize=64)
def _shapes_in_form(form: bytes) -> dict[str, tuple[int, ...]]:
    return _shapes(decode(form))


def _empty(shape: tuple[int, ...]) -> torch.Tensor:
    return torch.empty(shape, device="meta")


def _hash(leaves: list[Any]) -> str:
    digest = hashlib.sha256()
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor | np.ndarray):
            digest.update(np.ascontiguousarray(array_of(leaf)).data)
        else:
            digest.update(leaf if _is_bytes(leaf) else repr(leaf).encode())
    return digest.hexdigest()


def _is_bytes(leaf: Any) -> bool:
    return isinstance(leaf, bytes)
