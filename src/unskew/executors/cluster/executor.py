"""One run on a cluster. The sites' tasks and state stay here, and their fits go to the workers.

A fit is a pure function of what it is sent, so Dask can redo it on any worker. The piles follow
from the model's shape alone, so the result does not depend on how many workers there are.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from unskew.core.codec import decode, encode
from unskew.core.runtime import Runtime
from unskew.core.stop import StopRequest
from unskew.core.tree import map_tensors
from unskew.core.weights import Update, Weights
from unskew.core.worker_payload import pack
from unskew.data.federated import Part, Split
from unskew.executors.base import Executor, ExecutorSetup, ModelRows
from unskew.executors.batched.executor import BatchedExecutor
from unskew.executors.batched.stack_plan import alike, balanced, name_of, shape_for
from unskew.executors.cluster.connection import as_done, connected
from unskew.executors.cluster.worker_setup import WorkerSetup, call_at_worker, installed
from unskew.executors.jobs import FitResult, FitSpec, JointPart
from unskew.executors.private import PrivateFit
from unskew.federation.cost import Cost

SCORING_PRODUCTS = 2**33  # in one task; less is done sooner here

Work = tuple[list[FitSpec], dict[str, str]]  # and how each rule is to be run


class DaskExecutor(Executor):
    """Work that is too small to send is done here."""

    def __init__(
        self, setup: ExecutorSetup, runtime: Runtime, scheduler: str | None, worker_device: str
    ) -> None:
        super().__init__(setup, runtime)
        self._here = BatchedExecutor(replace(setup, workers=1), runtime)
        self._scheduler, self._worker_device = scheduler, worker_device

    @contextmanager
    def running(self) -> Iterator[None]:
        worker_setup = WorkerSetup(partial(FitWorker, self._here.setup), self._worker_device)
        with (
            self._here.running(),
            connected(self._scheduler, self.setup.workers) as client,
            installed(client, worker_setup) as name,
        ):
            self._client, self._worker_setup = client, name
            self.sites_at_once = max(self._here.sites_at_once, len(client.nthreads()))
            yield

    def begin_segment(self, round_index: int, part: int) -> None:
        self._here.begin_segment(round_index, part)

    def joint_gradients(self, parts: list[JointPart], cost: Cost) -> list[tuple[Update, float]]:
        return self._here.joint_gradients(parts, cost)

    def fit(self, specs: list[FitSpec]) -> dict[int, FitResult]:
        held, piles = self._held(spec.fit.start for spec in specs), []

        def call(method: str, pile: list[FitSpec]) -> tuple[Any, ...]:
            bare = [replace(spec, fit=replace(spec.fit, start=None)) for spec in pile]  # type: ignore[arg-type]
            return self._call(
                method, (bare, self.runtime.plans), [held[id(o.fit.start)] for o in pile]
            )

        for group in alike(specs):
            if name_of(group[0].fit.rule) not in self.runtime.plans:  # one worker's check binds all
                plans, notes = self._results([call("plan", group[:1])])[0]
                self.runtime.plans |= plans
                for note in notes:
                    self.runtime.note(note)
            width = shape_for(self.context, group[0].training.batch_size, self.device).width
            piles += balanced(group, -(-len(group) // width))
        ends = self._results([call("fit", pile) for pile in piles])
        return {site: result for ended in ends for site, result in ended.items()}

    def fit_privately(self, specs: list[PrivateFit]) -> dict[int, FitResult]:
        held = self._held(spec.fit.start for spec in specs)
        bare = [replace(spec, fit=replace(spec.fit, start=None)) for spec in specs]  # type: ignore[arg-type]
        calls = [
            self._call("fit_privately", ([own], self.runtime.plans), [held[id(spec.fit.start)]])
            for own, spec in zip(bare, specs, strict=True)
        ]
        return {site: result for ended in self._results(calls) for site, result in ended.items()}

    def predict(self, split: Split, batches: list[ModelRows]) -> list[Tensor]:
        rows = sum(len(rows) for _, rows in batches)
        tasks = rows * self.context.architecture.products_per_row // SCORING_PRODUCTS
        if min(tasks, len(batches)) < 2:
            return self._here.predict(split, batches)
        part = next(name for name in get_args(Part) if self.data.part(name) is split)
        held, size = self._held(weights for weights, _ in batches), -(-len(batches) // tasks)
        lots = [batches[first : first + size] for first in range(0, len(batches), size)]
        calls = [
            self._call("predict", (part, [rows for _, rows in lot]), [held[id(w)] for w, _ in lot])
            for lot in lots
        ]
        return [outputs for lot in self._results(calls) for outputs in lot]

    def _results(self, calls: list[tuple[Any, ...]]) -> list[Any]:
        waiting = as_done(self._client, calls, self.journal.check_stop, self.runtime.announce)
        done = {number: decode(blob) for number, blob in waiting}
        return [done[number] for number in range(len(calls))]

    def _held(self, models: Iterable[Weights]) -> dict[int, Any]:
        """Each distinct model as a task's result: sent once, and remade if its worker is lost."""
        distinct = {id(weights): weights for weights in models}
        return {k: self._client.submit(bytes, encode(w), pure=False) for k, w in distinct.items()}

    def _call(self, method: str, work: Any, models: list[Any]) -> tuple[Any, ...]:
        return call_at_worker, self._worker_setup, method, pack(work), models


class FitWorker:
    """A worker's copy of the run. It keeps nothing between tasks."""

    def __init__(self, setup: ExecutorSetup, device: torch.device, stop: StopRequest) -> None:
        model = setup.model.on(device)
        context = replace(setup.context, initial=model.initial)
        setup = replace(setup, net=model, context=context, device=device)
        self._executor = BatchedExecutor(setup, Runtime(stop=stop))

    def plan(self, work: Work, starts: list[bytes]) -> bytes:
        with self._executor.tuned_process():
            self._executor.path_for(self._specs(work, starts)[0])
        return encode((self._executor.runtime.plans, self._executor.runtime.notes))

    def fit(self, work: Work, starts: list[bytes]) -> bytes:
        with self._executor.tuned_process():
            return encode(self._executor.fit(self._specs(work, starts)))

    def fit_privately(self, work: Work, starts: list[bytes]) -> bytes:
        with self._executor.tuned_process():
            return encode(self._executor.fit_privately(self._specs(work, starts)))  # type: ignore[arg-type]

    def predict(self, work: tuple[Part, list[np.ndarray]], models: list[bytes]) -> bytes:
        executor, batches = self._executor, list(zip(self._decoded(models), work[1], strict=True))
        with executor.tuned_process():
            return encode(executor.predict(executor.data.part(work[0]), batches))

    def _specs(self, work: Work, starts: list[bytes]) -> list[FitSpec]:
        (specs, plans), device = work, self._executor.device
        self._executor.runtime.plans = dict(plans)
        for spec, start in zip(specs, self._decoded(starts), strict=True):
            fit = spec.fit
            fit.start, own = start, (fit.given, fit.carry, fit.moments)
            fit.given, fit.carry, fit.moments = map_tensors(lambda t: t.to(device, copy=True), own)
        return specs

    def _decoded(self, blobs: list[bytes]) -> list[Weights]:
        distinct = {blob: decode(blob, self._executor.device) for blob in set(blobs)}
        return [distinct[blob] for blob in blobs]
