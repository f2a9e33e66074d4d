"""Finding the device and the cores, and process-wide settings that last only while training."""

import ctypes
import gc
import math
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from unskew.core.errors import InputError

# glibc's mallopt: (setting, value while training, value afterwards). The values afterwards are
# those that its own adaptive thresholds end at in a process that has handled large tensors.
MALLOC_SETTINGS = (
    (-1, 2**30, 64 * 2**20),  # M_TRIM_THRESHOLD
    (-2, 64 * 2**20, 128 * 2**10),  # M_TOP_PAD
    (-3, 32 * 2**20, 32 * 2**20),  # M_MMAP_THRESHOLD, at its maximum
)
GPU_SHARES = 8


def pick_device(name: str) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name == "auto":
        return next((kind for kind, found in present.items() if found), "cpu")
    if not present.get(name, True):
        raise InputError(f"PyTorch finds no {name} device here. Use --device cpu or auto.")
    return name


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
    """cuDNN would otherwise round to TF32, and pick kernels whose results do not repeat."""
    if not torch.cuda.is_available():
        yield
        return
    # Not `cudnn.flags`: it reads `allow_tf32`, which raises once `fp32_precision` has been set.
    cudnn: Any = torch.backends.cudnn
    wanted = (
        (cudnn, "enabled", True),
        (cudnn, "benchmark", False),
        (cudnn, "deterministic", True),
        (cudnn.conv, "fp32_precision", "ieee"),
        (cudnn.rnn, "fp32_precision", "ieee"),
    )
    with ExitStack() as restore:
        for owner, name, value in wanted:
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    """Stop glibc from handing memory back after each step, only to fault it in again.

    The earlier settings cannot be read, so they are not restored. UNSKEW_MALLOPT=0 turns this off.
    """
    if platform.libc_ver()[0] != "glibc" or os.environ.get("UNSKEW_MALLOPT") == "0":
        yield
        return
    libc = ctypes.CDLL(None)
    for setting, value, _ in MALLOC_SETTINGS:
        libc.mallopt(setting, value)
    try:
        yield
    finally:
        for setting, _, value in MALLOC_SETTINGS:
            libc.mallopt(setting, value)
        libc.malloc_trim(0)


@contextmanager
def old_objects_unscanned() -> Iterator[None]:
    """A full collection would otherwise walk all of PyTorch's objects, every few thousand fits."""
    if gc.get_freeze_count():  # the host program's own choice, which must outlast the run
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
