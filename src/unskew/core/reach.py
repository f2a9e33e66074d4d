"""Finding all the Python state that a model, a loss or a rule could read.

It follows what the code names: global variables, closures, default arguments, attributes and
methods, and from those onwards. It errs towards too much, and says when it meets something whose
changes could not be seen.
"""

import sys
import weakref
from argparse import Namespace
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import cached_property, partial
from operator import itemgetter
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from unskew.core.python_code import (
    MODEL_LIBRARIES,
    Names,
    home_of,
    is_compiled,
    is_stateless,
    names_in,
    package_of,
    reaches_outside,
)

MOST_OBJECTS = 50_000
NUMPY_FUNCTION, TUPLE_FIELD = type(np.sum), type(Names.imports)
IMMUTABLE = (
    *(type(None), type(...), bool, int, float, complex, str, bytes, range, slice, Enum, np.generic),
    *(np.dtype, np.ufunc, np.finfo, torch.dtype, torch.device, torch.memory_format, torch.finfo),
    *(GetSetDescriptorType, MemberDescriptorType, MethodDescriptorType, WrapperDescriptorType),
    *(torch.Size, torch.layout, itemgetter, NUMPY_FUNCTION, TUPLE_FIELD, type(np.ma.masked)),
)
CODE = (FunctionType, BuiltinFunctionType, ModuleType, type, CellType)
CONTAINERS = (dict, list, set, deque)
TRANSPARENT = {object, tuple, frozenset, *CONTAINERS, OrderedDict, defaultdict, SimpleNamespace}
BY_COMPUTED_NAME = {"getattr", "setattr", "vars", "attrgetter", "methodcaller", "__dict__"}
OUTSIDE_BUILTINS = {"eval", "exec", "globals", "id", "input", "open", "print", "__import__"}
# Attributes of NumPy and PyTorch.
OUTSIDE_ATTRIBUTES = {"random", "seed", "initial_seed", "load", "loadtxt", "fromfile", "memmap"}
ON_GRADIENTS = {"register_hook", "retain_grad", "requires_grad", "grad_fn"}
NOT_IN_A_STEP = {"__init__", "__post_init__", "__new__", "__repr__", "__str__", "__init_subclass__"}
RESULT_HOOKS = {"chosen", "chosen_params", "collaboration", "global_model", "tables"}  # of a method
OF_PYTHON = ("__", "_abc_")  # how the names of its own entries in a class begin
LAYER_TABLES = frozenset(vars(nn.Module()))
HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
# A layer's mode is set for each pass, and recurrent layers list their weights anew.
KEPT_BY_TORCH = {"training", "_flat_weights", "_flat_weight_refs", "_is_full_backward_hook"}


class Reach:
    """The objects that `roots` lead to, and among them those that can change.

    Args:
        roots: Functions, modules, or any other objects.
        weights: Tensors that do not count where a layer holds them as a parameter or a buffer.
        in_a_step: Whether to follow only what a training step may use, or else every attribute.

    Attributes:
        namespaces: Each object that holds values by name, with a test of the names that count.
        containers: Lists, sets, queues and the cells of closures.
        arrays: Tensors and NumPy arrays.
        hidden: The first thing met whose changes could not be seen, or "".
        on_gradients: Whether the code has hooks in the backward pass, or asks about it.
        sets_variables: Whether the code assigns to a global variable or to a closure's.
        has_users_code: Whether any of it is neither PyTorch's nor unskew's.
    """

    def __init__(
        self, roots: Iterable[Any], weights: Iterable[Tensor] = (), in_a_step: bool = True
    ) -> None:
        self.namespaces: list[tuple[Any, Callable[[Any], bool] | None]] = []
        self.containers: list[Any] = []
        self.arrays: list[Tensor | np.ndarray] = []
        self.hidden = ""
        self.on_gradients = self.sets_variables = self.has_users_code = False
        self._weights, self._in_a_step = set(map(id, weights)), in_a_step
        self._everything = not in_a_step  # or some code computes the names that it looks up
        self._met: dict[int, Any] = {}
        self._waiting: deque[Any] = deque()
        self._named = {"forward"}
        self._unnamed: dict[str, list[Any]] = defaultdict(list)  # attributes no code has named yet
        self._outside: list[tuple[str, str]] = []  # a library that is in reach, and its attribute
        self._used: set[str] = set()  # the attributes that users' code names
        self._follow(roots)
        while self._waiting and len(self._met) <= MOST_OBJECTS:
            try:
                self._look_into(value := self._waiting.popleft())
            except Exception:  # a proxy or a mock may fail on any question
                self._hide(f"an object of the class {type(value).__name__}")
        if self._waiting:
            self._hide(f"more than {MOST_OBJECTS:,} objects")
        for library, attribute in self._outside:
            if attribute in self._used:
                self._hide(f"{library}.{attribute}")

    def holds_any(self, objects: Iterable[Any]) -> bool:
        return any(id(one) in self._met for one in objects)

    def shares_data_with(self, other: "Reach") -> bool:
        """Tell whether both lead to one list, dict, array or other object that may be changed."""
        return other.holds_any(
            value
            for value in self._met.values()
            if not isinstance(value, (*IMMUTABLE, *CODE, tuple, frozenset))
        )

    def _follow(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) not in (int, float, str, bool) and id(value) not in self._met:
                self._met[id(value)] = value
                self._waiting.append(value)

    def _follow_if_named(self, members: Mapping[str, Any]) -> None:
        for name, value in members.items():
            if self._everything or name in self._named:
                self._follow([value])
            else:
                self._unnamed[name].append(value)

    def _hide(self, what: str) -> None:
        self.hidden = self.hidden or what

    def _look_into(self, value: Any) -> None:
        self._follow([type(value)] if not is_stateless(type(value)) else [])
        if isinstance(value, IMMUTABLE) or package_of(type(value)) == "typing":
            return
        match value:
            case Tensor():
                self.arrays.append(value)
            case np.ndarray():
                self.arrays.append(value)
                self._follow(value.flat if value.dtype == object else [])
            case FunctionType():
                self._function(value)
            case BuiltinFunctionType():
                self._builtin(value)
            case ModuleType():
                self._module(value)
            case type():
                self._class(value)
            case CellType():
                self.containers.append(value)
                self._follow(_contents([value]))
            case MethodType():
                self._follow([value.__func__, value.__self__])
            case partial() if isinstance(value.func, FunctionType | MethodType) and _is_ours(value):
                self._follow(_code_among([value.func, *value.args, *value.keywords.values()]))
            case partial():
                self._follow([value.func, value.args, value.keywords])
            case staticmethod() | classmethod():
                self._follow([value.__func__])
            case property():
                self._follow([value.fget, value.fset])
            case cached_property():
                self._follow([value.func])
            case weakref.ref():
                self._follow([value()])
            case _:
                self._instance(value)

    def _function(self, function: FunctionType) -> None:
        cells = function.__closure__ or ()
        if is_stateless(function):  # it may wrap a user's function
            self._follow(_code_among(_contents(cells)))
            return
        if reaches_outside(function):
            self._hide(f"{home_of(function)}.{function.__name__}")
            return
        self.has_users_code = True
        variables, attributes, imports, assigned = names_in(function.__code__)
        known = function.__globals__
        if outside := (variables & OUTSIDE_BUILTINS) - known.keys():
            self._hide(f"{min(outside)}()")
        if missing := imports - sys.modules.keys():
            self._hide(f"the module {min(missing) or 'that it imports'}")
        self.on_gradients |= bool(attributes & ON_GRADIENTS)
        self.sets_variables |= bool(assigned)
        self._used |= attributes
        self.namespaces += [(known, variables.__contains__), (vars(function), None)]
        self._follow(known[name] for name in sorted(variables) if name in known)
        self._follow(sys.modules.get(name) for name in sorted(imports))
        self._follow([*cells, function.__defaults__, function.__kwdefaults__])
        self._follow(vars(function).values())
        self._everything |= bool((variables | attributes) & BY_COMPUTED_NAME)
        self._name(attributes)

    def _name(self, attributes: Iterable[str]) -> None:
        self._named.update(attributes)
        for name in list(self._unnamed) if self._everything else sorted(attributes):
            self._follow(self._unnamed.pop(name, ()))

    def _builtin(self, function: BuiltinFunctionType) -> None:
        if not isinstance(function.__self__, ModuleType | None):
            self._follow([function.__self__])
        elif not is_stateless(function) or function.__name__ in OUTSIDE_BUILTINS:
            self._hide(f"{home_of(function)}.{function.__name__}")

    def _module(self, module: ModuleType) -> None:
        members = vars(module)
        if reaches_outside(module):
            self._hide(f"the module {module.__name__}")
        elif module.__name__ in ("numpy", "torch"):
            names = sorted(OUTSIDE_ATTRIBUTES.intersection(dir(module)))
            self._outside += [(module.__name__, name) for name in names]
        elif module.__name__ == "builtins" or not is_stateless(module):
            self.namespaces.append((members, self._counts))
            self._follow_if_named({k: v for k, v in members.items() if not k.startswith("__")})

    def _counts(self, name: str) -> bool:
        return not name.startswith("__") and (self._everything or name in self._named)

    def _class(self, kind: type) -> None:
        self._follow(kind.__bases__)
        if is_stateless(kind) or kind in Namespace.__mro__:
            self.has_users_code |= package_of(kind) in MODEL_LIBRARIES
            self._name(vars(kind))  # the library may call what a subclass puts in their place
            if isinstance(forward := vars(kind).get("forward"), FunctionType):
                self._follow([forward])  # a user may have replaced it
            return
        if reaches_outside(kind) or is_compiled(kind):
            self._hide(f"{home_of(kind)}.{kind.__name__}")
            return
        self.has_users_code = True
        self.namespaces.append((kind, lambda name: not name.startswith("__")))
        members = {
            name: member
            for name, member in vars(kind).items()
            if name not in NOT_IN_A_STEP and not (self._in_a_step and _is_for_rounds(kind, member))
        }
        self._follow(v for k, v in members.items() if k[:2] == "__" and isinstance(v, FunctionType))
        self._follow_if_named({k: v for k, v in members.items() if not k.startswith(OF_PYTHON)})

    def _instance(self, value: Any) -> None:
        kind = type(value)
        is_ours = package_of(kind) == "unskew" and not isinstance(value, nn.Module)
        is_view = home_of(kind).startswith("unskew.federation") and not is_dataclass(value)
        if is_view or any(is_compiled(b) and b not in TRANSPARENT for b in kind.__mro__):
            self._hide(f"an object of the class {kind.__name__}")
            return
        if isinstance(value, dict):
            self.namespaces.append((value, None))
            self._follow([*dict.keys(value), *dict.values(value)])
        elif isinstance(value, (*CONTAINERS, tuple, frozenset)):
            self.containers += [value] if isinstance(value, CONTAINERS) else []
            self._follow(value)
        if slots := slots_of(value):
            self.namespaces.append((value, None))
            self._follow(slots.values())
        members = getattr(value, "__dict__", None)
        if isinstance(value, nn.Module):
            self._layer(value)
        elif members is not None:
            cached = {name for name in _cached_names(kind) if issubclass(kind, BaseModel)}
            if not is_ours or is_dataclass(value):
                self.namespaces.append((members, _all_but(cached)))
            self._attributes(kind, members)

    def _layer(self, layer: nn.Module) -> None:
        self._follow([type(layer)])
        if type(layer).__name__ == "OptimizedModule":  # `torch.compile`, which is bypassed
            self._follow(layer.children())
            return
        self.on_gradients |= bool(layer._backward_hooks or layer._backward_pre_hooks)
        if isinstance(layer, LazyModuleMixin):  # its first pass rebuilds it
            hooks = [*layer._forward_hooks.values(), *layer._forward_pre_hooks.values()]
            self._follow([*layer.children(), *hooks])
            return
        skipped = KEPT_BY_TORCH | _derived_weights(layer)
        self.namespaces.append((vars(layer), _all_but(skipped)))
        for table in (layer._parameters, layer._buffers):
            trained = {name for name, tensor in table.items() if id(tensor) in self._weights}
            self.namespaces.append((table, _all_but(trained)))
            self._follow(tensor for name, tensor in table.items() if name not in trained)
        members = {k: v for k, v in vars(layer).items() if k not in skipped}
        self._follow(members.get(name) for name in ("_modules", *HOOK_TABLES))
        self._attributes(type(layer), {k: v for k, v in members.items() if k not in LAYER_TABLES})

    def _attributes(self, kind: type, members: Mapping[str, Any]) -> None:
        """A library's code is not read, so it may use any attribute of its own objects."""
        bare = (object, nn.Module, SimpleNamespace)
        if any(is_stateless(base) and base not in bare for base in kind.__mro__):
            self._follow(members.values())
        else:
            self._follow_if_named(members)


def slots_of(value: Any) -> dict[str, Any]:
    """Return the attributes that an object keeps in `__slots__`."""
    names = [
        name
        for base in type(value).__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _all_but(names: set[str]) -> Callable[[Any], bool] | None:
    return (lambda name: name not in names) if names else None


def _contents(cells: Iterable[CellType]) -> list[Any]:
    found = []
    for cell in cells:
        with suppress(ValueError):  # not yet assigned
            found.append(cell.cell_contents)
    return found


def _code_among(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if callable(value) or isinstance(value, BaseModel)]


def _is_ours(bound: partial) -> bool:
    return package_of(getattr(bound.func, "__func__", bound.func)) == "unskew"


def _is_for_rounds(kind: type, member: Any) -> bool:
    """Tell whether it is a federated method's server code or task, which no step calls."""
    if not (issubclass(kind, BaseModel) and isinstance(member, FunctionType)):
        return False
    if member.__name__ in RESULT_HOOKS:
        return True
    return bool({"fed", "site"} & set(member.__code__.co_varnames[: member.__code__.co_argcount]))


def _cached_names(kind: type) -> list[str]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return [name for name, member in members if isinstance(member, cached_property)]


def _derived_weights(layer: nn.Module) -> set[str]:
    """Return the attributes that PyTorch's pruning and norms compute anew before each pass."""
    hooks = [h for h in layer._forward_pre_hooks.values() if package_of(type(h)) == "torch"]
    return {getattr(hook, "_tensor_name", getattr(hook, "name", "")) for hook in hooks}
