"""Fits whose steps are replayed."""

import numpy as np
import torch
from torch import Tensor

from unskew.core.tree import Tree, map_tensors, tensors_of
from unskew.executors.batched.replay.steps import Replay, Steps, optimizer_inputs
from unskew.executors.batched.replay.tape import as_floats
from unskew.executors.batched.stack import stack, unstack
from unskew.executors.jobs import FitCounters, FitResult, FitSpec, new_fit_state
from unskew.training.runner import ModelRunner


class ReplayJob:
    """Fits that are alike, with their state stacked. No result depends on the others here."""

    def __init__(self, specs: list[FitSpec], replay: Replay) -> None:
        self._specs, self._replay = specs, replay
        fits = [spec.fit for spec in specs]
        own = stack([f.start for f in fits]), stack([f.moments for f in fits])
        self._state = new_fit_state(specs[0].training, *own, stack([f.carry for f in fits]))
        self._steps = Steps(specs, replay, len(self._state.moments.slots))
        # They are only read, so a tree that the fits share is looked at once.
        trees = {id(tree): tree for fit in fits for tree in (fit.start, fit.given)}
        self._floats = {key: list(map(as_floats, tensors_of(t))) for key, t in trees.items()}
        places = {key: [t.data_ptr() for t in tensors] for key, tensors in self._floats.items()}
        self._fixed = np.array([places[id(f.start)] + places[id(f.given)] for f in fits])
        self._point_at_state()

    @property
    def remaining(self) -> int:
        return self._steps.remaining

    def advance(self, runner: ModelRunner) -> None:
        self._steps.advance(self._addresses)
        for tensor, floats in self._converted:
            tensor.copy_(floats)

    def results(self) -> dict[int, FitResult]:
        ends = zip(self._specs, unstack(self._state), strict=True)
        return {spec.site: (state, self._replay.counters(spec)) for spec, state in ends}

    def snapshot(self) -> Tree:
        return self._state, self.remaining

    def restore(self, snapshot: Tree) -> None:
        self._state, self._steps.remaining = map_tensors(Tensor.contiguous, snapshot)
        self._point_at_state()

    def _point_at_state(self) -> None:
        state, count = self._state, len(self._specs)
        own = [*tensors_of((state.weights, state.carry)), state.loss_sum]
        floats = list(map(as_floats, own))
        self._converted = [(t, f) for t, f in zip(own, floats, strict=True) if f is not t]
        stacks = [*optimizer_inputs(state.moments), *floats]
        spans = [(0, 0) if t is None else (t.data_ptr(), t.nbytes // count) for t in stacks]
        starts, strides = np.array(spans).T
        self._addresses = np.hstack([starts + np.arange(count)[:, None] * strides, self._fixed])


def fit_in_place(specs: list[FitSpec], replay: Replay) -> list[tuple[float, FitCounters]]:
    """Run the fits in turn, each changing its `start` and `moments`. Returns their summed losses.

    They share one `start`, all in float32, and have neither a carry nor anything given.
    """
    losses, first = torch.zeros(len(specs)), specs[0].fit
    weights = [tensor.data_ptr() for tensor in tensors_of(first.start)]
    addresses = np.array(
        [
            [
                *(0 if t is None else t.data_ptr() for t in optimizer_inputs(spec.fit.moments)),  # type: ignore[arg-type]
                *(*weights, losses.data_ptr() + lane * losses.itemsize, *weights),
            ]
            for lane, spec in enumerate(specs)
        ]
    )
    assert first.moments is not None
    steps = Steps(specs, replay, len(first.moments.slots))
    while steps.remaining:
        steps.advance(addresses)
    return list(zip(losses.tolist(), map(replay.counters, specs), strict=True))
