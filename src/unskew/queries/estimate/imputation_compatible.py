"""Drawing missing values under the analysis model itself (Bartlett et al., 2015).

A regression on the outcome cannot follow an interaction, a curve or the likelihood of a count. So
each value is drawn from its regression on the other columns alone, times the likelihood of its row's
outcome. Candidates from the first are weighted by the second, with the present value among them.
"""

from dataclasses import replace

import numpy as np

from unskew.core.tree import record
from unskew.data.variables import Frame
from unskew.learners.glm.first_guess import Quadratic, own_quadratic
from unskew.learners.glm.likelihood import COUNTS, LARGEST_SUM, Likelihood, objective_of_family
from unskew.outcomes.cox import EVENT
from unskew.queries.estimate.imputation_gaps import Gaps, Values
from unskew.queries.estimate.imputation_plan import Target
from unskew.queries.estimate.imputation_regression import Draw
from unskew.queries.estimate.model import Model, rows_of
from unskew.queries.estimate.newton import likelihood_of

CANDIDATES = 16  # for a number
CHUNK_ROWS = 2**12
LEAST_HAZARD = 1e-300
LEAST_EXCESS = 1e-3  # with which a negative binomial is as good as Poisson


@record
class AnalysisSums:
    """What the sites add up for the analysis model, in one completed data set.

    Attributes:
        quadratic: The loss, near the coefficients that were sent or else near the site's own.
        excess: For counts, the normal equations of a line in the mean, by which the variance over
            the mean exceeds 1. The last column has their right side.
        pearson: Pearson's χ² at the coefficients that were sent.
        freedom: The rows, less any intercept of the site's own.
    """

    quadratic: Quadratic
    excess: np.ndarray
    pearson: float = 0.0
    freedom: int = 0


@record
class AnalysisDraw:
    """The analysis model's parameters, drawn from their posterior.

    A count with the mean μ has the variance μ·(1 + excess[0] + excess[1]·μ).
    """

    beta: np.ndarray
    dispersion: float
    excess: np.ndarray


@np.errstate(all="ignore")
def analysis_sums(likelihood: Likelihood, beta: np.ndarray | None) -> AnalysisSums:
    """Return a site's share in a Newton step from `beta`, or in the first guess."""
    excess = np.zeros((2, 3))
    if beta is None or not likelihood.is_informative:
        return AnalysisSums(own_quadratic(likelihood), excess)
    margins = likelihood.margins(beta)
    sums, (residuals, weights) = (
        likelihood.sums_at_margins(margins),
        likelihood.derivatives(margins),
    )
    if likelihood.family in COUNTS:
        parts = np.array([np.ones(len(weights)), weights, (residuals**2 - likelihood.y) / weights])
        excess = np.nan_to_num((parts[:2] / (1 + weights) ** 2) @ parts.T)
    return AnalysisSums(
        Quadratic(sums.hessian, sums.hessian @ beta - sums.gradient, sums.overflows),
        excess=excess.clip(-LARGEST_SUM, LARGEST_SUM),
        pearson=min(float(np.nansum(residuals**2 / weights)), LARGEST_SUM),
        freedom=len(margins) - likelihood.own_intercept,
    )


def redraw_compatibly(
    gaps: Gaps,
    values: Values,
    target: Target,
    draw: Draw,
    analysis: AnalysisDraw,
    rng: np.random.Generator,
) -> None:
    """Draw one variable's missing values anew, in place in `values`."""
    model, frame, place = gaps.plan.model, gaps.frame_with(values), target.place
    likelihood = likelihood_of(rows_of(frame, model), model)
    margins, outcome = _margins(likelihood, analysis, rng)
    regression, x = gaps.regression(target, values, np.ones(frame.size))
    lacking = np.flatnonzero(gaps.lacking[place])
    predicted = x[lacking] @ draw.slopes.T + regression.drawn_intercept(draw, rng)
    for start in range(0, len(lacking), CHUNK_ROWS):
        rows, means = lacking[start : start + CHUNK_ROWS], predicted[start : start + CHUNK_ROWS]
        if draw.residual_sd is None:
            candidates = np.tile(np.array(target.levels, float), (len(rows), 1))
            log_weights = np.pad(means, ((0, 0), (1, 0)))
        else:
            candidates = means + draw.residual_sd * rng.standard_normal((len(rows), CANDIDATES))
            candidates[:, 0], log_weights = values[place][rows], np.zeros(candidates.shape)
        tried = _with_candidates(gaps, frame, rows, place, candidates)
        changes = _linear(tried, model, analysis.beta).reshape(candidates.shape)
        changes -= (likelihood.x[rows] @ analysis.beta + likelihood.offset[rows])[:, None]
        losses = _losses(likelihood, analysis, outcome[rows], margins[rows, None] + changes)
        scores = log_weights - losses + rng.gumbel(size=candidates.shape)
        values[place][rows] = candidates[np.arange(len(rows)), scores.argmax(1)]


@np.errstate(all="ignore")
def _margins(
    likelihood: Likelihood, analysis: AnalysisDraw, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's margin, with a draw of any intercept of the site's, and its outcome.

    Given the site's baseline hazard, a row of a Cox model is a Poisson count of 0 or 1.
    """
    margins, outcome = likelihood.margins(analysis.beta), likelihood.y
    weights = likelihood.derivatives(margins)[1]
    if likelihood.family == "cox":
        margins, outcome = np.log(weights.clip(LEAST_HAZARD)), outcome[:, EVENT]
    if likelihood.own_intercept:
        margins = margins + rng.normal() * np.sqrt(analysis.dispersion / max(weights.sum(), 1))
    return margins, outcome


def _with_candidates(
    gaps: Gaps, frame: Frame, rows: np.ndarray, place: int, candidates: np.ndarray
) -> Frame:
    """Repeat each of the `rows`, once with each of its candidates for a variable."""
    columns = {name: own[rows].repeat(candidates.shape[1]) for name, own in frame.columns.items()}
    columns[gaps.layout.variables[place].name] = gaps.in_own_units(place, candidates.ravel())
    return replace(frame, columns=columns, size=candidates.size, groups=None, people=None)


@np.errstate(all="ignore")
def _linear(frame: Frame, model: Model, beta: np.ndarray) -> np.ndarray:
    rows = rows_of(frame, model)
    return rows.x @ beta + rows.offset


@np.errstate(all="ignore")
def _losses(
    likelihood: Likelihood, analysis: AnalysisDraw, outcome: np.ndarray, margins: np.ndarray
) -> np.ndarray:
    """Return the loss of each row under each candidate. It is infinite where that is undefined."""
    if not likelihood.is_informative:
        return np.where(np.isfinite(margins), 0, np.inf)
    if likelihood.family in COUNTS:
        losses = _negative_binomial_losses(outcome[:, None], np.exp(margins), analysis.excess)
    else:
        family = "poisson" if likelihood.family == "cox" else likelihood.family
        losses = objective_of_family(family, outcome).losses(margins) / analysis.dispersion
    return np.where(np.isfinite(margins) & np.isfinite(losses), losses, np.inf)


def _negative_binomial_losses(y: np.ndarray, means: np.ndarray, line: np.ndarray) -> np.ndarray:
    """Under Poisson's own likelihood, overdispersion would be put down to the imputed values."""
    from scipy.special import gammaln  # slow to import

    excess = np.maximum(line[0] + line[1] * means, LEAST_EXCESS)
    size = means / excess
    return gammaln(size) - gammaln(y + size) + (y + size) * np.log1p(excess) - y * np.log(excess)
