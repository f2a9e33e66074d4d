"""Finding groups of sites that contradict each other, and training a net for each."""

import copy
import math
from dataclasses import replace

import numpy as np
import torch

from unskew.core.params import Params
from unskew.core.tree import record
from unskew.core.weights import Weights
from unskew.federation.aggregators.plain import average
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.methods.auto.shares import reported_loss, shift_for
from unskew.methods.fedacg import FedACG, FedAcgState
from unskew.skew.groups import as_distances, groups_of
from unskew.skew.similarity import cosine_similarities
from unskew.training.requests import Fit
from unskew.training.step import Step

PATIENCE = 10
MOST_ROUNDS = 50
CLEARLY_LOWER = 0.8  # the groups' validation loss, as a share of the shared net's


@record(tag="unskew:GroupNets")
class GroupNets:
    """By group: the latest state, and the net with the `lowest` validation loss so far."""

    groups: list[list[int]]
    latest: list[FedAcgState]
    best: list[Weights]
    lowest: list[float]
    shared_loss: float
    rounds: int = 0
    waited: int = 0

    @property
    def is_worthwhile(self) -> bool:
        return sum(self.lowest) < CLEARLY_LOWER * self.shared_loss

    @property
    def has_ended(self) -> bool:
        hopeless = self.rounds >= PATIENCE and not self.is_worthwhile
        return not self.groups or hopeless or self.waited >= PATIENCE or self.rounds >= MOST_ROUNDS


def by_updates(fed: Federation, net: Weights, counts: np.ndarray) -> list[list[int]]:
    """Sites that pull the trained net the same way, as in Sattler et al., arXiv:1910.01991."""
    if len(fed.sites) < 3:
        return []
    ends = fed.ask(pulled, fed.sites, net, counts)
    cosines = cosine_similarities(ends, average(ends))
    return groups_of(as_distances(cosines, is_distance=False))


def start(fed: Federation, net: Weights, groups: list[list[int]], counts: np.ndarray) -> GroupNets:
    losses = [fed.sum(validation_loss, sites, net, counts) for sites in groups]
    latest = [FedAcgState(net, net.params.zeros())] * len(groups)
    return GroupNets(groups, latest, [net] * len(groups), losses, sum(losses))


def advance(method: FedACG, fed: Federation, fit: GroupNets, counts: np.ndarray) -> GroupNets:
    """One more round in each group."""
    latest, best, lowest = list(fit.latest), list(fit.best), list(fit.lowest)
    for place, sites in enumerate(fit.groups):
        latest[place] = FedACG.round(method, latest[place], _within(fed, sites, fit.rounds))
        loss = fed.sum(validation_loss, sites, latest[place].model, counts)
        if loss < lowest[place]:
            best[place], lowest[place] = latest[place].model, loss
    waited = 0 if lowest != fit.lowest else fit.waited + 1
    return replace(
        fit, latest=latest, best=best, lowest=lowest, rounds=fit.rounds + 1, waited=waited
    )


def _within(fed: Federation, sites: list[int], round_index: int) -> Federation:
    """The federation whose cohort is of these sites, at the run's rate of participation."""
    count = math.ceil(len(sites) * fed.per_round / len(fed.sites))
    drawn = fed.rng("group", sites[0], round_index).choice(sites, count, replace=False)
    group = copy.copy(fed)
    group.cohort = drawn.tolist  # type: ignore[method-assign]
    return group


@task
def pulled(site: Site, net: Weights, counts: np.ndarray) -> Work[Weights]:
    """The site's own mix of classes is allowed for, so that it does not count as contradiction."""
    shift = torch.from_numpy(shift_for(site, counts)).to(net.params.flat)
    end = yield Fit(net, _shifted, given=shift)
    return end.weights


def _shifted(step: Step) -> Params:
    return step.gradient(lambda output: step.outcome.loss(output.logits + step.given, step.y))


@task
def validation_loss(site: Site, net: Weights, counts: np.ndarray) -> float:
    outputs = site.outputs(net).double() + torch.from_numpy(shift_for(site, counts))
    return reported_loss(site, outputs)
