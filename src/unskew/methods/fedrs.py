from typing import Annotated

import torch
from pydantic import Field

from unskew.core.params import Params
from unskew.core.weights import Update, Weights
from unskew.federation.site import Site, Work, task
from unskew.federation.tuned import Tuned
from unskew.methods.fedavg import FedAvg
from unskew.outcomes.losses import cross_entropy
from unskew.training.requests import Fit
from unskew.training.step import Step


class FedRS(FedAvg):
    """FedAvg that shrinks the logits of the classes that a site lacks, while it trains."""

    paper = "Li and Zhan, KDD 2021"
    fills = ("loss",)
    needs_classes = True
    replaces_loss = True
    epsilon_units = ("site",)

    alpha: Annotated[float, Tuned(0.1, 0.9)] = Field(0.5, ge=0, le=1)
    """The factor on an absent class's logit."""

    @task
    def train(self, site: Site, model: Weights) -> Work[Update]:
        counts = torch.from_numpy(site.label_counts()).to(model.params.flat)
        scales = torch.where(counts > 0, torch.ones_like(counts), self.alpha)
        end = yield Fit(model, self.direction, given=scales)
        return end.weights - model

    def direction(self, step: Step) -> Params:
        return step.gradient(lambda out: cross_entropy(out.logits * step.given, step.y))
