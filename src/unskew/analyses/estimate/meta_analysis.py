"""Random-effects meta-analysis of the sites' own estimates of one coefficient."""

import numpy as np

from unskew.analyses.estimate.results import MetaAnalysis, Test

GRID = np.concatenate([[0], np.geomspace(1e-9, 1, 200)])  # shares of the largest possible τ²
FEW_SITES = 10  # with fewer, Hartung and Knapp's interval is too often narrow by chance
IDENTICAL = 1e-12  # a Hartung-Knapp factor this small means that the estimates do not differ


def meta_analysis(estimates: np.ndarray, errors: np.ndarray) -> tuple[MetaAnalysis, np.ndarray]:
    """Pool two or more estimates, as metafor's `rma(method="REML", test="knha")` does.

    With few sites the interval is never narrower than the usual normal one, which holds its
    coverage where the sites differ much in size.

    Returns:
        The result, and each estimate's share of the weight.
    """
    from scipy import stats  # slow to import

    variances, freedom = errors**2, len(estimates) - 1
    between = _between_variance(estimates, variances)
    weights, precisions = 1 / (variances + between), 1 / variances
    pooled = float(np.average(estimates, weights=weights))
    factor = _weighted_squares(estimates, weights) / freedom
    quantile = float(stats.t.ppf(0.975, freedom))
    if len(estimates) < FEW_SITES or factor < IDENTICAL:
        factor = max(factor, (stats.norm.ppf(0.975) / quantile) ** 2)
    se = float(np.sqrt(factor / weights.sum()))
    q = _weighted_squares(estimates, precisions)
    typical = freedom / (precisions.sum() - precisions @ precisions / precisions.sum())
    reach = quantile * float(np.sqrt(between + se**2))
    result = MetaAnalysis(
        estimate=pooled,
        se=se,
        low=pooled - quantile * se,
        high=pooled + quantile * se,
        p=float(2 * stats.t.sf(abs(pooled) / se, freedom)),
        tau=float(np.sqrt(between)),
        i2=float(100 * between / (between + typical)),
        q=Test(q, freedom, float(stats.chi2.sf(q, freedom))),
        prediction_low=pooled - reach if freedom > 1 else None,
        prediction_high=pooled + reach if freedom > 1 else None,
        sites=len(estimates),
    )
    return result, weights / weights.sum()


def _between_variance(estimates: np.ndarray, variances: np.ndarray) -> float:
    """Return the REML estimate of τ². The likelihood can have several peaks, so a grid goes first."""
    from scipy.optimize import minimize_scalar  # slow to import

    largest = np.ptp(estimates) ** 2 + variances.max()

    def deviance(share: float) -> float:
        weights = 1 / (variances + share * largest)
        return _weighted_squares(estimates, weights) + np.log(weights.sum()) - np.log(weights).sum()

    best = int(np.argmin([deviance(share) for share in GRID]))
    if best == 0:
        return 0.0
    bounds = GRID[best - 1], GRID[min(best + 1, len(GRID) - 1)]
    found = minimize_scalar(deviance, bounds=bounds, options={"xatol": 1e-9 * GRID[best]})
    return float(found.x * largest)


def _weighted_squares(estimates: np.ndarray, weights: np.ndarray) -> float:
    return float(weights @ np.square(estimates - np.average(estimates, weights=weights)))
