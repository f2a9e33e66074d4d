from typing import ClassVar

from unskew.core.errors import InputError
from unskew.core.weights import Update, Weights
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.methods.fedavg import FedAvg
from unskew.training.requests import Fit


class FedNova(FedAvg):
    """Each update is divided by its site's local work, so that many steps do not outweigh few."""

    paper = "Wang et al., 2020, arXiv:2007.07481"
    fills = ("aggregation",)
    sends = "model updates, and its number of steps"
    sum_only = True
    epsilon_units = ("row",)
    pull: ClassVar[float] = 0  # fedprox's mu, where the two are composed

    def check(self, fed: Federation) -> None:
        if fed.training.optimizer != "sgd":
            raise InputError("fednova measures the steps of SGD. Use --optimizer sgd.")

    def mean_update(self, model: Weights, fed: Federation) -> Update:
        mean, work = fed.mean(self.train, fed.cohort(), model)
        return mean.with_params(work * mean.params)

    @task
    def train(self, site: Site, model: Weights) -> Work[tuple[Update, float]]:  # type: ignore[override]
        end = yield Fit(model, self.direction)
        work = velocity = 0.0  # of a constant unit gradient, in units of the rate
        for _ in range(end.steps):
            velocity = site.training.momentum * velocity + 1 - site.training.lr * self.pull * work
            work += velocity
        update = end.weights - model
        return update.with_params(update.params / work), work
