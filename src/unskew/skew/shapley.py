"""pFedSV's measure: the Shapley value of each peer's model on a site's validation rows."""

import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from unskew.core.weights import Weights
from unskew.federation.aggregators.plain import average
from unskew.federation.site import Site, Work
from unskew.training.requests import Validate

ORDERINGS = 20

Team = tuple[int, ...]


def shapley_terms(players: int, orderings: int, rng: np.random.Generator) -> dict[Team, np.ndarray]:
    """The values are Σ v(team)·terms[team], over the non-empty teams that have to be scored.

    They are exact unless that takes more teams than `orderings` random orders of arrival do.
    """
    terms: dict[Team, np.ndarray] = defaultdict(lambda: np.zeros(players))

    def credit(player: int, before: Team, weight: float) -> None:
        terms[tuple(sorted((*before, player)))][player] += weight
        terms[tuple(sorted(before))][player] -= weight

    if 2**players - 1 <= orderings * players:
        for size in range(players):
            for before in combinations(range(players), size):
                for player in set(range(players)) - set(before):
                    credit(player, before, 1 / (players * math.comb(players - 1, size)))
    else:
        order: list[int] = []
        for number in range(orderings):
            # Every second order is the last one reversed, which cancels much of the noise.
            order = order[::-1] if number % 2 else rng.permutation(players).tolist()
            for place, player in enumerate(order):
                credit(player, tuple(order[:place]), 1 / orderings)
    del terms[()]
    return dict(terms)


def shapley_values(site: Site, models: Mapping[int, Weights], orderings: int) -> Work[np.ndarray]:
    """For use in a task. A team is worth the accuracy of the plain mean of its models."""
    players, values = list(models), np.zeros(len(models))
    for team, terms in shapley_terms(len(players), orderings, site.rng("orderings")).items():
        scored = yield Validate(average(models, {players[place]: 1 for place in team}))
        values += (scored.accuracy or 0) * terms
    return values
