from typing import Annotated

from pydantic import NonNegativeFloat

from unskew.core.params import Params
from unskew.federation.tuned import Tuned
from unskew.methods.fedavg import FedAvg
from unskew.training.step import Step


class FedProx(FedAvg):
    """FedAvg with a pull towards the global model: the loss gains (mu/2)·‖w − w⁰‖²."""

    paper = "Li et al., 2020, arXiv:1812.06127"
    fills = ("correction",)
    epsilon_units = ("row", "site")

    mu: Annotated[NonNegativeFloat, Tuned(0.01, 1.0)] = 0.1
    """Strength of the pull."""

    def direction(self, step: Step) -> Params:
        return step.gradient().add(step.params - step.start.params, self.mu)
