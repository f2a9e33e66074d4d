"""The tasks that a method can ask for, by name. A site runs no others on its behalf."""

import sys
from collections.abc import Iterable
from types import FunctionType

from unskew.federation.method import Method
from unskew.federation.site import TASKS, Task
from unskew.methods.composed import Composed

MIXTURES = "methods.personalised.mixtures"
# The modules whose tasks a module's code asks for, besides its own. A package stands for all in it.
BORROWED = {
    "unskew.methods.auto.method": (
        "methods.auto",
        "methods.from_sums",
        "methods.glm",
        "methods.boost",
    ),
    "unskew.methods.stratify.base": ("methods.stratify.ckks",),
    "unskew.methods.personalised.ce": (MIXTURES, "skew.benefit"),
    "unskew.methods.personalised.fedcollab": (MIXTURES, "skew.discriminators", "skew.features"),
    "unskew.methods.personalised.pfedgraph": (MIXTURES,),
    "unskew.methods.personalised.pfedjs": (MIXTURES, "skew.divergence", "skew.features"),
    "unskew.methods.personalised.pfedsv": (MIXTURES,),
    "unskew.methods.personalised.race": ("skew.sketches", "skew.features"),
    "unskew.skew.diagnosis.diagnose": ("skew",),
}


def tasks_of(method: Method) -> dict[str, Task]:
    """List a method's tasks: those of its classes, and those that their modules declare or borrow."""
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
    """List the tasks that these modules declare at their top level, or borrow."""
    homes = list(modules)
    lenders = tuple(f"unskew.{name}." for home in homes for name in BORROWED.get(home, ()))
    homes += [name for name in list(sys.modules) if f"{name}.".startswith(lenders)]
    return {
        # A user's file may have another name at each site, so it is no part of a task's name.
        f"{home if home.startswith('unskew.') else ''}:{name}": function
        for home in homes
        for name, function in getattr(sys.modules.get(home), TASKS, {}).items()
    }


def _is_task(value: object) -> bool:
    return isinstance(value, FunctionType) and getattr(value, "is_task", False)
