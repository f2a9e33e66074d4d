from typing import Annotated

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from unskew.core.params import Params
from unskew.federation.tuned import Tuned
from unskew.methods.fedavg import FedAvg
from unskew.outcomes.losses import cross_entropy, distillation
from unskew.training.step import Output, Step


class FedNTD(FedAvg):
    """FedAvg that distils the global model's view of each row's not-true classes."""

    paper = "Lee et al., 2022, arXiv:2106.03097"
    fills = ("penalty",)
    needs_classes = True
    replaces_loss = True
    epsilon_units = ("site",)

    tau: PositiveFloat = 1.0
    """Temperature of the distillation."""
    beta: Annotated[NonNegativeFloat, Tuned(0.3, 3.0)] = 1.0
    """Weight of the distillation."""

    def direction(self, step: Step) -> Params:
        teacher = _not_true(step.predict(step.start), step.y)

        def loss(out: Output) -> Tensor:
            forgetting = distillation(_not_true(out.logits, step.y), teacher, self.tau)
            return cross_entropy(out.logits, step.y) + self.beta * self.tau**2 * forgetting

        return step.gradient(loss)


def _not_true(logits: Tensor, y: Tensor) -> Tensor:
    # A gather, because a boolean mask cannot be stacked.
    others = torch.arange(logits.shape[1] - 1, device=y.device)
    return logits.gather(1, others + (others >= y[:, None]))
