"""A fit in progress. Its state is plain data, so it can change threads and be saved midway."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.params import Params
from unskew.core.tree import Tree, map_tensors, record
from unskew.core.weights import Weights
from unskew.training.feed import Feeder
from unskew.training.optimisers import Moments, fresh_moments
from unskew.training.options import Training
from unskew.training.requests import Fit, JointGradient
from unskew.training.runner import Runner
from unskew.training.step import Rule, Step


@dataclass
class Order:
    """A site's request with everything random settled. Step k draws from `seed + k`."""

    site: int
    fit: Fit
    training: Training
    batches: Sequence[np.ndarray]
    seed: int


@dataclass
class Share:
    """A site's part in a joint gradient."""

    request: JointGradient
    seed: int


@record
class Trainee:
    """What changes during a fit. In a stack, each tensor has a leading axis of clients."""

    weights: Weights
    moments: Moments
    carry: Tree
    loss_sum: Tensor


@record
class Tally:
    """Steps taken, rows that the loss was summed over, and per-sample gradients."""

    steps: int = 0
    rows: int = 0
    gradient_samples: int = 0


@record
class Advice:
    """What a rule made of one batch."""

    direction: Tensor
    buffers: dict[str, Tensor]
    carry: Tree
    loss: Tensor | None
    gradients: int


Outcome = tuple[Trainee, Tally]


class Job(Protocol):
    @property
    def remaining(self) -> int:
        """The steps left."""

    def advance(self, runner: Runner) -> None: ...

    def outcomes(self) -> dict[int, Outcome]:
        """By site, once no step is left."""

    def snapshot(self) -> Tree: ...

    def restore(self, snapshot: Tree) -> None: ...


def new_trainee(
    training: Training, weights: Weights, moments: Moments | None, carry: Tree
) -> Trainee:
    """It takes ownership of its arguments, and changes them in place."""
    flat = weights.params.flat
    moments = moments or fresh_moments(training, flat)
    return Trainee(weights, moments, carry, flat.new_zeros(flat.shape[:-1]))


def consult(rule: Rule, step: Step) -> Advice:
    direction = rule(step)
    if not isinstance(direction, Params):
        raise InputError(
            f"A rule returned a {type(direction).__name__}. Return parameters, such as "
            "step.gradient()."
        )
    # The carry may alias the parameters, which are about to change in place.
    carry = map_tensors(Tensor.clone, step.carry)
    return Advice(direction.flat, step.buffers, carry, step.loss, step.gradients_taken)


def follow(
    advice: Advice, trainee: Trainee, rows: int, training: Training, runner: Runner
) -> Trainee:
    params = trainee.weights.params
    runner.descend(training, params.flat, advice.direction, trainee.moments)
    if advice.loss is not None:
        trainee.loss_sum.add_(advice.loss, alpha=rows)
    return Trainee(Weights(params, advice.buffers), trainee.moments, advice.carry, trainee.loss_sum)


class SingleJob:
    """One client's plain training loop."""

    def __init__(self, order: Order, feeder: Feeder) -> None:
        self._order = order
        self._feeder = feeder
        own = map_tensors(Tensor.clone, (order.fit.start, order.fit.moments, order.fit.carry))
        self._trainee = new_trainee(order.training, *own)
        self._tally = Tally()

    @property
    def remaining(self) -> int:
        return len(self._order.batches) - self._tally.steps

    def advance(self, runner: Runner) -> None:
        order, trainee, tally = self._order, self._trainee, self._tally
        rows, seed = order.batches[tally.steps], order.seed + tally.steps
        x, y = self._feeder.batch(rows, seed)
        runner.begin_step([seed])
        step = Step(runner, trainee.weights, x, y, order.fit.start, order.fit.given, trainee.carry)
        advice = consult(order.fit.rule, step)
        self._trainee = follow(advice, trainee, len(rows), order.training, runner)
        self._tally = Tally(
            tally.steps + 1,
            tally.rows + len(rows) * (advice.loss is not None),
            tally.gradient_samples + len(rows) * advice.gradients,
        )

    def outcomes(self) -> dict[int, Outcome]:
        return {self._order.site: (self._trainee, self._tally)}

    def snapshot(self) -> Tree:
        return self._trainee, self._tally

    def restore(self, snapshot: Tree) -> None:
        self._trainee, self._tally = snapshot
