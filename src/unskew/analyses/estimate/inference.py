"""Standard errors, intervals and Wald tests of a fitted model's coefficients."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from unskew.analyses.estimate.results import Estimates, Fitted, Test
from unskew.core.errors import InputError
from unskew.core.notes import as_note

RANK_TOLERANCE = 1e-12  # of the largest eigenvalue of a correlation matrix


def standard_errors(fitted: Fitted) -> np.ndarray:
    return np.sqrt(np.maximum(np.diag(fitted.covariance), 0))


def t_values(fitted: Fitted) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has no error
        return fitted.beta / standard_errors(fitted)


def p_values(fitted: Fitted) -> np.ndarray:
    """Return the two-sided p-value of each coefficient against 0."""
    return 2 * special.stdtr(fitted.freedom, -abs(t_values(fitted)))


def intervals(fitted: Fitted, alpha: float = 0.05) -> np.ndarray:
    """Return a row with the two ends of each coefficient's 1 − `alpha` confidence interval."""
    if not 0 < alpha < 1:
        raise InputError(f"alpha is {alpha}. Give one between 0 and 1: 0.05 for 95% intervals.")
    reach = -special.stdtrit(fitted.freedom, alpha / 2) * standard_errors(fitted)
    return np.column_stack([fitted.beta - reach, fitted.beta + reach])


def wald_test(
    fitted: Fitted, matrix: np.ndarray, values: np.ndarray | float = 0, use_f: bool | None = None
) -> Test:
    """Test that `matrix` times the coefficients equals `values`.

    By default this is an F test where the coefficients have t distributions, and otherwise a χ²
    test. The denominator has the fewest degrees of freedom of any coefficient that is tested.
    Constraints that repeat others count once. There is no test of as many constraints as there are
    clusters, and the result is then NaN.
    """
    distance, covariance = matrix @ fitted.beta - values, matrix @ fitted.covariance @ matrix.T
    freedom = float(np.min(fitted.freedom[matrix.any(0)]))
    statistic, count = _squared_distance(distance, covariance)
    if fitted.clusters and np.linalg.matrix_rank(matrix) >= fitted.clusters:
        statistic = float("nan")
    if not (np.isfinite(freedom) if use_f is None else use_f):
        return Test(statistic, count, float(special.chdtrc(count, statistic)))
    if np.isfinite(freedom):
        p = special.fdtrc(count, freedom, statistic / count)
    else:
        p = special.chdtrc(count, statistic)
    return Test(statistic / count, count, float(p), freedom)


def term_tests(
    fitted: Fitted, terms: Mapping[str, Sequence[int]], use_f: bool | None = None
) -> dict[str, Test]:
    """Test for each term that all of its coefficients, at the given places, are 0."""
    unit = np.eye(len(fitted.beta))
    return {
        name: wald_test(fitted, unit[list(places)], use_f=use_f)
        for name, places in terms.items()
        if len(places)
    }


def quasi_poisson(estimates: Estimates) -> Fitted | None:
    """Return the quasi-Poisson fit, which has the same estimates, if a Poisson one is overdispersed.

    With random effects or imputations it does not follow from the Poisson fit.
    """
    fitted, spread = estimates.fitted, estimates.fitted.overdispersion
    is_warned = any(as_note(note).topic == "overdispersion" for note in estimates.notes)
    if not (spread and is_warned) or fitted.site_sd is not None or estimates.imputations:
        return None
    freedom = np.full(len(fitted.beta), float(spread.test.freedom))
    return replace(fitted, covariance=spread.dispersion * fitted.covariance, freedom=freedom)


def _squared_distance(distance: np.ndarray, covariance: np.ndarray) -> tuple[float, int]:
    """Return Mahalanobis's squared distance and the covariance's rank, whatever the units."""
    spread = np.sqrt(np.maximum(np.diag(covariance), 0))
    if not (spread > 0).all():
        return float("nan"), len(distance)
    variances, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    kept = variances > RANK_TOLERANCE * variances[-1]
    along = axes[:, kept].T @ (distance / spread)
    return float(along**2 @ (1 / variances[kept])), int(kept.sum())
