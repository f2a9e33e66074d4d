"""Outcomes and metrics by name."""

from collections.abc import Sequence

from unskew.outcomes.base import Metric, Outcome, OutcomeKind
from unskew.outcomes.classification import Classification
from unskew.outcomes.regression import Regression
from unskew.outcomes.survival import Survival

_METRICS = {**Survival().metrics, **Regression().metrics, **Classification(("0", "1")).metrics}


def outcome_of(
    kind: OutcomeKind, classes: Sequence[str], mean: float = 0, deviation: float = 1
) -> Outcome:
    if kind == "classes":
        return Classification(tuple(classes))
    return Regression(mean, deviation) if kind == "regression" else Survival()


def metric_named(name: str) -> Metric:
    """For a score's direction and text. To compute one, take it from the outcome's `metrics`."""
    return _METRICS[name]
