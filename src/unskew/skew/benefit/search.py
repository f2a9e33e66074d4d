"""Each site's best preference under a trained hypernetwork: its row of the benefit matrix."""

import numpy as np
import torch
from torch import Tensor

from unskew.core.params import Params
from unskew.core.tree import record
from unskew.federation.engine import Each
from unskew.federation.method import SavePoint
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.skew.benefit.front import STEPS_A_STRETCH, completed_model, part_like
from unskew.skew.benefit.hypernetwork import Hypernetwork, generate
from unskew.skew.phases import Phase
from unskew.training.requests import Validate

STEPS, LR = 200, 0.01


@record(tag="skew.Search")
class Search:
    """`benefit[i, j]` is the weight that the i-th of `sites` wants on the j-th one's loss."""

    sites: list[int]
    benefit: np.ndarray
    steps: int = 0


def new_search(sites: list[int]) -> Search:
    return Search(sites, np.full((len(sites), len(sites)), 1 / len(sites)))


def stepped(preferences: np.ndarray, gradients: np.ndarray, lr: float = LR) -> np.ndarray:
    floor = 1 / (3 * preferences.shape[-1])
    moved = (preferences - lr * gradients).clip(floor, 1 - floor)
    return moved / moved.sum(-1, keepdims=True)


def search_benefit(
    fed: Federation,
    net: Hypernetwork,
    shared: Params,
    search: Search,
    steps: int = STEPS,
    lr: float = LR,
) -> Phase[np.ndarray]:
    """Descend each site's validation loss. The sites outside the search get no weight."""
    while search.steps < steps and len(search.sites) > 1:
        benefit, end = search.benefit, min(search.steps + STEPS_A_STRETCH, steps)
        for _ in range(search.steps, end):
            benefit = stepped(benefit, _slopes(fed, net, shared, search.sites, benefit), lr)
        search = Search(search.sites, benefit, end)
        yield SavePoint(search, end / steps)
    return search.benefit


def _slopes(
    fed: Federation, net: Hypernetwork, shared: Params, sites: list[int], benefit: np.ndarray
) -> np.ndarray:
    preferences = shared.flat.new_zeros(len(sites), len(fed.sites))
    preferences[:, sites] = shared.flat.new_tensor(benefit)
    with torch.enable_grad():
        made = generate(net, preferences.requires_grad_())
    models = dict(zip(sites, map(shared.like, made.detach()), strict=True))
    gradients = fed.ask(_validation_gradient, sites, Each(models.get))
    (slopes,) = torch.autograd.grad(made, preferences, torch.stack(list(gradients.values())))
    return slopes[:, sites].cpu().double().numpy()


@task
def _validation_gradient(site: Site, shared: Params) -> Work[Tensor]:
    scored = yield Validate(completed_model(site, shared), gradient=True)
    return part_like(shared, scored.gradient)
