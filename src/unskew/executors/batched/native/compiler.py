"""Compiling a kernel for this processor and any layer's sizes, once, into the user's cache."""

import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
import torch

HERE = Path(__file__).parent
# Named sets, not "native": a cache in a shared home folder may serve several kinds of processor.
INSTRUCTIONS = {
    "AVX512": ("-DV=16", "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mfma"),
    "AVX2": ("-DV=8", "-mavx2", "-mfma"),
}
FLAGS = ("-O2", "-ffp-contract=fast", "-shared", "-fPIC")
COMPILE_SECONDS = 60


def compiled(kernel: str, flags: tuple[str, ...] = ()) -> ctypes.CDLL | str:
    """Return the kernel as built with these extra flags, or the reason why there is none."""
    compiler = os.environ.get("UNSKEW_CC", "cc")
    return build(kernel, flags, compiler, torch.backends.cpu.get_cpu_capability())


@cache
def build(kernel: str, flags: tuple[str, ...], compiler: str, capability: str) -> ctypes.CDLL | str:
    if not compiler:
        return "UNSKEW_CC is empty"
    if capability not in INSTRUCTIONS:
        return "the processor has neither AVX2 nor AVX-512"
    try:
        command = command_words(compiler)
    except ValueError:
        return "UNSKEW_CC has a quotation mark that is not closed"
    command += [*FLAGS, *INSTRUCTIONS[capability], *flags]
    source = HERE / f"{kernel}.c"
    texts = [file.read_bytes() for file in (source, *sorted(HERE.glob("*.h")))]
    recipe = _digest(b" ".join([*texts, *map(os.fsencode, command)]))
    folder = Path(platformdirs.user_cache_dir("unskew"), "kernels")
    try:
        return _cached(folder, recipe) or _compile([*command, str(source)], folder, recipe)
    except subprocess.SubprocessError:
        return f"the C compiler ({compiler}) failed"
    except OSError as error:
        return f"they need a C compiler and a cache folder ({error})"


def command_words(compiler: str) -> list[str]:
    """Split a program's path, or a command line, into words. A backslash is part of a path."""
    if shutil.which(compiler):
        return [compiler]
    words = shlex.shlex(compiler, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", ""
    return list(words)


def _cached(folder: Path, recipe: str) -> ctypes.CDLL | None:
    """Load a library that was built by this recipe, if one is whole and suits this machine."""
    for path in sorted(folder.glob(f"{recipe}-*.so")):
        with suppress(OSError):
            if path.name == _file_name(recipe, path):  # loading half a library kills the process
                return ctypes.CDLL(str(path))
    return None


def _compile(command: list[str], folder: Path, recipe: str) -> ctypes.CDLL:
    """Build the library, add it to the cache and load it."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch, "kernel.so")
        command = [*command, "-o", str(draft), "-lm"]
        subprocess.run(command, check=True, capture_output=True, timeout=COMPILE_SECONDS)
        path = draft.replace(folder / _file_name(recipe, draft))
    return ctypes.CDLL(str(path))


def _file_name(recipe: str, library: Path) -> str:
    return f"{recipe}-{_digest(library.read_bytes())}.so"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
