"""One local step, as a rule sees it.

A rule maps a `Step` to a descent direction. It is written for one client and keeps no state of its
own, so that an engine may run it for many clients at once.
"""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from unskew.core.params import Params
from unskew.core.tree import Tree
from unskew.core.weights import Weights
from unskew.models.net import Phase
from unskew.training.losses import cross_entropy
from unskew.training.runner import Runner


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
    """`params` are the client's weights now, `start` those it began with, `x` and `y` the batch.

    `given` is fixed for the fit. Whatever the rule assigns to `carry` reaches its next step.
    """

    def __init__(
        self,
        runner: Runner,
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
        self.buffers = now.buffers
        self.loss: Tensor | None = None
        self.gradients_taken = 0
        self._runner = runner
        self._buffers_before = now.buffers

    def gradient(
        self, loss: Loss | None = None, *, at: Params | None = None, watch: str | None = None
    ) -> Params:
        """The gradient of `loss` (cross-entropy) at `at` (the current parameters) on this batch.

        Every call in a step uses the same dropout mask, and only the first moves the buffers.
        """

        phase: Phase = "train" if len(self.x) > 1 else "lone row"

        def objective(params: Params, tensors: list[Tensor]) -> Tensor:
            with self._runner.net.watching(watch) as watched:
                logits, buffers = self._runner.forward(tensors, self._buffers_before, self.x, phase)
            value = loss(Output(logits, params, watched)) if loss else cross_entropy(logits, self.y)
            if not self.gradients_taken:
                self.buffers = buffers
                # Plain cross-entropy, so that the training loss compares across methods.
                self.loss = cross_entropy(logits.detach(), self.y) if loss else value.detach()
            self.gradients_taken += 1
            return value

        return self._runner.differentiate(objective, self.params if at is None else at)

    def own_gradient(self, loss: Callable[[Params], Tensor]) -> Params:
        """The gradient of `loss(params)`, for a fit of a method's own small net.

        The run's model takes no part, so the fit may start from weights of any layout.
        """
        self.gradients_taken += 1
        return self._runner.differentiate(lambda params, _: loss(params), self.params)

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
    """The gradient of the batch's cross-entropy."""
    return step.gradient()
