"""Several inputs of one row, held end to end in one vector so that a batch stays one tensor."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from unskew.core.tree import record

Shape = tuple[int, ...]


@record
class InputPart:
    name: str | None  # None in a tuple
    shape: Shape
    kind: Literal["float", "int64", "uint8", "bool"]


def shapes_of(parts: Sequence[InputPart]) -> dict[str, Shape] | tuple[Shape, ...]:
    named = {part.name: part.shape for part in parts if part.name is not None}
    return named or tuple(part.shape for part in parts)


def unpacked(x: Tensor, parts: Sequence[InputPart]) -> list[Tensor]:
    """Each part of a batch, in its own shape and type. Floats keep the batch's precision."""
    pieces = x.split([math.prod(part.shape) for part in parts], 1)
    return [
        piece.reshape(x.shape[0], *part.shape).to(
            x.dtype if part.kind == "float" else getattr(torch, part.kind),
            memory_format=torch.contiguous_format,
            copy=True,
        )
        for piece, part in zip(pieces, parts, strict=True)
    ]
