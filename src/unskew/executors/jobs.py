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
from unskew.data.loader import BatchLoader
from unskew.training.config import TrainConfig
from unskew.training.optimizers import OptimizerState, new_optimizer_state
from unskew.training.requests import Fit, JointGradient
from unskew.training.runner import ModelRunner
from unskew.training.step import Step


@dataclass
class FitSpec:
    """A site's request with everything random settled. Step k draws from `seed + k`."""

    site: int
    fit: Fit
    training: TrainConfig
    batches: Sequence[np.ndarray]
    seed: int


@dataclass
class JointPart:
    """A site's part in a joint gradient."""

    request: JointGradient
    seed: int


@record(tag="engines.Trainee")
class FitState:
    """What changes during a fit. In a stack, each tensor has a leading axis of clients."""

    weights: Weights
    moments: OptimizerState
    carry: Tree
    loss_sum: Tensor


@record(tag="engines.Tally")
class FitCounters:
    """Steps taken, rows that the loss was summed over, and per-sample gradients."""

    steps: int = 0
    rows: int = 0
    gradient_samples: int = 0


@record
class StepOutput:
    """The update direction, buffers and loss from one batch."""

    direction: Tensor
    buffers: dict[str, Tensor]
    carry: Tree
    loss: Tensor | None
    gradients: int


FitResult = tuple[FitState, FitCounters]


class Job(Protocol):
    @property
    def remaining(self) -> int:
        """The steps left."""

    def advance(self, runner: ModelRunner) -> None: ...

    def results(self) -> dict[int, FitResult]:
        """By site, once no step is left."""

    def snapshot(self) -> Tree: ...

    def restore(self, snapshot: Tree) -> None: ...


def new_fit_state(
    training: TrainConfig, weights: Weights, moments: OptimizerState | None, carry: Tree
) -> FitState:
    """It takes ownership of its arguments, and changes them in place."""
    flat = weights.params.flat
    moments = moments or new_optimizer_state(training, flat)
    return FitState(weights, moments, carry, flat.new_zeros(flat.shape[:-1]))


def step_output(direction: Params, step: Step) -> StepOutput:
    """Collect what a rule returned and what it left in `step`."""
    if not isinstance(direction, Params):
        raise InputError(
            f"A rule returned a {type(direction).__name__}. Return parameters, such as "
            "step.gradient()."
        )
    # The carry may alias the parameters, which are about to change in place.
    carry = map_tensors(Tensor.clone, step.carry)
    return StepOutput(direction.flat, step.buffers, carry, step.loss, step.gradients_taken)


def optimizer_step(
    output: StepOutput, fit_state: FitState, rows: int, training: TrainConfig, runner: ModelRunner
) -> FitState:
    params = fit_state.weights.params
    with runner.net.sparing(params, output.direction, fit_state.moments.slots):
        runner.descend(training, params.flat, output.direction, fit_state.moments)
    if output.loss is not None:
        fit_state.loss_sum.add_(output.loss, alpha=rows)
    return FitState(
        Weights(params, output.buffers), fit_state.moments, output.carry, fit_state.loss_sum
    )


class OneSiteJob:
    """The state of a job that fits one site, from its own copy of the start."""

    def __init__(self, site: int, fit: Fit, training: TrainConfig) -> None:
        self._site = site
        own = map_tensors(Tensor.clone, (fit.start, fit.moments, fit.carry))
        self._fit_state = new_fit_state(training, *own)
        self._counters = FitCounters()

    def results(self) -> dict[int, FitResult]:
        return {self._site: (self._fit_state, self._counters)}

    def snapshot(self) -> Tree:
        return self._fit_state, self._counters

    def restore(self, snapshot: Tree) -> None:
        self._fit_state, self._counters = snapshot


class SingleJob(OneSiteJob):
    """One client's plain training loop."""

    def __init__(self, spec: FitSpec, loader: BatchLoader) -> None:
        self._spec = spec
        self._loader = loader
        super().__init__(spec.site, spec.fit, spec.training)

    @property
    def remaining(self) -> int:
        return len(self._spec.batches) - self._counters.steps

    def advance(self, runner: ModelRunner) -> None:
        spec, fit_state, counters = self._spec, self._fit_state, self._counters
        rows, seed = spec.batches[counters.steps], spec.seed + counters.steps
        x, y = self._loader.batch(rows, seed)
        runner.begin_step([seed])
        step = Step(
            runner, fit_state.weights, x, y, spec.fit.start, spec.fit.given, fit_state.carry
        )
        output = step_output(spec.fit.rule(step), step)
        self._fit_state = optimizer_step(output, fit_state, len(rows), spec.training, runner)
        self._counters = FitCounters(
            counters.steps + 1,
            counters.rows + len(rows) * (output.loss is not None),
            counters.gradient_samples + len(rows) * output.gradients,
        )
