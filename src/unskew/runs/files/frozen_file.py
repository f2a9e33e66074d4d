"""The frozen weights of a run that tunes a small part of its model. They are stored once."""

import hashlib
import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.files import file_digest, write_atomic
from unskew.core.nesting import check_nesting
from unskew.core.tree import payload_bytes
from unskew.learners.net import TorchLearner

FROZEN = "frozen.safetensors"
FEWEST_BYTES = 2**16  # below this, whole model files are worth more than the space


class FrozenFile:
    """It is written when a model file first asks for its digest."""

    def __init__(self, net: TorchLearner, folder: Path) -> None:
        self._net, self._path = net, folder / FROZEN

    @staticmethod
    def of(net: TorchLearner, folder: Path) -> "FrozenFile | None":
        frozen = payload_bytes(net.net.frozen_state())
        outweighs = frozen > max(payload_bytes(net.initial), FEWEST_BYTES)
        return FrozenFile(net, folder) if outweighs else None

    @cached_property
    def digest(self) -> str:
        content = _serialised(self._net)
        digest = hashlib.sha256(content).hexdigest()
        self._path.unlink(missing_ok=True)
        # The runs of a comparison lie side by side, and share one file where the disk allows it.
        for other in self._path.parent.parent.glob(f"*/{FROZEN}"):
            with suppress(OSError):
                if other.stat().st_size == len(content) and file_digest(other) == digest:
                    self._path.hardlink_to(other)
                    return digest
        write_atomic(self._path, content)
        return digest


def stored_metadata(model: Path) -> dict[str, Any]:
    """Return what unskew saved in a file of weights. Another program's file has nothing."""
    with safetensors.safe_open(model, "pt") as file:
        text = (file.metadata() or {}).get("unskew", "{}")
    check_nesting(text, f"The metadata of {model}")
    with suppress(ValueError):
        if isinstance(about := json.loads(text), dict):
            return about
    raise InputError(f"The metadata of {model} is damaged. Copy the file again.")


def with_frozen(model: Path) -> dict[str, Tensor]:
    """All the tensors of a file of weights."""
    return safetensors.torch.load_file(model) | frozen_for(model)


def frozen_for(model: Path, net: TorchLearner | None = None) -> dict[str, Tensor]:
    """The tensors that a model file left out. `net`'s own serve, if they are the very same."""
    if (digest := stored_metadata(model).get("frozen")) is None:
        return {}
    for path in (model.parent / FROZEN, model.parent.parent / FROZEN):
        if path.is_file() and file_digest(path) == digest:
            return safetensors.torch.load_file(path)
    if net is not None and hashlib.sha256(_serialised(net)).hexdigest() == digest:
        return net.net.frozen_state()
    raise InputError(
        f"{model} holds only the trained weights, and its run's {FROZEN} is missing or has "
        "changed. Copy that file next to it."
    )


def _serialised(net: TorchLearner) -> bytes:
    frozen = net.net.frozen_state().items()
    return safetensors.torch.save({name: t.cpu().contiguous().clone() for name, t in frozen})
