"""Wide 3×3 and 5×5 convolutions by Winograd's method, which needs fewer multiplications."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from unskew.executors.batched.native.compiler import compiled
from unskew.models.pooled import Convolution

TILE_SIDES = {3: (4, 2), 5: (4,)}  # by the filter's side; larger tiles would round too much
FEWEST_CHANNELS = 16
# Costs, in multiplications at one point or tap: transforming a tile's channel, transforming a
# filter's channel, and oneDNN's rearranging of one. They are rough, from timings on AMD's Zen 5.
TILE_TRANSFORM, FILTER_TRANSFORM, FILTER_REORDER = 24, 12, 24


def tile_side(shape: Convolution, images: int) -> int | None:
    """Return the side of the tiles that cost least, or None if a direct convolution costs less."""
    filters, height, width = shape.output
    if min(shape.channels, filters) < FEWEST_CHANNELS or shape.padding >= shape.kernel:
        return None
    if min(height, width) < 2:
        return None
    direct = shape.kernel**2 * (images * height * width + FILTER_REORDER)
    costs: dict[int | None, float] = {None: direct}
    per_tile = 1 + TILE_TRANSFORM / shape.channels + TILE_TRANSFORM / filters
    for side in TILE_SIDES.get(shape.kernel, ()):
        tiles = images * math.ceil(height / side) * math.ceil(width / side)
        costs[side] = (side + shape.kernel - 1) ** 2 * (tiles * per_tile + FILTER_TRANSFORM)
    return min(costs, key=costs.__getitem__)


class WinogradKernels:
    """Compiles the kernel for each size of filter and tile when a convolution first needs it.

    Args:
        on_build: Is told once of each kernel: None if it was built, or else why it was not.
    """

    def __init__(self, on_build: Callable[[str | None], None]) -> None:
        self._on_build = on_build
        self._built: dict[tuple[int, int], ctypes.CDLL | None] = {}

    def library_for(self, shape: Convolution, images: int) -> ctypes.CDLL | None:
        """Return the kernel for this convolution, or None if PyTorch should do it."""
        if (side := tile_side(shape, images)) is None:
            return None
        if (sizes := (shape.kernel, side)) not in self._built:
            library = compiled("winograd", ("-fopenmp", f"-DK={shape.kernel}", f"-DM={side}"))
            if isinstance(library, str):
                self._built[sizes] = None
                self._on_build(library)
            else:
                self._built[sizes] = library
                self._on_build(None)
        return self._built[sizes]


class WinogradConv(torch.autograd.Function):
    """`F.conv2d` with a stride of one, for one client's float32 tensors on the CPU."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, shape: Convolution, library: Any
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.shape, ctx.library = shape, library
        return convolve(library, shape, x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias, *_) = ctx.saved_tensors, ctx.needs_input_grad
        shape, library, dy = ctx.shape, ctx.library, channels_last(grads[0])
        # Grad mode is on here only if this gradient is to be differentiated, which C's cannot be.
        if torch.is_grad_enabled():
            dx = conv2d_input(x.shape, weight, dy, padding=shape.padding) if for_x else None
            dw = conv2d_weight(x, weight.shape, dy, padding=shape.padding) if for_weight else None
        else:
            dx = _input_gradient(library, shape, weight, dy) if for_x else None
            dw = _weight_gradient(library, shape, x, dy) if for_weight else None
        return dx, dw, dy.sum((0, 2, 3)) if for_bias else None, None, None


def _input_gradient(library: Any, shape: Convolution, weight: Tensor, dy: Tensor) -> Tensor:
    """It is a convolution too, from the layer's outputs back to its inputs."""
    filters, height, width = shape.output
    padding = shape.kernel - 1 - shape.padding
    backwards = Convolution(filters, height, width, shape.channels, shape.kernel, padding)
    return convolve(library, backwards, dy, weight, None, reversed_weight=True)


def _weight_gradient(library: Any, shape: Convolution, x: Tensor, dy: Tensor) -> Tensor:
    dw = x.new_empty((shape.filters, shape.channels, shape.kernel, shape.kernel))
    _call(library.weight_gradient, shape, len(x), channels_last(x), dy, dw)
    return dw


def convolve(
    library: Any,
    shape: Convolution,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    reversed_weight: bool = False,
) -> Tensor:
    """Return the convolution, with its channels last. The tensors may be in any memory order."""
    sizes = len(x), *shape.output
    y = torch.empty(sizes, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
    x, weight = channels_last(x), weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    _call(library.convolve, shape, len(x), x, weight, reversed_weight, bias, y)
    return y


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


def _call(function: Any, shape: Convolution, images: int, *values: Tensor | bool | None) -> None:
    sizes = images, shape.height, shape.width, shape.channels, shape.filters, shape.padding
    arguments = [ctypes.c_void_p(v.data_ptr()) if isinstance(v, Tensor) else v for v in values]
    if function((ctypes.c_long * len(sizes))(*sizes), torch.get_num_threads(), *arguments):
        raise MemoryError("no memory for a convolution's scratch space")
