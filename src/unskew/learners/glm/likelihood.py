"""One site's likelihood under a regression family, with the site's own intercept profiled out.

The loss is minus the log likelihood, less a constant. For a Gaussian outcome it is half the
residual sum of squares, and for a count half the deviance.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unskew.learners.glm.newton import MOST_STEPS, Iterate, Newton
from unskew.learners.glm.sums import GlmSums
from unskew.learners.objectives import Cox, Logistic, Objective, Poisson, Squared
from unskew.outcomes.cox import EVENT, NEGLIGIBLE, TIME

COUNTS = ("poisson", "quasipoisson")
CHUNK_CELLS = 2**16  # so that a chunk stays in the processor's cache
LARGEST_SUM = 1e40  # beyond it a masked sum could overflow
CANCELLED = 1e-12  # a difference below this share of its two sides is rounding error
MOST_INTERCEPT_STEPS = 200
INTERCEPT_PRECISION = 1e-11


def objective_of_family(family: str, y: np.ndarray) -> Objective:
    """Return a family's loss. For `cox`, `y` has the times and the events of one stratum."""
    if family == "cox":
        return Cox(np.pad(y, ((0, 0), (0, 1))))
    if family in COUNTS:
        return Poisson(y)
    return Logistic(y) if family == "binomial" else Squared(y)


@dataclass(frozen=True)
class Likelihood:
    """One site's rows, of which there may be none.

    Attributes:
        family: `gaussian`, `binomial`, `poisson`, `quasipoisson` or `cox`.
        x: A column for each coefficient.
        y: The outcome or, for Cox, two columns: the time, and 1 for an event.
        offset: What is added to each row's linear predictor.
        own_intercept: Whether the site has an intercept that is no column of `x`. It takes its best
            value at every β. Give True for Cox, whose baseline hazard is always the site's own.
    """

    family: str
    x: np.ndarray
    y: np.ndarray
    offset: np.ndarray
    own_intercept: bool

    def __getitem__(self, rows: slice | np.ndarray) -> "Likelihood":
        return replace(self, x=self.x[rows], y=self.y[rows], offset=self.offset[rows])

    @cached_property
    def objective(self) -> Objective:
        return objective_of_family(self.family, self.y)

    @cached_property
    def is_informative(self) -> bool:
        """Whether the rows bear on β. An intercept of their own may fit them all perfectly."""
        if self.family == "gaussian" or not self.own_intercept:
            return len(self.y) > 0
        events = self.y[:, EVENT] if self.family == "cox" else self.y
        return bool(events.any()) and not (self.family == "binomial" and events.all())

    @cached_property
    def constant(self) -> float:
        """The log likelihood plus the loss, for every family but the Gaussian."""
        from scipy.special import gammaln, xlogy  # slow to import

        if self.family not in COUNTS:
            return 0.0
        return float((xlogy(self.y, self.y) - self.y - gammaln(self.y + 1)).sum())

    @np.errstate(all="ignore")
    def margins(self, beta: np.ndarray) -> np.ndarray:
        """Return each row's linear predictor, with the offset and any intercept of the site's."""
        eta = self.x @ beta + self.offset
        if self.own_intercept and self.is_informative:
            eta += best_intercept(self.family, self.y, eta)
        return eta

    @np.errstate(all="ignore")
    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's gradient in its margin, and its weight."""
        if (kept := self.undecided(eta)) is not None:
            gradients, weights = np.zeros((2, len(eta)))
            gradients[kept], weights[kept] = self[kept].derivatives(eta[kept])
            return gradients, weights
        gradients, weights = self.objective.derivatives(eta[:, None])
        return gradients[:, 0], weights[:, 0]

    def undecided(self, eta: np.ndarray) -> np.ndarray | None:
        """For Cox, mark the rows still at risk at the first event that the margins leave in doubt.

        The others add nothing, but a huge margin among them would drown the rest in rounding error.
        None stands for all the rows.
        """
        if self.family != "cox" or not self.is_informative or not np.ptp(eta) > NEGLIGIBLE:
            return None
        times, events = self.y[:, TIME], self.y[:, EVENT]
        order = np.lexsort((-eta, -events, times))
        rivals = np.append(np.maximum.accumulate(eta[order[:0:-1]])[::-1], -np.inf)
        is_tied = np.append((np.diff(times[order]) == 0) & (events[order[1:]] > 0), False)
        in_doubt = order[(events[order] > 0) & (is_tied | (eta[order] < rivals + NEGLIGIBLE))]
        kept = times >= (times[in_doubt[0]] if in_doubt.size else np.inf)
        return None if kept.all() else kept

    def centre(self, weights: np.ndarray) -> np.ndarray:
        """Return what to subtract from `x`, so that the site's intercept drops out of the sums."""
        if self.own_intercept and (total := weights.sum()) > 0:
            return weights @ self.x / total
        return np.zeros(self.x.shape[1])

    def sums(self, beta: np.ndarray) -> GlmSums:
        """Return the loss with its gradient and Hessian in β."""
        return self.sums_at_margins(self.margins(beta))

    @np.errstate(all="ignore")
    def sums_at_margins(self, eta: np.ndarray) -> GlmSums:
        """Return the sums where the `margins` are `eta`. They are zeros if they overflow."""
        size = self.x.shape[1]
        nothing = GlmSums(0.0, np.zeros(size), np.zeros((size, size)))
        if not self.is_informative:
            return nothing
        if (kept := self.undecided(eta)) is not None:
            return self[kept].sums_at_margins(eta[kept])
        loss = float(self.objective.losses(eta[:, None]).sum())
        gradients, weights = self.derivatives(eta)
        if isinstance(self.objective, Cox):
            x = self.x - self.centre(weights)
            gradient, hessian = gradients @ x, self.objective.risk_sets.hessian(eta, x)
            sizes = np.einsum("i,ij,ij->j", weights, x, x)
        else:
            gradient, hessian, sizes = self.weighted_products(gradients, weights)
        if not abs(loss) + np.abs(gradient).sum() + sizes.sum() < LARGEST_SUM:
            return replace(nothing, overflows=1)
        varies = hessian.diagonal() > CANCELLED * sizes
        return GlmSums(loss, gradient, hessian * np.outer(varies, varies))

    def weighted_products(
        self, values: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return xᵀ·values and xᵀ·weights·x, with x less its `centre`.

        That makes the second the Schur complement of the site's intercept. The third result has the
        sums of squares from which its diagonal came, to tell what is only rounding error.
        """
        size, centre, roots = self.x.shape[1], self.centre(weights), np.sqrt(weights)
        by_column = np.stack([values, weights])
        linear, square = np.zeros((2, size)), np.zeros((size, size))
        step = max(CHUNK_CELLS // max(size, 1), 1024)
        for start in range(0, len(weights), step):
            rows = slice(start, start + step)
            x = self.x[rows] - centre
            linear += by_column[:, rows] @ x
            x *= roots[rows, None]
            square += x.T @ x
        sizes = square.diagonal().copy()
        if self.own_intercept and (total := weights.sum()) > 0:
            missed = linear[1] / total  # by which rounding moved the centre
            return linear[0] - missed * values.sum(), square - np.outer(missed, linear[1]), sizes
        return linear[0], square, sizes

    def fit(self, penalty: np.ndarray | None = None, tolerance: float = 1e-8) -> Iterate:
        """Fit these rows alone, with a ridge `penalty` for each coefficient, as far as that goes.

        The result has converged if the root of its `decrement` is within `tolerance`. Without a
        penalty, separated rows also get there, with a Hessian that is nearly singular.
        """
        size = self.x.shape[1]
        newton = Newton(self.sums, np.diag(np.zeros(size) if penalty is None else penalty))
        here = newton.at(np.zeros(size))
        for _ in range(MOST_STEPS):
            if here.decrement <= tolerance**2 or (there := newton.after(here)) is None:
                break
            here = there
        return here


def best_intercept(family: str, y: np.ndarray, eta: np.ndarray) -> float:
    """Return the number that is best added to the margins `eta`. It must be finite for this `y`."""
    if family == "gaussian":
        return float((y - eta).mean())
    if family == "binomial":
        return _logistic_intercept(eta[y == 0], eta[y != 0])
    if family == "cox":
        return 0.0
    return float(np.log(y.sum() / np.exp(eta - eta.max()).sum()) - eta.max())


def _logistic_intercept(of_zeros: np.ndarray, of_ones: np.ndarray) -> float:
    """Find where the two classes' residuals balance, given their margins.

    The log of the residuals' ratio is nearly a straight line in the intercept, even where the
    classes are separated. Newton's method finds its root, and bisection guards that.
    """
    odds = np.log(len(of_ones) / len(of_zeros))
    low = odds - max(of_zeros.max(), of_ones.max())
    high = odds - min(of_zeros.min(), of_ones.min())
    intercept = odds - (of_zeros.mean() + of_ones.mean()) / 2
    for _ in range(MOST_INTERCEPT_STEPS):
        over, under = 1 / (1 + np.exp(-intercept - of_zeros)), 1 / (1 + np.exp(intercept + of_ones))
        too_high, too_low = over.sum(), under.sum()
        if not abs(too_high - too_low) > 0:
            break
        low, high = (low, intercept) if too_high > too_low else (intercept, high)
        step = np.log(too_high / too_low) / (2 - over @ over / too_high - under @ under / too_low)
        if min(high - low, abs(step)) <= INTERCEPT_PRECISION * max(1, abs(intercept)):
            return float(np.clip(intercept - np.nan_to_num(step), low, high))
        intercept = intercept - step if low < intercept - step < high else (low + high) / 2
    return float(intercept)
