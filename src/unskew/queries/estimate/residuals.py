"""Finding an outcome that follows from the terms for all but a few people.

The residuals of such a model are theirs alone, so its other coefficients are a multiple of their
rows. One huge outcome does that, and so does `I(age >= 97) ~ I(age >= 96) + viral_load`. The check
uses least squares for every family, since that needs no fit.
"""

import numpy as np

from unskew.core.tree import record
from unskew.privacy.cells import count_people
from unskew.queries.estimate.model import Model, ModelRows

MOST_SHARE = 0.99  # of the squared residuals, that may go with one person
SUSPECT_SHARE = 0.05
MISFIT = 0.2  # the residual from which an outcome of 0 and 1 does not follow from the terms
ROUNDING = 1e-9  # of the outcome's squares, below which the residuals are only rounding errors


@record
class LeastSquares:
    """The fit to all the sites' rows: its coefficients, and the sum of its squared residuals."""

    beta: np.ndarray
    squares: float

    @staticmethod
    def of(products: np.ndarray, whitening: np.ndarray) -> "LeastSquares | None":
        """Solve for the summed `outcome_products`. There is nothing to check in an exact fit."""
        whitened = products[:-1] @ whitening
        squares = float(products[-1] - whitened @ whitened)
        has_residuals = ROUNDING * products[-1] < squares < np.inf
        return LeastSquares(whitening @ whitened, squares) if has_residuals else None


def outcome_products(rows: ModelRows, model: Model) -> np.ndarray:
    """Return Xᵀy and then yᵀy, within the site if it has its own intercept."""
    y = _outcome(rows, model)
    return np.append(y @ rows.x, y @ y)


def misfits(
    rows: ModelRows, model: Model, fit: LeastSquares, whitening: np.ndarray
) -> tuple[bool, int]:
    """Tell whether nearly all residuals go with one person, and count those with a large one."""
    if not len(rows.x):
        return False, 0
    mean = rows.x.mean(0) * model.is_within_sites
    residuals = _outcome(rows, model) - (rows.x @ fit.beta - mean @ fit.beta)
    person = np.arange(len(residuals)) if rows.people is None else rows.people

    def fall_without(own: np.ndarray) -> float:
        intercept = np.full(own.sum(), model.is_within_sites / np.sqrt(len(own)))
        x = np.column_stack([(rows.x[own] - mean) @ whitening, intercept])
        pull, others = residuals[own] @ x, np.eye(x.shape[1]) - x.T @ x
        return residuals[own] @ residuals[own] + pull @ np.linalg.pinv(others, 1e-9) @ pull

    suspects = np.flatnonzero(np.bincount(person, residuals**2) >= SUSPECT_SHARE * fit.squares)
    is_alone = any(fall_without(person == one) >= MOST_SHARE * fit.squares for one in suspects)
    return is_alone, count_people(rows.people, np.abs(residuals) > MISFIT)


def _outcome(rows: ModelRows, model: Model) -> np.ndarray:
    if model.family == "cox":
        return np.zeros(len(rows.x))
    y = rows.y - rows.offset if model.family == "gaussian" else rows.y
    return y - y.mean() if model.is_within_sites and len(y) else y
