from typing import Annotated

from pydantic import Field
from torch import Tensor

from unskew.core.params import Params
from unskew.core.weights import Weights
from unskew.federation.site import Site, Work
from unskew.federation.tuned import Tuned
from unskew.methods.personalised.base import Personalised
from unskew.training.requests import Fit, Fitted
from unskew.training.rules import alongside
from unskew.training.step import Step


class APFL(Personalised):
    """Each site mixes the global weights with its own, and learns the share of each."""

    paper = "Deng, Kamani and Mahdavi, 2020, arXiv:2003.13461"

    alpha: Annotated[float, Tuned(0.25, 0.75)] = Field(0.5, ge=0, le=1)
    """The share of the site's own weights at first."""
    adaptive: bool = True
    """Learn that share."""

    def carry_out(self, site: Site, fit: Fit) -> Work[Fitted]:
        own, share = self._kept(site)
        rate = site.training.lr * self.adaptive
        end, own, share = yield from alongside(fit, own, self.own_direction, rate, share)
        site.state["apfl"] = own, share
        return end

    def own_direction(self, own: Step, shared: Step) -> Params:
        share, rate = own.carry, own.given
        gradient = own.gradient(at=own.params * share + shared.params * (1 - share))
        own.carry = (share - rate * gradient.dot(own.params - shared.params)).clamp(0, 1)
        return gradient * share

    def own_model(self, site: Site, shared: Weights) -> Weights:
        own, share = self._kept(site)
        return own.with_params(own.params * share + shared.params * (1 - share))

    def _kept(self, site: Site) -> tuple[Weights, Tensor]:
        first = site.initial, site.initial.params.flat.new_tensor(self.alpha)
        return site.state.get("apfl", first)
