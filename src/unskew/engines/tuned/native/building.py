"""Compiling the kernel for one layer's sizes and this processor, once, into the user's cache."""

import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pooch
import torch

from unskew.models.pooled import Convolution

SOURCE = Path(__file__).with_name("conv_pool.c")
# Named sets, not "native": a cache in a shared home folder may serve several kinds of processor.
INSTRUCTIONS = {
    "AVX512": ("-DV=16", "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mfma"),
    "AVX2": ("-DV=8", "-mavx2", "-mfma"),
}
FLAGS = ("-O2", "-ffp-contract=fast", "-shared", "-fPIC")
COMPILE_SECONDS = 60


def compiled(shape: Convolution) -> ctypes.CDLL | None:
    """None without a compiler or wide vectors, or if UNSKEW_CC is empty."""
    compiler = os.environ.get("UNSKEW_CC", "cc")
    return build(shape, compiler, torch.backends.cpu.get_cpu_capability())


@cache
def build(shape: Convolution, compiler: str, capability: str) -> ctypes.CDLL | None:
    if not compiler or capability not in INSTRUCTIONS:
        return None
    sizes = [f"-D{name}={value}" for name, value in zip("CHWOKP", shape, strict=True)]
    words = [*shlex.split(compiler), *FLAGS, *INSTRUCTIONS[capability], *sizes]
    digest = hashlib.sha256(SOURCE.read_bytes() + " ".join(words).encode()).hexdigest()
    path = Path(pooch.os_cache("unskew"), "kernels", f"{digest[:24]}.so")
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                draft = Path(scratch, path.name)
                command = [*words, str(SOURCE), "-o", str(draft)]
                subprocess.run(command, check=True, capture_output=True, timeout=COMPILE_SECONDS)
                draft.replace(path)
        library = ctypes.CDLL(str(path))
    except (OSError, subprocess.SubprocessError):
        return None
    library.forward.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 5]
    library.backward.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 7]
    return library
