"""The approximate posterior of an imputation model, from the sites' sums, and draws from it.

The slopes are normal about the end of a Newton step. Their weak normal prior keeps them finite when
a level is separated or predictors are collinear. The sites' intercepts come from a normal
distribution, whose mean and covariance are drawn too, so that few sites mean wide intervals.
"""

from dataclasses import dataclass

import numpy as np

from unskew.learners.glm.likelihood import COUNTS
from unskew.queries.estimate.imputation_compatible import AnalysisDraw, AnalysisSums
from unskew.queries.estimate.imputation_regression import (
    Draw,
    RegressionSums,
    covariance_of_log_odds,
)

SLOPE_SD = 2.5  # a priori, in log odds or residual standard deviations, over a predictor's span
LOGISTIC_SD = np.pi / np.sqrt(3)  # what a residual standard deviation is in log odds
SITE_SD = 0.5  # a priori, between the sites' intercepts, in residual standard deviations
PRIOR_SITES = 2  # the weight of that guess
COLLINEAR = 1e-11  # an eigenvalue of a correlation matrix that is only rounding error
EXACT = 1e-9  # the residuals' share of the explained sum of squares, if they are only rounding
LEAST_VARIANCE = 1e-100  # of a column that the others give exactly


@dataclass(frozen=True)
class Posterior:
    """What one exchange tells about a regression.

    Attributes:
        sums: The sites' total.
        start: The slopes at which they were summed, with a row for each equation.
        slopes: Those after a Newton step.
        precision: The slopes'. For a linear regression, times the residual variance.
        residual_squares: For a linear regression, at `slopes`, and otherwise None.
        is_damped: Whether the step was shortened, so that `slopes` are not near the best yet.
    """

    sums: RegressionSums
    start: np.ndarray
    slopes: np.ndarray
    precision: np.ndarray
    residual_squares: float | None
    is_damped: bool

    @staticmethod
    def of(
        sums: RegressionSums, start: np.ndarray, are_indicators: np.ndarray, *, is_linear: bool
    ) -> "Posterior":
        """Take a Newton step. `are_indicators` marks the predictors that are 0 or 1."""
        equations = len(start)
        # A number's span is two standard deviations, as that of an even 0/1 predictor is.
        spans = 2 * np.sqrt(sums.squares / sums.rows)
        spans = np.tile(np.where(are_indicators | (spans == 0), 1, spans), equations)
        prior = np.linalg.inv(covariance_of_log_odds(equations) * SLOPE_SD**2)
        prior = np.kron(prior, np.eye(len(are_indicators)))
        scaled = start.ravel() * spans
        precision = sums.information / np.outer(spans, spans) + prior
        gradient = sums.gradient / spans - prior @ scaled
        step, damping = np.linalg.solve(precision, gradient), 0.0
        while not is_linear and np.abs(step).max(initial=0) > SLOPE_SD:
            damping = 2 * damping + 1
            step = np.linalg.solve(precision + damping * prior, gradient)
        squares = sums.residual_squares + scaled @ prior @ scaled - gradient @ step
        return Posterior(
            sums,
            start,
            slopes=start + (step / spans).reshape(start.shape),
            precision=precision * np.outer(spans, spans),
            residual_squares=max(squares, LEAST_VARIANCE) if is_linear else None,
            is_damped=damping > 0,
        )

    @property
    def freedom(self) -> float:
        """The residual degrees of freedom."""
        return self.sums.rows - self.sums.sites - self.start.shape[1]

    @property
    def has_settled(self) -> bool:
        """Whether the step was within a standard error, so that the next would be far shorter."""
        step = (self.slopes - self.start).ravel()
        variance = 1 if self.residual_squares is None else self.residual_squares / self.freedom
        return not self.is_damped and step @ self.precision @ step <= variance

    @property
    def is_exact(self) -> bool:
        """Whether the predictors give a number without error, which the prior would hide."""
        if self.residual_squares is None:
            return False
        sums, slopes = self.sums, self.slopes.ravel()
        explained = np.square(_inverse_root(sums.information).T @ sums.gradient).sum()
        return sums.residual_squares - explained < EXACT * slopes @ sums.information @ slopes

    def draw(self, rng: np.random.Generator, *, between_sites: bool, is_pooled: bool) -> Draw:
        """Draw all the parameters. Without `between_sites`, intercepts get a flat prior."""
        residual_sd = None
        if self.residual_squares is not None:
            residual_sd = float(np.sqrt(self.residual_squares / rng.chisquare(self.freedom)))
        noise = _normal(self.precision, rng).reshape(self.slopes.shape)
        slopes = self.slopes + noise * (residual_sd or 1)
        if not between_sites:
            return Draw(slopes, residual_sd, np.zeros(1), np.zeros((1, 1)))
        mean, precision = self._between_sites(SITE_SD * (residual_sd or LOGISTIC_SD), rng)
        return Draw(slopes, residual_sd, mean, precision, self.start if is_pooled else None)

    def _between_sites(
        self, guessed_sd: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the mean and the precision of the intercepts, from a normal-Wishart posterior.

        The intercepts' sampling errors count as spread, which errs towards wider intervals.
        """
        sums, equations = self.sums, len(self.start)
        sites = max(sums.large_sites, 1)
        scatter = PRIOR_SITES * guessed_sd**2 * covariance_of_log_odds(equations)
        mean = sums.intercepts / sites if sums.large_sites else sums.intercepts_by_row / sums.rows
        if sites > 1:
            values, vectors = np.linalg.eigh(sums.intercept_products - sites * np.outer(mean, mean))
            scatter = scatter + (vectors * values.clip(0)) @ vectors.T
        freedom = sites - 1 + PRIOR_SITES + equations - 1
        roots = np.array([_normal(scatter, rng) for _ in range(freedom)])
        precision = roots.T @ roots
        return mean + _normal(sites * precision, rng), precision


@dataclass(frozen=True)
class AnalysisPosterior:
    """What one exchange tells about the analysis model. It is flat in any collinear direction.

    Attributes:
        beta: The coefficients after a Newton step.
        root: Of their covariance, for a dispersion of 1.
        sums: The sites' total, before the step.
        explained: By how much the step lowers Pearson's χ², for a Gaussian outcome.
        freedom: The residual degrees of freedom.
    """

    beta: np.ndarray
    root: np.ndarray
    sums: AnalysisSums
    explained: float
    freedom: int

    @staticmethod
    def of(sums: AnalysisSums, start: np.ndarray | None) -> "AnalysisPosterior":
        hessian = sums.quadratic.hessian
        root = _inverse_root(hessian)
        beta = root @ (root.T @ sums.quadratic.target)
        step = beta if start is None else beta - start
        freedom = max(sums.freedom - root.shape[1], 1)
        return AnalysisPosterior(beta, root, sums, step @ hessian @ step, freedom)

    def draw(self, family: str, rng: np.random.Generator) -> AnalysisDraw:
        from scipy.optimize import nnls  # slow to import

        dispersion, excess = 1.0, np.zeros(2)
        if family == "gaussian":
            squares = max(self.sums.pearson - self.explained, LEAST_VARIANCE)
            dispersion = squares / rng.chisquare(self.freedom)
        elif family in COUNTS:
            dispersion = max(self.sums.pearson / self.freedom, 1.0)
            products, right = self.sums.excess[:, :2], self.sums.excess[:, 2]
            root = np.linalg.cholesky(products + np.diag(COLLINEAR * products.diagonal()))
            excess = nnls(root.T, np.linalg.solve(root, right))[0]
        noise = self.root @ rng.standard_normal(self.root.shape[1])
        return AnalysisDraw(self.beta + np.sqrt(dispersion) * noise, float(dispersion), excess)


def _inverse_root(hessian: np.ndarray) -> np.ndarray:
    """Return R, with a column for each direction that is not collinear, so that R·Rᵀ inverts it."""
    scales = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(hessian / np.outer(scales, scales))
    kept = values > COLLINEAR
    return vectors[:, kept] / np.sqrt(values[kept]) / scales[:, None]


def _normal(precision: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw from the normal distribution about 0 with this `precision`."""
    scales = np.sqrt(precision.diagonal())
    root = np.linalg.cholesky(precision / np.outer(scales, scales))
    return np.linalg.solve(root.T, rng.standard_normal(len(scales))) / scales
