from typing import Annotated

from pydantic import PositiveFloat

from unskew.core.params import Params
from unskew.core.tree import record
from unskew.core.weights import Update, Weights
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.federation.tuned import Tuned
from unskew.training.requests import Fit
from unskew.training.step import Step


@record(tag="methods.FedDynState")
class FedDynState:
    model: Weights
    h: Params


class FedDyn(Method):
    """A regulariser that each site keeps adjusting: the loss gains (alpha/2)·‖w − w⁰‖² − ⟨qᵢ, w⟩."""

    paper = "Acar et al., 2021, arXiv:2111.04263"
    fills = ("correction", "aggregation", "filter", "optimiser")
    fixed = {"weighting": "uniform"}
    tolerates_absence = True
    sum_only = True
    epsilon_units = ("row",)

    alpha: Annotated[PositiveFloat, Tuned(0.01, 1.0)] = 0.1
    """Strength of the regulariser."""
    clip_norm: PositiveFloat = 10.0
    """Longest gradient allowed, regulariser included."""

    def start(self, fed: Federation) -> FedDynState:
        return FedDynState(fed.initial, fed.initial.params.zeros())

    def round(self, state: FedDynState, fed: Federation) -> FedDynState:
        mean = fed.mean(self.train, fed.cohort(), state.model)
        h = state.h - self.alpha * len(fed.answered) / len(fed.sites) * mean.params
        return FedDynState(state.model + mean.with_params(mean.params - h / self.alpha), h)

    @task
    def train(self, site: Site, model: Weights) -> Work[Update]:
        q = site.state.get("q") or model.params.zeros()
        end = yield Fit(model, self.direction, given=q)
        update = end.weights - model
        site.state["q"] = q.add(update.params, -self.alpha)
        return update

    def direction(self, step: Step) -> Params:
        raw = (step.gradient() - step.given).add(step.params - step.start.params, self.alpha)
        return raw * (self.clip_norm / (raw.norm() + 1e-6)).clamp(max=1)
