"""A site's part in the first guess at the coefficients, which saves most of Newton's steps.

The site fits its own rows with a light penalty, and approximates its unpenalised loss around that
fit by a quadratic. The minimum of the sites' summed quadratics is near the pooled fit.
"""

from dataclasses import replace

import numpy as np

from unskew.core.tree import record
from unskew.learners.glm.likelihood import Likelihood

PENALTY = 0.3  # on the effect of a column's whole range at the site
ROWS_PER_COEFFICIENT = 500  # more would not improve the guess
ROUGH = 0.3  # how near the own fit must come to its minimum, in standard errors


@record
class Quadratic:
    """½·βᵀ·hessian·β − targetᵀ·β, which is least where hessian·β equals target."""

    hessian: np.ndarray
    target: np.ndarray
    overflows: int = 0

    @staticmethod
    def zeros(size: int) -> "Quadratic":
        return Quadratic(np.zeros((size, size)), np.zeros(size))


@np.errstate(all="ignore")
def own_quadratic(likelihood: Likelihood) -> Quadratic:
    """Approximate a site's loss. The site may be tiny, separated, or without some levels."""
    size = likelihood.x.shape[1]
    if not likelihood.is_informative:
        return Quadratic.zeros(size)
    alone = replace(likelihood, own_intercept=True)
    beta = rough_fit(alone)
    if likelihood.own_intercept:
        sums = likelihood.sums(beta)
        return Quadratic(sums.hessian, sums.hessian @ beta - sums.gradient, sums.overflows)
    eta = own_margins(alone, beta)
    if (sums := likelihood.sums_at_margins(eta)).overflows:
        return Quadratic(sums.hessian, sums.gradient, sums.overflows)
    weights = likelihood.derivatives(eta)[1]
    return Quadratic(sums.hessian, (weights * (eta - alone.offset)) @ alone.x - sums.gradient)


def rough_fit(alone: Likelihood) -> np.ndarray:
    """Return lightly penalised coefficients for a site with its own intercept, and some rows."""
    ranges = np.ptp(alone.x, axis=0)
    penalty = np.where(ranges > 0, PENALTY * np.square(ranges), 1)
    sample = alone[:: max(len(alone.x) // (ROWS_PER_COEFFICIENT * (len(ranges) + 1)), 1)]
    return replace(sample, x=np.ascontiguousarray(sample.x)).fit(penalty, ROUGH).beta


def own_margins(alone: Likelihood, beta: np.ndarray) -> np.ndarray:
    """Return the margins at `beta`. If all rows have one outcome, half a row gets another."""
    if alone.is_informative:
        return alone.margins(beta)
    margins = np.full(len(alone.y), np.log(2 * len(alone.y)))
    return margins if alone.y.any() else -margins
