"""A data set as plain arrays in one safetensors file, which loads without any decoding.

It is only ever a copy: one that is damaged, stale or of another format is made again.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from unskew.core.files import PARTIAL_SUFFIX
from unskew.data.dataset import Dataset, Rows

FORMAT = 1
SPARSE_PARTS = ("data", "indices", "indptr")


def write(path: Path, dataset: Dataset, sources: Sequence[Path]) -> None:
    arrays = _flat(dataset.train, "train") | (_flat(dataset.test, "test") if dataset.test else {})
    facts = {
        "format": FORMAT,
        "classes": dataset.classes,
        "sites": dataset.sites,
        "form": dataset.form,
        "sources": {str(source.absolute()): _stamp(source) for source in sources},
    }
    partial = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    with suppress(OSError, safetensors.SafetensorError):  # a read-only folder or a full disk
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            safetensors.numpy.save_file(arrays, partial, {"unskew": json.dumps(facts)})
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def read(path: Path) -> Dataset | None:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            facts = json.loads((file.metadata() or {})["unskew"])
            if facts["format"] != FORMAT or _is_stale(facts["sources"]):
                return None
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        train = _rows(arrays, "train")
        test = _rows(arrays, "test") if "test.y" in arrays else None
        return Dataset("", train, test, facts["classes"], facts["sites"], form=facts["form"])
    except (OSError, ValueError, KeyError, safetensors.SafetensorError):
        return None


def _stamp(source: Path) -> list[int]:
    status = source.stat()
    return [status.st_size, status.st_mtime_ns] if source.is_file() else []


def _is_stale(sources: dict[str, list[int]]) -> bool:
    """An archive may be deleted to save room, but one that was replaced is read again."""
    return any(Path(name).exists() and _stamp(Path(name)) != was for name, was in sources.items())


def _flat(rows: Rows, part: str) -> dict[str, np.ndarray]:
    arrays: dict[str, Any] = {"y": rows.y, "site": rows.site, "domain": rows.domain}
    if isinstance(rows.x, np.ndarray):
        arrays["x"] = rows.x
    else:
        arrays |= {name: getattr(rows.x, name) for name in SPARSE_PARTS} | {"shape": rows.x.shape}
    return {f"{part}.{k}": np.ascontiguousarray(v) for k, v in arrays.items() if v is not None}


def _rows(arrays: dict[str, np.ndarray], part: str) -> Rows:
    x = arrays.get(f"{part}.x")
    if x is None:
        from scipy.sparse import csr_matrix  # slow to import

        pieces = tuple(arrays[f"{part}.{name}"] for name in SPARSE_PARTS)
        x = csr_matrix(pieces, shape=tuple(arrays[f"{part}.shape"]))
    return Rows(x, arrays[f"{part}.y"], arrays.get(f"{part}.site"), arrays.get(f"{part}.domain"))
