"""Checking what the other side sent: its types, its shapes, and that it is finite."""

import cmath
import inspect
import math
from collections import Counter
from collections.abc import Generator, Mapping
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError
from torch import Tensor

from unskew.core.codec import CodecError, decode
from unskew.core.errors import printable
from unskew.core.params import Layout, Params
from unskew.core.tree import Tree, leaves_of, outline
from unskew.core.weights import Update, Weights
from unskew.federation.site import Task
from unskew.privacy.cells import Public, Reply
from unskew.queries.base import Answer, Query
from unskew.transport.base import BadFrame


def read(message: bytes, hint: Any, device: Any = "cpu") -> Any:
    try:
        tree = decode(message, device)
    except CodecError as error:
        raise BadFrame(f"a malformed message: {printable(str(error), 120).rstrip('.')}") from None
    if not conforms(tree, hint):
        raise BadFrame("a message of the wrong form")
    return tree


def check_answer(query: Query, answer: Answer) -> None:
    """Dismiss a site whose releases are not those that `query` declares, or are impossible."""
    declared = {release.name: release for release in query.releases}
    needed = {name for name, release in declared.items() if release.kind is Public}
    if not needed <= answer.clear.keys() <= declared.keys():
        raise BadFrame("a message of the wrong form")
    for name, value in answer.clear.items():
        if not conforms(value, declared[name].hint):
            raise BadFrame("a message of the wrong form")
        if declared[name].kind is not Reply:  # whose buffers may hold infinities on purpose
            check_finite(value)
    try:
        query.check(answer.clear)
    except ValueError as error:
        raise BadFrame(str(error)) from None


def conforms(value: Tree, hint: Any) -> bool:
    """Whether `value` is what an annotation says."""
    if hint is Any:
        return True
    try:
        _adapter(hint).validate_python([value])
    except ValidationError:
        return False
    return True


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    # In a list, since pydantic refuses a config for a bare dataclass.
    strict = ConfigDict(strict=True, arbitrary_types_allowed=True, revalidate_instances="always")
    return TypeAdapter(list[hint], config=strict)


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
    return {node.layout for node in leaves_of(tree, Params) if isinstance(node, Params)}


def check_values(reply: Tree, model: Weights, sent: set[Layout]) -> None:
    """Vectors must be shaped like the model, or like those that the site was `sent`."""
    masks: set[int] = set()  # buffers that hold infinities on purpose
    leaves: list[Tree] = []
    for node in leaves_of(reply, Weights | Update | Params):
        if not isinstance(node, Weights | Update):
            leaves.append(node)
            continue
        leaves += [node.params, *(leaves_of(node.buffers, Params) if node.buffers else ())]
        if node.params.layout is model.params.layout:
            shapes = [{k: outline(v) for k, v in w.buffers.items()} for w in (node, model)]
            if node.params.flat.shape != model.params.flat.shape or shapes[0] != shapes[1]:
                raise BadFrame("weights of the wrong shape")
            masks |= {id(node.buffers[k]) for k, v in model.buffers.items() if v.isinf().any()}
    for node in leaves:
        if isinstance(node, Params):
            is_models = node.layout is model.params.layout
            if is_models and node.flat.dtype != model.params.flat.dtype:
                raise BadFrame("weights of the wrong type")
            if sent and not is_models and node.layout not in sent:
                raise BadFrame("weights of the wrong shape")
            node = node.flat
        if not _is_finite(node) and (id(node) not in masks or node.isnan().any()):
            raise BadFrame("values that are not finite")


def check_finite(answer: Tree) -> None:
    if not all(map(_is_finite, leaves_of(answer))):
        raise BadFrame("values that are not finite")


def odd_ones_out(replies: Mapping[int, Tree]) -> list[int]:
    """The sites whose reply is shaped unlike that of most."""
    forms = {
        site: tuple(getattr(node, "shape", type(node)) for node in leaves_of(reply))
        for site, reply in replies.items()
    }
    usual, count = Counter(forms.values()).most_common(1)[0] if forms else ((), 0)
    return [site for site, form in forms.items() if form != usual and 2 * count >= len(forms)]


def _is_finite(node: Tree) -> bool:
    if isinstance(node, Tensor):  # a finite sum settles it in one cheap pass
        return cmath.isfinite(node.sum().item()) or bool(node.isfinite().all())
    if isinstance(node, np.ndarray):
        return bool(np.isfinite(node).all())
    return not isinstance(node, float) or math.isfinite(node)
