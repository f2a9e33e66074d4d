from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat

from unskew.core.params import Params
from unskew.core.subsets import put, taken
from unskew.core.weights import Weights
from unskew.federation.site import Site, Work
from unskew.federation.tuned import Tuned
from unskew.methods.features import RewritesHead
from unskew.methods.personalised.base import Personalised
from unskew.outcomes.losses import cross_entropy
from unskew.training.requests import Fit, Fitted
from unskew.training.rules import alongside
from unskew.training.step import Step


class FedRoD(Personalised, RewritesHead):
    """The shared model trains as if classes were balanced, and each site adds a head of its own."""

    paper = "Chen and Chao, 2022, arXiv:2107.00778"
    fills = ("loss", "personalisation")
    sum_only = True
    replaces_loss = True

    gamma: Annotated[NonNegativeFloat, Tuned(0.5, 2.0)] = 1.0
    """Training adds gamma·log nₖ to logit k, with the site's own class counts."""

    def request(self, site: Site, start: Weights) -> Fit:
        counts = torch.from_numpy(site.label_counts()).to(start.params.flat)
        return Fit(start, self.direction, given=torch.xlogy(self.gamma, counts))

    def direction(self, step: Step) -> Params:
        return step.gradient(lambda out: cross_entropy(out.logits + step.given, step.y))

    def carry_out(self, site: Site, fit: Fit) -> Work[Fitted]:
        end, own, _ = yield from alongside(fit, Weights(self._head(site), {}), self.own_direction)
        site.state["fedrod"] = own.params.like(own.params.flat.clone())
        return end

    def own_direction(self, own: Step, shared: Step) -> Params:
        layer, names = self.layer(own.architecture), own.params.layout.names
        features = shared.features(Weights(shared.params, shared.buffers), layer)
        weight, bias = (taken(shared.params, names) + own.params).named().values()
        labels = own.y[:, None] == torch.arange(len(bias), device=own.y.device)
        errors = (F.linear(features, weight, bias).softmax(1) - labels.to(bias.dtype)) / len(own.y)
        return own.params.like(torch.cat([(errors.T @ features).flatten(), errors.sum(0)]))

    def own_model(self, site: Site, shared: Weights) -> Weights:
        return shared.with_params(shared.params + put(shared.params.zeros(), self._head(site)))

    def _head(self, site: Site) -> Params:
        zeros = taken(site.initial.params, self.head_names(site.architecture)).zeros()
        return site.state.get("fedrod", zeros)
