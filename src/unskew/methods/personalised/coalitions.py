"""FedAvg inside each of several coalitions."""

from dataclasses import replace

import numpy as np

from unskew.core.errors import listed
from unskew.core.tree import record
from unskew.federation.aggregators.plain import average
from unskew.federation.engine import Each
from unskew.federation.server import Federation
from unskew.methods.personalised.mixtures import adopt, spread, train_own

SHELF = "coalition model"
MOST_NAMED = 12


@record(tag="methods.Coalitions")
class Coalitions:
    """`member_of` numbers each site's coalition. Sites that are `behind` lack its latest model."""

    member_of: np.ndarray
    behind: np.ndarray
    matrix: np.ndarray


def formed(member_of: np.ndarray, fed: Federation) -> Coalitions:
    groups = [np.flatnonzero(member_of == number) for number in dict.fromkeys(member_of.tolist())]
    named = [
        "{" + listed([fed.names[s] for s in group.tolist()], MOST_NAMED) + "}" for group in groups
    ]
    fed.note(f"Coalitions: {listed(named, MOST_NAMED)}.")
    together = member_of[:, None] == member_of
    return Coalitions(member_of, np.zeros(len(member_of), bool), spread(together, fed))


def coalition_round(state: Coalitions, fed: Federation) -> Coalitions:
    cohort, models, member_of = fed.cohort(), fed.shelf(SHELF), state.member_of.tolist()
    latest = Each(lambda site: models[member_of[site]] if state.behind[site] else None)
    trained = fed.ask(train_own, cohort, latest)
    active = sorted({member_of[site] for site in cohort})
    for number in active:
        models[number] = average(trained, fed.shares(s for s in cohort if member_of[s] == number))
    _send(state, cohort, fed)
    behind = state.behind | np.isin(member_of, active)
    behind[cohort] = False
    return replace(state, behind=behind)


def caught_up(state: Coalitions, fed: Federation) -> Coalitions:
    """Send the last models to the sites that missed them."""
    if state.behind.any():
        _send(state, np.flatnonzero(state.behind).tolist(), fed)
    return replace(state, behind=np.zeros_like(state.behind))


def _send(state: Coalitions, sites: list[int], fed: Federation) -> None:
    models = fed.shelf(SHELF)
    fed.ask(adopt, sites, Each(lambda site: models[int(state.member_of[site])]))
