"""SGD and Adam on flat vectors, in place. Leading axes are independent clients."""

import math

import torch
from torch import Tensor

from unskew.core.params import in_single
from unskew.core.tree import record
from unskew.training.config import TrainConfig

BETA2 = 0.999
SLOTS = {"sgd": 1, "adam": 2, "adamw": 2, "amsgrad": 3}


@record(tag="training.Moments")
class OptimizerState:
    """An optimiser's memory: the velocity, or Adam's averages and step count."""

    slots: tuple[Tensor, ...]
    steps: Tensor | None


def new_optimizer_state(training: TrainConfig, params: Tensor) -> OptimizerState:
    is_sgd = training.optimizer == "sgd"
    count = 0 if is_sgd and not training.momentum else SLOTS[training.optimizer]
    steps = None if is_sgd else params.new_zeros((*params.shape[:-1], 1))
    return OptimizerState(tuple(torch.zeros_like(params) for _ in range(count)), steps)


def descend(
    training: TrainConfig,
    params: Tensor,
    direction: Tensor,
    moments: OptimizerState,
    rate: Tensor | None = None,
) -> None:
    """One step, as in `torch.optim`. The L2 penalty joins the direction before any momentum.

    `rate` replaces `training.lr`, which a CUDA graph would keep as a constant.
    """
    if rate is not None and training.optimizer == "adamw":
        params.mul_(1 - rate * training.weight_decay)
    elif training.shrink != 1:
        params.mul_(in_single(training.shrink))
    if training.l2:
        direction = direction.add(params, alpha=in_single(training.l2))
    if training.optimizer != "sgd":
        _adam(training, params, direction, moments, rate)
        return
    for velocity in moments.slots:
        direction = torch.add(direction, velocity, alpha=training.momentum, out=velocity)
    if rate is None:
        params.add_(direction, alpha=in_single(-training.lr))
    else:
        params.addcmul_(direction, rate, value=-1)


def _adam(
    training: TrainConfig,
    params: Tensor,
    direction: Tensor,
    moments: OptimizerState,
    rate: Tensor | None,
) -> None:
    assert moments.steps is not None
    mean, square, *peaks = moments.slots
    steps = moments.steps.add_(1)
    mean.lerp_(direction, 1 - training.beta1)
    square.mul_(BETA2).addcmul_(direction, direction, value=1 - BETA2)
    for peak in peaks:
        square = torch.maximum(peak, square, out=peak)
    square_bias = -torch.expm1(steps * math.log(BETA2))
    scale = (square / square_bias).sqrt_().add_(training.eps).mul_(1 - training.beta1**steps)
    if rate is None:
        params.addcdiv_(mean, scale, value=in_single(-training.lr))
    else:
        params.addcmul_(mean / scale, rate, value=-1)
