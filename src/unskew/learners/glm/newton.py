"""Newton's method with step halving, on a loss that the sites sum."""

from collections.abc import Callable

import numpy as np

from unskew.learners.glm.sums import GlmSums

MOST_STEPS = 50
MOST_HALVINGS = 20
CONVERGED = 1e-10  # the fall in the loss, doubled, that a last step promises
ROUNDING = 1e-12  # a relative rise in the loss that is no rise
RUNAWAY = 0.01  # a last step this long shows a term with no finite estimate


class NoMinimum(Exception):
    """The search failed. `step` is its last, whose long entries are the terms at fault."""

    def __init__(self, step: np.ndarray) -> None:
        self.step = step


def minimise(
    sums_at: Callable[[np.ndarray], GlmSums],
    beta: np.ndarray,
    sums: GlmSums,
    penalty: np.ndarray,
    check_finite: bool,
) -> tuple[np.ndarray, GlmSums]:
    """The minimum of the loss plus ½·βᵀ·penalty·β, and the sums there. `sums` are at `beta`."""
    from scipy.linalg import LinAlgError, cho_factor, cho_solve  # slow to import

    def objective(point: np.ndarray, there: GlmSums) -> float:
        return np.inf if there.overflows else there.loss + 0.5 * point @ penalty @ point

    step = beta
    for _ in range(MOST_STEPS):
        gradient = sums.gradient + penalty @ beta
        try:
            step = cho_solve(cho_factor(sums.hessian + penalty), gradient)
        except LinAlgError:
            break
        if gradient @ step <= CONVERGED:
            if check_finite and np.abs(step).max(initial=0) > RUNAWAY:
                break
            return beta - step, sums_at(beta - step)
        before = objective(beta, sums)
        for halvings in range(MOST_HALVINGS + 1):
            tried = beta - step / 2**halvings
            there = sums_at(tried)
            if objective(tried, there) <= before + ROUNDING * abs(before):
                beta, sums = tried, there
                break
        else:
            break
    raise NoMinimum(step)
