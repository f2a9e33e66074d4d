from typing import Annotated

from pydantic import NonNegativeFloat

from unskew.core.params import Params
from unskew.core.weights import Weights
from unskew.federation.site import Site, Work
from unskew.federation.tuned import Tuned
from unskew.methods.personalised.base import Personalised
from unskew.training.requests import Fit, Fitted
from unskew.training.rules import alongside
from unskew.training.step import Step


class Ditto(Personalised):
    """Beside FedAvg, each site trains a model of its own that is pulled towards the global one."""

    paper = "Li et al., 2021, arXiv:2012.04221"

    lam: Annotated[NonNegativeFloat, Tuned(0.1, 3.0)] = 1.0
    """Strength of the pull."""

    def carry_out(self, site: Site, fit: Fit) -> Work[Fitted]:
        own = self.own_model(site, fit.start)
        end, site.state["ditto"], _ = yield from alongside(fit, own, self.own_direction)
        return end

    def own_direction(self, own: Step, shared: Step) -> Params:
        return own.gradient().add(own.params - shared.start.params, self.lam)

    def own_model(self, site: Site, shared: Weights) -> Weights:
        return site.state.get("ditto", site.initial)
