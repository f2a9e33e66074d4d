"""A digest of what a user's function or class does, wherever it lies and however it is laid out."""

import hashlib
import sys
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from unskew.core.plugins import is_users

PYTHON = "{}.{}".format(*sys.version_info)
CONSTANTS = (bool, int, float, str, bytes, type(None))


def code_digest(defined: Any) -> str:
    """It follows names into the user's other functions, classes and constants, but no library."""
    digest = hashlib.sha256("\n".join(_parts(defined, (), {})).encode())
    return f"{PYTHON}:{digest.hexdigest()}"


def differ(first: str | None, second: str | None) -> bool:
    """Digests of code from two versions of Python cannot be compared."""
    versions = {digest.partition(":")[0] for digest in (first, second) if digest and ":" in digest}
    return first != second and len(versions) < 2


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
    return [type(value)] if callable(value) and _is_users(type(value)) else []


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
