from statistics import fmean
from typing import Annotated

from pydantic import Field, PositiveFloat

from unskew.core.params import Params
from unskew.core.tree import record
from unskew.core.weights import Update, Weights
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.federation.tuned import Tuned
from unskew.methods.anchored.routines import LargeBatchMethod, mean_gradient, mine

# The server takes one step along one gradient, which is stable only up to some length, however
# many local steps there are. These settle its learning rate where the user gives none.
MOST_STEPS = 10  # local learning rates
OVERSHOOT = 0.5  # the share of the last direction by which the next may point back
RECOVERY = 1.1  # the factor by which a learning rate that was cut grows in a round


@record(tag="methods.FedPageState")
class FedPageState:
    model: Weights
    previous: Params | None = None
    direction: Params | None = None
    damping: float = 1  # the share of the server's usual learning rate that the last step took


class FedPAGE(LargeBatchMethod):
    """Now and then all sites send gradients; in between, the cohort updates the last direction."""

    paper = "Zhao, Li and Richtárik, 2021, arXiv:2108.04755"
    tolerates_absence = True
    sum_only = True

    q: Annotated[float, Tuned(0.2, 0.8)] = Field(0.5, gt=0, le=1)
    """The chance that a round asks all the sites."""
    server_lr: PositiveFloat | None = None
    """The server's learning rate. Default: the local rate times the local steps, up to 10 of
    them, and less after a step that overshoots."""

    def start(self, fed: Federation) -> FedPageState:
        return FedPageState(fed.initial)

    def round(self, state: FedPageState, fed: Federation) -> FedPageState:
        model, training = state.model, fed.training
        if fed.round == 0 or fed.rng("everyone").random() < self.q:
            mean = fed.mean(self.large_gradient, fed.sites, model)
        else:
            mean = fed.mean(self.refine, fed.cohort(), model, state.previous, state.direction)
        steps = min(fmean(map(training.steps_for, fed.sizes)), MOST_STEPS)
        damping = _damping(state, mean.params)
        rate = self.server_lr or damping * training.lr * steps
        return FedPageState(
            model + mean.with_params(-rate * mean.params), model.params, mean.params, damping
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


def _damping(state: FedPageState, direction: Params) -> float:
    """Return the share of the usual learning rate for a step along `direction`.

    A direction that points back along the last one shows that the last step passed the minimum.
    The rate is then cut to the one that would have reached it, were the loss quadratic.
    """
    last = state.direction
    reversal = 0 if last is None else -float(direction.dot(last) / last.dot(last))
    if reversal > OVERSHOOT:
        return state.damping / (1 + reversal)
    return min(RECOVERY * state.damping, 1)
