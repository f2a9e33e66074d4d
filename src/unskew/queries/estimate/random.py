"""A site's part in a model with a random intercept: its likelihood, with the intercept integrated out.

The intercepts' variance is `ratio` times the dispersion, which is 1 for binomial and Poisson
outcomes. A site whose rows weigh W in all then counts with the weight c = W / (1 + ratio·W).
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from unskew.core.errors import Refusal
from unskew.core.tree import Tree, leaves_of, record
from unskew.data.splits.holdout import SiteSplit
from unskew.learners.glm.first_guess import own_margins, rough_fit
from unskew.learners.glm.likelihood import COUNTS, LARGEST_SUM, Likelihood
from unskew.learners.glm.sums import GlmSums
from unskew.privacy.cells import Pooled, count_people
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery
from unskew.queries.estimate.model import Model, model_rows
from unskew.queries.estimate.newton import likelihood_of
from unskew.queries.forms import check_sums

LEAST_WEIGHT = 1e-30  # of a row, so that its working residual is finite
LARGEST_LOG_MEAN = 90  # of a count, beyond which the sums overflow


@record
class RandomSums:
    """Sums over one site, or over all. The matrices' last row and column are the residual's.

    That is the working residual, which includes the site's intercept.

    Attributes:
        within: The weighted products of the columns about their site's means.
        between: The products of the sites' means, weighted with c, c² and c³.
        weights: The sums of c, c² and c³. The derivative of c in the ratio is −c².
        loss: Minus the log density of the rows and of the intercept at its mode, less constants.
            Its derivatives follow from `within` and `between`.
        determinant: ½·log(1 + ratio·W), with its derivatives in the coefficients and the ratio.
        squares: Each term's unweighted sum of squares, by which a step's length is judged.
        averages: The products of the terms' unweighted site means with the weighted means and,
            in a last column, with themselves. They are weighted with c.
        constant: The part of the log likelihood that depends on no parameter.
        rows: Their number.
        clusters: The number of groups, or of rows without `--group`.
        sites: Those that have rows.
        varied_sites: Those at which the outcome has two values or more.
        people_at_small_sites: The people at sites that have fewer than the query's `min_cell`.
    """

    within: np.ndarray
    between: np.ndarray
    weights: np.ndarray
    loss: float
    determinant: GlmSums
    squares: np.ndarray
    averages: np.ndarray
    constant: float = 0.0
    rows: int = 0
    clusters: int = 0
    sites: int = 0
    varied_sites: int = 0
    people_at_small_sites: int = 0

    @staticmethod
    def zeros(coefficients: int, overflows: int = 0) -> "RandomSums":
        size = coefficients + 1
        determinant = GlmSums(0.0, np.zeros(size), np.zeros((size, size)), overflows)
        within, between = np.zeros((size, size)), np.zeros((3, size, size))
        squares, averages = np.zeros(coefficients), np.zeros((coefficients, size + 1))
        return RandomSums(within, between, np.zeros(3), 0.0, determinant, squares, averages)


RANDOM_SUMS = Release(
    "random effect sums",
    "For a regression with a random effect of the site: the likelihood and its derivatives, which "
    "are weighted sums and products of the model's terms, and the number of rows",
    Pooled,
    RandomSums,
    summed=True,
)


@record
class RandomIntercept(RowsQuery[RandomSums]):
    """Sum the sites' likelihoods and their derivatives at one point.

    A query takes a single `ratio`. Sums for a grid of ratios would be a system of equations for the
    sites' own means.

    Attributes:
        model: What is fitted.
        beta: The coefficients. With None, each site expands its likelihood about its own lightly
            penalised fit, and the sums are those of that linear model at coefficients of 0.
        ratio: The intercepts' variance over the dispersion.
        min_cell: A site with fewer people adds only its counts while `beta` is None.
    """

    model: Model
    beta: np.ndarray | None
    ratio: float
    min_cell: int = 0

    releases = (RANDOM_SUMS,)

    def compute(self, site: SiteSplit) -> Computed:
        rows = model_rows(site, self.model)
        fits = self.beta is None or self.beta.shape == rows.x.shape[1:]
        if self.model.family == "cox" or not (fits and 0 <= self.ratio < np.inf):
            raise Refusal("It was asked about a random intercept that does not match the model.")
        likelihood = likelihood_of(rows, self.model)
        everyone = np.ones(len(rows.y), bool)
        people = count_people(rows.people, everyone)
        is_small = people < self.min_cell
        if not people or (self.beta is None and is_small):
            sums = RandomSums.zeros(rows.x.shape[1])
        else:
            sums = random_sums(likelihood, self.beta, self.ratio)
        counted = replace(
            sums,
            constant=likelihood.constant,
            rows=len(rows.y),
            clusters=count_people(rows.groups, everyone),
            sites=int(people > 0),
            varied_sites=int((rows.y != rows.y[:1]).any()),
            people_at_small_sites=people if is_small else 0,
        )
        return {RANDOM_SUMS: rows.sums(counted)}

    def combine(self, answers: Answers) -> RandomSums:
        return answers.total(RANDOM_SUMS)

    def check(self, released: Mapping[str, Tree]) -> None:
        check_sums(released, RANDOM_SUMS, RandomSums.zeros(len(self.model.outline().names)))
        if (sums := released.get(RANDOM_SUMS.name)) and min(
            *sums.weights, sums.rows, sums.sites
        ) < 0:
            raise ValueError("a negative count")


@np.errstate(all="ignore")
def random_sums(likelihood: Likelihood, beta: np.ndarray | None, ratio: float) -> RandomSums:
    """Return one site's sums, without the counts. They are zeros if they overflow."""
    x, family = likelihood.x, likelihood.family
    overflow = RandomSums.zeros(x.shape[1], overflows=1)
    fixed = likelihood.offset + (0 if beta is None else x @ beta)
    if not np.isfinite(fixed).all() or (family in COUNTS and fixed.max() > LARGEST_LOG_MEAN):
        return overflow
    if beta is None:
        eta = own_margins(likelihood, rough_fit(likelihood))
    else:
        eta = fixed + _mode(likelihood, fixed, ratio)
    gradients, weights = likelihood.derivatives(eta)
    weights = np.maximum(weights, LEAST_WEIGHT)
    total = weights.sum()
    columns = np.column_stack([x, eta - fixed - gradients / weights])
    means, averages = weights @ columns / total, x.mean(0)
    columns -= means
    powers = (total / (1 + ratio * total)) ** np.arange(1, 4)
    score = powers[0] * means[-1]  # the sum of the residuals, and the mode over the ratio
    sums = RandomSums(
        within=(columns.T * weights) @ columns,
        between=powers[:, None, None] * np.outer(means, means),
        weights=powers,
        loss=float(likelihood.objective.losses(eta[:, None]).sum() + ratio * score**2 / 2),
        determinant=_determinant(likelihood, eta, weights, ratio, score),
        squares=np.einsum("ij,ij->j", x, x),
        averages=powers[0] * np.column_stack([np.outer(averages, means), averages**2]),
    )
    return sums if sum(np.abs(part).sum() for part in leaves_of(sums)) < LARGEST_SUM else overflow


def _mode(likelihood: Likelihood, fixed: np.ndarray, ratio: float) -> float:
    """Return the site's most probable intercept, given the rest of each row's linear predictor."""
    from scipy.optimize import brentq  # slow to import

    y = likelihood.y
    if ratio == 0 or likelihood.family == "gaussian":
        return float(ratio * (y - fixed).sum() / (1 + ratio * len(y)))

    def imbalance(intercept: float) -> float:
        return np.arcsinh(intercept + ratio * likelihood.derivatives(fixed + intercept)[0].sum())

    reach = 1 + np.log1p(ratio * len(y))  # this far out, the prior pulls harder than all the rows
    high = np.log1p(y.sum()) - fixed.max() if likelihood.family in COUNTS else -fixed.min()
    bracket = min(-fixed.max(), 0) - reach, max(high, 0) + reach
    return brentq(imbalance, *bracket, xtol=1e-14, disp=False)


def _determinant(
    likelihood: Likelihood, eta: np.ndarray, weights: np.ndarray, ratio: float, score: float
) -> GlmSums:
    """Return ½·log(1 + ratio·W) with its exact derivatives, in which the mode moves too."""
    if likelihood.family == "binomial":  # the weights' first two derivatives in the margins
        slopes, curvatures = -weights * np.tanh(eta / 2), weights * (1 - 6 * weights)
    else:
        slopes = curvatures = weights if likelihood.family in COUNTS else np.zeros_like(weights)
    total = weights.sum()
    factor, along_ratio = 1 + ratio * total, np.eye(likelihood.x.shape[1] + 1)[-1]

    def crossed(gradient: np.ndarray) -> np.ndarray:
        return np.outer(along_ratio, gradient) + np.outer(gradient, along_ratio)

    by_beta = likelihood.x - ratio * (weights @ likelihood.x) / factor
    jacobian = np.column_stack([by_beta, np.full(len(eta), score / factor)])  # of the margins
    score_gradient, total_gradient = -weights @ jacobian, slopes @ jacobian
    row_curvatures = curvatures - slopes * (slopes.sum() * ratio / factor)
    total_hessian = (jacobian.T * row_curvatures) @ jacobian
    total_hessian += slopes.sum() / factor * crossed(score_gradient)
    gradient = (ratio * total_gradient + total * along_ratio) / factor
    hessian = (ratio * total_hessian + crossed(total_gradient)) / factor
    hessian -= np.outer(gradient, gradient)
    return GlmSums(float(np.log1p(ratio * total) / 2), gradient / 2, hessian / 2)
