"""Finding the device and the cores, and process-wide settings that last only while training."""

import gc
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from unskew.core.errors import InputError
from unskew.core.imports import is_heap_frozen
from unskew.core.plugins import explain

GPU_SHARES = 8


def pick_device(name: str) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name == "auto":
        return next((kind for kind, found in present.items() if found), "cpu")
    if not present.get(name, True):
        raise InputError(f"PyTorch finds no {name} device here. Use --device cpu or auto.")
    return name


@contextmanager
def host_tensors_explained(device: torch.device) -> Iterator[None]:
    """Name the fix when code that was written on a CPU meets the GPU that `--device auto` took."""
    try:
        yield
    except RuntimeError as error:
        if device.type == "cpu" or "to be on the same device" not in str(error):
            raise
        raise InputError(
            f"Training runs on {device.type}, but uses a tensor that is elsewhere: {explain(error)}. "
            "Make that tensor a buffer of your module, create it with device=x.device, or give "
            "--device cpu."
        ) from error


def working_bytes(device: torch.device) -> int:
    """The share of a GPU's memory that one purpose may take. Not of what is free, which varies."""
    if device.type != "cuda":
        return 0
    return torch.cuda.get_device_properties(device).total_memory // GPU_SHARES


def usable_cores() -> int:
    """PyTorch's own count, capped by a container's quota."""
    cores = torch.get_num_threads()
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def cpu_has_bf16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def set_threads(count: int) -> None:
    """Set how many threads one operation of the calling thread may use."""
    if torch.get_num_threads() != count:  # setting it empties oneDNN's cache of kernels
        torch.set_num_threads(count)


@contextmanager
def threads_restored() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(before)  # another library may have set OpenMP's count but not MKL's
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def exact_floats() -> Iterator[None]:
    """Stop cuDNN from rounding to TF32, and from picking kernels whose results do not repeat."""
    if not torch.cuda.is_available():
        yield
        return
    with ExitStack() as restore:
        restore.enter_context(_tf32_off())
        cudnn = torch.backends.cudnn
        for name, value in (("enabled", True), ("benchmark", False), ("deterministic", True)):
            restore.callback(setattr, cudnn, name, getattr(cudnn, name))
            setattr(cudnn, name, value)
        yield


@contextmanager
def _tf32_off() -> Iterator[None]:
    """Turn TF32 off in both of PyTorch's interfaces, and restore both afterwards.

    `cudnn.flags`, which a user's model may call, raises whenever the older `allow_tf32` disagrees
    with the newer `fp32_precision`.
    """
    cudnn: Any = torch.backends.cudnn
    precisions = [(level, level.fp32_precision) for level in (cudnn, cudnn.conv, cudnn.rnn)]
    for level, _ in precisions:
        level.fp32_precision = "ieee"
    try:
        allowed = cudnn.allow_tf32
    except RuntimeError:  # it disagrees with "ieee"
        allowed = True
    cudnn.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.allow_tf32, cudnn.fp32_precision = allowed, "none"
        for level, precision in precisions:
            for setting in ("none", precision):  # "none" follows the level above
                if level.fp32_precision != precision:
                    level.fp32_precision = setting


@contextmanager
def old_objects_unscanned() -> Iterator[None]:
    """A full collection would otherwise walk all of PyTorch's objects, every few thousand fits."""
    if is_heap_frozen():  # the host program's own choice, which must outlast the run
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
