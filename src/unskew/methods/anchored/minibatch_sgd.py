from unskew.core.weights import Update, Weights
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.methods.anchored.routines import LargeBatchMethod, mean_gradient, work_rows


class MinibatchSGD(Method):
    """One server step a round, on the cohort's gradients of the rows that local steps would see."""

    defaults = {**LargeBatchMethod.defaults, "lr": 0.3}
    fixed = LargeBatchMethod.fixed
    tolerates_absence = True
    sends = "mean gradients of its rows"
    sum_only = True
    tunable_defaults = True

    def round(self, model: Weights, fed: Federation) -> Weights:
        mean = fed.mean(self.gradient, fed.cohort(), model)
        return model + mean.with_params(-fed.training.lr * mean.params)

    @task
    def gradient(self, site: Site, model: Weights) -> Work[Update]:
        return (yield from mean_gradient(site, model, work_rows(site)))
