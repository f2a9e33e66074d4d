from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from unskew.core.errors import InputError
from unskew.core.params import Params
from unskew.core.weights import Weights
from unskew.federation.engine import Each
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.federation.tuned import Tuned
from unskew.methods.personalised import mixtures
from unskew.methods.personalised.mixtures import adopt, mix, with_rows
from unskew.skew.similarity import cosine_similarities
from unskew.training.requests import Fit
from unskew.training.step import Step

AS_GOOD_AS_EQUAL = 0.9
SHORTEST = 1e-12


class PFedGraph(Method):
    """Each round, sites mix with those whose models have moved in a similar direction."""

    paper = "Ye et al., 2023, Personalized Federated Learning with Inferred Collaboration Graphs"
    personal = True
    sends = "its model, which goes into other sites' mixtures"
    sum_only = False
    task_modules = (mixtures,)

    alpha: Annotated[PositiveFloat, Tuned(0.2, 3.0)] = 0.8
    """The pull of the weights towards FedAvg's."""
    mu: NonNegativeFloat = 0.01
    """The weight of the loss term that turns a model towards its neighbours'."""
    layers: Literal["all", "fc"] = "all"
    """Compare all the parameters, or those of the linear layers."""

    def check(self, fed: Federation) -> None:
        if self.compared(fed) == []:
            raise InputError("The model has no trainable linear layer. Drop layers=fc.")

    def start(self, fed: Federation) -> np.ndarray:
        return np.eye(len(fed.sites))

    def exchanges(self, rounds: int, sites: int, by_files: bool) -> int:
        return 2 * rounds

    def round(self, matrix: np.ndarray, fed: Federation) -> np.ndarray:
        cohort = fed.cohort()
        trained = fed.ask(self.train, cohort)
        similarities = cosine_similarities(trained, fed.initial, self.compared(fed))
        among = graph_weights(similarities, np.array([*fed.shares(cohort).values()]), self.alpha)
        self.hand_out(among, trained, fed)
        return with_rows(matrix, cohort, among)

    def hand_out(self, among: np.ndarray, trained: Mapping[int, Weights], fed: Federation) -> None:
        lengths = np.array([float(model.params.norm()) for model in trained.values()])
        guides = mix(among / np.maximum(lengths, SHORTEST), trained)
        for models in mix(among, trained):
            own = {site: model.params for site, model in next(guides).items()} if self.mu else {}
            fed.ask(self.receive, models, Each(models.get), Each(own.get))

    @task
    def train(self, site: Site) -> Work[Weights]:
        end = yield Fit(site.model, self.guided, site.state.get("guide"))
        site.model = end.weights
        return end.weights

    @task
    def receive(self, site: Site, model: Weights, guide: Params | None) -> None:
        adopt(site, model)
        site.state["guide"] = guide

    def guided(self, step: Step) -> Params:
        if step.given is None:
            return step.gradient()
        return step.gradient().add(cosine_slope(step.params, step.given), -self.mu)

    def compared(self, fed: Federation) -> list[str] | None:
        names, linear = fed.initial.params.layout.names, fed.architecture.linear_layers
        return [n for n in names if n.rpartition(".")[0] in linear] if self.layers == "fc" else None

    def collaboration(self, matrix: np.ndarray) -> np.ndarray:
        return matrix


def cosine_slope(params: Params, guide: Params) -> Params:
    """The gradient of ⟨u, θ⟩/‖θ‖."""
    length = params.norm().clamp(min=SHORTEST)
    return (guide - params * (guide.dot(params) / length**2)) / length


def graph_weights(similarities: np.ndarray, shares: np.ndarray, alpha: float) -> np.ndarray:
    """Row i minimises α·‖w − s‖² − ⟨w, Sᵢ⟩: the projection of s + Sᵢ/(2α) onto the simplex."""
    points = shares + np.where(similarities > AS_GOOD_AS_EQUAL, 1, similarities) / (2 * alpha)
    largest_first = -np.sort(-points, axis=1)
    levels = (largest_first.cumsum(1) - 1) / np.arange(1, len(shares) + 1)
    return (points - levels.max(1, keepdims=True)).clip(0)
