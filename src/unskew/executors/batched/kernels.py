"""Faster forms of a few operations, swapped in while any module's own forward runs."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.executors.batched.deferred import Deferred, DeferredTensors
from unskew.executors.batched.native.conv_pool import (
    Libraries,
    NarrowConvPool,
    WideConvPool,
    is_narrow,
)
from unskew.executors.batched.native.winograd import WinogradConv, WinogradKernels
from unskew.models.pooled import RISING, Convolution, halves, plain_convolution
from unskew.training.runner import KeyedDropout

LARGE_PRODUCT = 2**22  # multiplications, above which oneDNN repays its overhead
FEWEST_IMAGES = 4  # with fewer, the compiled kernel's lanes are mostly empty
HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class Kernels(KeyedDropout):
    """For one client: compiled convolutions, pooling before ReLU, and oneDNN's products."""

    def __init__(
        self, seeds: Sequence[int], libraries: Libraries, winograd: WinogradKernels | None = None
    ) -> None:
        super().__init__(seeds)
        self._libraries, self._winograd = libraries, winograd
        self._deferred_tensors = DeferredTensors()
        self._last_relu: tuple[Tensor, Tensor, int] | None = None
        self.replacements |= {
            F.linear: self.linear,
            F.conv2d: self._deferred if libraries else self.conv2d,
            F.relu: self._relu,
            torch.relu: self._relu,
            F.max_pool2d: self._relu_last,
            Tensor.view: _view,
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._deferred_tensors.open:
            deferred = self._deferred_tensors.of(args[0]) if args else None
            if deferred and func in RISING and len(args) == 1 and kwargs.keys() <= {"inplace"}:
                same = args[0] if kwargs.get("inplace") else None
                return self._deferred_tensors.make(deferred.then(RISING[func]), same)
            if deferred and func is F.max_pool2d and halves(*args[1:], **kwargs):
                return deferred.pooled()
            self._deferred_tensors.keep((*args, *kwargs.values()))
        return self.replacements.get(func, func)(*args, **kwargs)

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        if error[0] is None:
            self._deferred_tensors.keep_all()

    def conv_pool(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, shape: Convolution
    ) -> Tensor:
        if is_narrow(shape):
            return NarrowConvPool.apply(x, weight, bias, shape, self._libraries[shape])
        winograd = self._winograd_for(shape, len(x))
        return WideConvPool.apply(x, weight, bias, shape, self._libraries[shape], winograd)

    def _deferred(
        self, input: Tensor, weight: Tensor, bias: Tensor | None = None, *args: Any, **kwargs: Any
    ) -> Tensor:
        shape = plain_convolution(input, weight, bias, *args, **kwargs)
        if not (
            shape in self._libraries
            and len(input) >= FEWEST_IMAGES
            and _are_sound(input, weight, bias)
        ):
            return self.conv2d(input, weight, bias, *args, **kwargs)
        version = self.version(input)

        def unchanged() -> Tensor:
            if self.version(input) != version:
                raise RuntimeError("a convolution's input was changed in place")
            return input

        def plain() -> Tensor:
            return self.conv2d(unchanged(), weight, bias, *args, **kwargs)

        def pooled() -> Tensor:
            if self._libraries[shape] is None:  # the activation still waits for the pooling
                return self.max_pool2d(plain(), 2)
            return self.conv_pool(unchanged(), weight, bias, shape)

        deferred = Deferred(plain, pooled, lambda: input.new_empty((len(input), *shape.output)))
        return self._deferred_tensors.make(deferred)

    def linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if (
            HAS_ONEDNN
            and input.numel() * len(weight) >= LARGE_PRODUCT
            and input.is_cpu
            and weight.ndim == 2
            and input.dtype == weight.dtype == torch.float32
            and not torch.is_autocast_enabled("cpu")
        ):
            rows = input.reshape(-1, input.shape[-1]).contiguous()
            return _OneDnnLinear.apply(rows, weight, bias).view(*input.shape[:-1], -1)
        return F.linear(input, weight, bias)

    def conv2d(
        self, input: Tensor, weight: Tensor, bias: Tensor | None = None, *args: Any, **kwargs: Any
    ) -> Tensor:
        if input.ndim != 4 or weight.ndim != 4:
            return F.conv2d(input, weight, bias, *args, **kwargs)
        images, shape = packed(input[None]), plain_convolution(input, weight, bias, *args, **kwargs)
        is_sound = _are_sound(input, weight, bias)
        if is_sound and shape and (library := self._winograd_for(shape, len(input))):
            return WinogradConv.apply(images, weight, bias, shape, library)
        return F.conv2d(images, weight, bias, *args, **kwargs)

    def _winograd_for(self, shape: Convolution, images: int) -> ctypes.CDLL | None:
        """Return Winograd's kernel for a convolution that gains from it."""
        if self._winograd is None or torch.is_autocast_enabled("cpu"):
            return None
        return self._winograd.library_for(shape, images)

    def max_pool2d(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return F.max_pool2d(input, *args, **kwargs)

    def version(self, tensor: Tensor) -> int:
        return tensor._version

    def _relu(self, input: Tensor, inplace: bool = False) -> Tensor:
        output = F.relu(input, inplace)
        if input.ndim == 4 and not inplace:
            self._last_relu = (input, output, self.version(input) + self.version(output))
        return output

    def _relu_last(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """ReLU and max-pooling commute, and ReLU's backward pass is cheaper after the pooling."""
        if self._last_relu is not None:
            before, after, version = self._last_relu
            if input is after and version == self.version(before) + self.version(after):
                return self.max_pool2d(before, *args, **kwargs).relu()
        return self.max_pool2d(input, *args, **kwargs)


def _are_sound(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Tell whether C may read a convolution's tensors: float32, on the CPU, of sizes that match."""
    tensors = [input, weight] if bias is None else [input, weight, bias]
    return (
        weight.shape[1] == input.shape[1]
        and (bias is None or bias.shape == weight.shape[:1])
        and all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)
    )


def packed(stacked: Tensor) -> Tensor:
    """Reshape (lanes, batch, channels, h, w) to (batch, lanes × channels, h, w).

    It costs nothing on the output of the layer before. The result is channels-last only on a CPU:
    in that memory order, cuDNN's batch norm cannot run under `vmap`.
    """
    if not stacked.is_cpu:
        return stacked.transpose(0, 1).flatten(1, 2).contiguous()
    lanes, batch, channels, height, width = stacked.shape
    pixels = stacked.permute(1, 3, 4, 0, 2).contiguous().view(-1)
    return pixels.view(batch, height, width, lanes * channels).permute(0, 3, 1, 2)


def _view(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """A module may assume the usual memory order, which the kernels here have changed."""
    try:
        return tensor.view(*args, **kwargs)
    except RuntimeError:
        return tensor.contiguous().view(*args, **kwargs)


class _OneDnnLinear(torch.autograd.Function):
    """On AMD processors oneDNN multiplies twice as fast as the BLAS behind `torch.mm`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _times_transposed(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), grad = ctx.saved_tensors, grads[0].contiguous()
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            _times_transposed(grad, weight.t()) if for_x else None,
            _times_transposed(grad.t(), x.t()) if for_weight else None,
            grad.sum(0) if for_bias else None,
        )


def _times_transposed(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
