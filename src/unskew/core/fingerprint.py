"""A digest of what a user's function or class does, wherever it lies and however it is laid out."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unskew.core.plugins import is_users

PYTHON = "{}.{}".format(*sys.version_info)
CONSTANTS = (bool, int, float, str, bytes, type(None))
NAMED = (np.generic, complex, range, Fraction, Decimal, Enum, torch.dtype)
DEEPEST = 8


def code_digest(defined: Any, renamed: Mapping[str, str] | None = None) -> str:
    """Hash a user's code, and the user's other functions, classes and constants that it names.

    With `renamed`, it is the hash that the code would have with those names replaced.
    """
    texts = {repr(name): repr(other) for name, other in (renamed or {}).items()}
    return _digest(texts.get(text, text) for text in _parts(defined, (), {}))


def settings_digest(defined: Any) -> str:
    """Hash the immutable settings that a user's function refers to, which `code_digest` omits.

    Those are all that a `partial` or a callable object holds, and any other immutable value.
    """
    met: dict[int, Any] = {}
    list(_parts(defined, (), met))
    return _digest(text for value in met.values() for text in _settings(value))


def function_digest(function: Any) -> str:
    """Of its code, its settings, and the lists, arrays and modules' options that it names."""
    met: dict[int, Any] = {}
    texts = list(_parts(function, (), met))
    for value in met.values():
        texts += _settings(value)
        if isinstance(value, nn.Module):
            options = {k: v for k, v in vars(value).items() if isinstance(v, CONSTANTS)}
            texts += _described([options, dict(value.named_buffers())], 0)
        elif isinstance(value, list | dict | Tensor | np.ndarray):
            texts += _described(value, 0)
    return _digest(texts)


def rule_digest(rule: Any) -> str:
    """As `code_digest`, with the settings that a callable object holds."""
    settings = tuple(sorted(getattr(rule, "__dict__", {}).items()))
    # A rule's tensors change from round to round, and it stays the same rule.
    own = (*rule.args, *rule.keywords.values()) if isinstance(rule, partial) else ()
    values = [v for v in (*own, *dict(settings).values()) if _is_plain(v)]
    return code_digest((rule, settings, *(text for v in values for text in _described(v, 0))))


def differ(first: str | None, second: str | None) -> bool:
    """Digests of code from two versions of Python cannot be compared."""
    versions = {digest.partition(":")[0] for digest in (first, second) if digest and ":" in digest}
    return first != second and len(versions) < 2


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | dict):
        members = value.values() if isinstance(value, dict) else value
        return all(isinstance(member, CONSTANTS) or _is_plain(member) for member in members)
    return isinstance(value, NAMED)


def _digest(texts: Iterable[str]) -> str:
    digest = hashlib.sha256("\n".join(texts).encode())
    return f"{PYTHON}:{digest.hexdigest()}"


def _settings(value: Any) -> Iterator[str]:
    if isinstance(value, partial):
        yield from _described([value.func, value.args, value.keywords], 0)
    elif isinstance(value, MethodType):
        yield from _described(value.__self__, 0)
    elif isinstance(value, nn.Module):  # one that a file makes has new weights at each load
        yield type(value).__qualname__
    elif isinstance(value, type | FunctionType | BuiltinFunctionType):
        yield "" if _is_users(value) else value.__qualname__
    elif isinstance(value, NAMED) or is_dataclass(value) or _is_users_callable(value):
        yield from _described(value, 0)


def _described(value: Any, depth: int) -> Iterator[str]:
    """By content, and never by address or by the place of a user's file."""
    if isinstance(value, (*CONSTANTS, *NAMED)):
        yield repr(value)
    elif isinstance(value, Tensor | np.ndarray):
        array = _as_array(value) if isinstance(value, Tensor) else value
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        yield f"{array.shape} {hashlib.sha256(content).hexdigest()}"
    elif isinstance(value, set | frozenset):
        yield repr(sorted(" ".join(_described(member, depth + 1)) for member in value))
    elif isinstance(value, PurePath):
        yield value.name
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, type | FunctionType | BuiltinFunctionType):
        yield code_digest(value) if _is_users(value) else value.__qualname__
    elif depth < DEEPEST:
        yield f"{type(value).__qualname__}("
        for member in _contents(value):
            yield from _described(member, depth + 1)
        yield ")"


def _as_array(tensor: Tensor) -> np.ndarray:
    """Its bytes, since NumPy lacks some of PyTorch's types."""
    return tensor.detach().to_dense().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()


def _contents(value: Any) -> Iterable[Any]:
    match value:
        case list() | tuple():
            return value
        case Mapping():
            return sorted(value.items(), key=lambda item: str(item[0]))
        case partial():
            return value.func, value.args, value.keywords
        case nn.Module():
            state = value.state_dict(keep_vars=True).values()
            layers = [(type(layer), layer.extra_repr()) for layer in value.modules()]
            return [*layers, *(weight for weight in state if not nn.parameter.is_lazy(weight))]
    own = getattr(value, "__dict__", {}).items()
    return [item for item in own if not item[0].startswith("_")]


def _parts(value: Any, names: tuple[str, ...], seen: dict[int, Any]) -> Iterator[str]:
    """`names` are those that the code which refers to `value` may look up in it."""
    if isinstance(value, CONSTANTS):
        yield repr(value)
    elif isinstance(value, frozenset):
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, ModuleType):
        if is_users(getattr(value, "__file__", None) or "<"):
            own = [vars(value)[name] for name in names if name in vars(value)]
            for member in own:
                if not isinstance(member, ModuleType):
                    yield from _parts(member, names, seen)
    elif id(value) not in seen:
        seen[id(value)] = value
        for member in _members(value):
            yield from _parts(member, _names(value) or names, seen)


def _members(value: Any) -> list[Any]:
    """Lists and dicts are left out, since a run may well change them."""
    match value:
        case tuple():
            return list(value)
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case partial():
            return [value.func, value.args, tuple(sorted(value.keywords.items()))]
        case MethodType() | staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case FunctionType() if _is_users(value):
            used = [value.__globals__.get(name) for name in _names(value)]
            defaults = value.__defaults__, tuple((value.__kwdefaults__ or {}).items())
            return [value.__code__, defaults, *used, *map(_content, value.__closure__ or ())]
        case type() if _is_users(value):
            own = vars(value).items()
            kept = [v for k, v in own if not k.startswith("__") or isinstance(v, FunctionType)]
            return [value.__bases__, *kept]
    return [type(value)] if _is_users_callable(value) else []


def _is_users_callable(value: Any) -> bool:
    return callable(value) and _is_users(type(value))


def _is_users(defined: Any) -> bool:
    module = sys.modules.get(defined.__module__)
    return defined.__module__ == "__main__" or is_users(getattr(module, "__file__", None) or "<")


def _names(value: Any) -> tuple[str, ...]:
    code = value.__code__ if isinstance(value, FunctionType) else value
    if not isinstance(code, CodeType):
        return ()
    return (*code.co_names, *(name for inner in code.co_consts for name in _names(inner)))


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return None
