"""What the in-process engines share: delivering asks, counting their cost, and scoring."""

import math
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unskew.core.errors import Diverged, InputError
from unskew.core.params import Params
from unskew.core.store import Shelf
from unskew.core.streams import globals_restored, seed_for
from unskew.core.tree import Tree, payload_bytes, tensors_of
from unskew.core.weights import Update, Weights
from unskew.data.federated import Federated, Part, Split
from unskew.engines.base import BaseEngine, Surroundings
from unskew.engines.jobs import Order, Outcome, Share, Tally, Trainee
from unskew.engines.journal import Entry, Journal
from unskew.engines.replies import Replies
from unskew.federation.engine import Each
from unskew.federation.setting import Setting
from unskew.federation.site import POOL, Host, Site, Task
from unskew.models.model import Model
from unskew.training.batches import plan_batches
from unskew.training.feed import Feeder
from unskew.training.requests import Fit, Fitted, JointGradient, Validate, Validated
from unskew.training.runner import Runner
from unskew.training.scores import Evaluation, full_scores, quick_scores

EXPLODED = 100  # times the loss of the initial weights
SAMPLE_ROWS = 128
SCORING_ACTIVATIONS = 2**23  # of one batch, so that it stays in the cache

Piece = tuple[Weights, np.ndarray]


@dataclass(frozen=True)
class Simulation(Surroundings):
    data: Federated
    model: Model
    setting: Setting
    augmentation: Sequence[str] = ()
    precision: str = "fp32"
    workers: int = 1


class Simulator(BaseEngine):
    """An engine whose sites all live in this process."""

    def __init__(self, simulation: Simulation) -> None:
        setting, device = simulation.setting, simulation.model.device
        super().__init__(setting, device, simulation)
        self.simulation = simulation
        self.data = data = simulation.data.to(device)
        self.feeder = Feeder(data, simulation.model.input_dtype, simulation.augmentation)
        self.journal = Journal(simulation.folder, device, simulation.stop)
        self.personal_models = Shelf(self.store, "site model")
        states = Shelf(self.store, "site state")
        self.host = Host(data, self.feeder, setting, states, self.personal_models, setting.training)

    @abstractmethod
    def deliver(self, message: Tree) -> Tree:
        """`message` as its receiver gets it."""

    @property
    @abstractmethod
    def sites_at_once(self) -> int: ...

    @abstractmethod
    def train(self, orders: list[Order]) -> dict[int, Outcome]: ...

    @abstractmethod
    def joint_gradients(self, shares: list[Share]) -> list[tuple[Update, float]]:
        """Each site's part of the gradient and of the loss. It counts any exchanges it needs."""

    @abstractmethod
    def predict(self, split: Split, pieces: list[Piece]) -> list[Tensor]:
        """The logits of each piece's weights on its rows."""

    def begin_round(self, index: int, part: int = 0) -> None:
        self.host.begin_round(index)
        super().begin_round(index, part)

    def begin_part(self) -> None:
        super().begin_part()
        self.journal.begin_stretch(self.round, self.part)

    def checkpointed(self) -> None:
        self.journal.forget_earlier()

    def plain_runner(self) -> Runner:
        return Runner(self.simulation.model.net, self.device, self.simulation.precision)

    def run_plainly(self, entry: Entry) -> None:
        with globals_restored(self.device):
            while entry.job.remaining:
                self.journal.run_slice(entry, self.plain_runner())

    def ask(
        self, task: Task, sites: Sequence[int], arguments: Sequence[Tree]
    ) -> Mapping[int, Tree]:
        replies, down = Replies(self.device), 0
        own = {place: a.value_for for place, a in enumerate(arguments) if isinstance(a, Each)}
        shared = [argument for place, argument in enumerate(arguments) if place not in own]
        watched = {tensor: tensor._version for tensor in tensors_of(shared)}
        at_once = max(len(sites), 1) if getattr(task, "is_joint", False) else self.sites_at_once
        for first in range(0, len(sites), at_once):
            self.journal.check_stop()
            wave = [Site(index, self.host) for index in sites[first : first + at_once]]
            work = {}
            for site in wave:
                message = list(arguments)
                for place, value_for in own.items():
                    message[place] = value_for(site.index)
                    down += payload_bytes(message[place])
                work[site.index] = task(site, *self.deliver(message))
            self._complete(task, work)
            for site in wave:
                site.close()
                replies.add(site.index, self.deliver(work[site.index]))
        if any(tensor._version != version for tensor, version in watched.items()):
            raise InputError(f"{task.__qualname__} changed an argument in place. Clone it first.")
        if POOL not in sites[:1]:
            self.count_trip(down + payload_bytes(shared) * len(sites), replies.bytes)
        return replies

    def evaluate(self, model: Weights | None, personal: bool, part: Part, full: bool) -> Evaluation:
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
        by_site = [full_scores(joined[s], y[s]) for s in spans]
        return Evaluation(full_scores(joined, y), by_site, joined)

    def _logits(self, split: Split, pieces: list[Piece]) -> list[Tensor]:
        with globals_restored(self.device):
            return self.predict(split, self._in_batches(pieces))

    def _in_batches(self, pieces: list[Piece]) -> list[Piece]:
        values = self.setting.architecture.activations_per_row + math.prod(self.data.input_shape)
        size = SCORING_ACTIVATIONS // values
        size = size if self.device.type == "cpu" else 16 * size
        size = min(max(size, 16), 4096)
        return [(w, rows[i : i + size]) for w, rows in pieces for i in range(0, len(rows), size)]

    def _complete(self, task: Task, work: dict[int, Any]) -> None:
        """Serve the requests of the tasks in `work`, until each is replaced by its reply."""
        answers: dict[int, Any] = {s: None for s, w in work.items() if isinstance(w, Generator)}
        servers: dict[type, Callable[[Any], Mapping[int, Any]]] = (
            {JointGradient: self._join}
            if getattr(task, "is_joint", False)
            else {Fit: self._fit, Validate: self._validate}
        )
        while requests := dict(_next_requests(work, answers)):
            if strays := [r for r in requests.values() if type(r) not in servers]:
                raise InputError(
                    f"{task.__qualname__} yielded a {type(strays[0]).__name__}. A task yields a Fit "
                    "or a Validate, a joint task a JointGradient, and either returns its reply."
                )
            served: dict[int, Any] = {}
            for kind, serve in servers.items():
                if alike := {site: r for site, r in requests.items() if type(r) is kind}:
                    served |= serve(alike)
            answers = {site: served[site] for site in requests}

    def _seed(self, site: int) -> int:
        self.fits[site] += 1
        return seed_for(self.setting.seed, "fit", self.round, self.part, site, self.fits[site])

    def _fit(self, fits: dict[int, Fit]) -> dict[int, Fitted]:
        outcomes = self.train([self._order(site, fit) for site, fit in fits.items()])
        return {site: self._accept(site, *outcomes[site]) for site in fits}

    def _order(self, site: int, fit: Fit) -> Order:
        seed, training, batches = self._seed(site), fit.training or self.host.training, fit.batches
        if batches is None:
            rng = np.random.Generator(np.random.PCG64(seed))
            has_batch_norm = bool(self.setting.architecture.batch_norms)
            batches = plan_batches(Site(site, self.host).rows, training, rng, has_batch_norm)
        return Order(site, fit, training, batches, seed)

    def _accept(self, site: int, trainee: Trainee, tally: Tally) -> Fitted:
        self.cost.gradient_samples += tally.gradient_samples
        self._note_loss(float(trainee.loss_sum), tally.rows, site)
        if not trainee.weights.is_finite():
            raise Diverged("the weights are no longer finite", Site(site, self.host).name)
        return Fitted(trainee.weights, tally.steps, trainee.carry, trainee.moments)

    def _validate(self, requests: dict[int, Validate]) -> dict[int, Validated]:
        split = self.data.validation
        rows = {site: split.rows if site == POOL else split.of(site) for site in requests}
        batches = self._logits(split, [(requests[site].weights, rows[site]) for site in rows])
        logits = torch.cat(batches).cpu() if batches else torch.empty(0)
        answers = {}
        for site, own in zip(rows, logits.split(list(map(len, rows.values()))), strict=True):
            request, scores = requests[site], quick_scores(own, split.labels[rows[site]])
            gradient = (
                self._mean_gradient(request.weights, rows[site]) if request.gradient else None
            )
            answers[site] = Validated(scores.rows, scores.accuracy, scores.loss, gradient)
        return answers

    def _mean_gradient(self, weights: Weights, rows: np.ndarray) -> Params:
        split, total = self.data.validation, weights.params.zeros()
        with globals_restored(self.device):
            for _, part in self._in_batches([(weights, rows)]):
                x, y = self.feeder.plain(split, part), split.y[torch.from_numpy(part)]
                total += self.plain_runner().summed_loss_gradient(weights, x, y) / len(rows)
        self.cost.gradient_samples += len(rows)
        return total

    def _join(self, requests: dict[int, JointGradient]) -> dict[int, Update]:
        parts = self.joint_gradients([Share(r, self._seed(site)) for site, r in requests.items()])
        rows = sum(len(request.rows) for request in requests.values())
        self.cost.gradient_samples += rows
        self._note_loss(sum(loss for _, loss in parts), rows, None)
        return {site: part for site, (part, _) in zip(requests, parts, strict=True)}

    def _note_loss(self, total: float, rows: int, site: int | None) -> None:
        if not total <= rows * self._loss_limit:
            loss = total / rows
            state = f"rose to {loss:.3g}" if math.isfinite(loss) else "is no longer finite"
            name = None if site is None else Site(site, self.host).name
            raise Diverged(f"the training loss {state}", name)
        self.loss_sum += total
        self.loss_rows += rows

    @cached_property
    def _loss_limit(self) -> float:
        """A blown-up net can end with dead units and finite weights, so its loss is watched too."""
        train = self.data.train
        rows = train.rows[:: max(len(train.rows) // SAMPLE_ROWS, 1)]
        with globals_restored(self.device):
            logits = self.plain_runner().predict(
                self.setting.initial, self.feeder.plain(train, rows)
            )
        loss = quick_scores(logits.cpu(), train.labels[rows]).loss
        return EXPLODED * max(loss or 0, math.log(len(self.data.classes)), 1)


def _next_requests(work: dict[int, Any], answers: Mapping[int, Any]) -> Iterator[tuple[int, Any]]:
    for site, answer in answers.items():
        try:
            yield site, work[site].send(answer)
        except StopIteration as done:
            work[site] = done.value
