"""What the in-process engines share: delivering asks, counting their cost, and scoring."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unskew.core.errors import Diverged, InputError
from unskew.core.stopping import StopRequest
from unskew.core.store import Shelf, Store
from unskew.core.streams import globals_restored, seed_for, seed_globals
from unskew.core.tree import Tree, payload_bytes, tensors_of
from unskew.core.weights import Weights
from unskew.data.federated import Federated, Part, Split
from unskew.engines.jobs import Order, Outcome, Tally, Trainee
from unskew.engines.journal import Journal
from unskew.engines.replies import Replies
from unskew.federation.engine import Cost, Each
from unskew.federation.setting import Setting
from unskew.federation.site import POOL, Host, Site, Task
from unskew.models.model import Model
from unskew.training.batches import plan_batches
from unskew.training.feed import Feeder
from unskew.training.requests import Fit, Fitted
from unskew.training.runner import Runner
from unskew.training.scores import Evaluation, full_scores, quick_scores

EXPLODED = 100  # times the loss of the initial weights
SAMPLE_ROWS = 128
SCORING_ACTIVATIONS = 2**23  # of one batch, so that it stays in the cache

Piece = tuple[Weights, np.ndarray]


@dataclass(frozen=True)
class Simulation:
    data: Federated
    model: Model
    setting: Setting
    augmentation: Sequence[str] = ()
    precision: str = "fp32"
    workers: int = 1
    folder: Path | None = None  # for the store and the journal
    stop: StopRequest = field(default_factory=StopRequest)


class Simulator(ABC):
    """An engine whose sites all live in this process."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self.setting = setting = simulation.setting
        self.device = device = simulation.model.device
        self.data = data = simulation.data.to(device)
        self.feeder = Feeder(data, simulation.model.input_dtype, simulation.augmentation)
        self.store = Store(simulation.folder and simulation.folder / "state.sqlite", device)
        self.journal = Journal(simulation.folder, device, simulation.stop)
        self.cost = Cost()
        self.plans: dict[str, str] = {}  # how each rule is run, which a resumed run must repeat
        self.personal_models = Shelf(self.store, "site model")
        states = Shelf(self.store, "site state")
        self.host = Host(data, setting, states, self.personal_models, setting.training)
        self._fits: Counter[int] = Counter()
        self._loss_sum, self._loss_rows = 0.0, 0

    @abstractmethod
    def running(self) -> AbstractContextManager[None]:
        """Holds the threads and process-wide settings that training needs."""

    @abstractmethod
    def deliver(self, message: Tree) -> Tree:
        """`message` as its receiver gets it."""

    @property
    @abstractmethod
    def sites_at_once(self) -> int: ...

    @abstractmethod
    def train(self, orders: list[Order]) -> dict[int, Outcome]: ...

    @abstractmethod
    def predict(self, split: Split, pieces: list[Piece]) -> list[Tensor]:
        """The logits of each piece's weights on its rows."""

    @property
    def round(self) -> int:
        return self.host.round

    @property
    def train_loss(self) -> float | None:
        """The mean cross-entropy of all the rows trained on in this round."""
        return self._loss_sum / self._loss_rows if self._loss_rows else None

    def begin_round(self, index: int) -> None:
        self.host.round, self.host.training = index, self.setting.training_in(index)
        self._fits.clear()
        self._loss_sum, self._loss_rows = 0.0, 0
        self.journal.begin_round(index)
        # So that a user's method repeats even if it draws from a global generator.
        seed_globals(seed_for(self.setting.seed, "round", index), self.device)

    def shelf(self, name: str) -> Shelf:
        return Shelf(self.store, f"server {name}")

    def plain_runner(self) -> Runner:
        return Runner(self.simulation.model.net, self.device, self.simulation.precision)

    def ask(
        self, task: Task, sites: Sequence[int], arguments: Sequence[Tree]
    ) -> Mapping[int, Tree]:
        replies, sent = Replies(self.device), Cost()
        shared = [argument for argument in arguments if not isinstance(argument, Each)]
        versions = [tensor._version for tensor in tensors_of(shared)]
        shared_bytes = payload_bytes(shared)
        for first in range(0, len(sites), self.sites_at_once):
            self.journal.check_stop()
            wave = [Site(index, self.host) for index in sites[first : first + self.sites_at_once]]
            work = {}
            for site in wave:
                message = list(arguments)
                for place, argument in enumerate(arguments):
                    if isinstance(argument, Each):
                        message[place] = argument.value_for(site.index)
                        sent.bytes_down += payload_bytes(message[place])
                sent.bytes_down += shared_bytes
                work[site.index] = task(site, *self.deliver(message))
            self._complete(work)
            for site in wave:
                site.close()
                size = payload_bytes(work[site.index])
                sent.bytes_up += size
                replies.add(site.index, self.deliver(work[site.index]), size)
        if versions != [tensor._version for tensor in tensors_of(shared)]:
            raise InputError(f"{task.__qualname__} changed an argument in place. Clone it first.")
        if list(sites) != [POOL] and sent != Cost():
            self.cost.bytes_down += sent.bytes_down
            self.cost.bytes_up += sent.bytes_up
            self.cost.round_trips += 1
        return replies

    def evaluate(self, model: Weights | None, personal: bool, part: Part, full: bool) -> Evaluation:
        """Score each site's rows with its personal model, if it has one, or else with `model`."""
        split, fallback = self.data.part(part), model or self.setting.initial
        sites = range(len(self.data.names))
        if personal:
            logits = []
            for first in range(0, len(sites), self.sites_at_once):
                wave = sites[first : first + self.sites_at_once]
                pieces = [(self.personal_models.get(s, fallback), split.of(s)) for s in wave]
                logits += self._logits(split, pieces)
        else:
            logits = self._logits(split, [(fallback, split.rows)])
        joined, y = torch.cat(logits).cpu(), split.labels[split.rows]
        if not full:
            return Evaluation(quick_scores(joined, y), [])
        spans = [slice(split.starts[site], split.starts[site + 1]) for site in sites]
        return Evaluation(full_scores(joined, y), [full_scores(joined[s], y[s]) for s in spans])

    def _logits(self, split: Split, pieces: list[Piece]) -> list[Tensor]:
        size = SCORING_ACTIVATIONS // max(self.setting.architecture.activations_per_row, 1)
        size = size if self.device.type == "cpu" else 16 * size
        size = min(max(size, 16), 4096)
        batches = [(w, rows[i : i + size]) for w, rows in pieces for i in range(0, len(rows), size)]
        with globals_restored(self.device):
            return self.predict(split, batches)

    def _complete(self, work: dict[int, Any]) -> None:
        """Serve the requests of the tasks in `work`, until each is replaced by its reply."""
        answers: dict[int, Fitted | None] = {
            site: None for site, task in work.items() if isinstance(task, Generator)
        }
        while orders := list(self._next_orders(work, answers)):
            with globals_restored(self.device):
                outcomes = self.train(orders)
            answers = {order.site: self._accept(order, *outcomes[order.site]) for order in orders}

    def _next_orders(self, work: dict[int, Any], answers: Mapping[int, Any]) -> Iterator[Order]:
        for site, answer in answers.items():
            try:
                request = work[site].send(answer)
            except StopIteration as done:
                work[site] = done.value
            else:
                yield self._order(site, request)

    def _order(self, site: int, fit: Fit) -> Order:
        if not isinstance(fit, Fit):
            raise InputError(f"A task yielded a {type(fit).__name__}. Yield a Fit, or return it.")
        self._fits[site] += 1
        seed = seed_for(self.setting.seed, "fit", self.round, site, self._fits[site])
        training = fit.training or self.host.training
        rows = Site(site, self.host).rows if fit.rows is None else fit.rows
        rng = np.random.Generator(np.random.PCG64(seed))
        batches = plan_batches(rows, training, rng, self.setting.architecture.has_batch_norm)
        return Order(site, fit, training, batches, seed)

    def _accept(self, order: Order, trainee: Trainee, tally: Tally) -> Fitted:
        self.cost.gradient_samples += tally.gradient_samples
        self.note_loss(float(trainee.loss_sum), tally.rows, order.site)
        if not trainee.weights.is_finite():
            raise Diverged("the weights are no longer finite", Site(order.site, self.host).name)
        return Fitted(trainee.weights, tally.steps, trainee.carry, trainee.moments)

    def note_loss(self, total: float, rows: int, site: int) -> None:
        if not total <= rows * self._loss_limit:
            loss = total / rows
            state = f"rose to {loss:.3g}" if math.isfinite(loss) else "is no longer finite"
            raise Diverged(f"the training loss {state}", Site(site, self.host).name)
        self._loss_sum += total
        self._loss_rows += rows

    @cached_property
    def _loss_limit(self) -> float:
        """A blown-up net can end with dead units and finite weights, so its loss is watched too."""
        train = self.data.train
        rows = train.rows[:: max(len(train.rows) // SAMPLE_ROWS, 1)]
        logits = torch.cat(self._logits(train, [(self.setting.initial, rows)])).cpu()
        loss = quick_scores(logits, train.labels[rows]).loss
        return EXPLODED * max(loss or 0, math.log(len(self.data.classes)), 1)
