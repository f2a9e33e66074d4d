"""The compiled convolution with pooling, as a differentiable function."""

import ctypes
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from unskew.engines.tuned.native.building import compiled
from unskew.models.pooled import Convolution

LEAST_PRODUCTS = 2**15  # for one image; a smaller layer does not repay being compiled
MOST_PAIRS = 512  # of channels and filters; with more, oneDNN fills its vectors
MOST_PIXELS = 2**16  # of the input's channels together, for which a block's scratch stays small
LARGEST_KERNEL = 7
LANES = 16

Libraries = dict[Convolution, ctypes.CDLL]


def libraries_for(shapes: Iterable[Convolution | None]) -> Libraries:
    """For those layers that gain from the kernel, if it can be built."""
    built = {shape: compiled(shape) for shape in shapes if shape and _suits(shape)}
    return {shape: library for shape, library in built.items() if library is not None}


def _suits(shape: Convolution) -> bool:
    return (
        math.prod(shape.output) * shape.channels * shape.kernel**2 >= LEAST_PRODUCTS
        and shape.channels * shape.filters <= MOST_PAIRS
        and shape.channels * shape.height * shape.width <= MOST_PIXELS
        and shape.kernel <= LARGEST_KERNEL
    )


class ConvPool(torch.autograd.Function):
    """The tensors are float32 on the CPU, and may all have a leading axis of clients."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, shape: Convolution, library: Any
    ) -> Tensor:
        x, weight, bias = (
            x.contiguous(),
            weight.contiguous(),
            None if bias is None else bias.contiguous(),
        )
        *clients, images = x.shape[:-3]
        pooled = shape.filters, shape.output[1] // 2, shape.output[2] // 2
        y = x.new_empty((*clients, images, *pooled))
        corners = torch.empty((*clients, -(-images // LANES) * LANES, *pooled), dtype=torch.int32)
        _call(library.forward, clients, images, x, weight, bias, y, corners)
        ctx.save_for_backward(x, weight)
        ctx.corners, ctx.library = corners, library
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, _, for_bias, *_) = ctx.saved_tensors, ctx.needs_input_grad
        *clients, images = x.shape[:-3]
        dx = torch.empty_like(x) if for_x else None
        dw, db = torch.empty_like(weight), weight.new_empty(weight.shape[:-3])
        dy = grads[0].contiguous()
        _call(ctx.library.backward, clients, images, x, weight, ctx.corners, dy, dx, dw, db)
        return dx, dw, db if for_bias else None, None, None


def _call(function: Any, clients: list[int], images: int, *tensors: Tensor | None) -> None:
    count = math.prod(clients)
    places = [(0, 0) if t is None else (t.data_ptr(), t.nbytes // count) for t in tensors]
    for client in range(count):
        if function(images, *[start + client * size for start, size in places]):
            raise MemoryError("no memory for a convolution's scratch space")
