"""One run on a cluster. The sites' tasks and state stay here, and their fits go to the workers.

A fit is a pure function of what it is sent, so Dask can redo it on any worker. The piles follow
from the model's shape alone, so the result does not depend on how many workers there are.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unskew.core.codec import decode, encode
from unskew.core.stopping import StopRequest
from unskew.core.tree import map_tensors
from unskew.core.weights import Weights
from unskew.data.federated import Part, Split
from unskew.engines.cluster.cargo import Cargo, on_cargo, pack, shipped
from unskew.engines.cluster.connection import as_done, connected
from unskew.engines.jobs import Order, Outcome
from unskew.engines.simulator import Piece, Simulation
from unskew.engines.tuned.engine import TunedEngine
from unskew.engines.tuned.planning import alike, balanced, name_of, shape_for

SCORING_PRODUCTS = 2**33  # in one task; less is done sooner here

Work = tuple[list[Order], dict[str, str]]  # and how each rule is to be run


class DaskEngine(TunedEngine):
    def __init__(self, simulation: Simulation, scheduler: str | None, worker_device: str) -> None:
        super().__init__(replace(simulation, workers=1))
        self._cluster = scheduler, simulation.workers
        self._worker_device = worker_device

    @contextmanager
    def running(self) -> Iterator[None]:
        simulation = self.simulation
        bare = Simulation(
            simulation.data,
            simulation.model,
            simulation.setting,
            simulation.augmentation,
            simulation.precision,
        )
        cargo = Cargo(partial(Hand, bare), self._worker_device)
        with super().running(), connected(*self._cluster) as client, shipped(client, cargo) as name:
            self._client, self._cargo = client, name
            yield

    @cached_property
    def sites_at_once(self) -> int:
        return max(super().sites_at_once, len(self._client.nthreads()))

    def train(self, orders: list[Order]) -> dict[int, Outcome]:
        held, piles = self._held(order.fit.start for order in orders), []

        def call(method: str, pile: list[Order]) -> tuple[Any, ...]:
            bare = [replace(order, fit=replace(order.fit, start=None)) for order in pile]  # type: ignore[arg-type]
            return self._call(method, (bare, self.plans), [held[id(o.fit.start)] for o in pile])

        for group in alike(orders):
            if name_of(group[0].fit.rule) not in self.plans:  # one worker's trial binds them all
                self.plans |= self._results([call("plan", group[:1])])[0]
            width = shape_for(self.setting, group[0].training.batch_size, self.device).width
            piles += balanced(group, -(-len(group) // width))
        ends = self._results([call("train", pile) for pile in piles])
        return {site: outcome for ended in ends for site, outcome in ended.items()}

    def predict(self, split: Split, pieces: list[Piece]) -> list[Tensor]:
        rows = sum(len(rows) for _, rows in pieces)
        tasks = rows * self.setting.architecture.products_per_row // SCORING_PRODUCTS
        if min(tasks, len(pieces)) < 2:
            return super().predict(split, pieces)
        part = "test" if split is self.data.test else "validation"
        held, size = self._held(weights for weights, _ in pieces), -(-len(pieces) // tasks)
        lots = [pieces[first : first + size] for first in range(0, len(pieces), size)]
        calls = [
            self._call("predict", (part, [rows for _, rows in lot]), [held[id(w)] for w, _ in lot])
            for lot in lots
        ]
        return [logits for lot in self._results(calls) for logits in lot]

    def _results(self, calls: list[tuple[Any, ...]]) -> list[Any]:
        waiting = as_done(self._client, calls, self.journal.check_stop, self.simulation.announce)
        done = {number: decode(blob) for number, blob in waiting}
        return [done[number] for number in range(len(calls))]

    def _held(self, models: Iterable[Weights]) -> dict[int, Any]:
        """Each distinct model as a task's result: sent once, and remade if its worker is lost."""
        distinct = {id(weights): weights for weights in models}
        return {k: self._client.submit(bytes, encode(w), pure=False) for k, w in distinct.items()}

    def _call(self, method: str, work: Any, models: list[Any]) -> tuple[Any, ...]:
        return on_cargo, self._cargo, method, pack(work), models


class Hand:
    """A worker's copy of the run. It keeps nothing between tasks."""

    def __init__(self, simulation: Simulation, device: torch.device, stop: StopRequest) -> None:
        model = simulation.model.on(device)
        setting = replace(simulation.setting, initial=model.initial)
        self._simulation = replace(simulation, model=model, setting=setting, stop=stop)
        self._engine = TunedEngine(self._simulation)

    def plan(self, work: Work, starts: list[bytes]) -> bytes:
        with self._engine.tuned_process():
            self._engine.path_for(self._orders(work, starts)[0])
        return encode(self._engine.plans)

    def train(self, work: Work, starts: list[bytes]) -> bytes:
        with self._engine.tuned_process():
            return encode(self._engine.train(self._orders(work, starts)))

    def predict(self, work: tuple[Part, list[np.ndarray]], models: list[bytes]) -> bytes:
        engine, pieces = self._engine, list(zip(self._decoded(models), work[1], strict=True))
        with engine.tuned_process():
            return encode(engine.predict(engine.data.part(work[0]), pieces))

    def _orders(self, work: Work, starts: list[bytes]) -> list[Order]:
        (orders, plans), device = work, self._engine.device
        self._engine.plans = dict(plans)
        for order, start in zip(orders, self._decoded(starts), strict=True):
            fit = order.fit
            fit.start, own = start, (fit.given, fit.carry, fit.moments)
            fit.given, fit.carry, fit.moments = map_tensors(lambda t: t.to(device, copy=True), own)
        return orders

    def _decoded(self, blobs: list[bytes]) -> list[Weights]:
        distinct = {blob: decode(blob, self._engine.device) for blob in set(blobs)}
        return [distinct[blob] for blob in blobs]
