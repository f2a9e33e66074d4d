from typing import Any, ClassVar

from unskew.core.params import Params
from unskew.core.weights import Update, Weights
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.training.requests import Fit
from unskew.training.step import Step


class FedAvg(Method):
    """Each site trains from the global model, and the server averages the changes."""

    paper = "McMahan et al., 2017, arXiv:1602.05629"
    tolerates_absence = True
    sum_only = True
    epsilon_units: ClassVar[tuple[str, ...]] = ("row", "site")

    def round(self, model: Any, fed: Federation) -> Any:
        return model + self.mean_update(model, fed)

    def mean_update(self, model: Weights, fed: Federation) -> Update:
        """Have this round's cohort train from `model`, and average what they did."""
        return fed.mean(self.train, fed.cohort(), model)

    @task
    def train(self, site: Site, model: Weights) -> Work[Update]:
        end = yield Fit(model, self.direction)
        return end.weights - model

    def direction(self, step: Step) -> Params:
        """What a local step descends, before weight decay and momentum."""
        return step.gradient()
