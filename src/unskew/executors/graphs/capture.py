"""Capturing a CUDA graph so that neither its end nor its failure harms the rest of the process."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

_FAILED: list[
    torch.cuda.CUDAGraph
] = []  # PyTorch's allocator for pinned memory still points to them


def capture(
    step: Callable[[], object], stream: torch.cuda.Stream, pool: "torch.cuda._POOL_HANDLE | None"
) -> torch.cuda.CUDAGraph:
    """Record `step` on `stream`, with its working memory in `pool` or else in a new pool.

    After an error, that pool must not be given to another capture.
    """
    graph, pool = torch.cuda.CUDAGraph(), pool or torch.cuda.graph_pool_handle()
    # The outer stream context puts the caller's stream back, which a failed capture does not.
    with torch.cuda.stream(stream), _no_collection(), _own_cublas_workspace():
        try:
            with torch.cuda.graph(graph, pool, stream, "thread_local"):
                step()
        except RuntimeError:
            _FAILED.append(graph)
            _leave_capture_mode(stream, pool)
            raise
    return graph


@contextmanager
def _own_cublas_workspace() -> Iterator[None]:
    """Make cuBLAS take its workspace from the graph's pool, which lasts as long as the graph.

    Otherwise all graphs of a stream share one, and the first to be destroyed frees it
    (pytorch/pytorch#193402).
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


@contextmanager
def _no_collection() -> Iterator[None]:
    """Hold off the garbage collector, since destroying an old graph would spoil the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _leave_capture_mode(stream: torch.cuda.Stream, pool: "torch.cuda._POOL_HANDLE") -> None:
    """Release the allocator and the random generator, which a capture that CUDA refused holds on to.

    PyTorch does so itself only since pytorch/pytorch#180395.
    """
    with suppress(RuntimeError):  # it has let go already
        torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
    # Only the end of a capture that succeeds lets the generator be drawn from again.
    with torch.cuda.graph(torch.cuda.CUDAGraph(), None, stream, "thread_local"):
        torch.zeros(1, device=stream.device)
