"""A fitted linear model, and its learner."""

import math

import numpy as np
from torch import Tensor

from unskew.core.tree import record
from unskew.learners.base import ArrayLearner
from unskew.learners.objectives import as_outputs
from unskew.learners.samples import flattened


@record(tag="unskew:LinearModel")
class LinearModel:
    """As `nn.Linear`, on prepared inputs. With classes, the first has no row: its logit is 0."""

    weight: np.ndarray
    bias: np.ndarray


class GlmLearner(ArrayLearner[LinearModel]):
    name, kind = "glm", LinearModel

    def __init__(self, shape: tuple[int, ...], n_outputs: int) -> None:
        self.n_outputs, margins = n_outputs, max(n_outputs - 1, 1)
        self.initial = LinearModel(np.zeros((margins, math.prod(shape))), np.zeros(margins))

    def predict(self, model: LinearModel, x: Tensor) -> Tensor:
        inputs = flattened(x.cpu().numpy()).astype(np.float64)
        return as_outputs(inputs @ model.weight.T + model.bias, self.n_outputs)
