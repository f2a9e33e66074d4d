"""One local step, as a rule sees it.

A rule maps a `Step` to a descent direction. It is written for one client and keeps no state of its
own, so that an engine may run it for many clients at once.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from unskew.core.params import Params
from unskew.core.tree import Tree
from unskew.core.weights import Weights
from unskew.models.layers import Phase
from unskew.training.runner import ModelRunner


@dataclass(frozen=True)
class Output:
    """What a loss is computed from. Gradients flow through all of it."""

    logits: Tensor
    params: Params
    watched: list[Tensor]

    @property
    def features(self) -> Tensor:
        """The input of the layer named by `watch`, one row for each sample."""
        return self.watched[-1].flatten(1).to(self.logits.dtype)


Loss = Callable[[Output], Tensor]


class Step:
    """One local training step, as a rule sees it.

    Attributes:
        params: The site's parameters now.
        start: The weights that the fit began with.
        x: The batch's inputs.
        y: The batch's labels.
        given: Constants of the fit.
        carry: Whatever the rule assigns to it reaches its next step.

    Example:
        >>> def direction(self, step):
        ...     return step.gradient() + (step.params - step.start.params) * 0.1
    """

    def __init__(
        self,
        runner: ModelRunner,
        now: Weights,
        x: Tensor,
        y: Tensor,
        start: Weights,
        given: Tree,
        carry: Tree,
    ) -> None:
        self.params = now.params
        self.x = x
        self.y = y
        self.start = start
        self.given = given
        self.carry = carry
        self.architecture = runner.net.architecture
        self.outcome = runner.net.outcome
        self.buffers = now.buffers
        self.loss: Tensor | None = None
        self.gradients_taken = 0
        self._runner = runner
        self._buffers_before = now.buffers

    def gradient(
        self, loss: Loss | None = None, *, at: Params | None = None, watch: str | None = None
    ) -> Params:
        """The gradient of `loss` (the outcome's) at `at` (the current parameters) on this batch.

        Every call in a step uses the same dropout mask, and only the first moves the buffers.
        """

        phase: Phase = "train" if len(self.x) > 1 else "lone row"

        runner, usual = self._runner, self.outcome.usual
        tracking = runner.tracking(self.params if at is None else at)
        with torch.enable_grad(), runner.net.watching(watch) as watched, tracking as tracked:
            logits, buffers = runner.forward(tracked.tensors, self._buffers_before, self.x, phase)
            seen = Output(logits, tracked.params, list(watched))
            value = loss(seen) if loss else self.outcome.loss(logits, self.y)
            if not self.gradients_taken:
                self.buffers = buffers
                # The outcome's own loss, so that the training loss compares across methods.
                is_other = loss or usual is not self.outcome
                self.loss = usual.loss(logits.detach(), self.y) if is_other else value.detach()
            self.gradients_taken += 1
            gradient = runner.gradient(value, tracked)
            if at is None:
                runner.net.keep_edits(self.params)
            return gradient

    def own_gradient(self, loss: Callable[[Params], Tensor]) -> Params:
        """The gradient of `loss(params)`, for a fit of a method's own small net.

        The run's model takes no part, so the fit may start from weights of any layout.
        """
        self.gradients_taken += 1
        with torch.enable_grad():
            tracked = self._runner.track(self.params)
            return self._runner.gradient(loss(tracked.params), tracked)

    def at(self, weights: Weights) -> "Step":
        """A step on the same batch at other weights. Nothing that it does reaches this one."""
        other = copy.copy(self)
        other.params, other.loss, other.gradients_taken = weights.params, None, 0
        other.buffers = other._buffers_before = weights.buffers
        return other

    def predict(self, weights: Weights) -> Tensor:
        """The logits of `weights` on this batch, in evaluation mode and without gradient."""
        return self._runner.predict(weights, self.x)

    def features(self, weights: Weights, watch: str) -> Tensor:
        """As `predict`, but the input of the layer named `watch`, one row for each sample."""
        with self._runner.net.watching(watch) as watched:
            logits = self.predict(weights)
        return Output(logits, weights.params, watched).features


Rule = Callable[[Step], Params]


def supervised(step: Step) -> Params:
    """The gradient of the batch's loss."""
    return step.gradient()
