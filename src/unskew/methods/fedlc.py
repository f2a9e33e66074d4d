from typing import Annotated

import torch
from pydantic import NonNegativeFloat, PositiveFloat

from unskew.core.params import Params
from unskew.core.weights import Update, Weights
from unskew.federation.site import Site, Work, task
from unskew.federation.tuned import Tuned
from unskew.methods.fedavg import FedAvg
from unskew.outcomes.losses import cross_entropy
from unskew.training.requests import Fit
from unskew.training.step import Step


class FedLC(FedAvg):
    """FedAvg with logits calibrated by the site's own class counts: zₖ − tau·nₖ^(−1/4)."""

    paper = "Zhang et al., 2022, arXiv:2209.00189"
    fills = ("loss",)
    needs_classes = True
    replaces_loss = True
    epsilon_units = ("site",)

    tau: Annotated[NonNegativeFloat, Tuned(1.0, 0.01)] = 0.1
    """Strength of the calibration."""
    floor: PositiveFloat | None = None
    """The count that a class absent from a site is given. Default: it leaves the softmax."""

    @task
    def train(self, site: Site, model: Weights) -> Work[Update]:
        counts = torch.from_numpy(site.label_counts()).to(model.params.flat)
        counts = torch.where(counts > 0, counts, self.floor or 0)
        margins = torch.where(counts > 0, self.tau * counts**-0.25, torch.inf)
        end = yield Fit(model, self.direction, given=margins)
        return end.weights - model

    def direction(self, step: Step) -> Params:
        return step.gradient(lambda out: cross_entropy(out.logits - step.given, step.y))
