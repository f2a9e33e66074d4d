"""A second device without a GPU: its tensors say that they are on `meta`, and keep values on the CPU.

As with CUDA, an operation refuses to mix them with the host's tensors, and NumPy cannot read them.
"""

import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

OTHER, CPU = torch.device("meta"), torch.device("cpu")
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
waits = Counter()  # the source lines at which the host would wait for a GPU


def note_wait():
    frame = sys._getframe()
    while frame and "unskew" not in frame.f_globals["__name__"]:
        frame = frame.f_back
    waits[frame and f"{Path(frame.f_code.co_filename).name}:{frame.f_code.co_name}"] += 1


class Remote(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        form = held.shape, held.stride(), held.storage_offset()
        tensor = Tensor._make_wrapper_subclass(cls, *form, dtype=held.dtype, device=OTHER)
        tensor.held = held
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def untyped_storage(self):
        return self.held.untyped_storage()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return operate(func, args, kwargs or {})


def operate(func, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    any_remote, target = any(isinstance(t, Remote) for t in tensors), kwargs.get("device")
    if not any_remote and target != OTHER:
        return func(*args, **kwargs)
    name = func.overloadpacket.__name__
    on_host = [t for t in tensors if not isinstance(t, Remote) and t.ndim]
    may_mix = name in ("copy_", "_to_copy") or not any_remote
    may_mix |= (
        name in INDEXING
        and isinstance(args[0], Remote)
        and all(isinstance(t, Remote) or not t.ndim for t in args[2:3])
    )
    if not may_mix and (on_host or (name.endswith("_") and not isinstance(tensors[0], Remote))):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {func}")
    copies = (on_host and not kwargs.get("non_blocking")) or target == CPU
    if copies or torch.Tag.data_dependent_output in func.tags:
        note_wait()
    held_args, held_kwargs = tree_map_only(Remote, lambda tensor: tensor.held, (args, kwargs))
    result = func(*held_args, **held_kwargs | ({"device": CPU} if target else {}))
    if target == CPU or (name == "copy_" and not isinstance(args[0], Remote)):
        return result
    given = {id(t.held): t for t in tensors if isinstance(t, Remote)}
    if torch.Tag.inplace_view in func.tags:
        return return_and_correct_aliasing(func, args, kwargs, args[0])
    return tree_map_only(Tensor, lambda t: given[id(t)] if id(t) in given else Remote(t), result)


class Factories(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return operate(func, args, kwargs or {})


class FromValues(TorchFunctionMode):
    """These make their tensor below the dispatcher, where `meta` would drop the values."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is Tensor.new_tensor and isinstance(args[0], Remote):
            return torch.tensor(args[1], **{"dtype": args[0].dtype} | kwargs).to(OTHER)
        from_values = func in (torch.tensor, torch.as_tensor) and not isinstance(args[0], Tensor)
        if from_values and kwargs.get("device") == OTHER:
            return func(*args, **kwargs | {"device": CPU}).to(OTHER)
        if func in (Tensor.__getitem__, Tensor.__setitem__) and isinstance(args[0], Remote):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            listed = [
                torch.from_numpy(np.array(i, int)) if isinstance(i, list) else i for i in index
            ]
            listed = [torch.from_numpy(i) if isinstance(i, np.ndarray) else i for i in listed]
            values = [v if isinstance(v, Tensor) else args[0].new_full((), v) for v in args[2:]]
            return func(args[0], tuple(listed), *values)
        return func(*args, **kwargs)


class HostGenerator(torch.Generator):
    def __new__(cls, device=CPU):
        return super().__new__(cls)


@contextmanager
def other_device(monkeypatch):
    """Runs that are prepared within it keep their model and data on the second device."""
    states = SimpleNamespace(get_rng_state=torch.get_rng_state)
    monkeypatch.setattr("unskew.runs.prepare._device", lambda config: OTHER)
    monkeypatch.setattr(torch, "Generator", HostGenerator)
    monkeypatch.setattr(torch, "get_device_module", lambda device: states)
    waits.clear()
    with FromValues(), Factories():
        yield
