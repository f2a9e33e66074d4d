"""Finding what would keep a step from being a CUDA graph, by watching PyTorch run it.

A graph repeats the kernels that it saw, on the memory that they used. So the step must not read a
value on the host, bring one from there, or do anything differently the next time.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from unskew.core.streams import globals_restored, globals_state
from unskew.core.tree import leaves_of, tensors_of
from unskew.executors.batched.replay.recorder import ON_VALUES, READS_VALUES

FROM_HOST = "it makes a tensor from values on the host"
RANDOM = "it draws other random numbers than dropout's"
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class NotCapturable(Exception):
    """Its message is the reason."""


def check_capturable(step: Callable[[], object], device: torch.device) -> None:
    """Run `step` twice, and raise `NotCapturable` unless a graph of it would do the same."""
    watched = _Operations(device), _Operations(device)
    with globals_restored(device):
        before = globals_state(device)
        for operations in watched:
            with _HostCalls(), operations:
                step()
        if globals_state(device) != before:
            raise NotCapturable(RANDOM)
    if watched[0].seen != watched[1].seen:
        raise NotCapturable("it does something else each time")


class _HostCalls(TorchFunctionMode):
    """Refuses the ways to the host that are no operation, or none on a CPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in READS_VALUES or func is Tensor.cpu:
            raise NotCapturable(ON_VALUES)
        return func(*args, **(kwargs or {}))


class _Operations(TorchDispatchMode):
    """Lists each operation with its numbers and its tensors' shapes."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._kind = device.type
        self.seen: list[tuple[Any, ...]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch imports its compiler, which takes over a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if torch.Tag.data_dependent_output in func.tags:
            raise NotCapturable(ON_VALUES)
        if name in INDEXING:
            shaped_by_values = any(t.dtype == torch.bool for t in tensors_of(list(args[1])))
        else:
            shaped_by_values = torch.Tag.dynamic_output_shape in func.tags
        if shaped_by_values:
            raise NotCapturable(f"a shape in it depends on the values, at {name}")
        if kwargs.get("generator") is not None:
            raise NotCapturable(RANDOM)
        if name == "lift_fresh":  # one number on the host is only an argument of the next kernel
            if args[0].ndim or not args[0].is_cpu:
                raise NotCapturable(FROM_HOST)
            self.seen.append((repr(args[0].item()),))
        result = func(*args, **kwargs)
        if any(t.device.type != self._kind and t.ndim and t.numel() for t in tensors_of(args)):
            raise NotCapturable(FROM_HOST)
        if any(t.device.type != self._kind and t.ndim and t.numel() for t in tensors_of(result)):
            raise NotCapturable("it computes on the host")
        self.seen.append((func, *map(_form, leaves_of((args, kwargs)))))
        return result


def _form(argument: Any) -> object:
    return (argument.shape, argument.dtype) if isinstance(argument, Tensor) else repr(argument)
