from typing import Annotated

from pydantic import PositiveFloat, PositiveInt

from unskew.core.errors import InputError
from unskew.core.params import Params
from unskew.core.weights import Update, Weights
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work
from unskew.federation.tuned import Tuned
from unskew.methods.personalised.base import Personalised
from unskew.training.requests import Fit, Fitted
from unskew.training.rules import plain_steps
from unskew.training.step import Step


class PFedMe(Personalised):
    """On each batch a site fits a model of its own near the shared one, which then follows it."""

    paper = "Dinh, Tran and Nguyen, 2020, arXiv:2006.08848"
    fills = ("loss", "penalty", "point", "correction", "transform", "personalisation")
    sum_only = True

    lam: Annotated[PositiveFloat, Tuned(5.0, 30.0)] = 15.0
    """Strength of the pull between the two models."""
    inner_steps: PositiveInt = 5
    """Steps of the site's own model on each batch."""
    personal_lr: PositiveFloat = 0.01
    """The rate of those steps."""
    server_lr: PositiveFloat = 1.0
    """Scales the mean update."""

    def check(self, fed: Federation) -> None:
        if self.lam * self.personal_lr >= 2:
            raise InputError("pfedme diverges unless lam × personal_lr is under 2. Lower either.")

    def mean_update(self, model: Weights, fed: Federation) -> Update:
        mean = super().mean_update(model, fed)
        return mean.with_params(self.server_lr * mean.params)

    def request(self, site: Site, start: Weights) -> Fit:
        decay = site.training.weight_decay
        return Fit(start, self.direction, decay, start.params, plain_steps(site.training))

    def direction(self, step: Step) -> Params:
        own = step.carry
        for _ in range(self.inner_steps):
            gradient = step.gradient(at=own).add(own, step.given).add(own - step.params, self.lam)
            own = own.add(gradient, -self.personal_lr)
        step.carry = own
        return self.lam * (step.params - own)

    def carry_out(self, site: Site, fit: Fit) -> Work[Fitted]:
        end = yield fit
        site.state["pfedme"] = end.weights.with_params(end.carry)
        return end

    def own_model(self, site: Site, shared: Weights) -> Weights:
        return site.state.get("pfedme", shared)
