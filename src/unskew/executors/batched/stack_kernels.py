"""The faster operations for clients under `vmap`."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.executors.batched.kernels import Kernels, packed
from unskew.executors.batched.lanes import Lanes
from unskew.executors.batched.native.conv_pool import Libraries, is_narrow
from unskew.models.pooled import Convolution


class StackKernels(Kernels):
    """The clients' channels lie side by side, as one grouped convolution."""

    def __init__(self, seeds: Sequence[int], libraries: Libraries, lanes: Lanes) -> None:
        super().__init__(seeds, {k: v for k, v in libraries.items() if is_narrow(k)})
        self._lanes = lanes
        self.replacements[F.group_norm] = self.group_norm

    def linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        lanes = self._lanes
        if input.ndim != 2 or weight.ndim != 2 or not lanes.differ(weight):
            return F.linear(input, weight, bias)
        # In this order the weight's gradient comes out in the weight's own layout.
        weights, columns = lanes.stacked(weight), lanes.stacked(input).mT
        if bias is None:
            return lanes.each(torch.bmm(weights, columns).mT)
        return lanes.each(torch.baddbmm(lanes.stacked(bias).unsqueeze(2), weights, columns).mT)

    def conv2d(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        lanes = self._lanes
        if input.ndim != 4:
            return F.conv2d(input, weight, bias, stride, padding, dilation, groups)
        images, filters = packed(lanes.stacked(input)), lanes.stacked(weight).flatten(0, 1)
        shifts = None if bias is None else lanes.stacked(bias).flatten()
        groups *= lanes.count
        return self._unpacked(F.conv2d(images, filters, shifts, stride, padding, dilation, groups))

    def max_pool2d(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if input.ndim != 4:
            return F.max_pool2d(input, *args, **kwargs)
        return self._unpacked(F.max_pool2d(packed(self._lanes.stacked(input)), *args, **kwargs))

    def conv_pool(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, shape: Convolution
    ) -> Tensor:
        lanes = self._lanes
        tensors = (
            lanes.stacked(x),
            lanes.stacked(weight),
            None if bias is None else lanes.stacked(bias),
        )
        with lanes.outside():
            pooled = super().conv_pool(*tensors, shape)
        return lanes.each(pooled)

    def group_norm(
        self, input: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
    ) -> Tensor:
        lanes = self._lanes
        side_by_side = lanes.stacked(input).transpose(0, 1).flatten(1, 2).contiguous()
        scale, shift = (None if t is None else lanes.stacked(t).flatten() for t in (weight, bias))
        with lanes.outside():
            normed = F.group_norm(side_by_side, groups * lanes.count, scale, shift, eps)
        return self._unpacked(normed)

    def mask(self, like: Tensor, shape: Sequence[int], keep: float) -> Tensor:
        with self._lanes.outside():
            masks = torch.stack(self.masks(like, shape, keep))
        return self._lanes.each(masks)

    def version(self, tensor: Tensor) -> int:
        return self._lanes.stacked(tensor)._version

    def _unpacked(self, images: Tensor) -> Tensor:
        return self._lanes.each(images.unflatten(1, (self._lanes.count, -1)).transpose(0, 1))
