from pydantic import NonNegativeFloat
from torch import Tensor

from unskew.core.errors import InputError, unknown
from unskew.core.params import Params
from unskew.federation.server import Federation
from unskew.methods.fedavg import FedAvg
from unskew.training.losses import cross_entropy
from unskew.training.step import Output, Step


class FedDecorr(FedAvg):
    """FedAvg with a penalty on correlation between the features that the classifier reads."""

    paper = "Shi et al., 2023, arXiv:2210.00226"

    coef: NonNegativeFloat = 0.1
    """Weight of the penalty, which itself grows with the batch size."""
    features: str = ""
    """LAYER_input, to use another linear layer's input than the last one's."""

    def check(self, fed: Federation) -> None:
        choices = [f"{layer}_input" for layer in fed.architecture.linear_layers]
        if not choices:
            raise InputError("feddecorr reads the input of an nn.Linear. End the model with one.")
        if self.features and self.features not in choices:
            raise unknown("features for feddecorr:", self.features, choices)

    def direction(self, step: Step) -> Params:
        def loss(out: Output) -> Tensor:
            return cross_entropy(out.logits, step.y) + self.coef * correlation(out.features)

        layer = self.features.removesuffix("_input") or step.architecture.linear_layers[-1]
        return step.gradient(loss, watch=layer)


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
