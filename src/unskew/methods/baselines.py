"""What federated methods are measured against."""

import math
from dataclasses import replace

from pydantic import NonNegativeInt, PositiveInt

from unskew.core.errors import InputError
from unskew.core.weights import Weights
from unskew.federation.context import UNLIMITED
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.training.requests import Fit, Validate

# Local's parameters in a comparison, where a weak baseline would flatter federating.
STRONG_ALONE = {"min_steps": 20, "keep_momentum": True, "keep_best": True}
PATIENCE = 10
LEAST_PROGRESS = 1e-3


class Local(Method):
    """Every site trains alone in every round, whatever the participation, and nothing is sent."""

    personal = True
    federated = False
    sum_only = True
    sends = "nothing, since each site trains alone"

    min_steps: NonNegativeInt = 0
    """Fewest steps in a round, so that a small site is not left under-trained. 20 in compare."""
    keep_momentum: bool = False
    """Carry the optimiser's state from round to round. On in compare."""
    keep_best: bool = False
    """Keep the round with a site's lowest validation loss, if it has such rows. On in compare."""
    patience: PositiveInt | None = None
    """With keep_best: stop after this many rounds without a better one, and until then go on for up
    to this many past the last round (at most doubling the run). 10 in compare."""

    def check(self, fed: Federation) -> None:
        if self.patience and fed.rounds == UNLIMITED:
            raise InputError("With patience, local may never spend its budget. Add --rounds.")

    def start(self, fed: Federation) -> None:
        return None

    def round(self, state: None, fed: Federation) -> None:
        fed.ask(self.train, fed.sites)

    def finish(self, state: None, fed: Federation) -> None:
        for _ in range(min(self.patience or 0, fed.rounds)):
            fed.ask(self.go_on, fed.sites)

    @task
    def go_on(self, site: Site) -> Work[None]:
        if "waited" in site.state:  # only validation rows can tell that it is worth it
            yield from self.train(site)

    @task
    def train(self, site: Site) -> Work[None]:
        training, state = site.training, site.state
        if self.patience and state.get("waited", 0) >= self.patience:
            return
        if training.steps_for(site.size) < self.min_steps:
            training = replace(training, steps=self.min_steps)
        start = state.get("latest", site.model)
        end = yield Fit(start, training=training, moments=state.get("moments"))
        if self.keep_momentum:
            state["moments"] = end.moments
        if not self.keep_best or (yield from _is_best(site, end.weights)):
            site.model = end.weights


class Pooled(Method):
    """Ordinary training on all the sites' rows together. Simulation only."""

    federated = False
    sum_only = True
    epsilon_units = ("row",)

    keep_best: bool = False
    """Keep the round with the lowest validation loss, if there are such rows. On in compare."""

    def round(self, model: Weights, fed: Federation) -> Weights:
        return fed.ask_pool(self.train, model, fed.per_round)

    @task
    def train(self, pool: Site, model: Weights, cohort_size: int) -> Work[Weights]:
        steps = pool.training.steps and pool.training.steps * cohort_size  # the cohort's work
        training = replace(pool.training, steps=steps)
        start = pool.state.get("latest", model)
        end = yield Fit(start, training=training, moments=pool.state.get("moments"))
        pool.state["moments"] = end.moments
        kept = not self.keep_best or (yield from _is_best(pool, end.weights))
        return end.weights if kept else model


def _is_best(site: Site, weights: Weights) -> Work[bool]:
    """Whether the validation loss fell to a new low. Training goes on from `latest` either way."""
    state, loss = site.state, (yield Validate(weights)).loss
    if loss is None:
        return "lowest" not in state
    state["latest"] = weights
    if loss < state.get("lowest", math.inf) - LEAST_PROGRESS:
        state["lowest"], state["waited"] = loss, 0
    else:
        state["waited"] += 1
    return state["waited"] == 0
