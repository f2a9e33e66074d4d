"""The messages for a regression that has no estimates. Each names the terms and the fix."""

import numpy as np

from unskew.core.errors import InputError, listed
from unskew.queries.estimate.model import Model

AT_FAULT = 0.2  # of the longest step, from which a term is named
MERGE_LEVEL = (
    "Merge such a level with another by --recode, leave its people out with --where, or take the "
    "term out of --formula."
)
OFFSETS = "An offset is usually a logarithm, as in offset(log(days))."


def separated(model: Model, step: np.ndarray) -> InputError:
    """Report separation. `step` is the direction of the runaway, with the terms scaled alike."""
    names = _at_fault(model, step)
    predicts, it_has = ("predicts", "it has") if len(names) == 1 else ("predict", "they have")
    return InputError(
        f"Separation: {listed(names)} {predicts} the outcome perfectly for some people, as a level "
        f"without events does, so {it_has} no finite estimate. {MERGE_LEVEL}"
    )


def no_convergence(model: Model, step: np.ndarray) -> InputError:
    """Report a search that failed. `step` is its last, with the terms scaled alike."""
    return InputError(
        f"The fit does not converge: the estimate of {listed(_at_fault(model, step))} keeps moving. "
        "Check the term for huge values, and name any codes in --missing or use its logarithm. If "
        "it nearly determines the outcome, take it out of --formula."
        + (f" {OFFSETS}" if model.has_offset else "")
    )


def collinear(model: Model, place: int, sources: list[int]) -> InputError:
    """Report that the term at `place` follows from those at `sources`, or is constant.

    Outside a linear model, extreme offsets look the same, since they take most rows' weight away.
    """
    if model.has_intercept and place == 0:  # so no row has any weight left
        return too_large()
    names = [f"'{name}'" for name in model.outline().names]
    cause = "does not vary" + (" within any site" if model.site_effect == "fixed" else "")
    if sources:
        cause = f"is collinear with {listed(names[source] for source in sources)}"
    scope = ""
    if model.family != "gaussian" and model.site_effect == "fixed":
        scope = ", once the sites where the outcome does not vary are set aside"
    if model.family != "gaussian" and model.has_offset:
        return InputError(
            f"{names[place]} has no estimate of its own. Either extreme offsets let a few rows decide "
            f"the fit, or the term {cause}{scope}. {OFFSETS} Correct the offset, or else take the "
            "term out of --formula."
        )
    return InputError(
        f"{names[place]} {cause}{scope}, so it has no estimate of its own. Take it out of --formula."
    )


def too_large() -> InputError:
    """Report sums that overflow before any step was taken."""
    return InputError(
        "The outcome, an offset or a term is too large to add up. Name any codes in --missing, or "
        f"scale it down in --formula, as in I(x / 1000). {OFFSETS}"
    )


def _at_fault(model: Model, step: np.ndarray) -> list[str]:
    names, lengths = model.outline().names, np.abs(step)
    if model.has_intercept and len(names) > 1:
        lengths[0] = 0
    return [f"'{names[place]}'" for place in np.flatnonzero(lengths >= AT_FAULT * lengths.max())]
