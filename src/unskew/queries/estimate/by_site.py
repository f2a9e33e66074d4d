"""The query for each site's own estimates of a regression's coefficients."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.learners.glm.likelihood import Likelihood
from unskew.learners.glm.own_fit import OwnFit, own_fit
from unskew.privacy.cells import Coarsened, Pooled
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.estimate.model import Model, ModelRows, model_rows
from unskew.queries.estimate.support import rests_on_enough
from unskew.queries.selection import own_result, selected


@record
class OwnEstimates:
    """What a site reports. A coefficient that it does not has an estimate and an error of 0.

    Attributes:
        estimates: By coefficient.
        errors: Their standard errors.
        freedom: Their degrees of freedom, or 0 for a normal distribution.
        rows: Their number, or 0 if the site reports nothing.
        is_rounded: Whether that number is, since it would show that a few rows were left out.
    """

    estimates: np.ndarray
    errors: np.ndarray
    freedom: int = 0
    rows: int = 0
    is_rounded: bool = False


OWN_ESTIMATES = Release(
    "own estimates",
    "The site's own coefficients in the regression, with their standard errors and its number of "
    "rows. Never its intercept, nor a coefficient that rests on a few people or events",
    Coarsened,
    OwnEstimates,
    result=True,
)
ANALYSED_ROWS = Release(
    "analysed rows", "The number of rows in the regression", Pooled, int, summed=True
)


@record
class FitAlone(RowsQuery[tuple[dict[str, OwnEstimates], int]]):
    """Have each site fit `model` with its own intercept. The result also has all the sites' rows."""

    model: Model

    releases = (OWN_ESTIMATES, ANALYSED_ROWS)

    def compute(self, site: SiteSplit) -> Computed:
        rows, family = model_rows(site, self.model), self.model.family
        likelihood = Likelihood(family, rows.x, rows.y, rows.offset, own_intercept=True)
        borrowed = np.zeros(rows.x.shape[1], bool)  # from the other sites, through imputed values
        if self.model.imputation is not None:
            borrowed = self.model.imputation.mostly_imputed(site)
        eligible = selected(site, replace(self.model.selection, complete=())).size
        left_out = eligible - len(rows.y), len(site.train) - len(rows.y)
        rule = partial(
            _reported, own_fit(likelihood, rows.groups), rows, family, borrowed, left_out
        )
        return {
            OWN_ESTIMATES: own_result(site, self.model.selection, rule),
            ANALYSED_ROWS: rows.sums(len(rows.y)),
        }

    def combine(self, answers: Answers) -> tuple[dict[str, OwnEstimates], int]:
        return answers.by_site(OWN_ESTIMATES), answers.total(ANALYSED_ROWS)

    def check(self, released: Mapping[str, Tree]) -> None:
        if (own := released.get(OWN_ESTIMATES.name)) is None:
            return
        if {own.estimates.shape, own.errors.shape} != {(len(self.model.outline().names),)}:
            raise ValueError("estimates of the wrong shape")
        if not np.isfinite([own.estimates, own.errors]).all():
            raise ValueError("estimates that are not finite")
        if min(*own.errors, own.freedom, own.rows) < 0:
            raise ValueError("a negative count or standard error")


def rounded_rows(rows: int, min_cell: int) -> int:
    """Round a number of rows to a multiple of twice `min_cell`, but not to 0."""
    return rows and max(round(rows / (2 * min_cell)), 1) * 2 * min_cell


def _reported(
    fit: OwnFit | None,
    rows: ModelRows,
    family: str,
    borrowed: np.ndarray,
    left_out: Sequence[int],
    min_cell: int,
) -> OwnEstimates:
    nothing = OwnEstimates(*np.zeros((2, rows.x.shape[1])))
    if fit is None:
        return nothing
    told = np.isfinite(fit.errors) & (fit.errors > 0) & ~borrowed[fit.places]
    told &= rests_on_enough(fit, rows, family, min_cell)
    if not told.any():
        return nothing
    estimates, errors = np.zeros((2, rows.x.shape[1]))
    estimates[fit.places[told]], errors[fit.places[told]] = fit.estimates[told], fit.errors[told]
    if not any(0 < count < min_cell for count in left_out):
        return OwnEstimates(estimates, errors, fit.freedom, len(rows.y))
    freedom = fit.freedom - fit.freedom % min_cell or fit.freedom  # which would give the rows too
    return OwnEstimates(estimates, errors, freedom, rounded_rows(len(rows.y), min_cell), True)
