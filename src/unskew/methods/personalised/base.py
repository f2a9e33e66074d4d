"""Methods in which each site makes its own model from what the server averages."""

from abc import abstractmethod
from typing import Any, ClassVar

from unskew.core.subsets import merged, names_of, only, without
from unskew.core.weights import Update, Weights
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.methods.fedavg import FedAvg
from unskew.models.architecture import Architecture
from unskew.training.requests import Fit, Fitted


class Personalised(FedAvg):
    """FedAvg on the tensors that travel. A subclass says what a site does around its fit."""

    fills: ClassVar[tuple[str, ...]] = ("personalisation",)
    personal = True
    sum_only = True

    def withheld(self, model: Weights, architecture: Architecture) -> frozenset[str]:
        """The names of the tensors that never travel."""
        return frozenset()

    def begin(self, site: Site, shared: Weights) -> Work[Weights]:
        """The weights that the site trains from."""
        yield from ()
        return shared

    def request(self, site: Site, start: Weights) -> Fit:
        """The fit whose update is sent. Composing adds the other parts' rules to it."""
        return Fit(start, self.direction)

    def carry_out(self, site: Site, fit: Fit) -> Work[Fitted]:
        """Do that fit, and keep what the site needs of it."""
        return (yield fit)

    @abstractmethod
    def own_model(self, site: Site, shared: Weights) -> Weights:
        """The model that the site is scored with. It changes no state."""

    def shared(self, model: Weights, fed: Federation) -> Weights:
        return without(model, self.withheld(fed.initial, fed.architecture))

    def round(self, model: Weights, fed: Federation) -> Any:
        shared = self.shared(model, fed)
        return merged(model, shared + self.mean_update(shared, fed))

    @task
    def train(self, site: Site, shared: Weights) -> Work[Update]:
        start = yield from self.begin(site, shared)
        end = yield from self.carry_out(site, self.request(site, start))
        return only(end.weights, names_of(shared)) - shared

    def before_scoring(self, model: Weights, fed: Federation) -> None:
        fed.ask(self.receive, fed.sites, self.shared(model, fed))

    @task
    def receive(self, site: Site, shared: Weights) -> None:
        site.model = self.own_model(site, shared)
