"""The models that a site fits by itself, to blend with the shared ones."""

import math
from dataclasses import replace

from unskew.core.tree import Tree
from unskew.core.weights import Weights
from unskew.federation.site import Site, Work
from unskew.learners.alone.choice import choose, inner_folds, suits
from unskew.learners.catalogue import KINDS
from unskew.learners.refitted import Refitted
from unskew.methods.baselines import LEAST_PROGRESS
from unskew.methods.from_sums import samples_of
from unskew.training.requests import Fit, Validate

TUNED, OWN_NET = "tuned net", "own net"
TUNING_RATE = 0.3  # times the run's
FEWEST_STEPS = 10  # in a pass
FEWEST_PASSES, MOST_PASSES, PATIENCE = 10, 50, 5


def own_models(site: Site, shared_net: Weights) -> Work[dict[str, Tree]]:
    """The shared net tuned, a net trained alone, and the linear model or trees of `best`."""
    models: dict[str, Tree] = {TUNED: (yield from _trained(site, shared_net, TUNING_RATE))}
    models[OWN_NET] = yield from _trained(site, site.initial, 1)
    if suits(site.schema, site.size) and site.inputs(site.rows[:1]).is_floating_point():
        train, validation = samples_of(site)
        folds = inner_folds(site.schema, train, site.rng("folds"))
        choice = choose(site.schema, train, folds, site.min_cell)
        final = choice.fit(train.joined(validation))
        models[f"own {KINDS[type(final)]}"] = Refitted(final, choice.fit(train))
    return models


def _trained(site: Site, net: Weights, rate: float) -> Work[Weights]:
    """The net at its lowest validation loss, in no more passes than the run's rounds made."""
    steps = max(math.ceil(site.size / site.training.batch_size), FEWEST_STEPS)
    passes = (site.round + 1) * site.training.steps_for(site.size) // steps
    training = replace(site.training, steps=steps, lr=rate * site.training.lr)
    best, lowest, waited, moments = net, math.inf, 0, None
    for _ in range(min(max(passes, FEWEST_PASSES), MOST_PASSES)):
        end = yield Fit(net, training=training, moments=moments)
        net, moments, waited = end.weights, end.moments, waited + 1
        loss = (yield Validate(net)).loss
        if loss is not None and loss < lowest - LEAST_PROGRESS:
            best, lowest, waited = net, loss, 0
        if waited >= PATIENCE:
            break
    return best
