"""Clipping for a chain of standard layers, from one backward pass over the batch.

A row's gradient in a layer follows from that layer's input and the gradient at its output. In a
linear layer it is their outer product, whose norm is the product of theirs, so it is never formed
(Goodfellow, 2015, arXiv:1510.01799).
"""

from collections.abc import Iterator
from contextlib import ExitStack, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unskew.core.weights import Weights
from unskew.models.functional import FunctionalModule

NORM_BLOCK = 2**16  # values that are widened at once, so that they stay in the processor's cache
WEIGHTED = (nn.Linear, nn.Conv2d, nn.GroupNorm)
ROWWISE = (
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Identity),
    *(nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.Dropout, nn.Dropout2d, nn.Flatten),
)


def row_norms(rows: Tensor) -> Tensor:
    """Each row's Euclidean norm, in float64: float32 can round a long or tiny row's far down."""
    rows = rows.cpu() if rows.is_mps else rows  # which has no float64
    block = max(NORM_BLOCK // max(rows.shape[1], 1), 1) if rows.is_cpu else len(rows)
    parts = rows.split(block)
    return torch.cat([torch.linalg.vector_norm(p, dim=1, dtype=torch.float64) for p in parts])


def clip_factors(norms: Tensor, clip: float, like: Tensor) -> Tensor:
    """What scales each gradient to at most `clip`, in the type and on the device of `like`.

    It is 0 for a gradient that is not finite, or so long that the factor would be rounded coarsely.
    """
    factors = (clip / (norms + 1e-6)).clamp_(max=1)
    return factors.where(factors >= torch.finfo(like.dtype).tiny, 0).to(like)


def suits(module: nn.Module, x: Tensor) -> bool:
    """Whether `module` is such a chain, with nothing added to it or shared within it."""
    everything = [layer for _, layer in module.named_modules(remove_duplicate=False)]
    tensors = [tensor for _, tensor in module.named_parameters(remove_duplicate=False)]
    if len(set(tensors)) < len(tensors):
        return False
    if not all(map(_is_standard, everything)):
        return False
    axes = x.ndim
    for layer in everything:
        axes = 2 if isinstance(layer, nn.Flatten) else axes
        # With another number of axes, it would take the rows for channels, or see sequences.
        needed = (
            4 if type(layer).__name__.endswith("2d") else 2 if type(layer) is nn.Linear else axes
        )
        if axes != needed:
            return False
    return True


def _is_standard(layer: nn.Module) -> bool:
    if type(layer) not in (nn.Sequential, *WEIGHTED, *ROWWISE) or "forward" in vars(layer):
        return False
    if any(hooks for name, hooks in vars(layer).items() if name.endswith("_hooks")):
        return False
    own = {name for name, _ in layer.named_parameters(recurse=False)}
    if own - {"weight", "bias"} or (own and not isinstance(layer, WEIGHTED)):
        return False
    if isinstance(layer, nn.Conv2d):
        plain = layer.groups == 1 and layer.dilation == (1, 1) and layer.padding_mode == "zeros"
        return plain and not isinstance(layer.padding, str)
    if isinstance(layer, nn.Flatten):
        return (layer.start_dim, layer.end_dim) == (1, -1)
    return not getattr(layer, "inplace", False)


def values_per_row(module: nn.Module) -> int:
    """The entries of a row's gradient that are formed."""
    return sum(m.weight.numel() for m in module.modules() if isinstance(m, nn.Conv2d))


def add_clipped(
    total: Tensor, net: FunctionalModule, weights: Weights, x: Tensor, y: Tensor, clip: float
) -> None:
    """Add the rows' clipped gradients to the flat `total`."""
    sums = weights.params.like(total).named()
    norms, pieces = [], []
    for prefix, layer, seen, slope in _passes(net, weights, x, y):
        for name in ("weight", "bias"):
            if prefix + name in sums:
                left, right = _row_gradients(layer, name, seen, slope)
                norm = row_norms(left.flatten(1))
                if right is not None:
                    norm *= row_norms(right)
                norms.append(norm)
                pieces.append((sums[prefix + name], left, right))
    factors = clip_factors(torch.linalg.vector_norm(torch.stack(norms), dim=0), clip, total)
    kept = slice(None) if factors.all() else factors > 0
    factors = factors[kept]
    for into, left, right in pieces:
        if right is not None:
            into.addmm_((left[kept] * factors[:, None]).T, right[kept])
        else:
            summed = (factors @ left[kept].flatten(1)).view(left.shape[1:])
            into += summed.movedim(-1, 1) if summed.ndim == 4 else summed


def _passes(
    net: FunctionalModule, weights: Weights, x: Tensor, y: Tensor
) -> Iterator[tuple[str, nn.Module, Tensor, Tensor]]:
    """For each trained layer: its name's prefix, itself, its input, and its output's gradient."""
    params, calls = weights.params, []
    prefixes = {name[: name.rfind(".") + 1] for name in params.layout.names}
    layers = {net.module.get_submodule(prefix[:-1]): prefix for prefix in prefixes}

    def keep(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if output.ndim == 4:  # pooling is several times faster with the channels last
            output = output.contiguous(memory_format=torch.channels_last)
        calls.append((layer, inputs[0].detach(), output.requires_grad_()))
        return output

    with ExitStack() as hooks, torch.enable_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(keep))
        if x.ndim == 4:
            x = torch.empty_like(x, memory_format=torch.channels_last).copy_(x)
        tensors = params.layout.views(params.flat.detach())
        output, _ = net(tensors, weights.buffers, x, "train", nullcontext())
        slopes = torch.autograd.grad(net.outcome.summed_loss(output, y), [c[2] for c in calls])
    for (layer, seen, _), slope in zip(calls, slopes, strict=True):
        yield layers[layer], layer, seen, slope


def _row_gradients(
    layer: nn.Module, name: str, seen: Tensor, slope: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Each row's gradient, or two factors of it. A convolution's has its input channels last."""
    if isinstance(layer, nn.Linear):
        return slope, seen if name == "weight" else None
    if name == "weight" and isinstance(layer, nn.Conv2d):
        patches = _patches(layer, seen)
        products = torch.bmm(slope.flatten(2), patches.reshape(len(seen), slope[0, 0].numel(), -1))
        return products.unflatten(2, patches.shape[3:]), None
    if name == "weight" and isinstance(layer, nn.GroupNorm):
        slope = slope * F.group_norm(seen, layer.num_groups, eps=layer.eps)
    return (slope.flatten(2).sum(2) if slope.ndim > 2 else slope), None


def _patches(layer: nn.Conv2d, seen: Tensor) -> Tensor:
    """A view by row, place down, place across, kernel row, kernel column and channel."""
    down, across = map(int, layer.padding)
    padded = F.pad(seen.permute(0, 2, 3, 1), (0, 0, across, across, down, down))
    for axis, (size, stride) in enumerate(zip(layer.kernel_size, layer.stride, strict=True), 1):
        padded = padded.unfold(axis, size, stride)
    return padded.movedim(3, -1)
