"""PyTorch operations written in terms of the primitives. The arguments are PyTorch's own."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.executors.batched.replay.tape import NotReplayable

MOST_CHOICES = 1024  # an index is looked up by comparing it with every place
EACH, MEAN = 0, 1  # PyTorch's codes for the reduction of a loss
REWRITES: dict[str, Callable[..., Any]] = {}


def _rewrite(function: Callable[..., Any]) -> Callable[..., Any]:
    REWRITES[function.__name__.lstrip("_")] = function
    return function


@_rewrite
def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = x.sum(dim, keepdim, dtype=dtype)
    return total / (x.numel() // total.numel())


@_rewrite
def _var(
    x: Tensor, dim: Any = None, correction: float | None = None, keepdim: bool = False
) -> Tensor:
    squares = (x - x.mean(dim, True)).square().sum(dim, keepdim)
    return squares / max(
        x.numel() // squares.numel() - (1 if correction is None else correction), 0
    )


@_rewrite
def _linalg_vector_norm(
    x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    if ord not in (1, 2) or dtype:
        raise NotReplayable(f"it takes a norm of order {ord}")
    return x.abs().sum(dim, keepdim) if ord == 1 else (x * x).sum(dim, keepdim).sqrt()


@_rewrite
def _log_softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    shifted = x - x.amax(dim, True)
    return (shifted - shifted.exp().sum(dim, True).log()).contiguous()


@_rewrite
def _log_softmax_backward_data(grad: Tensor, y: Tensor, dim: int, _: Any) -> Tensor:
    return grad - y.exp() * grad.sum(dim, True)


@_rewrite
def _softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    powers = (x - x.amax(dim, True)).exp()
    return (powers / powers.sum(dim, True)).contiguous()


@_rewrite
def _softmax_backward_data(grad: Tensor, y: Tensor, dim: int, _: Any) -> Tensor:
    return y * (grad - (grad * y).sum(dim, True))


@_rewrite
def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else x.clamp_min(min)
    return x if max is None else x.clamp_max(max)


def _chosen(index: Tensor, size: int, dim: int) -> Tensor:
    """Whether each place is the one indexed, along a new axis after `dim`."""
    if size > MOST_CHOICES:
        raise NotReplayable(f"it indexes more than {MOST_CHOICES} places")
    return index.unsqueeze(dim + 1) == torch.arange(size).view(-1, *[1] * (index.ndim - dim - 1))


def _summed(x: Tensor, dim: int) -> Tensor:
    return x.squeeze(dim) if x.shape[dim] == 1 else x.sum(dim, dtype=x.dtype)


@_rewrite
def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    dim %= x.ndim
    return _summed(torch.where(_chosen(index, x.shape[dim], dim), x.unsqueeze(dim), 0), dim + 1)


@_rewrite
def _scatter_add(x: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    dim %= x.ndim
    chosen = _chosen(index, x.shape[dim], dim)
    return x + _summed(torch.where(chosen, values.unsqueeze(dim + 1), 0), dim)


@_rewrite
def _scatter(x: Tensor, dim: int, index: Tensor, values: Tensor | float) -> Tensor:
    dim %= x.ndim
    if index.shape[dim] != 1:
        raise NotReplayable("it scatters several values along one axis")
    return torch.where(_chosen(index, x.shape[dim], dim).squeeze(dim), values, x)


def _row_numbers(x: Tensor, indices: Sequence[Any]) -> Tensor:
    """Where the indices point, if the leading axes that they index are flattened."""
    if any(index is None or index.dtype != torch.int64 for index in indices):
        raise NotReplayable("it indexes by a mask, or along other axes than the first")
    rows: Any = 0
    for index, size in zip(indices, x.shape, strict=False):
        rows = torch.where(index < 0, index + size, index) + rows * size
    return rows


@_rewrite
def _index(x: Tensor, indices: Sequence[Any]) -> Tensor:
    rows, rest = _row_numbers(x, indices), x.shape[len(indices) :]
    flat = x.reshape(-1, math.prod(rest))
    return _gather(flat, 0, rows.reshape(-1, 1)).view((*rows.shape, *rest))


@_rewrite
def _index_put(
    x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False
) -> Tensor:
    if not accumulate:
        raise NotReplayable("it assigns through an index")
    rows, rest = _row_numbers(x, indices), x.shape[len(indices) :]
    added = values.expand((*rows.shape, *rest)).reshape(rows.numel(), -1)
    flat = x.reshape(-1, math.prod(rest))
    return _scatter_add(flat, 0, rows.reshape(-1, 1), added).view(x.shape)


@_rewrite
def _max(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return x.amax()
    dim, largest = dim % x.ndim, x.amax(dim, True)
    places = torch.arange(x.shape[dim]).view(-1, *[1] * (x.ndim - dim - 1))
    first = torch.where(x == largest, places, x.shape[dim] - 1).amin(dim, keepdim)
    return largest if keepdim else largest.squeeze(dim), first


def _label_weights(x: Tensor, y: Tensor, weight: Tensor | None, ignored: int) -> Tensor:
    """A row's weight at its label, and zero elsewhere."""
    if x.ndim != 2:
        raise NotReplayable("it takes the loss of one row without its batch")
    classes = torch.arange(x.shape[1])
    chosen = y[:, None] == classes
    if ignored >= 0:
        chosen = chosen * (classes != ignored)
    return chosen.to(x.dtype) if weight is None else chosen * weight


@_rewrite
def _nll_loss_forward(x: Tensor, y: Tensor, weight: Any, reduction: int, ignored: int) -> Any:
    weights = _label_weights(x, y, weight, ignored)
    losses, total = -torch.where(weights != 0, x * weights, 0), weights.sum()
    if reduction == EACH:
        return losses.sum(1), total
    return losses.sum() / total if reduction == MEAN else losses.sum(), total


@_rewrite
def _nll_loss_backward(grad: Tensor, x: Tensor, y: Tensor, *settings: Any) -> Tensor:
    weight, reduction, ignored, total = settings
    grad = grad[:, None] if reduction == EACH else grad / total if reduction == MEAN else grad
    return _label_weights(x, y, weight, ignored) * -grad


def _of_truths(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def checked(*tensors: Tensor) -> Tensor:
        if any(tensor.dtype != torch.bool for tensor in tensors):
            raise NotReplayable("it works on the bits of numbers")
        return function(*tensors)

    return checked


def _windows(images: Tensor, kernel: Sequence[int], stride: Any, dilation: Any) -> Tensor:
    """A view of contiguous images: (images, channels, kernel rows, columns, output rows, columns)."""
    places = [
        (side - gap * (size - 1) - 1) // step + 1
        for side, size, step, gap in zip(images.shape[2:], kernel, stride, dilation, strict=True)
    ]
    *outer, row, _ = images.stride()
    strides = (*outer, row * dilation[0], dilation[1], row * stride[0], stride[1])
    return images.as_strided((*images.shape[:2], *kernel, *places), strides)


def _patches(x: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any) -> Tensor:
    padded = F.pad(x, (padding[1],) * 2 + (padding[0],) * 2) if any(padding) else x
    return _windows(padded.contiguous(), weight.shape[2:], stride, dilation).contiguous()


@_rewrite
def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    stride, padding, dilation, transposed, _, groups = settings
    if x.ndim != 4 or transposed or groups != 1:
        raise NotReplayable("it has a convolution that is grouped, transposed or not over images")
    patches = _patches(x, weight, stride, padding, dilation)
    columns, filters = patches.flatten(4).flatten(1, 3), weight.flatten(1).expand(len(x), -1, -1)
    y = filters.bmm(columns) if bias is None else bias[:, None].baddbmm(filters, columns)
    return y.unflatten(2, patches.shape[4:])


@_rewrite
def _convolution_backward(dy: Tensor, x: Tensor, weight: Tensor, _: Any, *settings: Any) -> Any:
    stride, padding, dilation, *_, (for_x, for_weight, for_bias) = settings
    dy, dx, dw = dy.flatten(2), None, None
    if for_x:
        (top, left), (*outer, height, width) = padding, x.shape
        padded = x.new_zeros((*outer, height + 2 * top, width + 2 * left))
        windows = _windows(padded, weight.shape[2:], stride, dilation)
        columns = weight.flatten(1).T.expand(len(x), -1, -1).bmm(dy)
        windows.add_(columns.view(windows.shape))  # they overlap: the recorder adds them in turn
        dx = padded[..., top : top + height, left : left + width].contiguous()
    if for_weight:
        columns = _patches(x, weight, stride, padding, dilation).flatten(4).flatten(1, 3)
        dw = _summed(dy.bmm(columns.mT), 0).view(weight.shape)
    return dx, dw, dy.sum((0, 2)) if for_bias else None


@_rewrite
def _constant_pad_nd(x: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    before, after = ([0] * (x.ndim - len(pad) // 2) + list(pad[i::2])[::-1] for i in (0, 1))
    out = x.new_full(list(map(sum, zip(before, x.shape, after, strict=True))), value)
    to = out
    for axis, (start, end) in enumerate(zip(before, after, strict=True)):
        kept = x.shape[axis] + min(start, 0) + min(end, 0)  # a margin below zero crops
        x, to = x.narrow(axis, max(-start, 0), kept), to.narrow(axis, max(start, 0), kept)
    to.copy_(x)
    return out


def _normal(x: Tensor, axes: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` standardised, with its mean and the inverse of its deviation."""
    centred = x - (mean := x.mean(axes, True))
    scale = ((centred * centred).mean(axes, True) + eps).rsqrt()
    return centred * scale, mean, scale


@_rewrite
def _native_layer_norm(x: Tensor, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    y, mean, scale = _normal(x, list(range(x.ndim - len(shape), x.ndim)), eps)
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).contiguous(), mean, scale


@_rewrite
def _native_batch_norm(x: Tensor, weight: Any, bias: Any, *settings: Any) -> Any:
    running_mean, running_var, training, momentum, eps = settings
    axes, by_channel = [0, *range(2, x.ndim)], (-1, *[1] * (x.ndim - 2))
    if training:
        y, mean, scale = _normal(x, axes, eps)
        if running_mean is not None:
            running_mean.lerp_(mean.flatten(), momentum)
            running_var.lerp_(x.var(axes), momentum)
    else:
        mean, scale = running_mean.clone(), (running_var + eps).rsqrt()
        y = (x - mean.view(by_channel)) * scale.view(by_channel)
    y = y if weight is None else y * weight.view(by_channel)
    return y if bias is None else y + bias.view(by_channel), mean.flatten(), scale.flatten()


REWRITES |= {
    "amin": lambda x, *args: -(-x).amax(*args),
    "dot": lambda a, b: (a * b).sum(),
    "mv": lambda a, b: a.mm(b[:, None])[:, 0],
    "stack": lambda tensors, dim=0: torch.cat([t.unsqueeze(dim) for t in tensors], dim),
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "sgn": lambda x: x.sign(),
    "isnan": lambda x: x != x,
    "logical_and": lambda a, b: a.bool() * b.bool(),
    "logical_or": lambda a, b: a.bool() + b.bool(),
    "bitwise_and": _of_truths(torch.logical_and),
    "bitwise_or": _of_truths(torch.logical_or),
    "bitwise_not": _of_truths(torch.logical_not),
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x).to(x.dtype),
    "addcmul": lambda x, a, b, value=1: x.add(a * b, alpha=value),
    "addcdiv": lambda x, a, b, value=1: x.add(a / b, alpha=value),
    "lerp": lambda a, b, share: a + (b - a) * share,
    "sigmoid": lambda x: ((-x).exp() + 1).reciprocal(),
    "sigmoid_backward": lambda grad, y: grad * y * (1 - y),
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "silu": lambda x: x * x.sigmoid(),
    "leaky_relu": lambda x, slope=0.01: torch.where(x > 0, x, x * slope),
    "gelu": lambda x, approximate="none": (
        x * 0.5 * (1 + (x * math.sqrt(0.5)).erf())
        if approximate == "none"
        else x * 0.5 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).tanh())
    ),
}
