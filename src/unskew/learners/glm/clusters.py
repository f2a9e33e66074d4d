"""Standard errors that are clustered by group: the plain sandwich, and Mancl and DeRouen's.

A fit is drawn towards each group, so with few groups their gradients are too small. Mancl and
DeRouen (2001) use instead the Newton step that leaving a group out would cause, as a jackknife does.
"""

import math

import numpy as np

from unskew.core.tree import record
from unskew.learners.glm.likelihood import Likelihood
from unskew.learners.glm.sums import GroupSums
from unskew.learners.objectives import Cox

LOW_LEVERAGE = 0.02  # below it, a few terms of a series stand in for a group's inverse matrix
SERIES_TERMS = 4
FULL_LEVERAGE = 1 - 1e-6  # at which a group alone determines some combination of the coefficients
LONE_SHARE = 0.05  # of a coefficient's variance, from which such a combination spoils its error


def sandwich(inverse: np.ndarray, groups: GroupSums, factor: float = 1.0) -> np.ndarray:
    """Return the usual clustered covariance, times G/(G − 1) and `factor`. NaN for one group."""
    freedom = groups.count - 1 or math.nan
    return factor * groups.count / freedom * inverse @ groups.products @ inverse


@record
class Information:
    """The information `matrix` of all sites at `beta`, against which leverage is measured."""

    beta: np.ndarray
    matrix: np.ndarray


@record
class ClusterSums:
    """Sums over groups, from which the clustered covariance follows.

    Attributes:
        plain: The outer products of the groups' gradients.
        corrected: Likewise, with each gradient enlarged for its group's leverage.
        shares: For each coefficient, the groups' shares in its information.
        squared_shares: Their squares, which tell how many groups it rests on in effect.
        lone: For each coefficient, the groups without which it could not be estimated.
    """

    plain: np.ndarray
    corrected: np.ndarray
    shares: np.ndarray
    squared_shares: np.ndarray
    lone: np.ndarray

    @staticmethod
    def zeros(size: int) -> "ClusterSums":
        return ClusterSums(*np.zeros((2, size, size)), *np.zeros((3, size)))


def row_information(likelihood: Likelihood, eta: np.ndarray) -> np.ndarray:
    """Return the information as a sum over rows. For Cox it is that of the like Poisson model."""
    if not likelihood.is_informative:
        return np.zeros((likelihood.x.shape[1],) * 2)
    return likelihood.weighted_products(*likelihood.derivatives(eta))[1]


def cluster_sums(
    likelihood: Likelihood, eta: np.ndarray, groups: np.ndarray, leverage: Information
) -> ClusterSums:
    """Sum over one site's groups, at the margins `eta`. The time is linear in the rows."""
    from scipy.linalg import solve_triangular  # slow to import

    size = likelihood.x.shape[1]
    if not likelihood.is_informative:
        return ClusterSums.zeros(size)
    owners = np.unique(groups, return_inverse=True)[1]
    residuals, weights = likelihood.derivatives(eta)
    gradients = _by_group(owners, _row_gradients(likelihood, eta, residuals, weights))
    moved = gradients
    if likelihood.own_intercept:  # leaving a group out also moves its site's intercept
        totals, rest = _pull_on_intercept(likelihood, owners, weights)
        moved = gradients + totals * (np.bincount(owners, residuals) / rest)[:, None]
    # In coordinates where the information is the identity, a group's leverage is rootsᵀ·roots.
    factor = np.linalg.cholesky(leverage.matrix)
    whiten = solve_triangular(factor, np.eye(size), lower=True)
    roots, owners = _information_roots(likelihood, owners, leverage.beta)
    roots, variances = roots @ whiten.T, np.square(whiten).sum(0)
    steps, lone_directions = _steps_without(roots, owners, moved @ whiten.T)
    shares = _by_group(owners, np.square(roots @ whiten)) / variances
    lone = np.zeros(size)
    for directions in lone_directions:
        lone += np.square(directions @ whiten).sum(0) > LONE_SHARE * variances
    corrected = steps @ factor.T
    products = gradients.T @ gradients, corrected.T @ corrected
    return ClusterSums(*products, shares.sum(0), np.square(shares).sum(0), lone)


def _by_group(owners: np.ndarray, rows: np.ndarray) -> np.ndarray:
    from scipy.sparse import csc_array  # slow to import

    return csc_array((np.ones(len(owners)), owners, np.arange(len(owners) + 1))) @ rows


def _row_gradients(
    likelihood: Likelihood, eta: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    x = likelihood.x - likelihood.centre(weights)
    if not isinstance(likelihood.objective, Cox):
        return x * residuals[:, None]
    if (kept := likelihood.undecided(eta)) is None:
        return likelihood.objective.risk_sets.row_gradients(eta, x)
    gradients = np.zeros(x.shape)
    gradients[kept] = _row_gradients(likelihood[kept], eta[kept], residuals[kept], weights[kept])
    return gradients


def _pull_on_intercept(
    likelihood: Likelihood, owners: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's weighted sum of the centred x, and the weight of the site's other rows.

    That weight is infinite for a site's only group, whose intercept leaves with it.
    """
    totals = _by_group(owners, (likelihood.x - likelihood.centre(weights)) * weights[:, None])
    rest = weights.sum() - np.bincount(owners, weights)
    return totals, np.where(rest > (1 - FULL_LEVERAGE) * weights.sum(), rest, np.inf)


def _information_roots(
    likelihood: Likelihood, owners: np.ndarray, beta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows and their groups. A group's outer products are the information lost with it."""
    weights = likelihood.derivatives(likelihood.margins(beta))[1]
    roots = (likelihood.x - likelihood.centre(weights)) * np.sqrt(weights)[:, None]
    if not likelihood.own_intercept:
        return roots, owners
    totals, rest = _pull_on_intercept(likelihood, owners, weights)
    return np.vstack([roots, totals / np.sqrt(rest)[:, None]]), np.append(owners, range(len(rest)))


def _steps_without(
    roots: np.ndarray, owners: np.ndarray, gradients: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Solve (I − leverage)·step = gradient for each group, and list the directions with no answer.

    The leverages add up to about the number of coefficients, so few groups can have a high one.
    """
    steps, lone_directions = gradients, []
    for _ in range(SERIES_TERMS):
        along = np.einsum("ij,ij->i", roots, steps[owners])
        steps = gradients + _by_group(owners, roots * along[:, None])
    leverages = np.bincount(owners, np.einsum("ij,ij->i", roots, roots))
    order, ends = owners.argsort(kind="stable"), np.append(0, np.bincount(owners).cumsum())
    for group in np.flatnonzero(leverages > LOW_LEVERAGE):
        own = roots[order[ends[group] : ends[group + 1]]]
        values, vectors = np.linalg.eigh(own.T @ own)
        is_full = values > FULL_LEVERAGE
        steps[group] = vectors @ (gradients[group] @ vectors / np.where(is_full, 1, 1 - values))
        if is_full.any():
            lone_directions.append(vectors.T[is_full])
    return steps, lone_directions
