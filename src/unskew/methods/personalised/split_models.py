"""Personal models by keeping some tensors at the sites."""

from dataclasses import replace
from typing import Any

from pydantic import NonNegativeInt

from unskew.core.errors import InputError
from unskew.core.subsets import merged, only
from unskew.core.weights import Weights
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work
from unskew.methods.finetune import FineTune
from unskew.methods.personalised.base import Personalised
from unskew.methods.personalised.head import Splitting
from unskew.models.architecture import Architecture
from unskew.training.requests import Fit, Fitted
from unskew.training.rules import training_only


class Private(Personalised):
    """The withheld tensors begin as the run's initial ones, and each site trains its own."""

    sends = "updates of the shared layers"

    def begin(self, site: Site, shared: Weights) -> Work[Weights]:
        yield from ()
        return self.own_model(site, shared)

    def carry_out(self, site: Site, fit: Fit) -> Work[Fitted]:
        end = yield fit
        site.state["private"] = only(end.weights, self.withheld(fit.start, site.architecture))
        return end

    def own_model(self, site: Site, shared: Weights) -> Weights:
        return merged(merged(site.initial, site.state.get("private", site.initial)), shared)

    def global_model(self, state: Any) -> None:
        return None


class FedBN(Private):
    """FedAvg in which each site keeps its own BatchNorm layers."""

    paper = "Li et al., 2021, arXiv:2102.07623"
    sum_only = True

    def check(self, fed: Federation) -> None:
        if not self.withheld(fed.initial, fed.architecture):
            raise InputError(
                "fedbn keeps the BatchNorm layers at the sites, and this model has none. Add "
                "some, or give --norm batch to a built-in model that takes it."
            )

    def withheld(self, model: Weights, architecture: Architecture) -> frozenset[str]:
        layers = architecture.layers
        return frozenset(tensor for module, tensor in layers.held if module in layers.batch_norms)


class FedPer(Private, Splitting):
    """FedAvg on the body. Each site keeps its own head."""

    paper = "Arivazhagan et al., 2019, arXiv:1912.00818"

    def withheld(self, model: Weights, architecture: Architecture) -> frozenset[str]:
        return self.head_of(architecture)


class LgFedAvg(Private, Splitting):
    """FedAvg on the head. Each site keeps its own body."""

    paper = "Liang et al., 2020, arXiv:2001.01523"

    def withheld(self, model: Weights, architecture: Architecture) -> frozenset[str]:
        return self.body_of(model, architecture)


class FedRep(FedPer):
    """As fedper, but a site first trains its head alone, and then the body alone."""

    paper = "Collins et al., 2021, arXiv:2102.07078"

    head_epochs: NonNegativeInt = 1
    """Passes that train the head, before the run's own epochs train the body."""

    def begin(self, site: Site, shared: Weights) -> Work[Weights]:
        start, head = self.own_model(site, shared), self.head_of(site.architecture)
        if self.head_epochs:
            training = replace(site.training, epochs=self.head_epochs, steps=None)
            start = (yield from training_only(head, Fit(start, training=training))).weights
            site.state["private"] = only(start, head)
        return start

    def carry_out(self, site: Site, fit: Fit) -> Work[Fitted]:
        return training_only(self.body_of(fit.start, site.architecture), fit)


class FedBABU(Splitting, FineTune):
    """FedAvg on the body under the frozen initial head. Each site then tunes the whole model."""

    paper = "Oh, Kim and Yun, 2022, arXiv:2106.06042"
    fills = ("personalisation", "after")
    sends = Private.sends
    sum_only = True

    def withheld(self, model: Weights, architecture: Architecture) -> frozenset[str]:
        return self.head_of(architecture)

    def begin(self, site: Site, shared: Weights) -> Work[Weights]:
        yield from ()
        return self.own_model(site, shared)

    def carry_out(self, site: Site, fit: Fit) -> Work[Fitted]:
        return training_only(self.body_of(fit.start, site.architecture), fit)

    def own_model(self, site: Site, shared: Weights) -> Weights:
        return merged(site.initial, shared)

    def finish(self, model: Weights | None, fed: Federation) -> Weights | None:
        super().finish(None, fed)  # from the sites' own models, so that the head never travels
        return model
