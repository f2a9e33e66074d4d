from typing import Annotated

from pydantic import PositiveFloat

from unskew.core.tree import record
from unskew.core.weights import Update, Weights
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.federation.tuned import Tuned
from unskew.methods.fedavg import FedAvg


@record(tag="methods.FedExpState")
class FedExpState:
    model: Weights
    scored: Weights
    first_rate: float


class FedExP(FedAvg):
    """The server steps further the more the updates cancel. Its last two models are averaged."""

    paper = "Jhunjhunwala, Wang and Joshi, 2023, arXiv:2301.09604"
    fills = ("optimiser",)
    sends = "model updates, and their squared lengths"
    sum_only = True
    epsilon_units = ("row",)

    epsilon: Annotated[PositiveFloat, Tuned(0.01, 0.0001)] = 0.001
    """Damps the step. It shrinks with the square of the sites' rate."""

    def start(self, fed: Federation) -> FedExpState:
        return FedExpState(fed.initial, fed.initial, fed.training.lr)

    def round(self, state: FedExpState, fed: Federation) -> FedExpState:
        mean, mean_square = fed.mean(self.train, fed.cohort(), state.model)
        epsilon = self.epsilon * (fed.training.lr / state.first_rate) ** 2
        damped = 2 * (float(mean.params.norm()) ** 2 + len(fed.answered) * epsilon)
        move = mean.params * (mean_square / damped if mean_square > damped > 0 else 1)
        model = state.model + mean.with_params(move)
        scored = model.with_params(model.params - move / 2) if fed.round else model
        return FedExpState(model, scored, state.first_rate)

    @task
    def train(self, site: Site, model: Weights) -> Work[tuple[Update, float]]:  # type: ignore[override]
        update = yield from super().train(site, model)
        return update, float(update.params.norm()) ** 2

    def global_model(self, state: FedExpState) -> Weights:
        return state.scored
