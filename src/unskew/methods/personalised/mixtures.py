"""Personal models as mixtures of all the sites' models: θᵢ ← Σⱼ Wᵢⱼ θⱼ."""

from collections.abc import Iterator, Mapping

import numpy as np
from torch import Tensor

from unskew.core.weights import Weights
from unskew.federation.aggregators.plain import average
from unskew.federation.engine import Each
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.skew.blocks import Blocks
from unskew.training.requests import Fit


def mix(matrix: np.ndarray, models: Mapping[int, Weights]) -> Iterator[dict[int, Weights]]:
    """The mixed models by site: all at once, or in parts where memory demands it."""
    sites = list(models)
    like, blocks = models[sites[0]].params, Blocks(sites, lambda site: models[site].params.flat)
    buffers = {site: model.buffers for site, model in models.items()}

    def mixed(row: np.ndarray, flat: Tensor) -> Weights:
        if not buffers[sites[0]]:
            return Weights(like.like(flat), {})
        shares = {sites[place]: float(row[place]) for place in np.flatnonzero(row)}
        return Weights(like.like(flat), average(buffers, shares))

    for rows in blocks.spans:
        total = like.flat.new_zeros(len(sites[rows]), like.layout.size)
        for columns, block in blocks:
            total.addmm_(block.new_tensor(matrix[rows, columns]), block)
        yield dict(zip(sites[rows], map(mixed, matrix[rows], total), strict=True))


def mixing_round(matrix: np.ndarray, fed: Federation) -> None:
    """The cohort trains and mixes, each row rescaled to it. The other sites keep their models."""
    cohort = fed.cohort()
    among = matrix[np.ix_(cohort, cohort)]
    for models in mix(among / among.sum(1, keepdims=True), fed.ask(train_own, cohort)):
        fed.ask(adopt, models, Each(models.get))


@task
def train_own(site: Site, start: Weights | None = None) -> Work[Weights]:
    """Train the site's personal model for a round, from `start` if given, and send it."""
    end = yield Fit(start or site.model)
    site.model = end.weights
    return end.weights


@task
def adopt(site: Site, model: Weights) -> None:
    """Take `model` as the personal one. Counters, such as BatchNorm's, stay the site's own."""
    own = site.model.buffers
    buffers = {k: v if v.is_floating_point() else own[k] for k, v in model.buffers.items()}
    site.model = Weights(model.params, buffers)


def spread(chosen: np.ndarray, fed: Federation) -> np.ndarray:
    """The mixing matrix in which site i averages the sites marked in row i of `chosen`."""
    weights = chosen * np.array([fed.share_of_all(site) for site in fed.sites])
    return weights / weights.sum(1, keepdims=True)


def with_rows(matrix: np.ndarray, cohort: list[int], among: np.ndarray) -> np.ndarray:
    """`matrix` with the cohort's rows replaced by weights `among` themselves."""
    matrix = matrix.copy()
    matrix[cohort] = 0
    matrix[np.ix_(cohort, cohort)] = among
    return matrix
