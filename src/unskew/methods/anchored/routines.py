"""What these methods do at a site: large-batch gradients, and the miner's recursive steps."""

from dataclasses import replace

import numpy as np
from pydantic import NonNegativeInt

from unskew.core.errors import InputError
from unskew.core.params import Params
from unskew.core.weights import Update, Weights
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.training.batches import batch_bounds
from unskew.training.requests import Fit
from unskew.training.step import Step

PLAIN_STEPS = {"optimizer": "sgd", "momentum": 0, "weight_decay": 0}
CHUNK_ROWS = 128


class LargeBatchMethod(Method):
    defaults = {"rounds": 200, "steps": 10, "batch_size": 64, "lr": 0.03}
    fixed = PLAIN_STEPS | {"weighting": "uniform"}
    sends = "model updates, and mean gradients of its rows"
    tunable_defaults = True

    large_batch: NonNegativeInt = 0
    """Rows in a large-batch gradient; 0 for all of a site's."""

    @task
    def large_gradient(self, site: Site, model: Weights) -> Work[Update]:
        return (yield from mean_gradient(site, model, self.large_batch))


def mean_gradient(
    site: Site, model: Weights, rows: int, less: Params | None = None
) -> Work[Update]:
    """The mean gradient on `rows` random rows (0 for all), minus that at `less` on the same rows."""
    chosen = site.rng("large batch").permutation(site.rows)[: rows or None]
    size = max(CHUNK_ROWS, site.training.batch_size)
    chunks = np.split(chosen, batch_bounds(len(chosen), size, avoid_lone_rows=True)[1:-1])
    no_movement = replace(site.training, lr=0, batch_size=size)
    end = yield Fit(model, summing, less, model.params.zeros(), no_movement, chunks)
    return Update(end.carry / len(chosen), end.weights.buffers)


def summing(step: Step) -> Params:
    gradient = step.gradient()
    if step.given is not None:
        gradient -= step.gradient(at=step.given)
    step.carry = step.carry.add(gradient, len(step.y))
    return gradient


def mine(site: Site, model: Weights, estimate: Params) -> Work[Update]:
    """K steps along a gradient estimate that each batch corrects for the last step."""
    steps = site.training.steps_for(site.size)
    after_first = model.with_params(model.params.add(estimate, -site.training.lr))
    if steps == 1:
        return after_first - model
    rest = replace(site.training, steps=steps - 1)
    end = yield Fit(after_first, recursive, carry=(model.params, estimate), training=rest)
    return end.weights - model


def check_miners_see_rows(fed: Federation) -> None:
    if fed.architecture.batch_norms and fed.training.steps_for(max(fed.sizes)) == 1:
        raise InputError(
            "A miner's first step reads no rows, so with one local step BatchNorm would never "
            "learn its running statistics. Use --steps 2 or more, or --norm group."
        )


def recursive(step: Step) -> Params:
    previous, estimate = step.carry
    estimate += step.gradient() - step.gradient(at=previous)
    step.carry = step.params, estimate
    return estimate


def work_rows(site: Site) -> int:
    """K·b: the rows that a round of local steps would see."""
    return site.training.steps_for(site.size) * site.training.batch_size
