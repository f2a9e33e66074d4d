"""Newton's method with step halving, on a loss that the sites sum."""

from collections.abc import Callable
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Iterate:
    """A point of the search.

    Attributes:
        beta: The coefficients.
        sums: The loss and its derivatives there, without the penalty.
        objective: The loss with the penalty. It is infinite where the sums overflow.
        step: What Newton's method subtracts from `beta`. None where the Hessian is singular.
        decrement: The fall in the objective, doubled, that the step promises. For a log likelihood
            its root bounds every coefficient's step, in standard errors.
    """

    beta: np.ndarray
    sums: GlmSums
    objective: float
    step: np.ndarray | None
    decrement: float

    def halvings(self) -> list[np.ndarray]:
        """Return the points to try in turn: those after the whole step, half of it, and so on."""
        if self.step is None:
            return []
        return [self.beta - self.step / 2**times for times in range(MOST_HALVINGS + 1)]


@dataclass(frozen=True)
class Newton:
    """The steps towards the minimum of a loss plus ½·βᵀ·penalty·β. Its user decides when to stop.

    Attributes:
        sums_at: Gives the loss and its derivatives. Across sites, each call is one exchange.
        penalty: A square matrix.
        slack: A rise in the objective that counts as none, however small the objective is.
    """

    sums_at: Callable[[np.ndarray], GlmSums]
    penalty: np.ndarray
    slack: float = 0.0

    def at(self, beta: np.ndarray, sums: GlmSums | None = None) -> Iterate:
        """Work out the step from `beta`. Give the `sums` there if they are known."""
        from scipy.linalg import LinAlgError, cho_factor, cho_solve  # slow to import

        sums = self.sums_at(beta) if sums is None else sums
        objective = np.inf if sums.overflows else sums.loss + 0.5 * beta @ self.penalty @ beta
        gradient = sums.gradient + self.penalty @ beta
        try:
            step = cho_solve(cho_factor(sums.hessian + self.penalty), gradient)
        except LinAlgError:
            return Iterate(beta, sums, objective, None, np.inf)
        return Iterate(beta, sums, objective, step, gradient @ step)

    def after(self, here: Iterate) -> Iterate | None:
        """Take the step, halved until the objective does not rise. None if that never happens."""
        tried = map(self.at, here.halvings())
        return next((there for there in tried if self.is_no_worse(there, here)), None)

    def is_no_worse(self, there: Iterate, here: Iterate) -> bool:
        """Whether the objective `there` is at most that `here`, but for rounding."""
        return there.objective <= here.objective + ROUNDING * abs(here.objective) + self.slack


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
    newton = Newton(sums_at, penalty)
    here: Iterate | None = newton.at(beta, sums)
    step, leap = beta, None
    for _ in range(MOST_STEPS):
        if here is None or here.step is None:
            break
        beta, step = here.beta, here.step
        if here.decrement > CONVERGED:
            here = newton.after(here)
            continue
        if not (check_finite and (abs(step) > np.maximum(RUNAWAY, SETTLED * abs(beta))).any()):
            return beta - step, sums_at(beta - step)
        if not (may_leap and _determines_all((here := newton.at(beta - LEAP * step)).sums)):
            raise NoMinimum(step)
        leap = step
    raise NoMinimum(step) if leap is None else NoMinimum(leap, has_huge_values=True)


def _determines_all(sums: GlmSums) -> bool:
    floors = LEAST_PIVOT * sums.hessian.diagonal()
    return not sums.overflows and not any(dependent_terms(sums.hessian, floors))
