"""What passes while a run trains. All of it is data: a task is named, never sent."""

from typing import Literal

import numpy as np
from torch import Tensor

from unskew.core.errors import InputError
from unskew.core.tree import Tree, record
from unskew.core.weights import Weights
from unskew.training.joint import Spread


@record
class TaskRequest:
    """Run `task` from the site's state of number `version`, as if nothing later had happened.

    That makes a request safe to repeat. States before `floor` will never be asked for again.
    """

    task: str
    arguments: list[Tree]
    round: int
    part: int
    fits: int
    version: int
    floor: int


@record
class TaskAnswer:
    reply: Tree
    version: int
    fits: int
    gradient_samples: int
    loss_sum: float
    loss_rows: int


@record
class Midway:
    """One site's part in a BatchNorm exchange, or the combination of all the parts."""

    part: Spread | Tensor


@record
class ScoreRequest:
    """A `full` request is for the final model, and the site keeps what it made of it."""

    model: Weights | None
    personal: bool
    part: Literal["validation", "test"]
    full: bool
    version: int


@record
class ScoreAnswer:
    rows: int
    accuracy: float | None
    balanced_accuracy: float | None
    auc: float | None
    loss: float | None
    by_class: np.ndarray | None = None  # the right answers, and the rows


@record
class SiteFailure:
    reason: str
    diverged: bool = False


class Refusal(InputError):
    """An error at a site whose words hold nothing of its data, so the coordinator may read them."""
