"""SGD and Adam on flat vectors, in place. Leading axes are independent clients."""

import math

import torch
from torch import Tensor

from unskew.core.tree import record
from unskew.training.options import Training

BETA2 = 0.999
SLOTS = {"sgd": 1, "adam": 2, "amsgrad": 3}


@record
class Moments:
    """An optimiser's memory: the velocity, or Adam's averages and step count."""

    slots: tuple[Tensor, ...]
    steps: Tensor | None


def fresh_moments(training: Training, params: Tensor) -> Moments:
    is_sgd = training.optimizer == "sgd"
    count = 0 if is_sgd and not training.momentum else SLOTS[training.optimizer]
    steps = None if is_sgd else params.new_zeros((*params.shape[:-1], 1))
    return Moments(tuple(torch.zeros_like(params) for _ in range(count)), steps)


def descend(training: Training, params: Tensor, direction: Tensor, moments: Moments) -> None:
    """One step. Weight decay joins the direction before any momentum, as in `torch.optim`."""
    if training.weight_decay:
        direction = direction.add(params, alpha=training.weight_decay)
    if training.optimizer != "sgd":
        _adam(training, params, direction, moments)
        return
    for velocity in moments.slots:
        direction = torch.add(direction, velocity, alpha=training.momentum, out=velocity)
    params.add_(direction, alpha=-training.lr)


def _adam(training: Training, params: Tensor, direction: Tensor, moments: Moments) -> None:
    assert moments.steps is not None
    mean, square, *peaks = moments.slots
    steps = moments.steps.add_(1)
    mean.lerp_(direction, 1 - training.beta1)
    square.mul_(BETA2).addcmul_(direction, direction, value=1 - BETA2)
    for peak in peaks:
        square = torch.maximum(peak, square, out=peak)
    square_bias = -torch.expm1(steps * math.log(BETA2))
    scale = (square / square_bias).sqrt_().add_(training.eps).mul_(1 - training.beta1**steps)
    params.addcdiv_(mean, scale, value=-training.lr)
