"""The tasks that a method can ask for, by name. A site runs no others on its behalf."""

import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType

from unskew.federation.method import Method
from unskew.federation.site import TASKS, Task
from unskew.methods.composed import Composed

BUILT_IN = "unskew."


def tasks_of(method: Method) -> dict[str, Task]:
    """List a method's tasks: those of its classes, of their modules, and of their `task_modules`."""
    if isinstance(method, Composed):
        parts = *method.parts.values(), method.server
        return {
            f"{n}/{k}": task for n, part in enumerate(parts) for k, task in tasks_of(part).items()
        }
    tasks: dict[str, Task] = {}
    for kind in (kind for kind in type(method).__mro__ if issubclass(kind, Method)):
        home = [sys.modules[kind.__module__]] if kind.__module__ in sys.modules else []
        tasks |= tasks_in([*kind.task_modules, *home])
        tasks |= {f.__qualname__: f.__get__(method) for f in filter(_is_task, vars(kind).values())}
    return tasks


def tasks_in(modules: Iterable[ModuleType]) -> dict[str, Task]:
    """List the tasks that these modules declare. A user's file also has those that it imports."""
    tasks: list[Task] = []
    for module in modules:
        tasks += getattr(module, TASKS, {}).values()
        if not module.__name__.startswith(BUILT_IN):
            tasks += filter(_is_task, vars(module).values())
    return {_name_of(task): task for task in tasks}


def _name_of(task: Task) -> str:
    """A user's file may have another name at each site, so it is no part of a task's name."""
    home = task.__module__ if task.__module__.startswith(BUILT_IN) else ""
    return f"{home}:{task.__name__}"


def _is_task(value: object) -> bool:
    return isinstance(value, FunctionType) and getattr(value, "is_task", False)
