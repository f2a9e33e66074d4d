from typing import ClassVar

from pydantic import PositiveFloat

from unskew.core.errors import InputError
from unskew.core.weights import Update, Weights
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.methods.fedavg import FedAvg
from unskew.training.config import TrainConfig
from unskew.training.requests import Fit

# The server adds up the sites' updates with some weights. If every site moves to the same optimum
# and the weights sum to more than 2, the model ends further from that optimum than it began.
STABLE_WEIGHT_SUM = 2


class FedNova(FedAvg):
    """Each update is divided by its site's local work, so that many steps do not outweigh few."""

    paper = "Wang et al., 2020, arXiv:2007.07481"
    fills = ("aggregation",)
    sends = "model updates, and its number of steps"
    sum_only = True
    epsilon_units = ("row",)
    pull: ClassVar[float] = 0  # fedprox's mu, where the two are composed

    step_scale: PositiveFloat | None = None
    """Multiplies the paper's server step. Default: 1, or less where that step could overshoot."""

    def check(self, fed: Federation) -> None:
        if fed.training.optimizer != "sgd":
            raise InputError("fednova measures the steps of SGD. Use --optimizer sgd.")

    def mean_update(self, model: Weights, fed: Federation) -> Update:
        mean, work = fed.mean(self.train, fed.cohort(), model)
        return mean.with_params((self.step_scale or self._stable_scale(fed)) * work * mean.params)

    @task
    def train(self, site: Site, model: Weights) -> Work[tuple[Update, float]]:  # type: ignore[override]
        end = yield Fit(model, self.direction)
        work, update = self._work(site.training, end.steps), end.weights - model
        return update.with_params(update.params / work), work

    def _work(self, training: TrainConfig, steps: int) -> float:
        """Return how far a constant unit gradient moves the weights, in units of the rate."""
        work = velocity = 0.0
        for _ in range(steps):
            velocity = training.momentum * velocity + 1 - training.lr * self.pull * work
            work += velocity
        return work

    def _stable_scale(self, fed: Federation) -> float:
        """Return the share of the paper's step that cannot overshoot, for the sites just averaged.

        The paper's step multiplies a site's update by the mean work over its own, which is in the
        hundreds for a site of one batch beside large ones. Scaling keeps the step's direction.
        """
        # Masks hide which sites are in a cluster, so there the bound is that of all the sites.
        training, shares = fed.training, fed.shares(fed.sites if fed.secure else fed.answered)
        steps = {site: training.steps_for(fed.sizes[site]) for site in shares}
        work = {count: self._work(training, count) for count in set(steps.values())}
        mean_work = sum(share * work[steps[site]] for site, share in shares.items())
        weight_sum = sum(share * mean_work / work[steps[site]] for site, share in shares.items())
        if weight_sum <= STABLE_WEIGHT_SUM:
            return 1
        fed.note(
            "The sites take very unequal numbers of steps, so fednova's server step is shortened "
            "to keep it from overshooting, and training is slower. --steps makes them equal."
        )
        return STABLE_WEIGHT_SUM / weight_sum
