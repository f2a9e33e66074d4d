"""The default executor on CUDA: tiny nets step as one stacked graph, others on a stream each."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache, partial

import torch
from torch import Tensor

from unskew.core.streams import globals_restored
from unskew.data.lazy import LazyTensor
from unskew.data.loader import BatchLoader
from unskew.executors.batched.executor import COPIES_PER_SITE, MOST_SITES_AT_ONCE, BatchedExecutor
from unskew.executors.batched.path_check import PLAIN, THREADED, TRIAL_ROWS, PathCheck, brief
from unskew.executors.batched.replay.replayer import lasting_key, recurs
from unskew.executors.batched.stack_plan import MOST_LANES, SMALL_MODEL, alike, balanced, name_of
from unskew.executors.graphs.capture_check import NotCapturable
from unskew.executors.graphs.inputs import ResidentLoader
from unskew.executors.graphs.job import GraphJob
from unskew.executors.graphs.static_step import form_of
from unskew.executors.graphs.stream import StreamGraphs
from unskew.executors.hardware import working_bytes
from unskew.executors.jobs import FitResult, FitSpec
from unskew.training.runner import ModelRunner

STACKED_GRAPH, STREAM_GRAPHS, NO_GRAPH = "one stacked graph", "a graph a stream", "no graph"
MOST_STREAMS = 8  # CUDA's default number of hardware queues
KEPT_FORMS = 6  # whose graphs stay in memory
STEPS_PER_CAPTURE = 20  # that repay a graph which serves only once


class GraphExecutor(BatchedExecutor):
    """No choice here depends on what is already captured, so a resumed run makes the same."""

    @contextmanager
    def running(self) -> Iterator[None]:
        if self.context.guarantee:
            self._slower("Training runs without a CUDA graph", "none is used under --epsilon")
        with super().running():
            try:
                yield
            finally:
                self.forget_recordings()

    def forget_recordings(self) -> None:
        super().forget_recordings()
        torch.cuda.synchronize()  # steps that are still queued use the graphs' memory
        vars(self).pop("_kept", None)

    @cached_property
    def sites_at_once(self) -> int:  # type: ignore[override]
        each = COPIES_PER_SITE * self.context.initial.params.flat.nbytes
        return max(min(working_bytes(self.device) // each, MOST_SITES_AT_ONCE), 1)

    def fit(self, specs: list[FitSpec]) -> dict[int, FitResult]:
        results, others = {}, []
        for group in _groups(specs):
            if job := self._graph_job(group):
                entry = self.journal.enter(job)
                while job.remaining:
                    self.journal.run_slice(entry, self._runner)
                results.update(job.results())
            else:
                others += group
        return results | super().fit(others) if others else results

    def path_for(self, spec: FitSpec) -> str:
        """A run that began without graphs has its rules' paths already, and so goes on without."""
        is_new = name_of(spec.fit.rule) not in self.runtime.plans
        path = super().path_for(spec)
        if is_new:
            self.runtime.plans[_plan_key(spec)] = self._checked_plan(spec, path)
        return path

    def _checked_plan(self, spec: FitSpec, path: str) -> str:
        """Try the graphs against the plain path, with two fits at once."""
        if path == PLAIN or self.context.guarantee:  # each has its own note
            return NO_GRAPH
        if isinstance(self.data.train.x, LazyTensor):
            self._without_graph(spec, "the data set is read a batch at a time")
            return NO_GRAPH
        model, size = self.context.architecture, self.context.initial.params.layout.size
        stacks = path != THREADED and size <= SMALL_MODEL and not model.widest_convolution
        rows = spec.batches[0][:TRIAL_ROWS]
        short = replace(spec, training=replace(spec.training, batch_size=len(rows)))
        runner = ModelRunner(self._runner.net, self.device)
        with globals_restored(self.device):
            check = PathCheck(short, rows, self.loader, self.plain_runner())
            other = replace(check.spec, site=spec.site + 1, batches=[rows[::-1].copy()] * 3)
            piles = [[other, check.spec]] if stacks else [[other], [check.spec]]
            try:
                job = self._prepared(piles, 2 if stacks else 1, [], runner, None)
                fault = check.fault_of(job, runner)
            except Exception as error:  # if it is the rule's own, the slower path will raise it
                fault = _reason(error)
        if fault:
            self._without_graph(spec, fault)
            return NO_GRAPH
        return STACKED_GRAPH if stacks else STREAM_GRAPHS

    def _graph_job(self, group: list[FitSpec]) -> GraphJob | None:
        first = group[0]
        self.path_for(first)
        plan = self.runtime.plans.get(_plan_key(first), NO_GRAPH)
        if plan == NO_GRAPH or not all(len(spec.batches) for spec in group):
            return None
        room = self._room(first)
        # A power of two, so that cohorts of many sizes share few graphs.
        lanes = min(1 << (len(group) - 1).bit_length(), MOST_LANES, room)
        lanes = lanes if plan == STACKED_GRAPH else 1
        piles = balanced(group, 1 if lanes > 1 else min(MOST_STREAMS, room))
        graphs: list[StreamGraphs] = []
        if recurs(first.fit):
            graphs = self._kept((lasting_key(first.fit.rule), form_of(first), lanes))
        elif sum(len(spec.batches) for spec in group) < STEPS_PER_CAPTURE * len(piles):
            self._without_graph(first, "its rule or its numbers may be new for each short fit")
            return None
        try:
            with globals_restored(self.device):
                told = partial(self._without_graph, first)
                return self._prepared(piles, lanes, graphs, self._runner, told)
        except torch.OutOfMemoryError:  # it might not recur, and a resume would then differ
            raise
        except (NotCapturable, RuntimeError) as error:  # at this batch size, or in this form
            self._without_graph(first, _reason(error))
            return None

    def _prepared(
        self,
        piles: Sequence[list[FitSpec]],
        lanes: int,
        graphs: list[StreamGraphs],
        runner: ModelRunner,
        on_failure: Callable[[str], None] | None,
    ) -> GraphJob:
        """It adds to `graphs` what the piles still lack."""
        for pile, stream in list(zip(piles, self._streams, strict=False))[len(graphs) :]:
            graphs.append(StreamGraphs(pile[0], lanes, runner, self._graph_loader, stream))
        for pile, own in zip(piles, graphs, strict=False):
            samples = {len(rows): (spec, rows) for spec in pile for rows in spec.batches}
            for spec, rows in samples.values():
                own.prepare(spec, rows, on_failure)
        return GraphJob(piles, graphs[: len(piles)])

    def _room(self, spec: FitSpec) -> int:
        """How many fits may step at once."""
        flat, rows = spec.fit.start.params.flat, max(map(len, spec.batches))
        values = COPIES_PER_SITE * len(flat) + rows * self.context.architecture.activations_per_row
        return max(working_bytes(self.device) // (values * flat.itemsize), 1)

    def _without_graph(self, spec: FitSpec, reason: str) -> None:
        self._slower(f"Training with {name_of(spec.fit.rule)} runs without a CUDA graph", reason)

    @cached_property
    def _runner(self) -> ModelRunner:
        return self.plain_runner()

    @cached_property
    def _streams(self) -> list[torch.cuda.Stream]:
        return [torch.cuda.Stream() for _ in range(MOST_STREAMS)]

    @cached_property
    def _kept(self) -> Callable[[Hashable], list[StreamGraphs]]:
        return lru_cache(KEPT_FORMS)(lambda _: [])

    @cached_property
    def _graph_loader(self) -> BatchLoader:
        """Augmentation is drawn on the host and sparse rows vary in shape, so no graph holds them."""
        if self.loader.is_random or not isinstance(self.data.train.x, Tensor):
            self.runtime.plans["batches"] = "made outside the graphs"
            return self.loader
        return ResidentLoader(self.data, self.loader.dtype)


def _groups(specs: list[FitSpec]) -> list[list[FitSpec]]:
    by_layout = defaultdict(list)
    for spec in specs:
        by_layout[spec.fit.start.params.layout].append(spec)
    return [group for own in by_layout.values() for group in alike(own)]


def _plan_key(spec: FitSpec) -> str:
    return f"{name_of(spec.fit.rule)} on CUDA"


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, NotCapturable) else brief(error)
