"""One site's share in the regression of an incomplete column, and its draws from that regression.

A number has a linear regression, and a column with levels a multinomial one, with an equation for
each level but the first. The slopes are common to the sites. Each site has its own intercept, which
it eliminates from its sums. The predictors are centred on the site's means, so that the intercept
is the site's level of the column, whatever its level of the outcome.
"""

from dataclasses import dataclass

import numpy as np

from unskew.core.tree import record

LOOSE_SD = 2.5  # of the prior that keeps a site's log odds finite
TIGHT_SD = 1.0  # the same at a small site, whose free intercept would inflate the slopes
MOST_STEPS = 60
LONGEST_STEP = 1.5  # in log odds
SETTLED = 1e-6


@record
class RegressionSums:
    """What the sites add up for one regression, at given slopes.

    Attributes:
        rows: Those in the regression, by their weights.
        sites: Those that have any.
        gradient: Of the log likelihood, by equation and then by predictor. For a linear regression
            it is that of minus half the `residual_squares`.
        information: Minus the Hessian, with the site's intercept eliminated.
        squares: Of each predictor about the site's mean.
        residual_squares: For a linear regression.
        intercepts_by_row: The site's intercept, times its `rows`.
        large_sites: Those with enough values to show how intercepts vary between sites.
        intercepts: Of such a site.
        intercept_products: Likewise, their outer product.
    """

    rows: float
    sites: int
    gradient: np.ndarray
    information: np.ndarray
    squares: np.ndarray
    residual_squares: float
    intercepts_by_row: np.ndarray
    large_sites: int
    intercepts: np.ndarray
    intercept_products: np.ndarray

    @staticmethod
    def nothing(equations: int, predictors: int) -> "RegressionSums":
        size = predictors * equations
        return RegressionSums(
            rows=0.0,
            sites=0,
            gradient=np.zeros(size),
            information=np.zeros((size, size)),
            squares=np.zeros(predictors),
            residual_squares=0.0,
            intercepts_by_row=np.zeros(equations),
            large_sites=0,
            intercepts=np.zeros(equations),
            intercept_products=np.zeros((equations, equations)),
        )


@record
class Draw:
    """One draw of a regression's parameters from their posterior.

    Attributes:
        slopes: A row for each equation.
        residual_sd: For a linear regression, and otherwise None.
        mean: Of the sites' intercepts.
        precision: The inverse of their covariance. With zeros, each site goes by its own rows.
        site_slopes: How an intercept goes with the site's means of the predictors, if it does.
    """

    slopes: np.ndarray
    residual_sd: float | None
    mean: np.ndarray
    precision: np.ndarray
    site_slopes: np.ndarray | None = None


def covariance_of_log_odds(equations: int) -> np.ndarray:
    """Return a covariance under which the log odds of any two levels have a variance of 1."""
    return (np.eye(equations) + 1) / 2


@dataclass(frozen=True)
class Regression:
    """The rows of one site that have a value.

    Attributes:
        x: The predictors, less their means over all the site's rows, with a value or not.
        means: Those means.
        y: One column with the number, or a 0/1 column for each level but the first.
        weights: By row.
    """

    x: np.ndarray
    means: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def sums(
        self, slopes: np.ndarray, log_odds: np.ndarray | None, *, is_large: bool, is_pooled: bool
    ) -> RegressionSums:
        """Return this site's share in a Newton step.

        Args:
            slopes: Where the step starts.
            log_odds: Of each level over all the sites, or None for a linear regression.
            is_large: Whether the site's intercept counts in the spread between sites.
            is_pooled: Whether the slopes hold between the sites too, as without a site effect.
        """
        if not (rows := float(self.weights.sum())):
            return RegressionSums.nothing(*slopes.shape)
        margins = self.x @ slopes.T
        deviations = self.x - self.weights @ self.x / rows
        if log_odds is None:
            intercept = self.weights @ (self.y - margins) / rows
            residuals = self.y - margins - intercept
            information = (deviations.T * self.weights) @ deviations
        else:
            variance = (LOOSE_SD if is_large else TIGHT_SD) ** 2
            precision = np.linalg.inv(variance * covariance_of_log_odds(len(slopes)))
            intercept, curvature = self._log_odds(margins, log_odds, precision)
            chances = _chances(margins + intercept)
            residuals, information = self.y - chances, self._information(chances, curvature)
        if is_pooled:
            intercept = intercept - slopes @ self.means
        return RegressionSums(
            rows=rows,
            sites=1,
            gradient=((residuals.T * self.weights) @ self.x).ravel(),
            information=information,
            squares=self.weights @ deviations**2,
            residual_squares=float(self.weights @ residuals[:, 0] ** 2) * (log_odds is None),
            intercepts_by_row=rows * intercept,
            large_sites=int(is_large),
            intercepts=intercept * is_large,
            intercept_products=np.outer(intercept, intercept) * is_large,
        )

    def drawn_values(
        self, draw: Draw, x: np.ndarray, spreads: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw the site's intercept, and then a number or a level's place for each row of `x`.

        Each row's residual standard deviation is multiplied by its entry in `spreads`.
        """
        margins = x @ draw.slopes.T + self.drawn_intercept(draw, rng)
        if draw.residual_sd is not None:
            return margins[:, 0] + draw.residual_sd * spreads * rng.standard_normal(len(x))
        from_last = _chances(margins)[:, ::-1].cumsum(1)
        return (rng.random((len(x), 1)) < from_last).sum(1)

    def drawn_intercept(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        """Combine the spread between sites with the site's own rows, of which there may be none."""
        margins = self.x @ draw.slopes.T
        mean = draw.mean if draw.site_slopes is None else draw.mean + draw.site_slopes @ self.means
        if draw.residual_sd is None:
            mode, curvature = self._log_odds(margins, mean, draw.precision)
        else:
            curvature = draw.precision + self.weights.sum() / draw.residual_sd**2
            pull = self.weights @ (self.y - margins - mean) / draw.residual_sd**2
            mode = mean + pull / curvature[0]
        root = np.linalg.cholesky(curvature)
        return mode + np.linalg.solve(root.T, rng.standard_normal(len(mode)))

    def _log_odds(
        self, margins: np.ndarray, mean: np.ndarray, precision: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the likeliest intercept under a normal prior, and the curvature there."""
        counts, intercept, longest = self.weights @ self.y, mean, LONGEST_STEP
        before = np.zeros(len(mean))
        for _ in range(MOST_STEPS):
            chances = _chances(margins + intercept)
            expected = self.weights @ chances
            curvature = precision + np.diag(expected) - (chances.T * self.weights) @ chances
            step = np.linalg.solve(curvature, counts - expected - precision @ (intercept - mean))
            if (length := np.abs(step).max()) > longest and step @ before < 0:
                longest /= 2  # it has jumped over the maximum
            intercept, before = intercept + step * longest / max(length, longest), step
            if length**2 < SETTLED:
                break
        return intercept, curvature

    def _information(self, chances: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        """Return the slopes' information as the Schur complement of the intercept's `curvature`."""
        equations, predictors = chances.shape[1], self.x.shape[1]
        of_slopes = np.zeros((equations, predictors, equations, predictors))
        mixed = np.zeros((equations, predictors, equations))
        for first in range(equations):
            for second in range(first + 1):
                covariance = chances[:, first] * ((first == second) - chances[:, second])
                weighted = self.x.T * (self.weights * covariance)
                of_slopes[first, :, second] = of_slopes[second, :, first] = weighted @ self.x
                mixed[first, :, second] = mixed[second, :, first] = weighted.sum(1)
        size = equations * predictors
        cross = mixed.reshape(size, equations)
        return of_slopes.reshape(size, size) - cross @ np.linalg.solve(curvature, cross.T)


def _chances(margins: np.ndarray) -> np.ndarray:
    """Return the probability of each level but the first, whose margin is 0."""
    largest = margins.max(1, keepdims=True, initial=0)
    odds = np.exp(margins - largest)
    return odds / (np.exp(-largest) + odds.sum(1, keepdims=True))
