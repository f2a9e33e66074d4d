"""Replies as words, for secure aggregation. A simulation adds the words without masking them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, Literal

import numpy as np
import optree
import torch
from torch import Tensor

from unskew.core.codec import decode, encode
from unskew.core.errors import Diverged, InputError
from unskew.core.params import Params, layout_of
from unskew.core.tree import NAMESPACE, SCALARS, Tree, leaves_of, record
from unskew.core.weights import Update, Weights
from unskew.federation.context import RunContext
from unskew.privacy import words
from unskew.privacy.words import WIDE_BYTES, Words

OUT_OF_RANGE = "a value is not finite, or is too large for secure aggregation to add up"
UNLIKE = (
    "The sites' replies differ in their keys, shapes or types, so they cannot be added. Have every "
    "site return the same form, with zeros where it has no rows."
)


@record(tag="aggregators.Slot")
class Slot:
    """What stands for one value in the form of a reply."""

    kind: Literal["tensor", "array", "number"]
    dtype: str
    shape: tuple[int, ...]
    code: Literal["whole", "narrow", "wide"]
    buffer: str | None = None  # a model's buffer is sent as its change from the initial one
    layout: tuple[tuple[str, ...], tuple[tuple[int, ...], ...]] | None = None  # of `Params`

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@record(tag="aggregators.Encoded")
class Encoded:
    form: bytes  # the reply, with a `Slot` in place of each value
    narrow: np.ndarray
    wide: bytes


class FixedPointAggregator:
    def __init__(self, context: RunContext) -> None:
        self._names, self._initial = context.names, context.initial

    def encode(self, reply: Tree, site: int, share: float) -> Encoded:
        try:
            return to_words(reply, len(self._names), share, self._initial)
        except OverflowError:
            raise Diverged(OUT_OF_RANGE, self._names[site]) from None

    def combine(self, messages: Mapping[int, Encoded], shares: Mapping[int, float] | None) -> Tree:
        """Real sites' words come added already: the first message is their total, the rest None."""
        form = next(iter(messages.values())).form
        total = Words.zeros(*word_counts(form))
        for message in filter(None, messages.values()):
            if message.form != form:
                raise InputError(UNLIKE)
            total += Words.of(message.narrow, message.wide)
        copies = 1 if shares else len(messages)
        return from_words(Encoded(form, total.narrow, total.wide), self._initial, copies)


def to_words(tree: Tree, sites: int, share: float = 1, initial: Weights | None = None) -> Encoded:
    """`share` is 1 in a sum, and less in a mean. A value out of range raises OverflowError."""
    buffers = _buffer_names(tree, initial) if initial else {}
    narrow, wide = [np.empty(0, np.int64)], []

    def put(leaf: Any) -> Slot:
        slot, values = _slot(leaf, share < 1, id(leaf) in buffers), _values(leaf)
        if initial and id(leaf) in buffers:
            slot = replace(slot, buffer=buffers[id(leaf)])
            start = _values(initial.buffers[buffers[id(leaf)]].double())
            values = np.subtract(values, start, np.zeros_like(start), where=np.isfinite(start))
        if slot.code == "wide":
            exact = values.tolist()
            wide.append(words.to_wide(exact if share == 1 else (share * v for v in exact), sites))
        elif slot.code == "whole":
            narrow.append(words.to_whole(values, sites))
        else:
            narrow.append(words.to_narrow(values, share, sites))
        return slot

    form = _map(put, tree, Params)
    return Encoded(encode(form), np.concatenate(narrow), b"".join(wide))


def from_words(total: Encoded, initial: Weights | None = None, copies: int = 1) -> Tree:
    """The tree of some added words. `copies` is the sum of the shares."""
    narrow_at = wide_at = 0

    def take(slot: Slot) -> Any:
        nonlocal narrow_at, wide_at
        whole = not slot.dtype.startswith(("float", "bfloat"))
        if slot.code == "wide":
            start, wide_at = wide_at, wide_at + WIDE_BYTES * slot.size
            if slot.dtype == "object":
                return np.array(words.to_fractions(total.wide[start:wide_at])).reshape(slot.shape)
            numbers = words.from_wide(total.wide[start:wide_at], whole)
            if slot.kind == "number":
                return numbers[0]
            values = np.array(numbers)
        else:
            start, narrow_at = narrow_at, narrow_at + slot.size
            values = total.narrow[start:narrow_at]
            values = values if whole else values * 2.0**-words.NARROW_FRACTION
        if initial and slot.buffer is not None:
            values = values + copies * _values(initial.buffers[slot.buffer].double())
        if slot.kind == "array":
            return values.astype(slot.dtype).reshape(slot.shape)
        device = initial.params.flat.device if initial else "cpu"
        tensor = torch.from_numpy(values).to(getattr(torch, slot.dtype)).reshape(slot.shape)
        tensor = tensor.to(device)
        return Params(tensor, layout_of(*slot.layout)) if slot.layout else tensor

    return _map(take, decode(total.form), Slot)


def word_counts(form: bytes) -> tuple[int, int]:
    """How many narrow and wide words a reply of this form has."""
    slots = leaves_of(decode(form), Slot)
    wide = sum(slot.size for slot in slots if slot.code == "wide")
    return sum(slot.size for slot in slots) - wide, wide


def _map(change: Any, tree: Tree, whole: type) -> Tree:
    return optree.tree_map(
        change, tree, is_leaf=lambda node: isinstance(node, whole), namespace=NAMESPACE
    )


def _buffer_names(tree: Tree, initial: Weights) -> dict[int, str]:
    """Constant buffers, such as attention masks, may hold infinities or huge numbers."""
    return {
        id(buffer): name
        for node in leaves_of(tree, Weights | Update)
        if isinstance(node, Weights | Update)
        for name, buffer in node.buffers.items()
        if name in initial.buffers and buffer.shape == initial.buffers[name].shape
        if buffer.is_floating_point()
    }


def _slot(leaf: Any, mean: bool, is_buffer: bool) -> Slot:
    if isinstance(leaf, Params):
        layout = leaf.layout.names, leaf.layout.shapes
        return replace(_slot(leaf.flat, mean, False), code="narrow", layout=layout)
    if isinstance(leaf, SCALARS) and not isinstance(leaf, str | bytes):
        real = mean or isinstance(leaf, float | np.floating)
        return Slot("number", "float" if real else "int", (), "wide")
    if isinstance(leaf, np.ndarray) and leaf.dtype == object and _are_fractions(leaf):
        return Slot("array", "object", leaf.shape, "wide")
    kind: Literal["tensor", "array"]
    if isinstance(leaf, Tensor) and not leaf.is_complex():
        kind, dtype, real = "tensor", str(leaf.dtype).split(".")[1], leaf.is_floating_point()
    elif isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf":
        kind, real = "array", leaf.dtype.kind == "f"
        dtype = "float64" if mean and not real else leaf.dtype.name
    else:
        raise InputError(
            f"A reply holds a {type(leaf).__name__}, which secure aggregation cannot add up. Return "
            "only tensors, arrays and numbers."
        )
    if not real:
        return Slot(kind, dtype, tuple(leaf.shape), "wide" if mean else "whole")
    wide = dtype == "float64" and not is_buffer
    return Slot(kind, dtype, tuple(leaf.shape), "wide" if wide else "narrow")


def _are_fractions(values: np.ndarray) -> bool:
    return all(isinstance(value, Fraction) for value in values.flat)


def _values(leaf: Any) -> np.ndarray:
    leaf = leaf.flat if isinstance(leaf, Params) else leaf
    if isinstance(leaf, Tensor):
        leaf = leaf.detach().cpu()
        leaf = (leaf.float() if leaf.dtype == torch.bfloat16 else leaf).numpy()
    return np.asarray(leaf).reshape(-1)
