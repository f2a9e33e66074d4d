"""A saved model: its weights, with its classes and preprocessing in the file's metadata."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from unskew.core.files import write_atomic

FORMAT = 1


def save_model(
    path: Path, tensors: dict[str, Tensor], classes: Sequence[str], inputs: Mapping[str, Any]
) -> None:
    about = {"format": FORMAT, "classes": classes, "inputs": inputs}
    # One key, because safetensors orders several at random, and equal runs should be equal files.
    write_atomic(path, safetensors.torch.save(tensors, {"unskew": json.dumps(about)}))
