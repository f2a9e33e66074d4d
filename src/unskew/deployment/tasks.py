"""The tasks that a method can ask for, by name. A site runs no others on its behalf."""

import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType

from unskew.federation.method import Method
from unskew.federation.site import Task
from unskew.methods.composed import Composed

FOLLOWED = ("unskew.methods.", "unskew.skew.")


def tasks_of(method: Method) -> dict[str, Task]:
    """Those of its classes, and the functions of the modules that they draw on."""
    if isinstance(method, Composed):
        parts = *method.parts.values(), method.server
        return {
            f"{n}/{k}": task for n, part in enumerate(parts) for k, task in tasks_of(part).items()
        }
    classes = [kind for kind in type(method).__mro__ if issubclass(kind, Method)]
    own = {
        function.__qualname__: function.__get__(method)
        for kind in classes
        for function in filter(_is_task, vars(kind).values())
    }
    return own | tasks_in(kind.__module__ for kind in classes)


def tasks_in(modules: Iterable[str]) -> dict[str, Task]:
    waiting, seen, found = list(modules), set(), {}
    while waiting:
        name = waiting.pop()
        if name in seen or name not in sys.modules:
            continue
        seen.add(name)
        for value in list(vars(sys.modules[name]).values()):
            if isinstance(value, ModuleType | type | FunctionType):
                home = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
                if home.startswith(FOLLOWED):
                    waiting.append(home)
                if _is_task(value):
                    # A user's file may have another name at each site.
                    found[f"{home if home.startswith(FOLLOWED) else ''}:{value.__name__}"] = value
    return found  # type: ignore[return-value]


def _is_task(value: object) -> bool:
    return isinstance(value, FunctionType) and getattr(value, "is_task", False)
