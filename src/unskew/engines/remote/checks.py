"""Checking what the other side sent: its types, its shapes, and that it is finite."""

import inspect
import math
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
from torch import Tensor

from unskew.core.codec import CodecError, decode
from unskew.core.params import Layout, Params
from unskew.core.tree import FIELDS, Tree, outline
from unskew.core.weights import Update, Weights
from unskew.federation.site import Task
from unskew.wire.frames import BadFrame, printable


def read(message: bytes, hint: Any, device: Any = "cpu") -> Any:
    try:
        tree = decode(message, device)
    except CodecError as error:
        raise BadFrame(f"a malformed message: {printable(str(error), 120).rstrip('.')}") from None
    if not conforms(tree, hint):
        raise BadFrame("a message of the wrong form")
    return tree


def conforms(value: Tree, hint: Any) -> bool:
    """Whether `value` is what an annotation says. One that is not understood allows anything."""
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if kind is Annotated:
        return conforms(value, inner[0])
    if kind in (Union, UnionType):
        return any(conforms(value, option) for option in inner)
    if kind is Literal:
        return isinstance(value, str | int) and value in inner
    if kind in (None, NoneType):
        return value is None
    if kind is Any or not isinstance(kind, type) or getattr(kind, "_is_protocol", False):
        return True
    return isinstance(value, int | float if kind is float else kind) and _parts_conform(
        value, kind, inner
    )


def _parts_conform(value: Any, kind: type, inner: tuple[Any, ...]) -> bool:
    if type(value) in FIELDS:
        hints = _hints(value.__class__)
        return all(conforms(getattr(value, name), hints.get(name, Any)) for name in vars(value))
    if inner and isinstance(value, Mapping):
        return all(conforms(k, inner[0]) and conforms(v, inner[1]) for k, v in value.items())
    if inner and kind is tuple and inner[-1] is not ...:
        return len(value) == len(inner) and all(map(conforms, value, inner))
    if inner and isinstance(value, list | tuple):
        return all(conforms(item, inner[0]) for item in value)
    return True


def reply_hint(task: Task) -> Any:
    hint = _hints(inspect.unwrap(getattr(task, "__func__", task))).get("return", Any)
    if get_origin(hint) is Generator:
        return get_args(hint)[-1]
    return Any if inspect.isgeneratorfunction(task) else hint


@cache
def _hints(annotated: Any) -> dict[str, Any]:
    try:
        return get_type_hints(annotated)
    except NameError:
        return {}


def layouts_in(tree: Tree) -> set[Layout]:
    return {node.layout for node in _nodes(tree) if isinstance(node, Params)}


def check_values(reply: Tree, model: Weights, sent: set[Layout]) -> None:
    """Vectors must be shaped like the model, or like those that the site was `sent`."""
    masks: set[int] = set()  # buffers that hold infinities on purpose
    for node in _nodes(reply):
        if isinstance(node, Weights | Update) and node.params.layout is model.params.layout:
            shapes = [{k: outline(v) for k, v in w.buffers.items()} for w in (node, model)]
            if node.params.flat.shape != model.params.flat.shape or shapes[0] != shapes[1]:
                raise BadFrame("weights of the wrong shape")
            masks |= {id(node.buffers[k]) for k, v in model.buffers.items() if v.isinf().any()}
        elif isinstance(node, Params):
            is_models = node.layout is model.params.layout
            if is_models and node.flat.dtype != model.params.flat.dtype:
                raise BadFrame("weights of the wrong type")
            if sent and not is_models and node.layout not in sent:
                raise BadFrame("weights of the wrong shape")
        elif not _is_finite(node) and (id(node) not in masks or node.isnan().any()):
            raise BadFrame("values that are not finite")


def check_finite(answer: Tree) -> None:
    if not all(map(_is_finite, _nodes(answer))):
        raise BadFrame("values that are not finite")


def odd_ones_out(replies: Mapping[int, Tree]) -> list[int]:
    """The sites whose reply is shaped unlike that of most."""
    forms = {
        site: tuple(getattr(node, "shape", type(node)) for node in _nodes(reply))
        for site, reply in replies.items()
    }
    usual, count = Counter(forms.values()).most_common(1)[0] if forms else ((), 0)
    return [site for site, form in forms.items() if form != usual and 2 * count >= len(forms)]


def _is_finite(node: Tree) -> bool:
    if isinstance(node, Tensor):  # a finite sum settles it in one cheap pass
        return bool(node.sum().isfinite()) or bool(node.isfinite().all())
    if isinstance(node, np.ndarray):
        return bool(np.isfinite(node).all())
    return not isinstance(node, float) or math.isfinite(node)


def _nodes(tree: Tree) -> Iterator[Tree]:
    """Every part of `tree`, each before its own parts."""
    yield tree
    parts: Sequence[Tree] = ()
    if isinstance(tree, Params):
        parts = [tree.flat]
    elif type(tree) in FIELDS:
        parts = list(vars(tree).values())
    elif isinstance(tree, dict):
        parts = list(tree.values())
    elif isinstance(tree, list | tuple):
        parts = tree
    for part in parts:
        yield from _nodes(part)
