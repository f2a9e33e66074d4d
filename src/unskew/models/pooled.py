"""Recognising a convolution whose result is at once max-pooled, which can be done in one pass."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# They never decrease, so they give the same result after the pooling as before it.
RISING: dict[Any, Any] = {F.relu: torch.relu, torch.relu: torch.relu, torch.tanh: torch.tanh}
RISING |= {Tensor.relu: torch.relu, Tensor.tanh: torch.tanh}


class Convolution(NamedTuple):
    """With a square kernel and a stride of one."""

    channels: int
    height: int
    width: int
    filters: int
    kernel: int
    padding: int

    @property
    def output(self) -> tuple[int, int, int]:
        shrink = self.kernel - 1 - 2 * self.padding
        return self.filters, self.height - shrink, self.width - shrink


def plain_convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Convolution | None:
    """The arguments are those of `F.conv2d`."""
    margin, (filters, _, rows, columns) = _square(padding), weight.shape
    plain = _square(stride) == _square(dilation) == groups == 1 and rows == columns
    if not plain or margin is None or input.ndim != 4:
        return None
    _, channels, height, width = input.shape
    return Convolution(channels, height, width, filters, rows, margin)


def halves(
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> bool:
    """Whether these arguments of `F.max_pool2d` ask for the usual 2×2 pooling."""
    sizes = list(map(_square, (kernel_size, stride or kernel_size, padding, dilation)))
    return sizes == [2, 2, 0, 1] and not ceil_mode and not return_indices


def _square(size: Any) -> int | None:
    if isinstance(size, int):
        return size
    return size[0] if isinstance(size, tuple | list) and len(set(size)) == 1 else None


class ConvolutionCalls(TorchFunctionMode):
    """Notes each convolution of a forward pass, or None for one that is not pooled at once."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[Convolution | None] = []
        self._open: tuple[Convolution | None, Tensor | None, bool] = None, None, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, (shape, latest, activated) = func(*args, **(kwargs or {})), self._open
        follows = bool(args) and args[0] is latest
        self._open = None, None, False
        if func is F.conv2d:
            self.seen.append(None)
            self._open = plain_convolution(*args, **(kwargs or {})), result, False
        elif follows and func in RISING and not activated:
            self._open = shape, result, True
        elif follows and func is F.max_pool2d and halves(*args[1:], **(kwargs or {})):
            self.seen[-1] = shape
        return result
