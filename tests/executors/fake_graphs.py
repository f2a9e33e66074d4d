"""CUDA's streams and graphs, acted out on a CPU.

As on a GPU, a graph repeats the operations that it saw, with the same numbers and on the same
memory, and runs no Python of the step. Unlike there, nothing runs at the same time as anything else.
"""

import weakref
from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from unskew.core.tree import map_tensors, tensors_of
from unskew.executors.batched.executor import BatchedExecutor
from unskew.executors.graphs.executor import GraphExecutor


class Watcher(TorchDispatchMode):
    """Calls `see(operation, arguments, options, result)` after each operation."""

    def __init__(self, see):
        super().__init__()
        self.see = see

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.see(func, args, kwargs or {}, result)
        return result


class Graph:
    alive = weakref.WeakSet()
    made = replays = 0

    def __init__(self):
        self.operations = []
        Graph.alive.add(self)
        Graph.made += 1

    def keep(self, func, *tensors):
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            self.operations.append((func, *map_tensors(torch.Tensor.detach, tensors)))

    def pool(self):
        return None

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for func, args, kwargs, result in self.operations:
            for old, new in zip(tensors_of(result), tensors_of(func(*args, **kwargs)), strict=True):
                old.copy_(new)


class Stream:
    device = torch.device("cpu")

    def wait_stream(self, other):
        pass


@contextmanager
def capturing(graph, pool, stream, capture_error_mode):
    with Watcher(graph.keep):
        yield


def install(monkeypatch):
    """The default engine then trains as it would on CUDA."""
    fakes = {
        "CUDAGraph": Graph,
        "Stream": Stream,
        "current_stream": Stream,
        "current_device": lambda: 0,
        "graph": capturing,
        "graph_pool_handle": object,
        "stream": nullcontext,
        "synchronize": lambda: None,
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    for name in ("_cuda_clearCublasWorkspaces", "_cuda_endAllocateToPool"):
        monkeypatch.setattr(torch._C, name, lambda *_: None, raising=False)
    monkeypatch.setattr("unskew.executors.graphs.capture._FAILED", [])
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr("unskew.executors.graphs.executor.working_bytes", lambda device: 2**30)
    monkeypatch.setattr(
        "unskew.runs.simulation.BatchedExecutor",
        lambda setup, runtime: (GraphExecutor if setup.net else BatchedExecutor)(setup, runtime),
    )
    monkeypatch.setattr(Graph, "made", 0)
    monkeypatch.setattr(Graph, "replays", 0)
