import math
from dataclasses import replace
from itertools import combinations
from typing import Annotated, Any

import numpy as np
import optree
import torch
from pydantic import PositiveInt

from unskew.core.errors import InputError
from unskew.core.tree import NAMESPACE, Tree
from unskew.core.weights import Update, Weights
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.federation.tuned import Tuned
from unskew.methods.clustered.base import Clustered, Clusters
from unskew.methods.composition.views import model_in, viewed


class IFCA(Clustered):
    """The server keeps several models. Each site trains the one that fits its rows best."""

    paper = "Ghosh et al., 2020, arXiv:2006.04088"
    tolerates_absence = True
    sum_only = True
    sends = "model updates, and which model fits its rows best"

    clusters: Annotated[PositiveInt, Tuned(3, 4)] = 2
    """The number of models."""

    def check(self, fed: Federation) -> None:
        pairs = combinations(self._starts(fed), 2)
        if any(torch.equal(a.params.flat, b.params.flat) for a, b in pairs):
            raise InputError(
                "ifca's models would start alike, because the model function gives the same "
                "weights under every seed. Let it draw them, without setting a seed of its own."
            )

    def _starts(self, fed: Federation) -> list[Weights]:
        return [fed.initial, *map(fed.other_initial, range(1, self.clusters))]

    def start(self, fed: Federation) -> Clusters:
        return self.begin_with(self._starts(fed), fed)

    def round(self, state: Clusters, fed: Federation) -> Clusters:
        if fed.secure:
            return replace(state, states=self._from_sums(state.states, fed))
        replies = fed.ask(self.train, fed.cohort(), list(map(model_in, state.states)))
        states = [
            self.advance(own, {s: reply for s, (k, reply) in replies.items() if k == number}, fed)
            for number, own in enumerate(state.states)
        ]
        return replace(state, states=states)

    @task
    def train(self, site: Site, models: list[Weights]) -> Work[tuple[int, Any]]:
        number = self.pick(site, models)
        return number, (yield from self.base.train(site, models[number]))

    @task
    def pick(self, site: Site, models: list[Weights]) -> int:
        outputs = (site.outputs(model, "train") for model in models)
        losses = [site.outcome.scores(own, site.labels, full=False)["loss"] for own in outputs]
        return int(np.argmin([math.inf if loss is None else loss for loss in losses]))

    def before_scoring(self, state: Clusters, fed: Federation) -> None:
        fed.ask(self.receive, fed.sites, self.scored(state.states))

    @task
    def receive(self, site: Site, models: list[Weights]) -> None:
        site.model = models[self.pick(site, models)]

    def finish(self, state: Clusters, fed: Federation) -> Clusters:
        if fed.secure:
            return state
        picks = fed.ask(self.pick, fed.sites, self.scored(state.states))
        return replace(state, cluster_of=np.array([picks.get(s, -1 - s) for s in fed.sites]))

    def _from_sums(self, states: list[Tree], fed: Federation) -> list[Tree]:
        models = list(map(model_in, states))
        padded = fed.mean(self.train_padded, fed.cohort(), models, fed.shares(fed.sites))
        states = list(states)
        for number, (share, sites, mean) in enumerate(padded):
            if count := round(sites):
                mean = _scaled(mean, 1 / share, models[number])
                seen = viewed(fed, mean=lambda *_, mean=mean: mean, answered=list(range(count)))
                states[number] = self.base.round(states[number], seen)
        return states

    @task
    def train_padded(
        self, site: Site, models: list[Weights], shares: dict[int, float]
    ) -> Work[list[Any]]:
        """A reply for every cluster, of no change for the others, so that the replies add up.

        Before each come two numbers, whose means are the cluster's share and its count of sites.
        """
        number, reply = yield from self.train(site, models)
        return [
            (1.0, 1 / shares[site.index], reply)
            if k == number
            else (0.0, 0.0, _scaled(reply, 0, model))
            for k, model in enumerate(models)
        ]


def _scaled(reply: Tree, factor: float, model: Weights) -> Tree:
    """Buffers are values, so what is scaled is their distance from the model's."""

    def buffer(end: torch.Tensor, start: torch.Tensor) -> torch.Tensor:
        moved = start + factor * (end.double() - start.double())
        moved = moved if start.is_floating_point() else moved.round()
        return torch.where(end == start, start, moved.to(start.dtype))

    def scaled(node: Any) -> Any:
        if not isinstance(node, Update):
            return factor * node
        buffers = {name: buffer(end, model.buffers[name]) for name, end in node.buffers.items()}
        return Update(factor * node.params, buffers)

    return optree.tree_map(
        scaled, reply, is_leaf=lambda node: isinstance(node, Update), namespace=NAMESPACE
    )
