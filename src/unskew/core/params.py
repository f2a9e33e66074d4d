"""A model's trainable parameters as one flat vector with named views."""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache

import torch
from torch import Tensor

Shape = tuple[int, ...]
LARGEST_SINGLE = torch.finfo(torch.float32).max


def in_single(factor: float) -> float:
    """PyTorch refuses a factor beyond single precision. As infinity, it makes the run diverge."""
    return factor * math.inf if abs(factor) > LARGEST_SINGLE else factor


class Layout:
    """The names and shapes of the tensors in a flat vector, in registration order."""

    def __init__(self, names: tuple[str, ...], shapes: tuple[Shape, ...]) -> None:
        self.names = names
        self.shapes = shapes
        self.sizes = [math.prod(shape) for shape in shapes]
        self.size = sum(self.sizes)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy on a cluster's worker must be that process's one object too."""
        return layout_of, (self.names, self.shapes)

    def views(self, flat: Tensor) -> list[Tensor]:
        """The tensors of `flat`, which may have leading axes."""
        lead = flat.shape[:-1]
        parts = flat.split_with_sizes(self.sizes, -1)
        return [part.view((*lead, *shape)) for part, shape in zip(parts, self.shapes, strict=True)]


@lru_cache(maxsize=256)
def layout_of(names: tuple[str, ...], shapes: tuple[Shape, ...]) -> Layout:
    """Equal layouts are one object, so that they compare by identity."""
    return Layout(names, shapes)


class Params:
    """A vector shaped like a model's trainable parameters. Arithmetic returns a new one.

    Args:
        flat: All the values in one tensor.
        layout: The names and shapes of the parameters.

    Example:
        >>> (step.params - step.start.params).norm()
    """

    __slots__ = ("flat", "layout")
    __array_ufunc__ = None  # a NumPy scalar on the left defers to our operators

    def __init__(self, flat: Tensor, layout: Layout) -> None:
        self.flat = flat
        self.layout = layout

    @staticmethod
    def of(tensors: Mapping[str, Tensor]) -> "Params":
        layout = layout_of(tuple(tensors), tuple(tuple(t.shape) for t in tensors.values()))
        return Params(torch.cat([t.detach().reshape(-1) for t in tensors.values()]), layout)

    def like(self, flat: Tensor) -> "Params":
        """Another flat vector under these names."""
        return Params(flat, self.layout)

    def zeros(self) -> "Params":
        return self.like(torch.zeros_like(self.flat))

    def named(self) -> dict[str, Tensor]:
        return dict(zip(self.layout.names, self.layout.views(self.flat), strict=True))

    def map(self, change: Callable[[str, Tensor], Tensor]) -> "Params":
        """Apply `change(name, tensor)` to each tensor."""
        return self.like(torch.cat([change(n, t).reshape(-1) for n, t in self.named().items()]))

    def norm(self) -> Tensor:
        return torch.linalg.vector_norm(self.flat)

    def dot(self, other: "Params") -> Tensor:
        return (self.flat * other.flat).sum()

    def add(self, other: "Params", times: float) -> "Params":
        """`self + times * other`, in one pass over memory."""
        return self.like(torch.add(self.flat, other.flat, alpha=in_single(times)))

    def __getitem__(self, name: str) -> Tensor:
        return self.named()[name]

    def __add__(self, other: "Operand") -> "Params":
        return self.like(self.flat + _flat(other))

    def __sub__(self, other: "Operand") -> "Params":
        return self.like(self.flat - _flat(other))

    def __mul__(self, other: "Operand") -> "Params":
        return self.like(self.flat * _flat(other))

    def __truediv__(self, other: "Operand") -> "Params":
        return self.like(self.flat / _flat(other))

    def __pow__(self, exponent: float) -> "Params":
        return self.like(self.flat**exponent)

    def __neg__(self) -> "Params":
        return self.like(-self.flat)

    def __abs__(self) -> "Params":
        return self.like(self.flat.abs())

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"Params({self.layout.size:,} values in {len(self.layout.names)} tensors)"


Operand = Params | Tensor | float


def _flat(value: Operand) -> Tensor | float:
    if isinstance(value, Params):
        return value.flat
    if hasattr(value, "params"):
        raise TypeError(f"Params do not combine with {type(value).__name__}. Take its .params")
    return value
