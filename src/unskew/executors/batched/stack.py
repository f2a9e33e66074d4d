"""Many clients' fits as one, a client to a lane.

No batch is ever padded: a step runs only lanes whose batches have one size, so the mathematics is
that of separate clients whatever the loss or the layers do across rows.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from unskew.core.tree import Tree, builder, map_tensors, outline, tensors_of
from unskew.data.loader import BatchLoader
from unskew.executors.batched.runner import StackRunner
from unskew.executors.jobs import (
    FitCounters,
    FitResult,
    FitSpec,
    FitState,
    StepOutput,
    new_fit_state,
    optimizer_step,
    step_output,
)
from unskew.training.runner import ModelRunner
from unskew.training.step import Step


class StackJob:
    """Fits with one rule and one set of options. A freed lane takes the next fit.

    With `gather_tails`, short last batches wait until they can share a step with others.
    A step that cannot be stacked runs lane by lane after a call of `on_unstacked`, or else raises.
    """

    def __init__(
        self,
        specs: list[FitSpec],
        loader: BatchLoader,
        width: int,
        gather_tails: bool = False,
        on_unstacked: Callable[[RuntimeError], None] | None = None,
    ) -> None:
        self._specs = specs
        self._loader = loader
        self._gather_tails = gather_tails
        self._on_unstacked = on_unstacked
        self._rule, self._training = specs[0].fit.rule, specs[0].training
        self._counters = [[0, 0, 0] for _ in specs]  # as in FitCounters
        self._done: dict[int, FitState] = {}
        self._active = list(range(min(width, len(specs))))
        self._fit_states = self._new_fit_states(self._active)
        self._constants: Tree = None
        self._shared_start = all(spec.fit.start is specs[0].fit.start for spec in specs)
        self.remaining = sum(len(spec.batches) for spec in specs)

    def advance(self, runner: ModelRunner) -> None:
        by_size = defaultdict(list)
        for lane, number in enumerate(self._active):
            by_size[len(self._specs[number].batches[self._counters[number][0]])].append(lane)
        for size in [max(by_size)] if self._gather_tails else by_size:
            self._step(by_size[size], runner)
        self._refill()

    def results(self) -> dict[int, FitResult]:
        return {
            self._specs[n].site: (t, FitCounters(*self._counters[n])) for n, t in self._done.items()
        }

    def snapshot(self) -> Tree:
        return self._counters, self._done, self._active, self._fit_states, self.remaining

    def restore(self, snapshot: Tree) -> None:
        self._counters, self._done, self._active, self._fit_states, self.remaining = snapshot
        self._constants = None

    def _step(self, lanes: list[int], runner: ModelRunner) -> None:
        if self._constants is None:
            fits = [self._specs[number].fit for number in self._active]
            self._constants = stack(
                [(None if self._shared_start else f.start, f.given) for f in fits]
            )
        numbers = [self._active[lane] for lane in lanes]
        rows = np.array([self._specs[n].batches[self._counters[n][0]] for n in numbers])
        seeds = [self._specs[n].seed + self._counters[n][0] for n in numbers]
        whole = len(lanes) == len(self._active)
        fit_states, constants = self._fit_states, self._constants
        if not whole:
            index = torch.tensor(lanes, device=runner.device)
            fit_states, constants = _select((fit_states, constants), index)
        inputs = (
            fit_states.weights,
            *self._loader.batches(rows, seeds),
            *constants,
            fit_states.carry,
        )
        output = self._apply_rule(inputs, seeds, runner)
        if outline(output.carry) != outline(fit_states.carry):
            raise TypeError("a carry must keep its form to be stacked")
        fit_states = optimizer_step(output, fit_states, rows.shape[1], self._training, runner)
        if whole:
            self._fit_states = fit_states
        else:
            map_tensors(
                lambda all_, part: all_.index_copy_(0, index, part), self._fit_states, fit_states
            )
        for number in numbers:
            counters = self._counters[number]
            counters[0] += 1
            counters[1] += rows.shape[1] * (output.loss is not None)
            counters[2] += rows.shape[1] * output.gradients
        self.remaining -= len(numbers)

    def _apply_rule(self, inputs: Tree, seeds: list[int], runner: ModelRunner) -> StepOutput:
        form: list[StepOutput] = []

        def one_lane(*tensors: Tensor) -> tuple[Tensor, ...]:
            step = self._step_of(builder(inputs)(iter(tensors)), StackRunner(runner, seeds))
            form.append(step_output(self._rule(step), step))
            return tuple(tensors_of(form[0]))

        if len(seeds) > 1:
            try:
                stacked = torch.vmap(one_lane)(*tensors_of(inputs))
                return builder(form[0])(tensor.contiguous() for tensor in stacked)
            except RuntimeError as error:  # on this batch the rule took a branch that vmap cannot
                if self._on_unstacked is None:
                    raise
                self._on_unstacked(error)
        outputs = []
        for lane, seed in zip(unstack(inputs), seeds, strict=True):
            runner.begin_step([seed])
            step = self._step_of(lane, runner)
            outputs.append(step_output(self._rule(step), step))
        return stack(outputs)

    def _step_of(self, inputs: Tree, runner: ModelRunner) -> Step:
        weights, x, y, start, given, carry = inputs
        return Step(runner, weights, x, y, start or self._specs[0].fit.start, given, carry)

    def _refill(self) -> None:
        ended = [self._counters[n][0] == len(self._specs[n].batches) for n in self._active]
        if not any(ended):
            return
        device = self._fit_states.loss_sum.device
        finished = torch.tensor(ended, device=device)
        leaving = (
            self._fit_states if all(ended) else _select(self._fit_states, finished.nonzero()[:, 0])
        )
        numbers = [n for n, end in zip(self._active, ended, strict=True) if end]
        self._done.update(zip(numbers, unstack(leaving), strict=True))
        self._active = [n for n, end in zip(self._active, ended, strict=True) if not end]
        self._fit_states = _select(self._fit_states, (~finished).nonzero()[:, 0])
        self._constants = None
        admitted = len(self._done) + len(self._active)
        if joining := list(range(admitted, min(admitted + len(numbers), len(self._specs)))):
            new = self._new_fit_states(joining)
            self._fit_states = map_tensors(lambda *both: torch.cat(both), self._fit_states, new)
            self._active += joining

    def _new_fit_states(self, numbers: list[int]) -> FitState:
        fits = [self._specs[number].fit for number in numbers]
        return new_fit_state(self._training, *stack([(f.start, f.moments, f.carry) for f in fits]))


def stack(trees: Sequence[Tree]) -> Tree:
    if all(tree is trees[0] for tree in trees):
        return map_tensors(
            lambda t: t.expand(len(trees), *t.shape).clone(memory_format=torch.contiguous_format),
            trees[0],
        )
    return map_tensors(lambda *tensors: torch.stack(tensors), *trees)


def unstack(tree: Tree) -> list[Tree]:
    build = builder(tree)
    return [build(iter(lane)) for lane in zip(*[t.unbind() for t in tensors_of(tree)], strict=True)]


def _select(tree: Tree, index: Tensor) -> Tree:
    return map_tensors(lambda tensor: tensor.index_select(0, index), tree)
