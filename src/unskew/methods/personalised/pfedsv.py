from typing import Annotated

import numpy as np
from pydantic import PositiveInt

from unskew.core.tree import record
from unskew.core.weights import Weights
from unskew.federation.aggregators.plain import average
from unskew.federation.engine import Each
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.federation.tuned import Tuned
from unskew.methods.personalised import mixtures
from unskew.methods.personalised.mixtures import adopt, train_own
from unskew.skew import shapley

MEMORY = 0.2
ROUNDING = 1e-12


@record(tag="methods.Relevance")
class Relevance:
    """`scores[i, j]` is what site i thinks of peer j, which counts once it is `tried`."""

    scores: np.ndarray
    tried: np.ndarray
    matrix: np.ndarray


class PFedSV(Method):
    """Each site tries a few peers' models on its validation rows, and mixes by Shapley value."""

    paper = "A Coalition Formation Game Approach for Personalized FL, 2022, arXiv:2202.02502"
    needs_classes = True
    personal = True
    sends = "its model, which other sites receive as it is, and the worth of theirs"
    needs_validation = True
    sum_only = False
    task_modules = (mixtures,)

    k: Annotated[PositiveInt, Tuned(4, 1)] = 2
    """Peers whose models a site downloads in a round."""
    orderings: PositiveInt = shapley.ORDERINGS
    """Random orders that estimate the values, where exact ones would take more evaluations."""

    def start(self, fed: Federation) -> Relevance:
        alone = np.eye(len(fed.sites))
        return Relevance(np.zeros_like(alone), np.zeros(alone.shape, bool), alone)

    def exchanges(self, rounds: int, sites: int, by_files: bool) -> int:
        return 2 * rounds

    def round(self, state: Relevance, fed: Federation) -> Relevance:
        cohort = fed.cohort()
        trained = fed.ask(train_own, cohort)
        peers = {site: self.peers(state, site, cohort) for site in cohort}
        offers = Each(lambda site: {peer: trained[peer] for peer in peers[site]})
        scores, tried, matrix = state.scores.copy(), state.tried.copy(), state.matrix.copy()
        for site, values in fed.ask(self.try_out, cohort, offers).items():
            players = [site, *peers[site]]
            scores[site, players] = MEMORY * scores[site, players] + (1 - MEMORY) * values
            tried[site, players] = True
            matrix[site] = np.bincount(players, value_weights(values), len(fed.sites))
        return Relevance(scores, tried, matrix)

    def peers(self, state: Relevance, site: int, cohort: list[int]) -> list[int]:
        """Untried peers come first, or the first to score above zero would stay for good."""
        others = [peer for peer in cohort if peer != site]
        others.sort(key=lambda peer: (state.tried[site, peer], -state.scores[site, peer]))
        return others[: self.k]

    @task
    def try_out(self, site: Site, peers: dict[int, Weights]) -> Work[np.ndarray]:
        models = {site.index: site.model, **peers}
        values = yield from shapley.shapley_values(site, models, self.orderings)
        shares = zip(models, value_weights(values).tolist(), strict=True)
        adopt(site, average(models, {player: share for player, share in shares if share}))
        return values

    def collaboration(self, state: Relevance) -> np.ndarray:
        return state.matrix


def value_weights(values: np.ndarray) -> np.ndarray:
    """In proportion to the positive values. Without any, the first player keeps its own model."""
    useful = np.where(values > ROUNDING, values, 0)
    return useful / useful.sum() if useful.any() else np.eye(len(values))[0]
