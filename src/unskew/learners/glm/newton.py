"""Newton's method with step halving, on a loss that the sites sum."""

from collections.abc import Callable

import numpy as np

from unskew.learners.glm.collinear import LEAST_PIVOT, dependent_terms
from unskew.learners.glm.sums import GlmSums

MOST_STEPS = 50
MOST_HALVINGS = 20
CONVERGED = 1e-10  # the fall in the loss, doubled, that a last step promises
ROUNDING = 1e-12  # a relative rise in the loss that is no rise
RUNAWAY = 0.01  # a last step this long shows a term with no finite estimate
SETTLED = 1e-3  # unless it is no more than this share of the coefficient
LEAP = 1000  # in such steps, after which the rows that they fit ever better have no curvature left


class NoMinimum(Exception):
    """The search failed. `step` is its last, whose long entries are the terms at fault.

    `has_huge_values` if those terms were seen not to separate the rows.
    """

    def __init__(self, step: np.ndarray, has_huge_values: bool = False) -> None:
        self.step, self.has_huge_values = step, has_huge_values


def minimise(
    sums_at: Callable[[np.ndarray], GlmSums],
    beta: np.ndarray,
    sums: GlmSums,
    penalty: np.ndarray,
    check_finite: bool,
    may_leap: bool,
) -> tuple[np.ndarray, GlmSums]:
    """The minimum of the loss plus ½·βᵀ·penalty·β, and the sums there. `sums` are at `beta`.

    A row with a huge value looks like a separated one: long steps fit it ever better, and hardly
    lower the loss. With `may_leap` the search then leaps ahead. If the other rows still determine
    every coefficient there, nothing is separated, and it goes on.
    """
    from scipy.linalg import LinAlgError, cho_factor, cho_solve  # slow to import

    def objective(point: np.ndarray, there: GlmSums) -> float:
        return np.inf if there.overflows else there.loss + 0.5 * point @ penalty @ point

    step, leap = beta, None
    for _ in range(MOST_STEPS):
        gradient = sums.gradient + penalty @ beta
        try:
            step = cho_solve(cho_factor(sums.hessian + penalty), gradient)
        except LinAlgError:
            break
        if gradient @ step <= CONVERGED:
            if not (check_finite and (abs(step) > np.maximum(RUNAWAY, SETTLED * abs(beta))).any()):
                return beta - step, sums_at(beta - step)
            beta = beta - LEAP * step
            if not (may_leap and _determines_all(sums := sums_at(beta))):
                raise NoMinimum(step)
            leap = step
            continue
        before = objective(beta, sums)
        for halvings in range(MOST_HALVINGS + 1):
            tried = beta - step / 2**halvings
            there = sums_at(tried)
            if objective(tried, there) <= before + ROUNDING * abs(before):
                beta, sums = tried, there
                break
        else:
            break
    raise NoMinimum(step) if leap is None else NoMinimum(leap, has_huge_values=True)


def _determines_all(sums: GlmSums) -> bool:
    floors = LEAST_PIVOT * sums.hessian.diagonal()
    return not sums.overflows and not any(dependent_terms(sums.hessian, floors))
