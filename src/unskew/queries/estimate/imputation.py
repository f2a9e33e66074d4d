"""A completed data set as the sites are told it, and the queries that sum its regressions."""

from collections.abc import Mapping

import numpy as np

from unskew.core.codec import encode
from unskew.core.errors import Refusal
from unskew.core.tree import Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.data.variables import Frame
from unskew.learners.glm.first_guess import Quadratic
from unskew.privacy.cells import Pooled
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.estimate.imputation_chain import History, SiteChains
from unskew.queries.estimate.imputation_compatible import AnalysisSums, analysis_sums
from unskew.queries.estimate.imputation_gaps import Gaps
from unskew.queries.estimate.imputation_plan import Plan
from unskew.queries.estimate.imputation_regression import RegressionSums
from unskew.queries.estimate.model import model_frame, rows_of
from unskew.queries.estimate.newton import likelihood_of
from unskew.queries.forms import check_sums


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


@record
class Chain:
    """Where one imputation stands.

    Attributes:
        history: The parameters drawn so far.
        slopes: For each regression, where its Newton step starts.
        beta: Likewise for the analysis model, if that is summed too and has had a first guess.
    """

    history: History
    slopes: tuple[np.ndarray, ...]
    beta: np.ndarray | None = None


@record
class ChainSums:
    """The sums of one imputation's regressions, and perhaps those of the analysis model."""

    regressions: tuple[RegressionSums, ...]
    analysis: AnalysisSums | None = None


IMPUTATION_SUMS = Release(
    "imputation sums",
    "For imputation: the derivatives of each incomplete column's regression on the other columns "
    "and the outcome, and of the analysis itself, as sums over the rows. Also the site's share in "
    "the mean and the spread of the sites' intercepts",
    Pooled,
    tuple[ChainSums, ...],
    summed=True,
)


@record
class ImputationStep(RowsQuery[tuple[ChainSums, ...]]):
    """Sum the regressions of all the incomplete variables, in all the imputations.

    With `compatible` these are the plan's regressions of that name, and the analysis model.
    """

    plan: Plan
    chains: tuple[Chain, ...]
    compatible: bool = False

    releases = (IMPUTATION_SUMS,)

    def compute(self, site: SiteSplit) -> Computed:
        plan, model = self.plan, self.plan.model
        chains, sums = _chains(site, model_frame(site, model), plan), []
        for number, chain in enumerate(self.chains):
            own = chains.sums(number, chain.history, chain.slopes, compatible=self.compatible)
            analysis = None
            if self.compatible:
                rows = rows_of(chains.completed(number, chain.history), model)
                analysis = analysis_sums(likelihood_of(rows, model), chain.beta)
            sums.append(ChainSums(own, analysis))

        def alone(min_cell: int) -> tuple[ChainSums, ...]:
            if plan.is_masked or plan.min_cell < min_cell:
                raise Refusal(f"The imputation does not keep to its --min-cell {min_cell}.")
            for number, chain in enumerate(self.chains if self.compatible else ()):
                rows_of(chains.completed(number, chain.history), model).check_alone(min_cell)
            return tuple(sums)

        return {IMPUTATION_SUMS: Pooled(tuple(sums), alone)}

    def combine(self, answers: Answers) -> tuple[ChainSums, ...]:
        return answers.total(IMPUTATION_SUMS)

    def check(self, released: Mapping[str, Tree]) -> None:
        targets, size = self.plan.targets(self.compatible), len(self.plan.model.outline().names)
        zeros = ChainSums(
            tuple(RegressionSums.nothing(*target.shape) for target in targets),
            AnalysisSums(Quadratic.zeros(size), np.zeros((2, 3))) if self.compatible else None,
        )
        check_sums(released, IMPUTATION_SUMS, (zeros,) * len(self.chains))


def _chains(site: SiteSplit, frame: Frame, plan: Plan) -> SiteChains:
    def make() -> SiteChains:
        return SiteChains(Gaps(site.name, frame, plan))

    return site.remembered("imputation", encode(plan), make)
