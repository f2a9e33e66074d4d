from typing import Annotated

from pydantic import Field, NonNegativeFloat

from unskew.core.params import Params
from unskew.core.tree import record
from unskew.core.weights import Weights
from unskew.federation.server import Federation
from unskew.federation.tuned import Tuned
from unskew.methods.fedavg import FedAvg
from unskew.training.step import Step


@record(tag="methods.FedAcgState")
class FedAcgState:
    model: Weights
    momentum: Params


class FedACG(FedAvg):
    """Sites start from a look-ahead along the server's momentum, and are held near it."""

    paper = "Kim, Kim and Han, 2024, arXiv:2201.03172"
    fills = ("correction", "optimiser")
    sum_only = True
    epsilon_units = ("row", "site")

    beta: NonNegativeFloat = 0.001
    """The loss gains beta·‖w − w⁰‖²."""
    server_momentum: Annotated[float, Tuned(0.5, 0.95)] = Field(0.85, ge=0, lt=1)
    """How much of its last move the server keeps."""

    def start(self, fed: Federation) -> FedAcgState:
        return FedAcgState(fed.initial, fed.initial.params.zeros())

    def round(self, state: FedAcgState, fed: Federation) -> FedAcgState:
        coasting = self.server_momentum * state.momentum
        look_ahead = state.model.with_params(state.model.params + coasting)
        mean = self.mean_update(look_ahead, fed)
        return FedAcgState(look_ahead + mean, coasting + mean.params)

    def direction(self, step: Step) -> Params:
        return step.gradient().add(step.params - step.start.params, 2 * self.beta)
