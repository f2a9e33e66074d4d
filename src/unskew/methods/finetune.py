from dataclasses import replace
from typing import ClassVar

from pydantic import PositiveFloat, PositiveInt

from unskew.core.weights import Weights
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.methods.fedavg import FedAvg
from unskew.training.requests import Fit, Validate


class FineTune(FedAvg):
    """FedAvg, after which every site tunes its own copy."""

    paper = ""
    fills: ClassVar[tuple[str, ...]] = ("after",)
    personal = True
    sum_only = True
    epsilon_units = ("row", "site")

    tune_epochs: PositiveInt = 5
    """Passes over a site's rows after the last round. With patience, the most passes."""
    tune_lr: PositiveFloat | None = None
    """The rate of the tuning. Default: the last round's."""
    patience: PositiveInt | None = None
    """Stop after this many passes without a lower validation loss, and keep the best model."""

    @property
    def uses_validation(self) -> bool:
        return self.patience is not None

    def finish(self, model: Weights | None, fed: Federation) -> Weights | None:
        fed.ask(self.tune, fed.sites, model)
        return model

    @task
    def tune(self, site: Site, model: Weights | None) -> Work[None]:
        """Without a `model`, it tunes the one that the site is scored with."""
        model, rate = model or site.model, self.tune_lr or site.training.lr
        training = replace(site.training, epochs=self.tune_epochs, steps=None, lr=rate)
        lowest = (yield Validate(model)).loss if self.patience else None
        if lowest is None:
            site.model = (yield Fit(model, training=training)).weights
            return
        site.model, moments, waited = model, None, 0
        for _ in range(self.tune_epochs):
            end = yield Fit(model, training=replace(training, epochs=1), moments=moments)
            model, moments, waited = end.weights, end.moments, waited + 1
            loss = (yield Validate(model)).loss
            if loss is not None and loss < lowest:
                site.model, lowest, waited = model, loss, 0
            if waited == self.patience:
                return
