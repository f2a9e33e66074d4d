"""One gradient over rows that lie at several sites, with BatchNorm across all of them.

Each BatchNorm call makes one exchange on the way forward and one on the way back. A site sends its
part, and the server waits for all the parts and returns their combination.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.core.tree import NUMBER_BYTES, record
from unskew.core.weights import Update
from unskew.data.loader import BatchLoader
from unskew.models.architecture import Architecture
from unskew.training.requests import JointGradient
from unskew.training.runner import ModelRunner


@record
class Spread:
    """By channel, over `count` values: their mean and their summed squared deviation from it."""

    count: int
    mean: Tensor
    squares: Tensor


Part = Spread | Tensor
Exchange = Callable[[Any], Any]


def combine(parts: Sequence[Any]) -> Part:
    """The server's half of an exchange."""
    if not isinstance(parts[0], Spread):
        return torch.stack(list(parts)).sum(0)
    count = sum(part.count for part in parts)
    mean = torch.stack([part.count * part.mean for part in parts]).sum(0) / count
    squares = [part.squares + part.count * (part.mean - mean) ** 2 for part in parts]
    return Spread(count, mean, torch.stack(squares).sum(0))


def exchange_cost(architecture: Architecture, value_bytes: int) -> tuple[int, int]:
    """The round trips of one joint gradient's exchanges, and their bytes each way for one site."""
    trips = sum(1 + backward for _, backward in architecture.batch_norms)
    values = sum(2 * channels * (1 + backward) for channels, backward in architecture.batch_norms)
    return trips, values * value_bytes + NUMBER_BYTES * len(architecture.batch_norms)


def site_gradient(
    runner: ModelRunner, loader: BatchLoader, request: JointGradient, seed: int, exchange: Exchange
) -> tuple[Update, float]:
    """One site's pass over its own rows. It meets the other sites at every BatchNorm layer."""
    runner.begin_step([seed])
    mode = runner.mode()
    mode.replacements[F.batch_norm] = partial(shared_batch_norm, exchange)
    x, y = loader.batch(request.rows, seed)
    # On a GPU the backward pass would move to a thread that all the sites share.
    with torch.autograd.set_multithreading_enabled(False):
        return runner.summed_gradient(request.weights, x, y, "train", mode)


def shared_batch_norm(
    exchange: Exchange,
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """A site's `F.batch_norm`. The scale's and shift's gradients stay local sums."""
    if not training:
        return F.batch_norm(x, running_mean, running_var, weight, bias, False, momentum, eps)
    values = x.movedim(1, -1).to(torch.promote_types(x.dtype, torch.float32))
    rows = values.reshape(-1, x.shape[1])
    variance, mean = torch.var_mean(rows.detach(), 0, correction=0)
    whole: Spread = exchange(Spread(len(rows), mean, variance * len(rows)))
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(whole.mean, momentum)
        running_var.lerp_(whole.squares / (whole.count - 1), momentum)
    normal = _Normalise.apply(rows, whole, eps, exchange)
    scaled = normal * (1 if weight is None else weight) + (0 if bias is None else bias)
    return scaled.view(values.shape).movedim(-1, 1).to(x.dtype).contiguous()


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, whole: Spread, eps: float, exchange: Exchange) -> Tensor:
        deviation = (whole.squares / whole.count + eps).sqrt()
        normal = (rows - whole.mean) / deviation
        ctx.save_for_backward(normal, deviation)
        ctx.count, ctx.exchange = whole.count, exchange
        return normal

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        (normal, deviation), (u,) = ctx.saved_tensors, grads
        mean_u, mean_uh = ctx.exchange(torch.stack([u.sum(0), (u * normal).sum(0)])) / ctx.count
        return (u - mean_u - normal * mean_uh) / deviation, None, None, None
