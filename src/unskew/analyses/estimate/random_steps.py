"""Newton's steps for a model with a random intercept, in its coefficients and its variance together.

A point is the coefficients and then the ratio of the sites' variance to the dispersion.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from unskew.analyses.estimate.fit import EXACT_FIT
from unskew.analyses.estimate.search import SLACK
from unskew.analyses.estimate.working_model import WorkingModel, inverse
from unskew.learners.glm.newton import ROUNDING, Iterate
from unskew.learners.glm.sums import GlmSums

SCALED = ("gaussian", "quasipoisson")  # the families that have a dispersion
LEAST_CURVATURE = 0.1  # in the ratio, as a share of its expected value


@dataclass(frozen=True)
class RandomIterate(Iterate):
    """A point of the search. Its objective is minus the log likelihood, less the totals' constant."""

    working: WorkingModel
    dispersion: float


@dataclass(frozen=True)
class RandomNewton:
    """Steps that keep the ratio at 0 or above. Each call of `working_at` is one exchange."""

    family: str
    working_at: Callable[[np.ndarray, float], WorkingModel]

    def at(self, point: np.ndarray) -> RandomIterate:
        return step_from(point[:-1], self.working_at(point[:-1], point[-1]), self.family)

    def after(self, here: RandomIterate) -> RandomIterate | None:
        """Take the step, halved until the objective does not rise. None if that never happens."""
        for there in map(self.at, here.halvings()):
            if there.step is None:
                continue
            objective = there.objective
            if self.family == "quasipoisson":  # whose objectives compare only at one dispersion
                objective = _laplace(there.working, here.dispersion).loss
            if objective <= here.objective + ROUNDING * abs(here.objective) + SLACK:
                return there
        return None


def first_point(working: WorkingModel, family: str) -> np.ndarray:
    """Return where to start, from the linear model about the sites' own fits."""
    try:
        beta, solved = working.solved()
    except np.linalg.LinAlgError:
        return np.append(np.zeros(len(working.products) - 1), working.ratio)
    if family == "gaussian":
        step = step_from(beta, solved, family).step
        return np.append(beta, working.ratio - (0 if step is None else step[-1]))
    score = solved.totals.between[1, -1, -1] / 2 - solved.trace
    information = solved.ratio_information(has_dispersion=False)
    rise = score / information if solved.totals.varied_sites > 1 and information > 0 else 0
    return np.append(beta, max(working.ratio + rise, 0))


@np.errstate(all="ignore")
def step_from(beta: np.ndarray, working: WorkingModel, family: str) -> RandomIterate:
    """Work out the step from the coefficients `beta`, at which `working` was summed."""
    point = np.append(beta, working.ratio)
    stuck = RandomIterate(point, working.totals.determinant, np.inf, None, np.inf, working, 1.0)
    if working.totals.determinant.overflows:
        return stuck
    try:
        shift, solved = working.solved()
    except np.linalg.LinAlgError:
        return stuck
    # The score in the ratio falls with the square of a site's variance. Newton's method is applied
    # to the score without that fall, which is a straight line for sites of one size.
    fall = 2 * working.totals.weights[2] / working.totals.weights[1]
    if family == "gaussian":
        point, working = np.append(beta + shift, working.ratio), solved
        dispersion = working.products[-1, -1] / working.residual_freedom
        sums = _restricted(working, dispersion)
        fall -= working.totals.between[1, -1, -1] / working.products[-1, -1]
    else:
        dispersion = np.divide(*working.pearson()) if family == "quasipoisson" else 1.0
        sums = _laplace(working, dispersion)
    explained = point[:-1] @ working.products[:-1, :-1] @ point[:-1]
    if family in SCALED and not dispersion * working.residual_freedom > EXACT_FIT * explained:
        return stuck
    try:
        covariance = inverse(sums.hessian[:-1, :-1])
    except (np.linalg.LinAlgError, ValueError):
        covariance = dispersion * working.covariance
    cross = sums.hessian[-1, :-1]
    alone, with_ratio = covariance @ sums.gradient[:-1], covariance @ cross
    slope = sums.gradient[-1] - cross @ alone
    curvature = sums.hessian[-1, -1] - cross @ with_ratio + slope * fall
    expected = working.ratio_information(has_dispersion=family == "gaussian")
    ratio_step = min(slope / max(curvature, LEAST_CURVATURE * expected), working.ratio)
    step = np.append(alone - with_ratio * ratio_step, ratio_step)
    if not np.isfinite(step).all():
        return stuck
    decrement = float(sums.gradient @ step)
    return RandomIterate(point, sums, sums.loss, step, decrement, working, float(dispersion))


def _laplace(working: WorkingModel, dispersion: float) -> GlmSums:
    """Return minus the log likelihood by Laplace's approximation, with its derivatives."""
    totals, determinant = working.totals, working.totals.determinant
    gradient = -np.append(working.products[-1, :-1], totals.between[1, -1, -1] / 2)
    hessian = working.products.copy()
    hessian[-1, :] = hessian[:, -1] = totals.between[1, -1]
    hessian[-1, -1] = totals.between[2, -1, -1]
    return GlmSums(
        totals.loss / dispersion + determinant.loss,
        gradient / dispersion + determinant.gradient,
        hessian / dispersion + determinant.hessian,
    )


def _restricted(solved: WorkingModel, dispersion: float) -> GlmSums:
    """Return minus the restricted log likelihood, with the residual variance profiled out."""
    sums, freedom = _laplace(solved, dispersion), solved.residual_freedom
    sums.gradient[-1] += solved.restriction[0]
    sums.hessian[-1, -1] += solved.restriction[1]
    sums.hessian[-1, -1] -= (solved.totals.between[1, -1, -1] / dispersion) ** 2 / (2 * freedom)
    log_information = np.linalg.slogdet(solved.products[:-1, :-1])[1]
    doubled = freedom * (1 + np.log(2 * np.pi * dispersion)) + log_information
    return replace(sums, loss=float(doubled / 2 + solved.totals.determinant.loss))
