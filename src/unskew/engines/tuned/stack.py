"""Many clients' fits as one, a client to a lane.

No batch is ever padded: a step runs only lanes whose batches have one size, so the mathematics is
that of separate clients whatever the loss or the layers do across rows.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from unskew.core.tree import Tree, builder, map_tensors, outline, tensors_of
from unskew.engines.jobs import Advice, Order, Outcome, Tally, Trainee, consult, follow, new_trainee
from unskew.engines.tuned.runner import StackRunner
from unskew.training.feed import Feeder
from unskew.training.runner import Runner
from unskew.training.step import Step


class StackJob:
    """Orders with one rule and one set of options. A freed lane takes the next order.

    With `gather_tails`, short last batches wait until they can share a step with others.
    Unless `strict`, a step that cannot be stacked runs lane by lane.
    """

    def __init__(
        self,
        orders: list[Order],
        feeder: Feeder,
        width: int,
        *,
        gather_tails: bool = False,
        strict: bool = False,
    ) -> None:
        self._orders = orders
        self._feeder = feeder
        self._gather_tails = gather_tails
        self._strict = strict
        self._rule, self._training = orders[0].fit.rule, orders[0].training
        self._tallies = [[0, 0, 0] for _ in orders]  # as in Tally
        self._done: dict[int, Trainee] = {}
        self._active = list(range(min(width, len(orders))))
        self._trainees = self._new_trainees(self._active)
        self._constants: Tree = None
        self._shared_start = all(order.fit.start is orders[0].fit.start for order in orders)
        self.remaining = sum(len(order.batches) for order in orders)

    def advance(self, runner: Runner) -> None:
        by_size = defaultdict(list)
        for lane, number in enumerate(self._active):
            by_size[len(self._orders[number].batches[self._tallies[number][0]])].append(lane)
        for size in [max(by_size)] if self._gather_tails else by_size:
            self._step(by_size[size], runner)
        self._refill()

    def outcomes(self) -> dict[int, Outcome]:
        return {self._orders[n].site: (t, Tally(*self._tallies[n])) for n, t in self._done.items()}

    def snapshot(self) -> Tree:
        return self._tallies, self._done, self._active, self._trainees, self.remaining

    def restore(self, snapshot: Tree) -> None:
        self._tallies, self._done, self._active, self._trainees, self.remaining = snapshot
        self._constants = None

    def _step(self, lanes: list[int], runner: Runner) -> None:
        if self._constants is None:
            fits = [self._orders[number].fit for number in self._active]
            self._constants = stack(
                [(None if self._shared_start else f.start, f.given) for f in fits]
            )
        numbers = [self._active[lane] for lane in lanes]
        rows = np.array([self._orders[n].batches[self._tallies[n][0]] for n in numbers])
        seeds = [self._orders[n].seed + self._tallies[n][0] for n in numbers]
        whole = len(lanes) == len(self._active)
        trainees, constants = self._trainees, self._constants
        if not whole:
            index = torch.tensor(lanes, device=runner.device)
            trainees, constants = _select((trainees, constants), index)
        inputs = (trainees.weights, *self._feeder.batches(rows, seeds), *constants, trainees.carry)
        advice = self._consult(inputs, seeds, runner)
        if outline(advice.carry) != outline(trainees.carry):
            raise TypeError("a carry must keep its form to be stacked")
        trainees = follow(advice, trainees, rows.shape[1], self._training, runner)
        if whole:
            self._trainees = trainees
        else:
            map_tensors(
                lambda all_, part: all_.index_copy_(0, index, part), self._trainees, trainees
            )
        for number in numbers:
            tally = self._tallies[number]
            tally[0] += 1
            tally[1] += rows.shape[1] * (advice.loss is not None)
            tally[2] += rows.shape[1] * advice.gradients
        self.remaining -= len(numbers)

    def _consult(self, inputs: Tree, seeds: list[int], runner: Runner) -> Advice:
        if len(seeds) > 1:
            try:
                return self._consult_together(inputs, seeds, runner)
            except RuntimeError:  # on this batch the rule took a branch that vmap cannot follow
                if self._strict:
                    raise
        advice = []
        for lane, seed in zip(unstack(inputs), seeds, strict=True):
            runner.begin_step([seed])
            advice.append(self._consult_lane(lane, runner))
        return stack(advice)

    def _consult_together(self, inputs: Tree, seeds: list[int], runner: Runner) -> Advice:
        form: list[Advice] = []

        def one_lane(*tensors: Tensor) -> tuple[Tensor, ...]:
            lane = builder(inputs)(iter(tensors))
            form.append(self._consult_lane(lane, StackRunner(runner, seeds)))
            return tuple(tensors_of(form[0]))

        outputs = torch.vmap(one_lane)(*tensors_of(inputs))
        return builder(form[0])(output.contiguous() for output in outputs)

    def _consult_lane(self, inputs: Tree, runner: Runner) -> Advice:
        weights, x, y, start, given, carry = inputs
        start = start or self._orders[0].fit.start
        return consult(self._rule, Step(runner, weights, x, y, start, given, carry))

    def _refill(self) -> None:
        ended = [self._tallies[n][0] == len(self._orders[n].batches) for n in self._active]
        if not any(ended):
            return
        device = self._trainees.loss_sum.device
        finished = torch.tensor(ended, device=device)
        leaving = (
            self._trainees if all(ended) else _select(self._trainees, finished.nonzero()[:, 0])
        )
        numbers = [n for n, end in zip(self._active, ended, strict=True) if end]
        self._done.update(zip(numbers, unstack(leaving), strict=True))
        self._active = [n for n, end in zip(self._active, ended, strict=True) if not end]
        self._trainees = _select(self._trainees, (~finished).nonzero()[:, 0])
        self._constants = None
        admitted = len(self._done) + len(self._active)
        if joining := list(range(admitted, min(admitted + len(numbers), len(self._orders)))):
            new = self._new_trainees(joining)
            self._trainees = map_tensors(lambda *both: torch.cat(both), self._trainees, new)
            self._active += joining

    def _new_trainees(self, numbers: list[int]) -> Trainee:
        fits = [self._orders[number].fit for number in numbers]
        return new_trainee(self._training, *stack([(f.start, f.moments, f.carry) for f in fits]))


def stack(trees: Sequence[Tree]) -> Tree:
    return map_tensors(lambda *tensors: torch.stack(tensors), *trees)


def unstack(tree: Tree) -> list[Tree]:
    build = builder(tree)
    return [build(iter(lane)) for lane in zip(*[t.unbind() for t in tensors_of(tree)], strict=True)]


def _select(tree: Tree, index: Tensor) -> Tree:
    return map_tensors(lambda tensor: tensor.index_select(0, index), tree)
