"""Watching PyTorch run a step, and writing what it does onto a tape."""

from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from unskew.core.tree import tensors_of
from unskew.executors.batched.replay.primitives import PRIMITIVES, convert
from unskew.executors.batched.replay.rewrites import REWRITES
from unskew.executors.batched.replay.tape import NotReplayable, Operation, Tape

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
UNFILLED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
# They read only the shape of their tensor.
FILLED = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
READS_VALUES = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__)
ON_VALUES = "it reads a tensor's values in Python"


class Recorder(TorchDispatchMode):
    """It sees the forward and the backward pass as the operations that they come down to."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self._tape = tape

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch imports its compiler, which takes over a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, tape = func.overloadpacket.__name__, kwargs or {}, self._tape
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise NotReplayable("it draws random numbers")
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE):
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        if name == "lift_fresh":  # a new tensor from Python's numbers, which may then be changed
            return self._constant(args[0])
        if func.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        if name.endswith("_"):
            return self._in_place(name, *args, **kwargs)
        if func._schema.is_mutable and name in PRIMITIVES:
            raise NotReplayable(f"it gives {name} a tensor to write to")
        if name in UNFILLED:
            return tape.new(func(*args, **kwargs))
        if name in FILLED or not tensors_of((args, kwargs)):
            return self._constant(func(*args, **kwargs))
        if name in PRIMITIVES:
            out = func(*args, **kwargs)
            for tensor in tensors_of(out):
                tape.new(tensor)
            PRIMITIVES[name](tape, out, *args, **kwargs)
            return out
        if name == "_local_scalar_dense":
            raise NotReplayable(ON_VALUES)
        rewrite = REWRITES.get(name.lstrip("_")) or decomposition_table.get(func)
        if rewrite is None:
            raise NotReplayable(f"it uses {name}")
        with self:
            return rewrite(*args, **kwargs)

    def _constant(self, values: Tensor) -> Tensor:
        out = self._tape.new(values.clone())
        if out.numel():
            first = values.reshape(-1)[0]
            uniform = bool((values == first).all())
            self._tape.elementwise(Operation.COPY, out, first.item() if uniform else values)
        return out

    def _in_place(self, name: str, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        tape = self._tape
        if name == "add_" and isinstance(args[0], Tensor) and target.is_floating_point():
            # One value after another, so the places of `target` may overlap. Its real values are
            # then wrong, which is harmless: nothing recorded may depend on them.
            PRIMITIVES["add"](tape, target, target, *args, **kwargs)
            return target
        with self:
            if name in ("fill_", "zero_"):
                source = torch.as_tensor(args[0] if args else 0, dtype=target.dtype)
            elif name == "copy_":
                source = args[0]
            else:
                source = getattr(torch.ops.aten, name[:-1])(target, *args, **kwargs)
        convert(tape, target, source)
        return target.copy_(source)


class ValuesUnread(TorchFunctionMode):
    """Refuses the ways to a tensor's values that the recorder cannot see."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in READS_VALUES:
            raise NotReplayable(ON_VALUES)
        return func(*args, **(kwargs or {}))
