"""The only place that reads pickles: publishers' own, after their checksums have matched.

A pickle can name any function to call. These may name only what rebuilds an array.
"""

import io
import pickle
from typing import Any

import numpy as np

_REBUILD_ARRAY = np.empty(0).__reduce__()[0]
ALLOWED = {
    ("numpy", "dtype"): np.dtype,
    ("numpy", "ndarray"): np.ndarray,
    ("numpy.core.multiarray", "_reconstruct"): _REBUILD_ARRAY,
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return ALLOWED[module, name]


def plain_data(raw: bytes) -> Any:
    """The numbers, strings, containers and NumPy arrays of a Python 2 pickle."""
    try:
        return _ArraysOnly(io.BytesIO(raw), encoding="latin-1").load()
    except pickle.UnpicklingError as error:
        raise ValueError(f"a pickle was refused: {error}") from None


def plain_tensors(raw: bytes) -> Any:
    """The tensors and containers of a PyTorch file, through PyTorch's own restricted reader."""
    import torch  # slow to import

    try:
        return torch.load(io.BytesIO(raw), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError):
        raise ValueError("a pickle was refused: it holds more than tensors") from None
