"""Compiling a kernel for one layer's sizes and this processor, once, into the user's cache."""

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

HERE = Path(__file__).parent
# Named sets, not "native": a cache in a shared home folder may serve several kinds of processor.
INSTRUCTIONS = {
    "AVX512": ("-DV=16", "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mfma"),
    "AVX2": ("-DV=8", "-mavx2", "-mfma"),
}
FLAGS = ("-O2", "-ffp-contract=fast", "-shared", "-fPIC")
COMPILE_SECONDS = 60


def compiled(kernel: str, shape: Convolution) -> ctypes.CDLL | None:
    """None without a compiler or wide vectors, or if UNSKEW_CC is empty."""
    compiler = os.environ.get("UNSKEW_CC", "cc")
    return build(kernel, shape, compiler, torch.backends.cpu.get_cpu_capability())


@cache
def build(kernel: str, shape: Convolution, compiler: str, capability: str) -> ctypes.CDLL | None:
    if not compiler or capability not in INSTRUCTIONS:
        return None
    sizes = [f"-D{name}={value}" for name, value in zip("CHWOKP", shape, strict=True)]
    words = [*shlex.split(compiler), *FLAGS, *INSTRUCTIONS[capability], *sizes]
    source = HERE / f"{kernel}.c"
    recipe = [source.read_text(), (HERE / "sizes.h").read_text(), *words]
    digest = hashlib.sha256(" ".join(recipe).encode()).hexdigest()
    path = Path(pooch.os_cache("unskew"), "kernels", f"{digest[:24]}.so")
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                draft = Path(scratch, path.name)
                command = [*words, str(source), "-o", str(draft)]
                subprocess.run(command, check=True, capture_output=True, timeout=COMPILE_SECONDS)
                draft.replace(path)
        return ctypes.CDLL(str(path))
    except (OSError, subprocess.SubprocessError):
        return None
