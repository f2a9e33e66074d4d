"""The engine whose sites live in this process: it runs their tasks, and scores their rows."""

import math
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unskew.core.errors import Diverged, InputError
from unskew.core.params import Params
from unskew.core.store import Shelf
from unskew.core.streams import fit_seed, globals_restored, stream
from unskew.core.tree import Tree, payload_bytes, tensors_of
from unskew.core.weights import Update, Weights
from unskew.data.federated import Part, Split
from unskew.engines.base import BaseEngine
from unskew.engines.private_tasks import PrivateTasks
from unskew.engines.read_back import read_back
from unskew.engines.relay import Relay
from unskew.engines.replies import Replies
from unskew.executors.base import Executor, ModelRows
from unskew.executors.jobs import FitCounters, FitSpec, FitState, JointPart
from unskew.executors.private import PrivateFit
from unskew.federation.cost import Budget
from unskew.federation.engine import Each
from unskew.federation.site import POOL, Site, SiteContext, Task
from unskew.learners.base import Learner
from unskew.learners.catalogue import learner_of
from unskew.learners.refitted import for_rows
from unskew.outcomes.scores import Evaluation, Scores, at_threshold
from unskew.training.batches import plan_batches
from unskew.training.requests import Fit, Fitted, JointGradient, Validate, Validated

EXPLODED = 100  # times the loss of the initial weights
SAMPLE_ROWS = 128
SCORING_ACTIVATIONS = 2**23  # of one batch, so that it stays in the cache


class LocalEngine(BaseEngine):
    def __init__(self, executor: Executor, learner: Learner) -> None:
        context = executor.context
        super().__init__(context, executor.device, executor.runtime)
        self.executor, self.learner = executor, learner
        self.data, self.loader = executor.data, executor.loader
        self.personal_models = Shelf(self.store, "site model")
        self.private = PrivateTasks(executor) if context.guarantee else None
        states = Shelf(self.store, "site state")
        self.site_context = SiteContext(
            self.data,
            self.loader,
            context,
            states,
            self.personal_models,
            context.training,
            self._outputs_at,
        )

    def running(self) -> AbstractContextManager[None]:
        return self.executor.running()

    def begin_round(self, index: int, part: int = 0) -> None:
        self.site_context.begin_round(index)
        super().begin_round(index, part)

    def begin_part(self) -> None:
        super().begin_part()
        self.executor.begin_segment(self.round, self.part)

    def checkpointed(self) -> None:
        self.executor.journal.forget_earlier()

    def ask(
        self,
        task: Task,
        sites: Sequence[int],
        arguments: Sequence[Tree],
        shares: Mapping[int, float] | None = None,
    ) -> Mapping[int, Tree]:
        task = self.private.guarded(task) if self.private else task
        replies, down, executor = Replies(self.device), 0, self.executor
        own = {place: a.value_for for place, a in enumerate(arguments) if isinstance(a, Each)}
        shared = [argument for place, argument in enumerate(arguments) if place not in own]
        watched = {tensor: tensor._version for tensor in tensors_of(shared)}
        at_once = max(len(sites), 1) if getattr(task, "is_joint", False) else executor.sites_at_once
        for first in range(0, len(sites), at_once):
            executor.journal.check_stop()
            wave = [Site(index, self.site_context) for index in sites[first : first + at_once]]
            work = {}
            for site in wave:
                message = list(arguments)
                for place, value_for in own.items():
                    message[place] = value_for(site.index)
                    down += payload_bytes(message[place])
                work[site.index] = task(site, *executor.deliver(message))
            self._run_tasks(task, work)
            for site in wave:
                site.close()
                reply = work[site.index]
                if shares is not None:
                    reply = self.aggregator.encode(reply, site.index, shares[site.index])
                replies.add(site.index, executor.deliver(reply))
        if any(tensor._version != version for tensor, version in watched.items()):
            raise InputError(f"{task.__qualname__} changed an argument in place. Clone it first.")
        if POOL not in sites[:1]:
            self.cost.count_trip(down + payload_bytes(shared) * len(sites), replies.bytes)
        return replies

    def relay(
        self, task: Task, visits: Sequence[tuple[int, Tree]], carried: Tree
    ) -> tuple[int, Tree] | None:
        """A budget is checked after every visit, so a run that has one makes them one by one."""
        is_plain = not (self.private or self.context.secure) and self.context.budget == Budget()
        if not (getattr(task, "is_relay", False) and is_plain) or self.fits:
            return None
        relay = Relay(self.executor, self.site_context, self.part, carried)
        ends = relay.run(task, visits)
        if ends is None:
            return None
        size = payload_bytes(carried)
        for (site, own), (loss, counters) in zip(visits, ends, strict=False):
            self.cost.gradient_samples += counters.gradient_samples
            self._note_loss(loss, counters.rows, site)
            self.cost.count_trip(size + payload_bytes(own), size)
        self._check_finite(relay.carried[0], site)
        self.part += len(ends) - 1
        return len(ends), relay.carried

    def evaluate(
        self, model: Tree, personal: bool, part: Part, full: bool, threshold: float | None = None
    ) -> Evaluation:
        split, sites = self.data.part(part), range(len(self.data.names))
        joined = self._predict(model, personal, split, slice(None))
        y, outcome = split.labels[split.rows], self.context.outcome
        if not full:
            return Evaluation(outcome.scores(joined, y, full=False), [], joined)
        spans = [slice(split.starts[site], split.starts[site + 1]) for site in sites]
        by_site = [outcome.scores(joined[s], y[s]) for s in spans]
        scored = at_threshold(Evaluation(outcome.scores(joined, y), by_site, joined), y, threshold)
        if part != "test":
            return scored
        return outcome.with_calibration(scored, y, split.groups_of(split.rows))

    def score_training_sample(self, model: Tree, personal: bool, most: int) -> Scores:
        """Score up to `most` of the training rows, the same ones in every call."""
        train = self.data.train
        rng = stream(self.context.seed, "training sample")
        sample = np.sort(rng.choice(len(train.rows), min(most, len(train.rows)), replace=False))
        outputs = self._predict(model, personal, train, sample)
        return self.context.outcome.scores(outputs, train.labels[train.rows[sample]], full=False)

    def _predict(
        self, model: Tree, personal: bool, split: Split, places: slice | np.ndarray
    ) -> Tensor:
        """Return the outputs for the rows at these ascending `places` among the split's."""
        rows, fallback = split.rows[places], self.learner.initial if model is None else model
        if not personal:
            return self._joined(self._outputs(split, [(fallback, rows)]))
        sites, starts = np.unique(split.owner[places], return_index=True)
        by_site = list(zip(sites.tolist(), np.split(rows, starts[1:]), strict=False))
        outputs, at_once = [], self.executor.sites_at_once
        for first in range(0, len(by_site), at_once):
            wave = by_site[first : first + at_once]
            pieces = [(self.personal_models.get(site, fallback), own) for site, own in wave]
            outputs += self._outputs(split, pieces)
        return self._joined(outputs)

    def _outputs_at(self, model: Tree, part: Part, site: int) -> Tensor:
        split = self.data.part(part)
        return self._joined(self._outputs(split, [(model, split.of(site))]))

    def _outputs(self, split: Split, pieces: list[ModelRows]) -> list[Tensor]:
        pieces = [(for_rows(m, split is self.data.validation), rows) for m, rows in pieces]
        batches, schema = self._in_batches(pieces), self.context.schema
        with globals_restored(self.device):
            if all(isinstance(model, Weights) for model, _ in pieces):
                return self.executor.predict(split, batches)
            return [
                learner_of(m, schema, self.learner).predict(m, self.loader.plain(split, rows)).cpu()
                for m, rows in batches
            ]

    def _joined(self, outputs: list[Tensor]) -> Tensor:
        return (
            torch.cat(outputs).cpu() if outputs else torch.empty(0, self.context.outcome.n_outputs)
        )

    def _in_batches(self, pieces: list[ModelRows]) -> list[ModelRows]:
        values = self.context.architecture.activations_per_row + self.loader.values_per_row
        size = SCORING_ACTIVATIONS // values
        size = size if self.device.type == "cpu" else 64 * size
        size = min(max(size, 16), 4096)
        return [(w, rows[i : i + size]) for w, rows in pieces for i in range(0, len(rows), size)]

    def _run_tasks(self, task: Task, work: dict[int, Any]) -> None:
        """Serve the requests of the tasks in `work`, until each is replaced by its reply."""
        answers: dict[int, Any] = {s: None for s, w in work.items() if isinstance(w, Generator)}
        allowed = {JointGradient} if getattr(task, "is_joint", False) else {Fit, Validate}
        while requests := dict(_next_requests(work, answers)):
            kinds: dict[type, dict[int, Any]] = defaultdict(dict)
            for site, request in requests.items():
                kinds[type(request)][site] = request
            if strays := kinds.keys() - allowed - {PrivateFit}:
                raise InputError(
                    f"{task.__qualname__} yielded a {strays.pop().__name__}. A task yields a Fit "
                    "or a Validate, a joint task a JointGradient, and either returns its reply."
                )
            answers = dict.fromkeys(requests)
            if fits := kinds[Fit]:
                results = self.executor.fit([self._spec(site, fit) for site, fit in fits.items()])
                results, finite = read_back(results)
                answers |= {site: self._accept(site, *results[site], finite) for site in fits}
            if private := kinds[PrivateFit]:
                results = self.executor.fit_privately(list(private.values()))
                answers |= {site: self._accept(site, *results[site]) for site in private}
            if kinds[Validate]:
                answers |= self._validate(kinds[Validate])
            if kinds[JointGradient]:
                answers |= self._join(kinds[JointGradient])

    def _seed(self, site: int) -> int:
        self.fits[site] += 1
        return fit_seed(self.context.seed, self.round, self.part, site, self.fits[site])

    def _spec(self, site: int, fit: Fit) -> FitSpec:
        seed, batches = self._seed(site) if fit.seed is None else fit.seed, fit.batches
        training = fit.training or self.site_context.training
        if batches is None:
            rng = np.random.Generator(np.random.PCG64(seed))
            has_batch_norm = bool(self.context.architecture.batch_norms)
            batches = plan_batches(
                Site(site, self.site_context).rows, training, rng, has_batch_norm
            )
        return FitSpec(site, fit, training, batches, seed)

    def _accept(
        self, site: int, fit_state: FitState, counters: FitCounters, known_finite: bool = False
    ) -> Fitted:
        self.cost.gradient_samples += counters.gradient_samples
        self._note_loss(float(fit_state.loss_sum), counters.rows, site)
        if not known_finite:
            self._check_finite(fit_state.weights, site)
        return Fitted(fit_state.weights, counters.steps, fit_state.carry, fit_state.moments)

    def _check_finite(self, weights: Weights, site: int) -> None:
        # A hidden site's update becomes zero instead, since an error would show that it took part.
        if not self.context.hides_sites and not weights.is_finite():
            raise Diverged("the weights are no longer finite", Site(site, self.site_context).name)

    def _validate(self, requests: dict[int, Validate]) -> dict[int, Validated]:
        split = self.data.validation
        rows = {site: split.rows if site == POOL else split.of(site) for site in requests}
        outputs = self._joined(self._outputs(split, [(requests[s].weights, rows[s]) for s in rows]))
        answers = {}
        for site, own in zip(rows, outputs.split(list(map(len, rows.values()))), strict=True):
            request = requests[site]
            scores = self.context.outcome.scores(own, split.labels[rows[site]], full=False)
            gradient = (
                self._mean_gradient(request.weights, rows[site]) if request.gradient else None
            )
            answers[site] = Validated(scores.rows, scores["accuracy"], scores["loss"], gradient)
        return answers

    def _mean_gradient(self, weights: Weights, rows: np.ndarray) -> Params:
        split, total = self.data.validation, weights.params.zeros()
        for _, part in self._in_batches([(weights, rows)]):
            total += self.executor.loss_gradient(weights, split, part) / len(rows)
        self.cost.gradient_samples += len(rows)
        return total

    def _join(self, requests: dict[int, JointGradient]) -> dict[int, Update]:
        self.context.architecture.check_shared_batches()
        parts = self._joint_gradients([JointPart(r, self._seed(s)) for s, r in requests.items()])
        rows = sum(len(request.rows) for request in requests.values())
        self.cost.gradient_samples += rows
        self._note_loss(sum(loss for _, loss in parts), rows, None)
        return {site: part for site, (part, _) in zip(requests, parts, strict=True)}

    def _joint_gradients(self, parts: list[JointPart]) -> list[tuple[Update, float]]:
        return self.executor.joint_gradients(parts, self.cost)

    def _note_loss(self, total: float, rows: int, site: int | None) -> None:
        if self.private:  # a loss has no noise
            return
        if not total <= rows * self._loss_limit:
            loss = total / rows
            state = f"rose to {loss:.3g}" if math.isfinite(loss) else "is no longer finite"
            name = None if site is None else Site(site, self.site_context).name
            raise Diverged(f"the training loss {state}", name)
        self.loss_sum += total
        self.loss_rows += rows

    @cached_property
    def _loss_limit(self) -> float:
        """A blown-up net can end with dead units and finite weights, so its loss is watched too."""
        train = self.data.train
        rows = train.rows[:: max(len(train.rows) // SAMPLE_ROWS, 1)]
        with globals_restored(self.device):
            outputs = self.executor.plain_runner().predict(
                self.context.initial, self.loader.plain(train, rows)
            )
        loss = self.context.outcome.scores(outputs.cpu(), train.labels[rows], full=False)["loss"]
        return EXPLODED * max(
            loss or 0, self.context.outcome.worst_chance_loss(train.labels[train.rows]), 1
        )


def _next_requests(work: dict[int, Any], answers: Mapping[int, Any]) -> Iterator[tuple[int, Any]]:
    for site, answer in answers.items():
        try:
            yield site, work[site].send(answer)
        except StopIteration as done:
            work[site] = done.value
