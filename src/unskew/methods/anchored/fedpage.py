from statistics import fmean

from pydantic import Field, PositiveFloat

from unskew.core.params import Params
from unskew.core.tree import record
from unskew.core.weights import Update, Weights
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.methods.anchored.routines import LargeBatchMethod, mean_gradient, mine


@record(tag="methods.FedPageState")
class FedPageState:
    model: Weights
    previous: Params | None = None
    direction: Params | None = None


class FedPAGE(LargeBatchMethod):
    """Now and then all sites send gradients; in between, the cohort updates the last direction."""

    paper = "Zhao, Li and Richtárik, 2021, arXiv:2108.04755"
    tolerates_absence = True
    sum_only = True

    q: float = Field(0.5, gt=0, le=1)
    """The chance that a round asks all the sites."""
    server_lr: PositiveFloat | None = None
    """The server's learning rate. Default: the local rate times the local steps."""

    def start(self, fed: Federation) -> FedPageState:
        return FedPageState(fed.initial)

    def round(self, state: FedPageState, fed: Federation) -> FedPageState:
        model, training = state.model, fed.training
        if fed.round == 0 or fed.rng("everyone").random() < self.q:
            mean = fed.mean(self.large_gradient, fed.sites, model)
        else:
            mean = fed.mean(self.refine, fed.cohort(), model, state.previous, state.direction)
        rate = self.server_lr or training.lr * fmean(map(training.steps_for, fed.sizes))
        return FedPageState(
            model + mean.with_params(-rate * mean.params), model.params, mean.params
        )

    @task
    def refine(
        self, site: Site, model: Weights, previous: Params, direction: Params
    ) -> Work[Update]:
        change = yield from mean_gradient(site, model, self.large_batch, less=previous)
        move = yield from mine(site, model, direction + change.params)
        return move.with_params(
            move.params / -(site.training.steps_for(site.size) * site.training.lr)
        )
