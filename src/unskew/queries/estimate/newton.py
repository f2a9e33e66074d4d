"""The two queries of a fit by Newton's method: a first guess, and the sums at given coefficients."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import optree

from unskew.core.errors import Refusal
from unskew.core.tree import NAMESPACE, Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.learners.glm.clusters import ClusterSums, Information, cluster_sums, row_information
from unskew.learners.glm.first_guess import Quadratic, own_quadratic
from unskew.learners.glm.likelihood import COUNTS, LARGEST_SUM, Likelihood
from unskew.learners.glm.schoenfeld import SchoenfeldSums, schoenfeld_sums
from unskew.learners.glm.sums import GlmSums
from unskew.privacy.cells import Figures, Pooled, count_people
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.estimate.model import Model, ModelRows, model_rows
from unskew.queries.forms import check_sums


@record
class ModelSums:
    """What a site sums at one value of the coefficients.

    Attributes:
        derivatives: The loss, with its gradient and Hessian.
        rows: Their number.
        sites: The number of those that have rows.
        groups: Their number, which is 0 without `--group`.
        constant: The log likelihood plus the loss.
        pearson: For counts, Pearson's χ².
        row_information: For Cox with groups, what their leverage is measured against. Else zeros.
    """

    derivatives: GlmSums
    rows: int
    sites: int
    groups: int
    constant: float
    pearson: float
    row_information: np.ndarray

    @staticmethod
    def zeros(size: int) -> "ModelSums":
        derivatives = GlmSums(0.0, np.zeros(size), np.zeros((size, size)))
        return ModelSums(derivatives, 0, 0, 0, 0.0, 0.0, np.zeros((size, size)))


FIRST_GUESS = Release(
    "first guess",
    "A rough fit of the regression and its precision, as sums over the rows",
    Pooled,
    Quadratic,
    summed=True,
)
DERIVATIVES = Release(
    "regression sums",
    "At each step of the regression: how well it fits, with the gradient and Hessian, as sums over "
    "the rows, and the numbers of rows and groups",
    Pooled,
    ModelSums,
    summed=True,
)
UNIFORM_OUTCOME = Release(
    "uniform outcome",
    "Whether nobody, or everybody, in the regression has the event",
    Figures,
    int,
    summed=True,
)
SCHOENFELD = Release(
    "proportional hazards",
    "Sums over the events, weighted by their times, for the test of proportional hazards",
    Pooled,
    SchoenfeldSums,
    summed=True,
)
CLUSTERS = Release(
    "cluster sums",
    "Products of the groups' gradients and their leverage, summed over the groups, for clustered "
    "standard errors",
    Pooled,
    ClusterSums,
    summed=True,
)


def likelihood_of(rows: ModelRows, model: Model) -> Likelihood:
    """Return a site's likelihood, in which it has its own intercept unless sites have no effect."""
    own_intercept = model.family == "cox" or model.site_effect != "none"
    return Likelihood(model.family, rows.x, rows.y, rows.offset, own_intercept)


@record
class FirstGuess(RowsQuery[Quadratic]):
    """Sum the quadratics that approximate each site's loss around its own, penalised fit."""

    model: Model

    releases = (FIRST_GUESS,)

    def compute(self, site: SiteSplit) -> Computed:
        rows = model_rows(site, self.model)
        return {FIRST_GUESS: rows.sums(own_quadratic(likelihood_of(rows, self.model)))}

    def combine(self, answers: Answers) -> Quadratic:
        return answers.total(FIRST_GUESS)

    def check(self, released: Mapping[str, Tree]) -> None:
        check_sums(released, FIRST_GUESS, Quadratic.zeros(len(self.model.outline().names)))


@dataclass(frozen=True)
class Totals:
    """The answer to `Derivatives`. `uniform_sites` leaves out those of fewer than `min_cell`."""

    sums: ModelSums
    uniform_sites: int
    schoenfeld: SchoenfeldSums | None
    clusters: ClusterSums | None


@record
class Derivatives(RowsQuery[Totals]):
    """Sum the loss and its derivatives at `beta`.

    Attributes:
        model: What is fitted.
        beta: The coefficients.
        tests_hazards: Whether to add the sums for the test of proportional hazards.
        leverage: Give it to add the sums for clustered errors.
    """

    model: Model
    beta: np.ndarray
    tests_hazards: bool = False
    leverage: Information | None = None

    releases = (DERIVATIVES, UNIFORM_OUTCOME, SCHOENFELD, CLUSTERS)

    @np.errstate(all="ignore")
    def compute(self, site: SiteSplit) -> Computed:
        rows = model_rows(site, self.model)
        likelihood = likelihood_of(rows, self.model)
        self._check_coefficients(rows.x.shape[1])
        eta = likelihood.margins(self.beta)
        derivatives = likelihood.sums_at_margins(eta)
        people = count_people(rows.people, np.ones(len(eta), bool))
        is_uniform = people > 0 and not likelihood.is_informative
        sums = self._sums(rows, likelihood, eta, derivatives)
        computed: Computed = {
            DERIVATIVES: rows.sums(sums),
            UNIFORM_OUTCOME: Figures(int(is_uniform), people, 0),
        }
        if derivatives.overflows:
            likelihood, eta = likelihood[:0], eta[:0]
        if self.tests_hazards:
            computed[SCHOENFELD] = rows.sums(_in_range(schoenfeld_sums(likelihood, eta)))
        if self.leverage is not None:
            groups = np.arange(len(eta)) if rows.groups is None else rows.groups
            clusters = cluster_sums(likelihood, eta, groups, self.leverage)
            computed[CLUSTERS] = rows.sums(_in_range(clusters))
        return computed

    def combine(self, answers: Answers) -> Totals:
        return Totals(*(answers.total(release) for release in self.releases))

    def check(self, released: Mapping[str, Tree]) -> None:
        size = len(self.beta)
        check_sums(released, DERIVATIVES, ModelSums.zeros(size))
        check_sums(released, SCHOENFELD, SchoenfeldSums.zeros(size))
        check_sums(released, CLUSTERS, ClusterSums.zeros(size))
        counts = [released.get(UNIFORM_OUTCOME.name, 0)]
        if sums := released.get(DERIVATIVES.name):
            counts += [sums.rows, sums.sites, sums.groups, sums.pearson, sums.derivatives.overflows]
        if min(counts) < 0:
            raise ValueError("a negative count")

    def _sums(
        self, rows: ModelRows, likelihood: Likelihood, eta: np.ndarray, derivatives: GlmSums
    ) -> ModelSums:
        groups = 0 if rows.groups is None else len(np.unique(rows.groups))
        pearson, information = 0.0, np.zeros(derivatives.hessian.shape)
        if likelihood.is_informative and not derivatives.overflows:
            if likelihood.family in COUNTS:
                residuals, means = likelihood.derivatives(eta)
                pearson = min(float(np.nansum(np.square(residuals) / means)), LARGEST_SUM)
            if likelihood.family == "cox" and groups:
                information = row_information(likelihood, eta)
        sites, constant = int(len(eta) > 0), likelihood.constant
        return ModelSums(derivatives, len(eta), sites, groups, constant, pearson, information)

    def _check_coefficients(self, size: int) -> None:
        fits = self.beta.shape == (size,)
        if (leverage := self.leverage) is not None:
            fits &= (leverage.beta.shape, leverage.matrix.shape) == ((size,), (size, size))
        if not fits:
            raise Refusal("It was sent coefficients that do not match the terms of the formula.")


def _in_range(sums: Tree) -> Tree:
    """Clip sums for the masks. Only a step that is then taken back gives such large ones."""
    return optree.tree_map(
        lambda part: np.nan_to_num(part).clip(-LARGEST_SUM, LARGEST_SUM), sums, namespace=NAMESPACE
    )
