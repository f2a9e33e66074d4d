"""What a task yields to have work done on its site's rows, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unskew.core.params import Params
from unskew.core.tree import Tree
from unskew.core.weights import Weights
from unskew.training.config import TrainConfig
from unskew.training.optimizers import OptimizerState
from unskew.training.step import Rule, supervised


@dataclass
class Fit:
    """A task's request to train. The answer has `weights`, `steps`, `carry` and `moments`.

    Args:
        start: The weights to train from.
        rule: Gives each step's direction. Sites are stacked when they name the same rule, so pass
            a method or a function, not a closure.
        given: Constants for the rule, which may differ by site.
        carry: The first value of what each step hands to the next.
        training: Options in place of the round's.
        batches: The row numbers of each step. Default: drawn from `site.rows`.
        moments: The optimiser's state to go on from. Default: a fresh one.
        seed: Of its batches and dropout. Give one to leave the site's later fits the seeds that
            they would have had without it.

    Example:
        >>> end = yield unskew.Fit(model, self.direction)
    """

    start: Weights
    rule: Rule = supervised
    given: Tree = None
    carry: Tree = None
    training: TrainConfig | None = None
    batches: Sequence[np.ndarray] | None = None
    moments: OptimizerState | None = None
    seed: int | None = None


@dataclass
class JointGradient:
    """The gradient of the summed loss of `rows`, as part of one batch that spans all the
    sites of a joint task. The answer is an `Update`, and only the sum over the sites is defined.
    """

    weights: Weights
    rows: np.ndarray


@dataclass
class Validate:
    """A task's request to score weights on the site's validation rows.

    Args:
        weights: The model to score.
        gradient: Also compute the gradient of the mean loss.

    Example:
        >>> scored = yield unskew.Validate(model)
        >>> scored.loss
    """

    weights: Weights
    gradient: bool = False


@dataclass
class Validated:
    """The scores are None at a site without validation rows, and the gradient is then zero."""

    rows: int
    accuracy: float | None
    loss: float | None
    gradient: Params | None = None


@dataclass
class Fitted:
    weights: Weights
    steps: int
    carry: Tree
    moments: OptimizerState
