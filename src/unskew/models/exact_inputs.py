"""Choosing the type in which a module gets whole numbers that float32 would round."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from unskew.core.errors import InputError
from unskew.core.streams import globals_restored
from unskew.core.tree import tensors_of
from unskew.models.functional import FunctionalModule
from unskew.models.layers import Phase
from unskew.models.python_ties import python_state

CASTS = {"long", "int", "to", "type", "type_as"}
BY_DIGITS = {"remainder", "fmod", "__mod__", "floor_divide", "__floordiv__"}
EQUALITIES = {"eq", "__eq__", "ne", "__ne__", "isin", "unique"}
TRIAL_ROWS = 4


def exact_dtype(net: FunctionalModule, rows: Tensor, floats: torch.dtype) -> torch.dtype:
    """Return the type of `rows` if the module takes it, or else `floats`, as `.float()` would.

    It refuses a module that fails on the rows as they are and yet needs their last digits.
    """
    rows = rows[torch.arange(TRIAL_ROWS) % len(rows)]
    with suppress(Exception), _DigitsUsed(2 / torch.finfo(floats).eps) as used:
        _logits(net, rows.to(floats), "eval")
    with suppress(Exception):  # a layer's weights and inputs must be of one type, for example
        runs = all(_logits(net, rows, phase).dtype == floats for phase in ("train", "eval"))
        if runs and (used.operation or _means_the_same(net, rows, floats)):
            return rows.dtype
    if used.operation:
        raise InputError(
            f"The inputs hold whole numbers that {floats} would round, and the model takes them "
            f"through {used.operation} but fails on {rows.dtype} inputs. Let its forward call "
            ".float() where it needs floats, or number those values from 0."
        )
    return floats


def _means_the_same(net: FunctionalModule, rows: Tensor, floats: torch.dtype) -> bool:
    """A module may run on integers and mean something else, as with `weight.to(x.dtype)`."""
    for values in (rows.remainder(2).to(floats), rows.double()):
        with suppress(Exception):  # a type that it does not take tells nothing
            ours, theirs = (_logits(net, x, "eval") for x in (values.to(rows.dtype), values))
            if not ours.allclose(theirs.to(ours.dtype), 1e-3, 1e-5, equal_nan=True):
                return False
    return True


def _logits(net: FunctionalModule, x: Tensor, phase: Phase) -> Tensor:
    weights = net.own_weights()
    with _without_trace(net, x.device), torch.no_grad():
        torch.default_generator.manual_seed(0)
        tensors = weights.params.layout.views(weights.params.flat)
        return net(tensors, weights.buffers, x, phase, nullcontext())[0]


@contextmanager
def _without_trace(net: FunctionalModule, device: torch.device) -> Iterator[None]:
    before = python_state(net.module)
    try:
        with globals_restored(device):
            yield
    finally:
        before.restore()


class _DigitsUsed(TorchFunctionMode):
    """Notes the first operation that treats floats of `large` and more as exact whole numbers."""

    def __init__(self, large: float) -> None:
        super().__init__()
        self._large, self.operation = large, ""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        is_cast = name in CASTS and getattr(result, "dtype", None) in (torch.int64, torch.int32)
        if is_cast or name in BY_DIGITS | EQUALITIES:
            sizes = [t.abs() for t in tensors_of(args[:1]) if t.is_floating_point()]
            # A comparison with a small number, such as 0 for padding, is right in floats too.
            is_small = name in EQUALITIES and any(_is_below(a, self._large) for a in args[1:])
            if not is_small and any((size >= self._large).any() for size in sizes):
                self.operation = self.operation or name.strip("_")
        return result


def _is_below(value: Any, limit: float) -> bool:
    return bool((torch.as_tensor(value).abs() < limit).all())
