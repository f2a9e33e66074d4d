"""A completed data set as the sites are told it, and the query that sums its regressions."""

from collections.abc import Mapping

import numpy as np

from unskew.core.codec import encode
from unskew.core.errors import Refusal
from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.data.variables import Frame
from unskew.privacy.cells import Pooled
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.estimate.imputation_chain import History, SiteChains
from unskew.queries.estimate.imputation_counts import check_like
from unskew.queries.estimate.imputation_plan import Plan
from unskew.queries.estimate.imputation_regression import RegressionSums
from unskew.queries.estimate.model import model_frame

Sums = tuple[tuple[RegressionSums, ...], ...]  # by imputation, and then by imputed variable


@record
class Imputation:
    """All that a site needs to rebuild one completed data set. No imputed value ever leaves it.

    Attributes:
        plan: What is imputed, and from what.
        number: Which of the imputations this is.
        history: The parameters that were drawn for it.
    """

    plan: Plan
    number: int
    history: History

    def completed(self, site: SiteSplit, frame: Frame) -> Frame:
        """Return the site's rows under the plan's model, `frame`, with their gaps filled."""
        return _chains(site, frame, self.plan).completed(self.number, self.history)

    def mostly_imputed(self, site: SiteSplit) -> np.ndarray:
        """Mark the coefficients whose column is missing in most of the site's rows."""
        model = self.plan.model
        lacking = np.isnan(model.design(model_frame(site, model)).x)
        return 2 * lacking.sum(0) > len(lacking)


IMPUTATION_SUMS = Release(
    "imputation sums",
    "For imputation: the derivatives of each incomplete column's regression on the other columns "
    "and the outcome, and the site's share in the mean and the spread of the sites' intercepts",
    Pooled,
    Sums,
    summed=True,
)


@record
class ImputationStep(RowsQuery[Sums]):
    """Sum the regressions of all the imputed variables, in all the imputations.

    Attributes:
        plan: What is imputed, and from what.
        histories: For each imputation, the parameters drawn so far.
        slopes: For each imputation and variable, where the Newton step starts.
    """

    plan: Plan
    histories: tuple[History, ...]
    slopes: tuple[tuple[np.ndarray, ...], ...]

    releases = (IMPUTATION_SUMS,)

    def compute(self, site: SiteSplit) -> Computed:
        chains = _chains(site, model_frame(site, self.plan.model), self.plan)
        parts = enumerate(zip(self.histories, self.slopes, strict=True))
        sums = tuple(chains.sums(number, history, slopes) for number, (history, slopes) in parts)

        def alone(min_cell: int) -> Sums:
            if self.plan.is_masked or self.plan.min_cell < min_cell:
                raise Refusal(f"The imputation does not keep to its --min-cell {min_cell}.")
            return sums

        return {IMPUTATION_SUMS: Pooled(sums, alone)}

    def combine(self, answers: Answers) -> Sums:
        return answers.total(IMPUTATION_SUMS)

    def check(self, released: Mapping[str, Tree]) -> None:
        if (sums := released.get(IMPUTATION_SUMS.name)) is not None:
            nothing = tuple(RegressionSums.nothing(*target.shape) for target in self.plan.imputed)
            check_like(sums, (nothing,) * len(self.histories), "sums for imputation")


def _chains(site: SiteSplit, frame: Frame, plan: Plan) -> SiteChains:
    return site.remembered("imputation", encode(plan), lambda: SiteChains(site.name, frame, plan))
