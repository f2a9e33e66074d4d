"""The linear mixed model that the sites' sums describe, and the inference that it allows.

For a Gaussian outcome it is the model itself. For the other families it is the weighted model of
the working residuals, which has the same curvature.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unskew.queries.estimate.random import RandomSums

NO_SHARE = 1e-9  # of a sum of squares, below which the rest is rounding error
# Satterthwaite's formula tends to 0, and an interval to infinity, where one site outweighs the rest.
LEAST_FREEDOM = 2
NORMAL = 1e6  # degrees of freedom from which a t distribution counts as normal


@dataclass(frozen=True)
class WorkingModel:
    """The `totals` of all the sites, at one `ratio` of the sites' variance to the dispersion."""

    totals: RandomSums
    ratio: float

    @cached_property
    def products(self) -> np.ndarray:
        """The products of the terms and the residual, weighted by the inverse covariance."""
        return self.totals.within + self.totals.between[0]

    @cached_property
    def covariance(self) -> np.ndarray:
        """The coefficients', for a dispersion of 1. Raises LinAlgError if there is none."""
        return inverse(self.products[:-1, :-1])

    @property
    def residual_freedom(self) -> int:
        return self.totals.rows - len(self.covariance)

    def solved(self) -> tuple[np.ndarray, "WorkingModel"]:
        """Return what least squares adds to the coefficients, and the model of what it leaves."""
        shift = self.covariance @ self.products[:-1, -1]
        move = np.eye(len(self.products))
        move[:-1, -1] = -shift
        within, between = (move.T @ m @ move for m in (self.totals.within, self.totals.between))
        return shift, replace(self, totals=replace(self.totals, within=within, between=between))

    @cached_property
    def restriction(self) -> tuple[float, float]:
        """The first two derivatives in the ratio of REML's term, ½·log det of the information."""
        second, third = self.covariance @ self.totals.between[1:, :-1, :-1]
        return -np.trace(second) / 2, np.trace(third) - (second * second.T).sum() / 2

    @property
    def trace(self) -> float:
        """Half the sum of the sites' weights, less what the coefficients use of it."""
        return self.totals.weights[0] / 2 + self.restriction[0]

    def ratio_information(self, has_dispersion: bool) -> float:
        """Return REML's expected information on the ratio, less what a dispersion takes of it."""
        information = self.totals.weights[1] / 2 - self.restriction[1]
        return information - (2 * self.trace**2 / self.residual_freedom if has_dispersion else 0)

    def pearson(self) -> tuple[float, float]:
        """Return Pearson's χ² about the sites' modes, and its effective degrees of freedom."""
        first, second, _ = self.totals.between[:, -1, -1]
        squares = self.totals.within[-1, -1] + first - self.ratio * second
        return squares, self.residual_freedom - 2 * self.ratio * self.trace

    @cached_property
    def _within_directions(self) -> np.ndarray:
        """The combinations of terms that vary within sites, scaled to unit information there."""
        from scipy.linalg import eigh  # slow to import

        shares, directions = eigh(self.totals.within[:-1, :-1], self.products[:-1, :-1])
        return directions[:, shares > NO_SHARE] / np.sqrt(shares[shares > NO_SHARE])

    @property
    def site_freedom(self) -> int:
        """The sites, less the coefficients that only a comparison of sites can give."""
        return self.totals.sites - len(self.covariance) + self._within_directions.shape[1]

    @property
    def _least_freedom(self) -> int:
        return min(max(self.site_freedom, 1), LEAST_FREEDOM)

    def _variance_slopes(self, contrasts: np.ndarray) -> np.ndarray:
        """Return the derivative in the ratio of the log of each contrast's variance."""
        solved = contrasts @ self.covariance
        slopes = (solved @ self.totals.between[1, :-1, :-1] * solved).sum(1)
        return slopes / (solved * contrasts).sum(1)

    def satterthwaite(self, contrasts: np.ndarray, has_dispersion: bool) -> np.ndarray:
        """Return each contrast's degrees of freedom, from REML's expected information."""
        slopes, of_dispersion = self._variance_slopes(contrasts), 0.0
        if has_dispersion:
            of_dispersion = 2 / self.residual_freedom
            slopes = slopes - self.trace * of_dispersion
        log_variance = slopes**2 / self.ratio_information(has_dispersion) + of_dispersion
        return 2 / np.clip(log_variance, 2 / NORMAL, 2 / self._least_freedom)

    def laplace_freedom(
        self, contrasts: np.ndarray, slope: float, has_dispersion: bool
    ) -> np.ndarray:
        """Return degrees of freedom that also make up for a variance that is biased low.

        One scoring step takes the ratio from its maximum likelihood to its REML estimate. The
        result gives each contrast, with its unchanged standard error, the 95% interval that
        Satterthwaite's method gives it at that estimate.

        Args:
            contrasts: Rows of weights for the coefficients.
            slope: The loss's derivative in the ratio. It is 0 unless the ratio is.
            has_dispersion: Whether a dispersion was estimated too.
        """
        from scipy.special import stdtridf, stdtrit  # slow to import

        rise = max(-(slope + self.restriction[0]) / self.ratio_information(has_dispersion), 0)
        quantiles = stdtrit(self.satterthwaite(contrasts, has_dispersion), 0.975)
        freedom = stdtridf(0.975, quantiles * np.sqrt(1 + self._variance_slopes(contrasts) * rise))
        return np.where(freedom < NORMAL / 2, np.maximum(freedom, self._least_freedom / 2), np.inf)

    def between_site_tests(self) -> np.ndarray:
        """Test, for each term, that its association is the same between sites as within them.

        Each p-value is that of the site's mean of the term as a further term (Mundlak, 1978), by an
        F test against the sites' remaining spread. It is NaN where the two cannot be compared.
        """
        from scipy.special import fdtrc  # slow to import

        within, between = self.totals.within, self.totals.between[0]
        averages = self.totals.averages  # a logistic model's weighted means move with the intercept
        fitted = averages[:, :-2] @ self.covariance
        information = averages[:, -1] - (fitted * averages[:, :-2]).sum(1)
        scores = averages[:, -2] - fitted @ self.products[:-1, -1]
        is_tested = information > NO_SHARE * self.products.diagonal()[:-1]
        explained = scores**2 / np.where(is_tested, information, np.nan)
        spread = between[-1, -1] + np.square(within[-1, :-1] @ self._within_directions).sum()
        rest, freedom = np.maximum(spread - explained, NO_SHARE), self.site_freedom - 1
        return fdtrc(1, freedom, freedom * explained / rest)


def inverse(information: np.ndarray) -> np.ndarray:
    """Invert a positive definite matrix, or raise LinAlgError."""
    from scipy.linalg import cho_factor, cho_solve  # slow to import

    return cho_solve(cho_factor(information), np.eye(len(information)))
