from typing import Annotated

from pydantic import NonNegativeFloat

from unskew.core.params import Params
from unskew.federation.tuned import Tuned
from unskew.methods.fedavg import FedAvg
from unskew.training.step import Step


class FedSAM(FedAvg):
    """FedAvg that takes each gradient a little way uphill, which leads to flatter minima."""

    paper = "Qu et al., 2022, arXiv:2206.02618; Caldarola et al., 2022, arXiv:2203.11834"
    fills = ("point",)
    epsilon_units = ("site",)

    rho: Annotated[NonNegativeFloat, Tuned(0.02, 0.5)] = 0.1
    """How far uphill."""

    def direction(self, step: Step) -> Params:
        uphill = step.gradient()
        return step.gradient(at=step.params + uphill * (self.rho / (uphill.norm() + 1e-12)))
