from typing import Annotated

from pydantic import NonNegativeFloat
from torch import Tensor

from unskew.core.params import Params
from unskew.federation.tuned import Tuned
from unskew.methods.features import ReadsFeatures
from unskew.training.step import Output, Step


class FedDecorr(ReadsFeatures):
    """FedAvg with a penalty on correlation between the features that the classifier reads."""

    paper = "Shi et al., 2023, arXiv:2210.00226"
    fills = ("penalty",)
    epsilon_units = ("site",)

    coef: Annotated[NonNegativeFloat, Tuned(0.01, 0.5)] = 0.1
    """Weight of the penalty, which itself grows with the batch size."""

    def direction(self, step: Step) -> Params:
        def loss(out: Output) -> Tensor:
            return step.outcome.loss(out.logits, step.y) + self.coef * correlation(out.features)

        return step.gradient(loss, watch=self.layer(step.architecture))


def correlation(features: Tensor) -> Tensor:
    """The mean squared off-diagonal entry of FᵀF for standardised F, over the batch size."""
    rows, width = features.shape
    if rows == 1 or width == 1:
        return features.new_zeros(())
    standard = (features - features.mean(0)) / (features.var(0) + 1e-8).sqrt()
    # FFᵀ and FᵀF have the same sum of squares, so take the smaller.
    gram = standard @ standard.T if rows < width else standard.T @ standard
    off_diagonal = gram.square().sum() - standard.square().sum(0).square().sum()
    return off_diagonal / (width * (width - 1) * rows)
