from typing import Annotated

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from unskew.core.params import Params
from unskew.federation.tuned import Tuned
from unskew.methods.fedavg import FedAvg
from unskew.outcomes.losses import distillation
from unskew.training.step import Step


class FedSOL(FedAvg):
    """FedAvg that takes each gradient at weights pushed away from the global model's predictions."""

    paper = "Lee et al., 2024, arXiv:2308.12532"
    fills = ("point",)
    needs_classes = True
    epsilon_units = ("site",)

    rho: Annotated[NonNegativeFloat, Tuned(0.3, 2.0)] = 1.0
    """Length of the push."""
    temperature: PositiveFloat = 3.0
    """Temperature of the distillation that steers it."""

    def direction(self, step: Step) -> Params:
        teacher = step.predict(step.start)
        away = step.gradient(lambda out: distillation(out.logits, teacher, self.temperature))
        reach = abs(step.params - step.start.params).map(_unit_columns)
        push = reach * away * (self.rho / (away.norm() + 1e-12))
        return step.gradient(at=step.params + push)


def _unit_columns(_: str, tensor: Tensor) -> Tensor:
    squares = tensor.square().sum(0) if tensor.ndim else tensor.square()
    return tensor / squares.sqrt().clamp(min=1e-12)
