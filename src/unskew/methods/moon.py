from typing import Annotated

import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from unskew.core.params import Params
from unskew.core.weights import Update, Weights
from unskew.federation.site import Site, Work, task
from unskew.federation.tuned import Tuned
from unskew.methods.features import ReadsFeatures
from unskew.training.requests import Fit
from unskew.training.step import Output, Step


class Moon(ReadsFeatures):
    """A site's features are drawn towards the global model's, and away from its last model's."""

    paper = "Li, He and Song, 2021, arXiv:2103.16257"
    fills = ("penalty",)

    mu: Annotated[NonNegativeFloat, Tuned(0.1, 5.0)] = 1.0
    """Weight of the contrastive term."""
    temperature: PositiveFloat = 0.5
    """Temperature of the contrastive term."""

    @task
    def train(self, site: Site, model: Weights) -> Work[Update]:
        # In a site's first round both teachers are `model`, which makes the term a constant.
        end = yield Fit(model, self.direction, given=site.state.get("moon", model))
        site.state["moon"] = end.weights
        return end.weights - model

    def direction(self, step: Step) -> Params:
        layer = self.layer(step.architecture)
        shared, last = step.features(step.start, layer), step.features(step.given, layer)

        def loss(out: Output) -> Tensor:
            lead = F.cosine_similarity(out.features, last) - F.cosine_similarity(
                out.features, shared
            )
            contrast = F.softplus(lead / self.temperature).mean()
            return step.outcome.loss(out.logits, step.y) + self.mu * contrast

        return step.gradient(loss, watch=layer)
