"""A training step that reads and writes the same tensors each time, as a graph needs."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from unskew.core.params import in_single
from unskew.core.tree import Tree, builder, map_tensors, outline, tensors_of
from unskew.executors.batched.runner import StackRunner
from unskew.executors.batched.stack import stack
from unskew.executors.graphs.capture_check import NotCapturable
from unskew.executors.graphs.inputs import Masks
from unskew.executors.jobs import (
    FitSpec,
    FitState,
    StepOutput,
    new_fit_state,
    optimizer_step,
    step_output,
)
from unskew.training.config import TrainConfig
from unskew.training.optimizers import OptimizerState, descend
from unskew.training.runner import KeyedDropout, ModelRunner
from unskew.training.step import Step


class StaticStep:
    """The state, constants and learning rate of `lanes` fits that are like `spec`.

    With several lanes each tensor has a leading axis of them. All lanes compute at every step,
    so that no shape changes, and those that sit it out are put back as they were.
    """

    def __init__(self, spec: FitSpec, lanes: int, runner: ModelRunner) -> None:
        self.lanes = lanes
        self._rule, self._training, self._runner = spec.fit.rule, spec.training, runner
        self.state, self._constants = map_tensors(Tensor.clone, self._loaded([spec]))
        self._rate = self.state.loss_sum.new_zeros(())
        if any(t.device != self._rate.device for t in tensors_of((self.state, self._constants))):
            raise NotCapturable("it is given a tensor on another device")

    def load(self, specs: Sequence[FitSpec]) -> None:
        """Begin these fits, which have one learning rate."""
        write((self.state, self._constants), self._loaded(specs))
        self._rate.fill_(in_single(specs[0].training.lr))

    def __call__(self, x: Tensor, y: Tensor, active: Tensor, masks: Masks) -> tuple[bool, int]:
        """Step the `active` lanes. It returns whether there was a loss, and how many gradients."""
        state, runner = self.state, _StaticRunner(self._runner, masks, self._rate)
        if self.lanes == 1:
            output = self._apply_rule(
                runner, (state.weights, x[0], y[0], *self._constants, state.carry)
            )
        else:
            state = map_tensors(Tensor.clone, state)
            inputs = state.weights, x, y, *self._constants, state.carry
            output = self._apply_to_lanes(inputs, masks)
        if outline((output.buffers, output.carry)) != outline((state.weights.buffers, state.carry)):
            raise NotCapturable("its carry or its buffers change their form")
        after = optimizer_step(output, state, x.shape[1], self._training, runner)
        if self.lanes == 1:
            write(state, after)
        else:
            for old, new in zip(tensors_of(self.state), tensors_of(after), strict=True):
                torch.where(active.view(-1, *[1] * (old.ndim - 1)), new, old, out=old)
        return output.loss is not None, output.gradients

    def _apply_rule(self, runner: ModelRunner, inputs: Tree) -> StepOutput:
        step = Step(runner, *inputs)
        return step_output(self._rule(step), step)

    def _apply_to_lanes(self, inputs: Tree, masks: Masks) -> StepOutput:
        form: list[StepOutput] = []

        def one_lane(*tensors: Tensor) -> tuple[Tensor, ...]:
            runner = _StaticStackRunner(self._runner, masks, self.lanes)
            form.append(self._apply_rule(runner, builder(inputs)(iter(tensors))))
            return tuple(tensors_of(form[0]))

        stacked = torch.vmap(one_lane)(*tensors_of(inputs))
        return builder(form[0])(iter(stacked))

    def _loaded(self, specs: Sequence[FitSpec]) -> tuple[FitState, Tree]:
        """Spare lanes repeat the first fit."""
        fits = [spec.fit for spec in specs] + [specs[0].fit] * (self.lanes - len(specs))
        parts = [(fit.start, fit.moments, fit.carry, fit.given) for fit in fits]
        start, moments, carry, given = stack(parts) if self.lanes > 1 else parts[0]
        return new_fit_state(self._training, start, moments, carry), (start, given)


def form_of(spec: FitSpec) -> object:
    """Equal for fits that one `StaticStep` can serve, if their rule is the same."""
    fit, training = spec.fit, replace(spec.training, lr=0, epochs=1, steps=None)
    return outline((fit.start, fit.given, fit.carry)), training


def write(targets: Tree, sources: Tree) -> None:
    map_tensors(lambda target, source: target is source or target.copy_(source), targets, sources)


class _StaticRunner(ModelRunner):
    """It seeds nothing, which a capture forbids."""

    def __init__(self, runner: ModelRunner, masks: Masks, rate: Tensor) -> None:
        super().__init__(runner.net, runner.device, runner.precision)
        self._masks, self._rate = masks, rate

    def mode(self) -> KeyedDropout:
        mode = KeyedDropout(self.seeds)
        mode.masks = self._masks.reader()  # type: ignore[method-assign]
        return mode

    def descend(
        self, training: TrainConfig, params: Tensor, direction: Tensor, moments: OptimizerState
    ) -> None:
        descend(training, params, direction, moments, self._rate)


class _StaticStackRunner(StackRunner):
    def __init__(self, runner: ModelRunner, masks: Masks, lanes: int) -> None:
        super().__init__(runner, [0] * lanes)
        self._masks = masks

    def mode(self) -> KeyedDropout:  # type: ignore[override]
        mode = super().mode()
        mode.masks = self._masks.reader()  # type: ignore[method-assign]
        return mode
