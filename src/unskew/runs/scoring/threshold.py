"""The probability from which a row is called positive. No test row has a part in choosing it."""

import numpy as np

from unskew.core.errors import InputError
from unskew.core.tree import Tree
from unskew.engines.base import BaseEngine
from unskew.options.run import RunConfig
from unskew.options.threshold import wanted_sensitivity
from unskew.outcomes.base import Outcome
from unskew.outcomes.classification import Classification
from unskew.outcomes.risks import EDGES, from_the_top, probability
from unskew.runs.prepare import PreparedRun

EVEN = 0.5


def is_binary(outcome: Outcome) -> bool:
    return isinstance(outcome, Classification) and len(outcome.classes) == 2


def check_threshold(config: RunConfig, outcome: Outcome) -> None:
    if config.threshold is not None and not is_binary(outcome):
        raise InputError(
            "--threshold needs a label with two classes. Drop it, or make two with --label-above."
        )
    if wanted_sensitivity(config.threshold) and config.validation_fraction == 0:
        raise InputError(
            f"--threshold {config.threshold} is chosen on validation rows. Raise "
            "--validation-fraction above 0, or give a probability."
        )


def settle_threshold(
    prepared: PreparedRun, engine: BaseEngine, model: Tree
) -> tuple[float | None, str]:
    """The final model's threshold, if it has two classes, and words for where it comes from."""
    option = prepared.config.threshold
    if not is_binary(prepared.info.outcome):
        return None, ""
    if isinstance(option, float):
        return option, "set by --threshold"
    if prepared.context.guarantee is not None:
        return EVEN, "the default, since one from validation rows would have no noise"
    sensitivity, reason = wanted_sensitivity(option), "there are no validation rows"
    if prepared.info.has_validation:
        risks = engine.evaluate(model, prepared.method.personal, "validation", True, EVEN).risks
        if risks is None:
            reason = "not every site gave the counts of its validation rows"
        elif (chosen := choose_threshold(risks.bins, sensitivity)) is None:
            reason = "the validation rows have one class"
        elif sensitivity is None:
            return chosen, "chosen on validation rows for the best sensitivity plus specificity"
        else:
            return chosen, f"chosen on validation rows for a sensitivity of {100 * sensitivity:g}%"
    if sensitivity is not None:
        engine.note(f"The threshold is {EVEN} in spite of --threshold, since {reason}.")
    return EVEN, f"the default, since {reason}"


def choose_threshold(bins: np.ndarray, sensitivity: float | None = None) -> float | None:
    """The highest edge that reaches `sensitivity` or, without one, the edge with the highest
    sensitivity plus specificity. None if the rows lack a class that this needs."""
    false, true = from_the_top(bins)
    negatives, positives = false[0], true[0]
    if not positives or (sensitivity is None and not negatives):
        return None
    if sensitivity is not None:
        edge = np.flatnonzero(true / positives >= sensitivity)[-1]
    else:
        merit = true * negatives - false * positives  # in whole numbers, so that ties are exact
        best = np.flatnonzero(merit == merit.max())
        edge = best[np.abs(EDGES[best]).argmin()]
    return float(probability(EDGES[edge])) if edge else 0.0  # the lowest bin has no lower end
