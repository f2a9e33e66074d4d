"""The scores of a model, for some rows and for all sites."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from unskew.core.tree import record

if TYPE_CHECKING:
    from unskew.outcomes.risks import RiskCounts


@record
class Scores:
    """By the metric's name. A score that is undefined is None or absent."""

    rows: int
    values: dict[str, float | None]

    def __getitem__(self, name: str) -> float | None:
        return self.values.get(name)


@dataclass(frozen=True)
class Evaluation:
    overall: Scores
    sites: list[Scores]
    outputs: Tensor | None = None  # for the split's rows, where they may be gathered
    risks: "RiskCounts | None" = None  # of all the rows, if they were scored at a threshold
    threshold: float | None = None  # the one at which `risks` were counted
