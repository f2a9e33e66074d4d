"""What passes while a run trains. All of it is data: a task is named, never sent."""

from typing import Literal

import numpy as np
from torch import Tensor

from unskew.core.tree import Tree, record
from unskew.outcomes.risks import RiskCounts
from unskew.outcomes.scores import Scores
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
    share: float | None = None  # its weight, if the reply is for the aggregator
    ordinal: int = 0  # of the ask in its segment
    settled: tuple[int, int] = (-1, 0)  # no round and part before this will be asked for again


@record(tag="deployment.TaskAnswer")
class TaskAnswer:
    reply: Tree
    version: int
    fits: int
    gradient_samples: int
    loss_sum: float
    loss_rows: int


@record
class BatchNormExchange:
    """One site's part in a BatchNorm exchange, or the combination of all the parts."""

    part: Spread | Tensor


@record
class ScoreRequest:
    """A `full` request is for the final model, and the site keeps what it made of it."""

    model: Tree
    personal: bool
    part: Literal["validation", "test"]
    full: bool
    version: int
    threshold: float | None = None  # asks for the clinical scores of two classes


@record
class ScoreAnswer:
    scores: Scores
    summaries: dict[str, np.ndarray]  # by metric, from `Metric.summarize`
    risks: RiskCounts | None = None


@record
class SiteFailure:
    reason: str
    diverged: bool = False
