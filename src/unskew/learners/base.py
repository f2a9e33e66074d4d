"""What the run loop, the model file and `predict` need of any kind of model."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.tree import Tree, leaves_of

Model = TypeVar("Model")


class CannotFit(InputError):
    """This kind of model does not suit the data, though another may."""


class Learner(Protocol):
    """A kind of model. The model itself is plain data: weights, coefficients or trees."""

    name: str  # in the model file
    initial: Tree

    def predict(self, model: Tree, x: Tensor) -> Tensor:
        """The outputs for a batch of prepared inputs."""

    def is_finite(self, model: Tree) -> bool: ...

    def state_dict(self, model: Tree) -> dict[str, Tensor]:
        """The tensors that are saved."""

    def from_state_dict(self, tensors: dict[str, Tensor]) -> Tree:
        """The inverse of `state_dict`. It raises `InputError` if they are of another model."""


class ArrayLearner(Generic[Model]):
    """The base of a learner whose model is a record of NumPy arrays."""

    name: str
    kind: type[Model]

    def is_finite(self, model: Model) -> bool:
        return all(np.isfinite(array).all() for array in leaves_of(model))

    def state_dict(self, model: Model) -> dict[str, Tensor]:
        return dict(_tensors(model))

    def from_state_dict(self, tensors: dict[str, Tensor]) -> Model:
        try:
            return _record(self.kind, tensors)
        except KeyError as lacking:
            raise InputError(
                f"The saved {self.name} model lacks {lacking}. Give the file that its run wrote."
            ) from None


def _tensors(model: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for field in fields(model):
        value = getattr(model, field.name)
        if is_dataclass(value):
            yield from _tensors(value, f"{prefix}{field.name}.")
        elif value is not None:
            yield prefix + field.name, torch.from_numpy(value.copy())


def _record(kind: Any, tensors: dict[str, Tensor], prefix: str = "") -> Any:
    """A field whose default is None may be absent from the `tensors`."""
    parts = {}
    for field in fields(kind):
        name = prefix + field.name
        if is_dataclass(field.type):
            parts[field.name] = _record(field.type, tensors, f"{name}.")
        elif name in tensors or field.default is not None:
            parts[field.name] = tensors[name].numpy()
    return kind(**parts)
