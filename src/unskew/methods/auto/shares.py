"""Weighing the shared models by the sum of the sites' validation losses."""

from itertools import product
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from unskew.core.tree import Tree
from unskew.federation.server import Federation
from unskew.federation.site import Site, task
from unskew.learners.blend import Blend, mixed

STEPS = 10  # between the shares 0 and 1

ByKind = dict[str, float]


def weigh(fed: Federation, sites: list[int], models: dict[str, Tree]) -> tuple[ByKind, ByKind]:
    """The shares with the lowest loss at these sites, and each model's mean loss by itself."""
    grid = _grid(len(models))
    rows, losses = fed.sum(losses_on_grid, sites, models)
    shares, alone = grid[losses.argmin()], losses[grid.argmax(0)] / max(rows, 1)
    return (
        dict(zip(models, shares.tolist(), strict=True)),
        dict(zip(models, alone.tolist(), strict=True)),
    )


def _grid(count: int) -> np.ndarray:
    """Every way to share out tenths, the most even first so that it wins a tie."""
    ways = [way for way in product(range(STEPS + 1), repeat=count) if sum(way) == STEPS]
    return np.array(sorted(ways, key=max)) / STEPS


@task
def losses_on_grid(site: Site, models: dict[str, Tree]) -> tuple[int, np.ndarray]:
    outputs = torch.stack([outputs_at(site, kind, model) for kind, model in models.items()])
    grid = torch.from_numpy(_grid(len(models)))
    losses = [reported_loss(site, mixed(outputs, shares)) for shares in grid]
    return 0 if _has_few_rows(site) else outputs.shape[1], np.array(losses)


def reported_loss(site: Site, outputs: Tensor) -> float:
    """`summed_loss`, or 0 where it could be read and would be that of a few rows."""
    return 0.0 if _has_few_rows(site) else float(summed_loss(site, outputs))


def _has_few_rows(site: Site) -> bool:
    return site.is_exposed and len(site.validation_labels) < site.min_cell


@task
def class_counts(site: Site) -> np.ndarray:
    return site.reportable(site.label_counts())


def shift_for(site: Site, counts: np.ndarray) -> np.ndarray:
    """What turns a shared model's logits into those for the site's own mix of classes.

    One more row, spread over the classes as all the sites' `counts` are, smooths that mix.
    """
    if not len(counts):
        return np.zeros(1)
    overall = (counts + 1) / (counts + 1).sum()
    return np.log((site.label_counts() + overall) / (site.size + 1) / overall)


def outputs_at(
    site: Site, name: str, model: Tree, part: Literal["train", "validation"] = "validation"
) -> Tensor:
    """The last word of `name` is the model's kind."""
    return site.outputs(Blend.of(name, model), part).double()


def summed_loss(site: Site, outputs: Tensor) -> Tensor:
    """Over the validation rows."""
    labels = torch.from_numpy(site.validation_labels)
    return site.outcome.summed_loss(outputs, labels) if len(labels) else outputs.sum()
