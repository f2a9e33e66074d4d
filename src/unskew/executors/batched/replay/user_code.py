"""Recording which of a user's functions a step calls, since they may act otherwise next round."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType, ModuleType

from torch import nn

# What these packages do in a step depends on nothing that changes between rounds.
STATELESS = {"unskew", "torch", "numpy", "pydantic", "optree", *sys.stdlib_module_names}


@contextmanager
def user_code_called() -> Iterator[set[str]]:
    """Collect the names of the user's functions that this thread calls within the block."""
    called: set[str] = set()

    def note(frame: FrameType, event: str, _: object) -> None:
        module = frame.f_globals.get("__name__", "")
        if event == "call" and not _is_stateless(module) and not _is_plain_layer(frame):
            called.add(frame.f_code.co_qualname)

    if sys.getprofile() is not None:  # a profiler is running, and must not be replaced
        yield {"unknown"}
        return
    was_collecting = gc.isenabled()
    gc.disable()  # a collection calls finalisers and callbacks that are no part of the step
    sys.setprofile(note)
    try:
        yield called
    finally:
        sys.setprofile(None)
        if was_collecting:
            gc.enable()


def _is_stateless(module: str) -> bool:
    return module.partition(".")[0] in STATELESS or module.startswith("namedtuple_")


def _is_plain_layer(frame: FrameType) -> bool:
    """Whether it is a layer's method that names only its arguments and libraries, as most do."""
    code = frame.f_code
    named = [frame.f_globals[name] for name in code.co_names if name in frame.f_globals]
    return (
        code.co_argcount > 0
        and isinstance(frame.f_locals.get(code.co_varnames[0]), nn.Module)
        and set(code.co_freevars) <= {"__class__"}
        and all(isinstance(value, ModuleType) and _is_stateless(value.__name__) for value in named)
    )
