"""What can be told of a function or a class without running it: whose it is, and what it names."""

import dis
import sys
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

# The code of these packages keeps no state but in the objects that it is given.
STATELESS = {"unskew", "torch", "numpy", "pydantic"} | {
    *("builtins", "abc", "bisect", "cmath", "collections", "contextlib", "copy", "dataclasses"),
    *("enum", "fractions", "functools", "heapq", "itertools", "math", "numbers", "operator"),
    *("reprlib", "statistics", "types", "typing", "warnings"),
}
# Nor does that of these libraries of layers, but the objects may have been made by a user.
MODEL_LIBRARIES = {"einops", "peft", "timm", "torchvision", "transformers"}
HEAP_TYPE = 1 << 9  # among a class's flags


class Names(NamedTuple):
    """What some code looks up, with that of the functions defined inside it."""

    variables: frozenset[str]  # global or built in
    attributes: frozenset[str]
    imports: frozenset[str]
    assigned: frozenset[str]  # the global variables and those of closures that it sets


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    variables, attributes, imports, assigned = set(), set(), set(), set()
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            assigned.add(instruction.argval)
        if instruction.opcode not in dis.hasname:
            continue
        if instruction.opname == "IMPORT_NAME":
            imports |= {instruction.argval, instruction.argval.partition(".")[0]}
        elif "GLOBAL" in instruction.opname or instruction.opname == "LOAD_NAME":
            variables.add(instruction.argval)
        else:
            attributes.add(instruction.argval)
    own = variables, attributes, imports, assigned
    inner = [names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    names = Names(*(frozenset().union(*sets) for sets in zip(own, *inner, strict=True)))
    return names._replace(assigned=names.assigned.difference(code.co_cellvars))


def home_of(defined: Any) -> str:
    """Return the name of the module that defines a function or class, whatever it wraps."""
    if isinstance(defined, FunctionType):
        return defined.__globals__.get("__name__", "")
    return defined.__name__ if isinstance(defined, ModuleType) else str(defined.__module__)


def package_of(defined: Any) -> str:
    return home_of(defined).partition(".")[0].lstrip("_")


def is_stateless(defined: Any) -> bool:
    """Tell whether a function, class or module is a library's whose code need not be read."""
    home, package = home_of(defined), package_of(defined)
    if home.startswith("numpy.random"):
        return False
    return package in STATELESS or package in MODEL_LIBRARIES or home.startswith("namedtuple_")


def reaches_outside(defined: Any) -> bool:
    """Tell whether it is one of Python's or NumPy's ways to clocks, files or random numbers."""
    home = home_of(defined)
    is_standard = home.partition(".")[0] in sys.stdlib_module_names and not is_stateless(defined)
    return is_standard or home.startswith("numpy.random")


def is_compiled(kind: type) -> bool:
    """Tell whether a class is written in C, so that its objects hide their state."""
    return not kind.__flags__ & HEAP_TYPE or isinstance(
        vars(kind).get("__new__"), BuiltinFunctionType
    )
