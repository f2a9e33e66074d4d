"""Finding from a method's code whether its server half reads any single site's reply."""

import inspect
from collections.abc import Iterable, Iterator
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

FOLLOWED = ("unskew.methods.", "unskew.skew.")


def calls_ask(classes: Iterable[type]) -> bool:
    """This serves to refuse a method early. What it misses is refused when the ask is made."""
    return mentions(classes, {"ask"})


def mentions(classes: Iterable[type], wanted: set[str]) -> bool:
    """Whether these classes, or the functions and classes that they name, use a `wanted` name."""
    starts = list(classes)
    homes = {kind.__module__ for kind in starts}
    waiting = [value for kind in starts for value in _members(kind)]
    seen: set[Any] = {base for kind in starts for base in kind.__mro__}
    while waiting:
        value = waiting.pop()
        if not isinstance(value, FunctionType | type) or value in seen:
            continue
        seen.add(value)
        if not (value.__module__ in homes or value.__module__.startswith(FOLLOWED)):
            continue
        if isinstance(value, type):
            waiting += _members(value)
            continue
        function = inspect.unwrap(value)
        names = set(_names(function.__code__))
        if wanted & names:
            return True
        named = [function.__globals__.get(name) for name in names]
        modules = [vars(module) for module in named if isinstance(module, ModuleType)]
        waiting += named + [module.get(name) for module in modules for name in names]
    return False


def _members(kind: type) -> list[Any]:
    return [
        value.func if isinstance(value, cached_property) else getattr(value, "__func__", value)
        for value in vars(kind).values()
    ]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
