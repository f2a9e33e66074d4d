import math
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.tree import leaves_of
from unskew.core.weights import Update, Weights
from unskew.federation.engine import Each
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.federation.tuned import Tuned
from unskew.methods.clustered.base import Clustered, Clusters
from unskew.methods.composition.views import model_in

EVERY_SITE = "cfl compares all the sites in every round. Drop --per-round and --schedule."


class CFL(Clustered):
    """A cluster splits in two once its mean update is small while some site's is still large."""

    paper = "Sattler, Müller and Samek, 2021, arXiv:1910.01991"
    fixed = {"weighting": "uniform"}
    sum_only = False

    eps1: NonNegativeFloat = 0.4
    """A split needs the mean update to be shorter than this."""
    eps2: Annotated[NonNegativeFloat, Tuned(0.8, 0.4)] = 1.6
    """And some site's update to be longer than this."""
    warmup: NonNegativeInt = 20
    """Rounds before the first split."""

    @property
    def warm_up_rounds(self) -> int:
        return self.warmup

    def check(self, fed: Federation) -> None:
        if fed.per_round < len(fed.sites):
            raise InputError(EVERY_SITE)

    def start(self, fed: Federation) -> Clusters:
        return replace(
            self.begin_with([fed.initial], fed), cluster_of=np.zeros(len(fed.sites), int)
        )

    def round(self, state: Clusters, fed: Federation) -> Clusters:
        assert state.cluster_of is not None
        if len(fed.cohort()) < len(fed.sites):
            raise InputError(EVERY_SITE)
        states, cluster_of, norms = list(state.states), state.cluster_of.copy(), state.norms
        sent = Each(lambda site: model_in(states[cluster_of[site]]))
        replies = fed.ask(self.train, fed.sites, sent)
        for number, own in enumerate(state.states):
            sites = np.flatnonzero(cluster_of == number)
            if fed.round < self.warmup or len(sites) <= 2:
                continue
            updates = torch.stack(
                [leaves_of(replies[int(s)], Update)[0].params.flat for s in sites]
            )
            mean, most = float(updates.mean(0).norm()), float(updates.norm(dim=1).max())
            least, largest = norms or (math.inf, 0)
            norms = min(least, mean), max(largest, most)
            if mean < self.eps1 and most > self.eps2:
                cluster_of[sites[_second_half(updates)]] = len(states)
                states.append(own)
        states = [
            self.advance(own, {s: replies[s] for s in replies if cluster_of[s] == number}, fed)
            for number, own in enumerate(states)
        ]
        return Clusters(states, cluster_of, state.shares, norms)

    @task
    def train(self, site: Site, model: Weights) -> Work[Any]:
        return (yield from self.base.train(site, model))

    def before_scoring(self, state: Clusters, fed: Federation) -> None:
        cluster_of = state.cluster_of
        assert cluster_of is not None
        models = self.scored(state.states)
        fed.ask(self.receive, fed.sites, Each(lambda site: models[cluster_of[site]]))

    @task
    def receive(self, site: Site, model: Weights) -> None:
        site.model = model

    def finish(self, state: Clusters, fed: Federation) -> Clusters:
        if state.norms is None:
            fed.note(f"cfl never split: that takes three sites, and over {self.warmup} rounds.")
        elif len(state.states) == 1:
            least, largest = state.norms
            fed.note(
                f"cfl never split. The shortest mean update was {least:.3g} (eps1={self.eps1:g}), "
                f"and the longest single one {largest:.3g} (eps2={self.eps2:g})."
            )
        return state


def _second_half(updates: Tensor) -> np.ndarray:
    """Which updates complete linkage on the cosine distance sets apart from the first."""
    from scipy.cluster.hierarchy import cut_tree, linkage

    directions = F.normalize(updates, dim=1)
    distances = (1 - directions @ directions.T).clamp(min=0).cpu().double().numpy()
    tree = linkage(distances[np.triu_indices(len(updates), 1)], "complete")
    halves = cut_tree(tree, 2)[:, 0]
    return halves != halves[0]
