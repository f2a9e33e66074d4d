"""One site's own unpenalised fit, of those coefficients that its rows determine.

The site always fits the whole model. A coefficient has no estimate if it can change while the
likelihood does not, which covers a constant or collinear term, an absent level, the contrasts with
an absent reference level, and separation. The other coefficients keep their meaning.
"""

from dataclasses import dataclass, replace

import numpy as np

from unskew.learners.glm.clusters import Information, cluster_sums, row_information, sandwich
from unskew.learners.glm.likelihood import CANCELLED, Likelihood
from unskew.learners.glm.sums import GroupSums

COLLINEAR = 1e-11  # an eigenvalue of the terms' correlations
FLAT = 1e-8  # a curvature of the loss, as a share of what the outcome leads one to expect
RIDGE = 1e-13  # likewise. It only keeps Newton's equations solvable along flat directions
TOLERANCE = 1e-7  # in standard errors. Along separated directions the loss is flat by then
CONVERGED = 1e-10  # a decrement, as a share of the loss, that may be rounding error
NO_PART = 1e-5  # of a flat direction, below which a coefficient does not move along it
FEWEST_GROUPS = 5  # for clustered errors


@dataclass(frozen=True)
class OwnFit:
    """A site's estimates.

    Attributes:
        places: Of the coefficients that have one. The next three go by these.
        estimates: In the terms' own units.
        errors: Their standard errors, which are 0 where there is none.
        influences: A row of weights for each, by which it is a combination of `basis`.
        basis: Orthonormal columns that span the weighted design and its intercept.
        freedom: The degrees of freedom of the errors, or 0 where they are taken as known.
        parameters: How many were fitted, with the intercept.
    """

    places: np.ndarray
    estimates: np.ndarray
    errors: np.ndarray
    influences: np.ndarray
    basis: np.ndarray
    freedom: int
    parameters: int


@np.errstate(all="ignore")
def own_fit(likelihood: Likelihood, groups: np.ndarray | None) -> OwnFit | None:
    """Fit a likelihood that has its own intercept. None if no coefficient has an estimate."""
    from scipy.linalg import null_space  # slow to import

    if not likelihood.is_informative:
        return None
    x = likelihood.x - likelihood.x.mean(0)
    lengths = np.linalg.norm(x, axis=0)
    lengths[lengths <= CANCELLED * np.linalg.norm(likelihood.x, axis=0)] = np.inf
    if not np.isfinite(lengths).any():
        return None
    scaled = replace(likelihood, x=x / lengths)
    if (found := _maximum(scaled)) is None:
        return None
    beta, flat, rank = found
    is_free = np.linalg.norm(flat, axis=1) > NO_PART
    if not (places := np.flatnonzero(~is_free)).size:
        return None
    # Keep the determined coefficients, and of the others the combinations that are determined.
    axes = np.eye(len(beta))
    kept = np.hstack([axes[:, places], axes[:, is_free] @ null_space(flat[is_free].T)])
    offset = scaled.offset + scaled.x @ (beta - kept @ (beta @ kept))
    reduced, beta = replace(scaled, x=scaled.x @ kept, offset=offset), beta @ kept
    variances, freedom = _variances(reduced, beta, groups, len(x) - rank - 1)
    weights = reduced.derivatives(reduced.margins(beta))[1]
    basis, triangle = np.linalg.qr(np.c_[reduced.x, np.ones(len(x))] * np.sqrt(weights)[:, None])
    return OwnFit(
        places=places,
        estimates=beta[: len(places)] / lengths[places],
        errors=np.sqrt(variances[: len(places)]) / lengths[places],
        influences=np.linalg.pinv(triangle)[: len(places)],
        basis=basis,
        freedom=freedom,
        parameters=rank + 1,
    )


def _maximum(scaled: Likelihood) -> tuple[np.ndarray, np.ndarray, int] | None:
    """Return a maximum, orthonormal directions in which it is flat, and the design's rank."""
    values, vectors = np.linalg.eigh(scaled.x.T @ scaled.x)
    whiten = vectors[:, values > COLLINEAR] / np.sqrt(values[values > COLLINEAR])
    rank, y = whiten.shape[1], scaled.y[:, 1] if scaled.family == "cox" else scaled.y
    weight = {"gaussian": 1.0, "binomial": y.var()}.get(scaled.family, y.mean())
    last = replace(scaled, x=scaled.x @ whiten).fit(np.full(rank, RIDGE * weight), TOLERANCE)
    if (
        last.step is None
        or last.sums.overflows
        or last.decrement > CONVERGED * (1 + last.objective)
    ):
        return None
    curvatures, directions = np.linalg.eigh(last.sums.hessian)
    separated = whiten @ directions[:, curvatures <= FLAT * weight]
    flat = np.linalg.qr(np.hstack([vectors[:, values <= COLLINEAR], separated]))[0]
    return whiten @ (last.beta - last.step), flat, rank


def _variances(
    likelihood: Likelihood, beta: np.ndarray, groups: np.ndarray | None, residual_freedom: int
) -> tuple[np.ndarray, int]:
    """Return the coefficients' variances, with 0 for none, and their degrees of freedom."""
    eta, family = likelihood.margins(beta), likelihood.family
    hessian = likelihood.sums_at_margins(eta).hessian
    inverse = np.linalg.pinv(hessian, hermitian=True)
    residuals, weights = likelihood.derivatives(eta)
    pearson = np.nansum(np.square(residuals) / weights)
    is_scaled = family in ("gaussian", "quasipoisson")
    is_exact = is_scaled and np.abs(residuals).max() <= FLAT * np.ptp(likelihood.y)
    count = 0 if groups is None else len(np.unique(groups))
    if residual_freedom < 1 or is_exact or 0 < count < FEWEST_GROUPS:
        return np.zeros(len(beta)), 0
    if groups is None:
        dispersion = pearson / residual_freedom if is_scaled else 1
        return dispersion * inverse.diagonal(), residual_freedom if is_scaled else 0
    information = row_information(likelihood, eta) if family == "cox" else hessian
    sums = cluster_sums(likelihood, eta, groups, Information(beta, information))
    factor = 1.0 if family == "cox" else (len(eta) - 1) / residual_freedom
    usual = sandwich(inverse, GroupSums(count, sums.plain), factor)
    variances = np.maximum(usual, inverse @ sums.corrected @ inverse).diagonal()
    return np.where(sums.lone > 0, 0, variances), count - 1
