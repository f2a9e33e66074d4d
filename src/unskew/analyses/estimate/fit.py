"""A regression with a fixed effect for each site, or with none: its estimates, errors and checks."""

import math
from dataclasses import replace

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.analyses.estimate.assumptions import with_hazards_tested, with_overdispersion
from unskew.analyses.estimate.clustered import with_clustered_errors
from unskew.analyses.estimate.results import Fitted
from unskew.analyses.estimate.search import Maximum, maximise
from unskew.core.errors import InputError
from unskew.core.notes import Note, NoteKind
from unskew.learners.glm.likelihood import COUNTS
from unskew.queries.estimate.model import Model

FULL_PRECISION = 1e-6
FEW_ROWS_PER_SITE = 20  # fixed intercepts inflate log odds ratios by about one part in this number
EXACT_FIT = 1e-22  # the residuals' share of the explained sum of squares, if they are only rounding
CRITERIA = {
    "gaussian": "least squares",
    "quasipoisson": "maximum quasi-likelihood",
    "cox": "maximum partial likelihood, with Efron's method for ties",
}


def fit_model(
    consortium: Consortium,
    model: Model,
    start: np.ndarray | None = None,
    tolerance: float = FULL_PRECISION,
) -> Fitted:
    """Fit `model` as if the rows were pooled, with an indicator for each site if effects are fixed.

    Args:
        consortium: The sites.
        model: Its `site_effect` is `fixed` or `none`.
        start: Coefficients near the estimates. Without them the sites' own fits give a first guess.
        tolerance: The search stops at a step of at most this many standard errors, which it takes.
    """
    maximum = maximise(consortium, model, start, tolerance)
    totals = maximum.totals
    inverse = _inverse(totals.sums.derivatives.hessian)
    fitted = _with_model_errors(model, maximum, inverse)
    if totals.clusters is not None:
        fitted = with_clustered_errors(fitted, model, maximum, inverse, totals.clusters)
    if model.family in COUNTS:
        fitted = with_overdispersion(fitted, model, totals.sums.pearson, maximum.residual_freedom)
    if totals.schoenfeld is not None:
        fitted = with_hazards_tested(fitted, model, totals.sums.derivatives, totals.schoenfeld)
    return replace(fitted, notes=(*fitted.notes, *_site_notes(consortium, model, maximum)))


def _inverse(hessian: np.ndarray) -> np.ndarray:
    """Invert a Hessian, accurately whatever the terms' units."""
    scales = np.sqrt(np.outer(hessian.diagonal(), hessian.diagonal()))
    inverse = np.linalg.inv(hessian / scales) / scales
    return (inverse + inverse.T) / 2


def _with_model_errors(model: Model, maximum: Maximum, inverse: np.ndarray) -> Fitted:
    """Make the fit with the errors that hold if the rows are independent."""
    sums, beta = maximum.totals.sums, maximum.beta
    methods = (
        f"The coefficients were estimated by {CRITERIA.get(model.family, 'maximum likelihood')}. "
        "Newton's method was applied to sums over the sites, which gives the fit to the pooled rows.",
    )
    if model.family not in ("gaussian", "quasipoisson"):
        normal = np.full(len(beta), math.inf)
        return Fitted(beta, inverse, normal, sums.constant - maximum.loss, methods=methods)
    if maximum.residual_freedom < 1:
        raise InputError(
            "The model has a coefficient or a site's intercept for every row, so it has no standard "
            "errors. Use fewer terms in --formula."
        )
    squares = 2 * maximum.loss if model.family == "gaussian" else sums.pearson
    if squares <= EXACT_FIT * beta @ sums.derivatives.hessian @ beta:
        raise InputError(
            "The terms give the outcome exactly, so there are no standard errors. Take any that is "
            "computed from the outcome out of --formula."
        )
    dispersion = squares / maximum.residual_freedom
    freedom = np.full(len(beta), float(maximum.residual_freedom))
    fitted = Fitted(beta, dispersion * inverse, freedom, None, methods=methods)
    if model.family == "quasipoisson":
        return fitted
    log_likelihood = -sums.rows / 2 * (math.log(2 * math.pi * squares / sums.rows) + 1)
    return replace(fitted, log_likelihood=log_likelihood, residual_sd=math.sqrt(dispersion))


def _site_notes(consortium: Consortium, model: Model, maximum: Maximum) -> list[Note]:
    notes, sums = [], maximum.totals.sums
    if uniform := maximum.totals.uniform_sites:
        sites = "1 site" if uniform == 1 else f"{uniform:,} sites"
        who = "nobody or everybody" if model.family == "binomial" else "nobody"
        text = f"At {sites}, {who} has an event, so the rows there add nothing to the estimates."
        if (min_cell := consortium.rules.min_cell) > 1:
            text += f" Sites of fewer than {min_cell} people are not counted here."
        notes.append(Note(text, topic="sites with one outcome"))
    is_logistic = (model.family, model.site_effect) == ("binomial", "fixed")
    if is_logistic and sums.sites > 1 and sums.rows < FEW_ROWS_PER_SITE * sums.sites:
        text = (
            f"The sites average fewer than {FEW_ROWS_PER_SITE} rows. An intercept for each of such "
            "small sites pushes the odds ratios away from 1. Give --site-effect random."
        )
        notes.append(Note(text, NoteKind.DOUBT, "small sites"))
    return notes
