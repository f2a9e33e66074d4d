"""Fits made from other fits: with some tensors frozen, or with a second model on the same batches.

Both change which tensors the fit's vector holds. The optimisers act on each value alone, so a frozen
tensor feels no weight decay or momentum, and a second model has an optimiser of its own.
"""

from collections.abc import Callable, Generator, Hashable
from dataclasses import replace
from typing import Any

import torch

from unskew.core.params import Layout, Params, layout_of
from unskew.core.subsets import SECOND, merged, only, taken
from unskew.core.tree import Tree
from unskew.core.weights import Weights
from unskew.training.config import TrainConfig
from unskew.training.requests import Fit, Fitted
from unskew.training.step import Rule, Step

SecondRule = Callable[[Step, Step], Params]  # of the second model's step and the first's


class Bound:
    """A rule with leading arguments. Unlike a `partial`, it equals its like, so sites stack."""

    def __init__(self, name: str, function: Callable[..., Params], *arguments: Hashable) -> None:
        self.__qualname__, self.call = name, (function, *arguments)

    def __call__(self, step: Step) -> Params:
        function, *arguments = self.call
        return function(*arguments, step)  # type: ignore[operator]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bound) and self.call == other.call

    def __hash__(self) -> int:
        return hash(self.call)


def title_of(rule: Callable[..., Params]) -> str:
    return getattr(rule, "__qualname__", type(rule).__qualname__)


def plain_steps(training: TrainConfig) -> TrainConfig:
    """A step is then the rate times the direction, and a zero direction moves nothing."""
    return replace(training, optimizer="sgd", momentum=0, weight_decay=0)


def training_only(names: frozenset[str], fit: Fit) -> Generator[Fit, Any, Fitted]:
    """Do `fit` with every other tensor frozen. Its rule still sees the whole model."""
    start = fit.start.with_params(taken(fit.start.params, names))
    rule = Bound(f"{title_of(fit.rule)} of {len(names)} tensors", _with_frozen, fit.rule)
    end = yield replace(fit, start=start, rule=rule, given=(fit.start, fit.given))
    return replace(end, weights=merged(fit.start, only(end.weights, names)))


def _with_frozen(rule: Rule, step: Step) -> Params:
    start, given = step.given
    whole = step.at(merged(start, Weights(step.params, step.buffers)))
    whole.start, whole.given = start, given
    direction = taken(rule(whole), step.params.layout.names)
    if step.architecture.may_edit_weights:
        step.params.flat.copy_(taken(whole.params, step.params.layout.names).flat)
    step.buffers, step.carry = whole.buffers, whole.carry
    step.loss, step.gradients_taken = whole.loss, whole.gradients_taken
    return direction


def alongside(
    fit: Fit, second: Weights, rule: SecondRule, given: Tree = None, carry: Tree = None
) -> Generator[Fit, Any, tuple[Fitted, Weights, Tree]]:
    """Do `fit`, and train `second` by `rule`. It returns the fit's end, `second` and its carry."""
    layouts = fit.start.params.layout, second.params.layout
    both = Bound(f"{title_of(fit.rule)} with {title_of(rule)}", _both, fit.rule, rule, *layouts)
    start = _joined(fit.start, second)
    end = yield replace(
        fit, start=start, rule=both, given=(fit.given, given), carry=(fit.carry, carry)
    )
    first, second = _apart(end.weights, *layouts)
    return replace(end, weights=first, carry=end.carry[0]), second, end.carry[1]


def _both(rule: Rule, second_rule: SecondRule, layout: Layout, other: Layout, step: Step) -> Params:
    first, second = map(step.at, _apart(Weights(step.params, step.buffers), layout, other))
    first.start, second.start = _apart(step.start, layout, other)
    (first.given, second.given), (first.carry, second.carry) = step.given, step.carry
    own = second_rule(second, first)  # before the first rule moves its buffers
    both = _joined(Weights(rule(first), first.buffers), Weights(own, second.buffers))
    step.buffers, step.carry, step.loss = both.buffers, (first.carry, second.carry), first.loss
    step.gradients_taken = first.gradients_taken + second.gradients_taken
    return both.params


def _joined(first: Weights, second: Weights) -> Weights:
    a, b = first.params, second.params
    names = (*a.layout.names, *(SECOND + name for name in b.layout.names))
    layout = layout_of(names, a.layout.shapes + b.layout.shapes)
    buffers = first.buffers | {SECOND + name: buffer for name, buffer in second.buffers.items()}
    return Weights(Params(torch.cat([a.flat, b.flat]), layout), buffers)


def _apart(both: Weights, layout: Layout, other: Layout) -> tuple[Weights, Weights]:
    a, b = both.params.flat.split_with_sizes([layout.size, other.size])
    first = {name: buffer for name, buffer in both.buffers.items() if not name.startswith(SECOND)}
    second = {k.removeprefix(SECOND): v for k, v in both.buffers.items() if k not in first}
    return Weights(Params(a, layout), first), Weights(Params(b, other), second)
