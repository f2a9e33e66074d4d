"""What clustered methods share: each cluster is a small federation that runs a base method."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from unskew.core.tree import Tree, record
from unskew.core.weights import Weights
from unskew.federation.aggregators.plain import PlainAggregator
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.methods.composition.views import viewed
from unskew.methods.fedavg import FedAvg


@record(tag="methods.Clusters")
class Clusters:
    states: list[Tree]  # of the base method
    cluster_of: np.ndarray | None  # by site, where the server knows it
    shares: np.ndarray  # of the sites in an average
    norms: tuple[float, float] | None = None  # cfl's: the least mean and the largest single update


class Clustered(Method):
    fills = ("personalisation",)
    personal = True
    base: ClassVar[Any] = FedAvg()  # or the other parts, where it is composed

    def begin_with(self, models: list[Weights], fed: Federation) -> Clusters:
        states = [self.base.start(viewed(fed, initial=model)) for model in models]
        return Clusters(states, None, np.array([fed.share_of_all(site) for site in fed.sites]))

    def advance(self, state: Tree, replies: Mapping[int, Tree], fed: Federation) -> Tree:
        """A cluster's state after a round in which its sites gave these replies."""
        if not replies:
            return state
        return self.base.round(
            state,
            viewed(
                fed,
                ask=lambda *_: replies,
                mean=lambda *_: PlainAggregator().combine(replies, fed.shares(replies)),
                cohort=lambda: list(replies),
                answered=list(replies),
            ),
        )

    def scored(self, states: Iterable[Tree]) -> list[Weights]:
        return list(map(self.base.global_model, states))

    def collaboration(self, state: Clusters) -> np.ndarray | None:
        if state.cluster_of is None:
            return None
        weights = (state.cluster_of[:, None] == state.cluster_of) * state.shares
        return weights / weights.sum(1, keepdims=True)

    def global_model(self, state: Clusters) -> None:
        return None
