"""The score test of proportional hazards (Grambsch and Therneau, 1994), from sums over sites.

It asks whether each coefficient changes with log time, as `cox.zph` in R's survival 3 does.
"""

from collections.abc import Sequence

import numpy as np

from unskew.core.tree import record
from unskew.learners.glm.collinear import LEAST_PIVOT, dependent_terms
from unskew.learners.glm.likelihood import Likelihood
from unskew.learners.glm.sums import GlmSums
from unskew.learners.objectives import Cox
from unskew.outcomes.cox import EVENT, TIME


@record
class SchoenfeldSums:
    """Cox's gradient and Hessian with each event weighted by log time, and by its square."""

    gradient: np.ndarray
    hessian: np.ndarray
    squared_hessian: np.ndarray

    @staticmethod
    def zeros(size: int) -> "SchoenfeldSums":
        return SchoenfeldSums(np.zeros(size), *np.zeros((2, size, size)))


def schoenfeld_sums(likelihood: Likelihood, eta: np.ndarray) -> SchoenfeldSums:
    """Sum over one site's events. A time of 0 counts as half of the site's shortest other time."""
    if (kept := likelihood.undecided(eta)) is not None:
        return schoenfeld_sums(likelihood[kept], eta[kept])
    if not (likelihood.is_informative and isinstance(likelihood.objective, Cox)):
        return SchoenfeldSums.zeros(likelihood.x.shape[1])
    times, risk_sets = likelihood.y[:, TIME], likelihood.objective.risk_sets
    shortest = times[times > 0].min() if (times > 0).any() else 1.0
    logs = np.log(np.maximum(times, shortest / 2))
    x = likelihood.x - likelihood.centre(risk_sets.expected(eta))
    gradient = (risk_sets.expected(eta, logs) - logs * likelihood.y[:, EVENT]) @ x
    return SchoenfeldSums(gradient, *(risk_sets.hessian(eta, x, logs**k) for k in (1, 2)))


def chi_square(sums: GlmSums, timed: SchoenfeldSums, places: Sequence[int]) -> float | None:
    """Test the coefficients at `places`. None if their events fall at too few different times."""
    from scipy.linalg import cho_factor, cho_solve  # slow to import

    places = list(places)
    explained = cho_solve(cho_factor(sums.hessian), timed.hessian[:, places])
    score = timed.gradient[places] - sums.gradient @ explained
    whole = timed.squared_hessian[np.ix_(places, places)]
    variance = whole - timed.hessian[places] @ explained
    if any(dependent_terms(variance, LEAST_PIVOT * whole.diagonal())):
        return None
    return float(score @ cho_solve(cho_factor(variance), score))
