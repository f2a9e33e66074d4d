"""What a task yields to have work done on its site's rows, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unskew.core.params import Params
from unskew.core.tree import Tree
from unskew.core.weights import Weights
from unskew.training.optimisers import Moments
from unskew.training.options import Training
from unskew.training.step import Rule, supervised


@dataclass
class Fit:
    """Train from `start`, stepping against the directions that `rule` gives.

    Sites are stacked when they name the same rule, so pass a method or a function rather than a
    closure, and put what differs between sites in `given`. By default a fit follows the round's
    training options, draws its batches from `site.rows` and starts its optimiser afresh.
    """

    start: Weights
    rule: Rule = supervised
    given: Tree = None
    carry: Tree = None
    training: Training | None = None
    batches: Sequence[np.ndarray] | None = None
    moments: Moments | None = None


@dataclass
class JointGradient:
    """The gradient of the summed cross-entropy of `rows`, as part of one batch that spans all the
    sites of a joint task. The answer is an `Update`, and only the sum over the sites is defined.
    """

    weights: Weights
    rows: np.ndarray


@dataclass
class Validate:
    """Score `weights` on the site's validation rows, with the mean loss's gradient if asked."""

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
    moments: Moments
