"""Compiling a kernel for this processor and any layer's sizes, once, into the user's cache."""

import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import platformdirs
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


def compiled(kernel: str, shape: Convolution | None = None) -> ctypes.CDLL | str:
    """The kernel, or the reason why there is none."""
    compiler = os.environ.get("UNSKEW_CC", "cc")
    return build(kernel, shape, compiler, torch.backends.cpu.get_cpu_capability())


@cache
def build(
    kernel: str, shape: Convolution | None, compiler: str, capability: str
) -> ctypes.CDLL | str:
    if not compiler:
        return "UNSKEW_CC is empty"
    if capability not in INSTRUCTIONS:
        return "the processor has neither AVX2 nor AVX-512"
    sizes = [f"-D{name}={value}" for name, value in zip("CHWOKP", shape or (), strict=False)]
    words = [*shlex.split(compiler), *FLAGS, *INSTRUCTIONS[capability], *sizes]
    source = HERE / f"{kernel}.c"
    recipe = [*(file.read_text() for file in (source, *sorted(HERE.glob("*.h")))), *words]
    digest = hashlib.sha256(" ".join(recipe).encode()).hexdigest()
    path = Path(platformdirs.user_cache_dir("unskew"), "kernels", f"{digest[:24]}.so")
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                draft = Path(scratch, path.name)
                command = [*words, str(source), "-o", str(draft), "-lm"]
                subprocess.run(command, check=True, capture_output=True, timeout=COMPILE_SECONDS)
                draft.replace(path)
        return ctypes.CDLL(str(path))
    except subprocess.SubprocessError:
        return f"the C compiler ({compiler}) failed"
    except OSError as error:
        return f"they need a C compiler and a cache folder ({error})"
