"""One step of DP-SGD, as a rule sees it. It has the rows only as one clipped and noised sum."""

from collections.abc import Callable
from typing import Any, NoReturn

from unskew.core.errors import InputError
from unskew.core.params import Params
from unskew.core.tree import Tree
from unskew.core.weights import Weights
from unskew.models.functional import FunctionalModule
from unskew.training.step import Step


class NotCovered(InputError):
    """Its words hold nothing of the rows."""


def not_covered(what: str, fix: str = "Choose another method, or drop --epsilon.") -> NoReturn:
    raise NotCovered(f"The method {what}, which the guarantee of --epsilon would not cover. {fix}")


class PrivateStep:
    """It is no `Step`, so that whatever is added to that class stays out of reach."""

    def __init__(
        self,
        net: FunctionalModule,
        now: Weights,
        noised_gradient: Callable[[Weights], Params],
        start: Weights,
        given: Tree,
        carry: Tree,
    ) -> None:
        self.params, self.buffers = now.params, now.buffers
        self.start, self.given, self.carry = start, given, carry
        self.architecture, self.outcome = net.architecture, net.outcome
        self.loss = None
        self.gradients_taken = 0
        self._unused = [noised_gradient]  # a list, which the copies of a step share

    def gradient(self, loss: Any = None, *, at: Params | None = None, **others: Any) -> Params:
        if loss is not None or any(others.values()):
            not_covered("has a loss of its own")
        if not self._unused:
            not_covered("takes a second gradient in one step")
        self.gradients_taken = 1
        return self._unused.pop()(Weights(self.params if at is None else at, self.buffers))

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("x", "y") or hasattr(Step, name):
            not_covered(f"uses step.{name}")
        raise AttributeError(f"A private step has no attribute '{name}'")
