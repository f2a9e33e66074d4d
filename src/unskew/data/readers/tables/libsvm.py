"""LIBSVM files: on each line a label, then index:value pairs."""

import codecs
import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from unskew.core.errors import InputError
from unskew.data import limits
from unskew.data.readers.tables.compression import unpacked

BLOCK_BYTES = 16 * 2**20
_PAIRS = re.compile(rb"\s*[-+]?[\d.e]+(\s+qid:\d+)?(\s+\d+:[-+.\w]+)+\s*(#.*)?")


def is_libsvm(start: bytes) -> bool:
    lines = _plain(start).splitlines()[:50]
    lines = [line for line in lines if len(line.split()) > 1 and not line.startswith(b"#")]
    whole = lines[:-1] or [line.rpartition(b" ")[0] for line in lines]
    return 2 * sum(bool(_PAIRS.fullmatch(line)) for line in whole) > len(whole)


def read_libsvm(path: Path) -> tuple[Any, np.ndarray]:
    """A SciPy CSR matrix whose column j is the file's index j, and the labels as numbers."""
    import scipy.sparse  # slow to import

    parts, line = [], 1
    with unpacked(path) as file:
        while block := file.read(BLOCK_BYTES):
            block = _plain(block + file.readline(limits.LINE_CHARACTERS))
            parts.append(_parse(block, path, line))
            line += block.count(b"\n")
    if not sum(len(y) for _, y in parts):
        raise InputError(f"{path} is empty. Give a line for each example.")
    width = max(x.shape[1] for x, _ in parts)
    limits.check(
        width - 1, limits.SPARSE_FEATURES, f"{path} has {{}} features", "Hash them to fewer."
    )
    for x, _ in parts:
        x.resize(x.shape[0], width)
    return scipy.sparse.vstack([x for x, _ in parts], "csr"), np.concatenate([y for _, y in parts])


def _plain(text: bytes) -> bytes:
    return text.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _parse(block: bytes, path: Path, first_line: int) -> tuple[Any, np.ndarray]:
    from sklearn.datasets import load_svmlight_file  # slow to import

    try:
        x, y = load_svmlight_file(io.BytesIO(block), dtype=np.float32, zero_based=True)
        if not (np.isfinite(x.data).all() and np.isfinite(y).all()):
            raise ValueError("a value is NaN or infinite")
        return x, y
    except (ValueError, OverflowError) as error:
        lines = block.splitlines(keepends=True)
        if (half := len(lines) // 2) > 0:  # narrow it down to one line
            _parse(b"".join(lines[:half]), path, first_line)
            _parse(b"".join(lines[half:]), path, first_line + half)
        raise InputError(
            f"Line {first_line} of {path} is not in LIBSVM's form ({str(error).rstrip('.')}). Write "
            "a numeric label, then index:value pairs in rising order."
        ) from None
