"""A module's ties to Python: the state that it reads, its hooks, and other ways to its weights."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from unskew.core.errors import InputError
from unskew.core.python_state import PythonState
from unskew.core.reach import Reach


def python_state(module: nn.Module) -> PythonState:
    """Take a snapshot of all that the module could read, apart from the weights that are sent."""
    hooks = [table for weight in module.parameters() for table in _hooks(weight)]
    return PythonState([module, *hooks], _weights(module))


def hooked_parameters(module: nn.Module) -> tuple[str, ...]:
    """Name the trainable parameters that have a hook on their gradient."""
    return tuple(name for name, weight in _trainable(module).items() if any(_hooks(weight)))


def aliased_parameters(module: nn.Module) -> tuple[str, ...]:
    """Name the trainable parameters that the module also holds in a list, a closure or a view."""
    others = {_memory(tensor) for tensor in Reach([module], _weights(module)).arrays} - {None}
    return tuple(name for name, weight in _trainable(module).items() if _memory(weight) in others)


def is_reached(module: nn.Module, readers: Iterable[Any], parts: Iterable[Any] = ()) -> bool:
    """Tell whether any code in `readers` could get at this very module, or at other `parts`."""
    own = *module.modules(), *module.parameters(), *module.buffers(), *parts
    return Reach(readers, in_a_step=False).holds_any(own)


def check_memory_is_unshared(module: nn.Module) -> None:
    """Refuse two parameters on one memory, since each is an entry of the weights on its own."""
    first_at: dict[int, str] = {}
    for name, weight in module.named_parameters():
        first = first_at.setdefault(weight.data_ptr(), name) if _memory(weight) else name
        if first != name and (weight.requires_grad or module.get_parameter(first).requires_grad):
            raise InputError(
                f"The model's parameters {first} and {name} share their memory, and would not stay "
                "tied. Give both layers the very same Parameter, or use the one in forward, as in "
                "F.linear(x, self.encoder.weight.t())."
            )


def _hooks(weight: Tensor) -> tuple[Any, ...]:
    if nn.parameter.is_lazy(weight):
        return ()
    return weight._backward_hooks, weight._post_accumulate_grad_hooks


def _trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in module.named_parameters() if p.requires_grad}


def _weights(module: nn.Module) -> list[Tensor]:
    saved = [
        buffer
        for layer in module.modules()
        for name, buffer in layer._buffers.items()
        if buffer is not None and name not in getattr(layer, "_non_persistent_buffers_set", ())
    ]
    return [*_trainable(module).values(), *saved]


def _memory(array: Any) -> int | None:
    if not isinstance(array, Tensor) or nn.parameter.is_lazy(array):
        return None
    is_dense = array.layout == torch.strided and array.numel() > 0
    return array.untyped_storage().data_ptr() if is_dense else None
