"""Fits whose steps are launched as graphs. Nothing here waits for the device."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unskew.core.tree import Tree, map_tensors
from unskew.executors.batched.stack import unstack
from unskew.executors.graphs.inputs import Batch, ResidentLoader
from unskew.executors.graphs.static_step import write
from unskew.executors.graphs.stream import StreamGraphs
from unskew.executors.jobs import FitCounters, FitResult, FitSpec, FitState
from unskew.training.runner import ModelRunner

WINDOW_STEPS, WINDOW_VALUES = 32, 2**23  # the most steps, and input values, made ready at once


class Launch(NamedTuple):
    """One step of the fits `together`, taken by `lanes` of them."""

    together: list[FitSpec]
    lanes: list[int]
    seeds: list[int]
    table: np.ndarray  # as `SizedStep.order`


class GraphJob:
    """Each stream works through its pile of fits, as many at a time as it has lanes.

    The graphs must be prepared for every batch size, and serve no other job until this one ends.
    """

    def __init__(self, piles: Sequence[list[FitSpec]], graphs: Sequence[StreamGraphs]) -> None:
        self._queues = [_Queue(*pair) for pair in zip(piles, graphs, strict=True)]

    @property
    def remaining(self) -> int:
        return sum(queue.remaining for queue in self._queues)

    def advance(self, runner: ModelRunner) -> None:
        for queue in self._queues:
            if queue.remaining:
                queue.advance()

    def results(self) -> dict[int, FitResult]:
        return {site: end for queue in self._queues for site, end in queue.results().items()}

    def snapshot(self) -> Tree:
        return [queue.snapshot() for queue in self._queues]

    def restore(self, snapshot: Tree) -> None:
        for queue, saved in zip(self._queues, snapshot, strict=True):
            queue.restore(saved)


class _Queue:
    def __init__(self, specs: list[FitSpec], graphs: StreamGraphs) -> None:
        self._specs, self._graphs = specs, graphs
        width = graphs.step.lanes
        self._launches = [
            launch
            for first in range(0, len(specs), width)
            for launch in _launches(specs[first : first + width], width)
        ]
        self._position = 0
        self._loaded: list[FitSpec] | None = None
        self._done: dict[int, FitState] = {}
        self._batches: dict[int, Batch] = {}  # that are made already, by their launch's position
        tables = [launch.table for launch in self._launches]
        step_values = max(table.size for table in tables) * graphs.loader.values_per_row
        self._window = max(min(WINDOW_VALUES // step_values, WINDOW_STEPS), 1)
        # All the row orders go to the device in one copy, which pinned memory need not wait for.
        host = torch.from_numpy(np.concatenate(tables, axis=None)).pin_memory()
        with graphs.alone():
            parts = host.to(graphs.device, non_blocking=True).split([t.size for t in tables])
        self._orders = [part.view(t.shape) for part, t in zip(parts, tables, strict=True)]

    @property
    def remaining(self) -> int:
        return len(self._launches) - self._position

    def advance(self) -> None:
        launch, step = self._launches[self._position], self._graphs.step
        with torch.cuda.stream(self._graphs.stream):
            if launch.together is not self._loaded:
                step.load(launch.together)
                self._loaded = launch.together
            order = self._orders[self._position]
            self._graphs.launch(order, self._batch(), launch.lanes, launch.seeds)
            self._position += 1
            if not self.remaining or self._launches[self._position].together is not self._loaded:
                state = map_tensors(Tensor.clone, step.state)
                ends = unstack(state) if step.lanes > 1 else [state]
                self._done.update(zip((s.site for s in launch.together), ends, strict=False))
                self._loaded = None

    def results(self) -> dict[int, FitResult]:
        torch.cuda.current_stream().wait_stream(self._graphs.stream)
        return {spec.site: (self._done[spec.site], self._counters(spec)) for spec in self._specs}

    def snapshot(self) -> Tree:
        torch.cuda.current_stream().wait_stream(self._graphs.stream)
        return self._position, self._done, self._graphs.step.state if self._loaded else None

    def restore(self, snapshot: Tree) -> None:
        self._position, self._done, state = snapshot
        if state is not None:
            self._loaded = self._launches[self._position].together
            with self._graphs.alone():
                self._graphs.step.load(self._loaded)
                write(self._graphs.step.state, state)

    def _batch(self) -> Batch | None:
        """Return the next launch's batch, or None if its graph gathers the rows itself.

        Making one batch takes the host longer than its step takes the GPU, so those of a window of
        launches are made together. The windows are fixed, so a resumed run makes the same.
        """
        loader = self._graphs.loader
        if isinstance(loader, ResidentLoader):
            return None
        if self._position not in self._batches:
            first = self._position - self._position % self._window
            shape = self._launches[self._position].table.shape
            window = enumerate(self._launches[first : first + self._window], first)
            alike = {place: launch for place, launch in window if launch.table.shape == shape}
            rows = np.concatenate([launch.table[:, 1:] for launch in alike.values()])
            x, y = loader.batches(rows, [s for launch in alike.values() for s in launch.seeds])
            made = zip(x.split(shape[0]), y.split(shape[0]), strict=True)
            self._batches.update(zip(alike, made, strict=True))
        return self._batches.pop(self._position)

    def _counters(self, spec: FitSpec) -> FitCounters:
        rows = gradients = 0
        for size, count in Counter(map(len, spec.batches)).items():
            sized = self._graphs.sized[size]
            rows += count * size * sized.has_loss
            gradients += count * size * sized.gradients
        return FitCounters(len(spec.batches), rows, gradients)


def _launches(specs: list[FitSpec], width: int) -> Iterator[Launch]:
    """No batch is padded. The largest go first, so short ones wait until they can share a step."""
    taken = [0] * len(specs)
    waiting: dict[int, list[int]] = defaultdict(list)
    for lane, spec in enumerate(specs):
        waiting[len(spec.batches[0])].append(lane)
    while waiting:
        lanes = waiting.pop(size := max(waiting))
        table, seeds = np.zeros((width, 1 + size), np.int64), [0] * width
        table[:, 1:] = specs[lanes[0]].batches[taken[lanes[0]]]  # for the lanes that sit it out
        table[lanes, 0] = 1
        for lane in lanes:
            spec = specs[lane]
            table[lane, 1:], seeds[lane] = spec.batches[taken[lane]], spec.seed + taken[lane]
            taken[lane] += 1
            if taken[lane] < len(spec.batches):
                waiting[len(spec.batches[taken[lane]])].append(lane)
        yield Launch(specs, lanes, seeds, table)
