"""The compiled convolutions with pooling, as differentiable functions."""

import ctypes
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from unskew.executors.batched.native.compiler import compiled
from unskew.executors.batched.native.winograd import channels_last, convolve
from unskew.models.pooled import Convolution

LEAST_PRODUCTS = 2**15  # for one image; a smaller layer does not repay being compiled
MOST_PAIRS = 512  # of channels and filters; with more, oneDNN fills its vectors
MOST_PIXELS = 2**16  # of the input's channels together, so that the scratch space stays small
LARGEST_KERNEL = 7
MOST_WIDE_WEIGHTS = 2**17  # they are all passed over for each image
FEWEST_WIDE_PLACES = 64
LANES = 16
UNCOMPILED = "Convolutions run without the compiled kernels"

Libraries = dict[Convolution, ctypes.CDLL | None]  # None where it could not be built


def libraries_for(
    shapes: Iterable[Convolution | None], slower: Callable[[str, str], None]
) -> Libraries:
    """For those layers that gain from a kernel, if it can be built. `slower` is told why not."""
    suited = [shape for shape in shapes if shape and _suits(shape)]
    built = {s: compiled("narrow" if is_narrow(s) else "wide", size_flags(s)) for s in suited}
    for reason in {library for library in built.values() if isinstance(library, str)}:
        slower(UNCOMPILED, reason)
    return {s: None if isinstance(library, str) else library for s, library in built.items()}


def size_flags(shape: Convolution) -> tuple[str, ...]:
    """Return the compiler's flags that define the macros of `sizes.h`."""
    return tuple(f"-D{name}={value}" for name, value in zip("CHWOKP", shape, strict=True))


def is_narrow(shape: Convolution) -> bool:
    return shape.channels * shape.filters <= MOST_PAIRS


def _suits(shape: Convolution) -> bool:
    weights, places = shape.filters * shape.channels * shape.kernel**2, math.prod(shape.output[1:])
    wide = shape.channels % LANES == 0 and weights <= MOST_WIDE_WEIGHTS
    return (
        (is_narrow(shape) or (wide and places >= FEWEST_WIDE_PLACES))
        and weights * places >= LEAST_PRODUCTS
        and shape.channels * shape.height * shape.width <= MOST_PIXELS
        and shape.kernel <= LARGEST_KERNEL
    )


class NarrowConvPool(torch.autograd.Function):
    """The tensors are float32 on the CPU, and may all have a leading axis of clients."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, shape: Convolution, library: Any
    ) -> Tensor:
        x, weight = x.contiguous(), weight.contiguous()
        bias = None if bias is None else bias.contiguous()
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


class WideConvPool(torch.autograd.Function):
    """For one client. The backward pass visits only the places that the pooling chose.

    The forward pass is by the `winograd` kernel, or by PyTorch if that is None. The output and the
    input's gradient come in the input's own memory order, since PyTorch's activations are several
    times slower on tensors of different orders.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        shape: Convolution,
        library: Any,
        winograd: Any,
    ) -> Tensor:
        ctx.order = torch.contiguous_format if x.is_contiguous() else torch.channels_last
        x, weight_last = channels_last(x), channels_last(weight)
        if winograd:
            convolved = convolve(winograd, shape, x, weight, bias)
        else:
            convolved = F.conv2d(x, weight_last, bias, padding=shape.padding)
        y, ctx.places = F.max_pool2d(convolved, 2, return_indices=True)
        ctx.save_for_backward(x, weight_last)
        ctx.library = library
        return y.contiguous(memory_format=ctx.order)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, _, for_bias, *_) = ctx.saved_tensors, ctx.needs_input_grad
        places, dy = channels_last(ctx.places), channels_last(grads[0].float())
        dx = torch.empty_like(x) if for_x else None
        dw, db = torch.empty_like(weight), weight.new_empty(len(weight))
        _call(ctx.library.backward, [], len(x), x, weight, places, dy, dx, dw, db)
        dx = None if dx is None else dx.contiguous(memory_format=ctx.order)
        return dx, dw, db if for_bias else None, None, None, None


def _call(function: Any, clients: list[int], images: int, *tensors: Tensor | None) -> None:
    count = math.prod(clients)
    places = [(0, 0) if t is None else (t.data_ptr(), t.nbytes // count) for t in tensors]
    for client in range(count):
        if function(images, *[ctypes.c_void_p(start + client * size) for start, size in places]):
            raise MemoryError("no memory for a convolution's scratch space")
