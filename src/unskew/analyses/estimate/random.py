"""A regression with a normal random intercept for each site, as lme4 fits it, from sums alone."""

from contextlib import suppress

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.analyses.estimate.assumptions import with_overdispersion
from unskew.analyses.estimate.failures import collinear, no_convergence, separated, too_large
from unskew.analyses.estimate.random_steps import RandomIterate, RandomNewton, first_point
from unskew.analyses.estimate.results import Fitted
from unskew.analyses.estimate.search import LEAST_PIVOT, MOST_EXCHANGES
from unskew.analyses.estimate.working_model import NO_SHARE, WorkingModel, inverse
from unskew.core.errors import InputError, listed
from unskew.core.notes import Note, NoteKind
from unskew.learners.glm.collinear import dependent_terms
from unskew.learners.glm.likelihood import COUNTS
from unskew.learners.glm.newton import RUNAWAY, SETTLED
from unskew.queries.estimate.model import Model
from unskew.queries.estimate.random import RandomIntercept, RandomSums

FIRST_RATIO = 0.25  # of the sites' variance to the dispersion
TOLERANCE = 1e-3  # the last step, in standard errors. It is taken, which leaves about its square
FLAT = 1e-10  # a decrement at which a step that is still long shows separation
FEW_SITES = 5
LARGE_SD = 3  # on the log scale. The sites' odds or rates then differ ten-thousandfold
LEVEL = 0.01  # of the tests for confounding by site, over all the terms


def fit_random(consortium: Consortium, model: Model, start: np.ndarray | None = None) -> Fitted:
    """Fit a Gaussian `model` by REML, and any other by Laplace's approximation.

    Args:
        consortium: The sites.
        model: Of any family but Cox.
        start: Coefficients near the estimates. Without them the sites' own fits give a first guess.
    """
    last = _maximum(consortium, model, start)
    assert last.step is not None
    working, point = last.working, last.beta - last.step
    log_likelihood = working.totals.constant - last.objective + last.decrement / 2
    # The intercept is reported where the columns are 0, and needs the degrees of freedom there.
    reported = np.eye(len(point) - 1)
    if model.has_intercept and model.centres is not None:
        reported[0] -= model.centres
    covariance = last.dispersion * working.covariance
    if model.family == "gaussian":
        freedom = working.satterthwaite(reported, has_dispersion=True)
    else:
        slope = 0.0 if point[-1] else last.sums.gradient[-1]
        freedom = working.laplace_freedom(reported, slope, model.family == "quasipoisson")
        if point[-1]:
            with suppress(np.linalg.LinAlgError):  # a flat maximum keeps the working covariance
                covariance = inverse(last.sums.hessian)[:-1, :-1]
    site_sd = float(np.sqrt(point[-1] * last.dispersion))
    fitted = Fitted(
        beta=point[:-1],
        covariance=(covariance + covariance.T) / 2,
        freedom=freedom,
        log_likelihood=None if model.family == "quasipoisson" else float(log_likelihood),
        residual_sd=last.dispersion**0.5 if model.family == "gaussian" else None,
        site_sd=site_sd,
        methods=_methods(model),
        notes=_notes(model, working, site_sd),
    )
    return (
        with_overdispersion(fitted, model, *working.pearson()) if model.family in COUNTS else fitted
    )


def _maximum(consortium: Consortium, model: Model, start: np.ndarray | None) -> RandomIterate:
    """Take Newton steps until one is within the tolerance, or raise InputError."""
    min_cell = 0 if consortium.is_simulated else consortium.rules.min_cell
    last_exchange = consortium.cost.round_trips + MOST_EXCHANGES

    def working_at(beta: np.ndarray | None, ratio: float) -> WorkingModel:
        totals = consortium.ask(RandomIntercept(model, beta, float(ratio), min_cell))
        _check_counts(model, totals, min_cell)
        return WorkingModel(totals, ratio)

    if start is None:
        point = first_point(working_at(None, FIRST_RATIO), model.family)
    else:
        point = np.append(start, FIRST_RATIO)
    newton = RandomNewton(model.family, working_at)
    here = newton.at(point)
    if here.step is None and model.family != "gaussian":
        here = newton.at(np.append(np.zeros(len(point) - 1), FIRST_RATIO))
    _check_design(model, here.working)
    scales = np.sqrt(here.working.totals.squares / here.working.totals.rows)
    while here.step is not None and consortium.cost.round_trips < last_exchange:
        moves, sizes = np.abs(here.step[:-1]) * scales, np.abs(here.beta[:-1]) * scales
        runs_away = (
            model.family != "gaussian" and (moves > np.maximum(RUNAWAY, SETTLED * sizes)).any()
        )
        if here.decrement <= TOLERANCE**2 and not runs_away:
            return here
        if here.decrement <= FLAT:
            raise separated(model, moves)
        if (there := newton.after(here)) is None:
            break
        here = there
    if model.family == "gaussian" or here.step is None:
        raise InputError(
            "The variance between the sites has no finite estimate, as when the terms and the site "
            "give the outcome exactly. Take any term that is computed from the outcome out of "
            "--formula, or give --site-effect fixed."
        )
    raise no_convergence(model, here.step[:-1] * scales)


def _check_counts(model: Model, totals: RandomSums, min_cell: int) -> None:
    """Refuse rows and sites that do not allow a random intercept."""
    if totals.sites < 2:
        raise InputError(
            "A random effect of the site needs rows at two sites or more. Name the sites' column "
            "with --site, or leave out --site-effect."
        )
    if totals.clusters < totals.rows:
        raise InputError(
            "A random effect of the site takes a site's rows to be independent, but --group gives "
            "some of them one group, so the standard errors would be wrong. Give --site-effect "
            "fixed, which clusters the errors by group, or keep one row of each with --where."
        )
    if 0 < totals.people_at_small_sites < min_cell:
        raise InputError(
            f"A site has fewer than {min_cell} people in this analysis. A random effect weights each "
            "site by its size, so their mean could be worked out from the sums. Leave that site "
            "out of the study, or give --site-effect fixed."
        )
    if not totals.varied_sites and model.family != "poisson":
        raise InputError(
            "The outcome does not vary within any site, so the variance between the sites has no "
            "estimate. Check that --site names the sites, or give --site-effect none."
        )


def _check_design(model: Model, working: WorkingModel) -> None:
    """Refuse terms that have no estimate, or that leave none for the sites' variance."""
    if working.totals.determinant.overflows:
        raise too_large()
    information = working.products[:-1, :-1]
    for place, sources in dependent_terms(information, LEAST_PIVOT * information.diagonal()):
        raise collinear(model, place, sources)
    if working.site_freedom < 1:
        names = [f"'{name}'" for name in model.outline().names]
        shares = working.totals.within.diagonal()[:-1] / information.diagonal()
        constant = [names[place] for place in np.flatnonzero(shares <= NO_SHARE)]
        raise InputError(
            f"The terms that are constant within sites, such as {listed(constant or names)}, tell "
            f"all {working.totals.sites} sites apart, and leave nothing from which to estimate the "
            "variance between them. Take one out of --formula, or add sites."
        )


def _methods(model: Model) -> tuple[str, ...]:
    if model.family == "gaussian":
        return (
            "The sites' random intercepts were taken to be normally distributed, and the model was "
            "fitted by restricted maximum likelihood (REML) from sums over the sites, which gives "
            "the fit to the pooled rows.",
            "Intervals and tests used Student's t with Satterthwaite's degrees of freedom.",
        )
    criterion = "quasi-likelihood" if model.family == "quasipoisson" else "likelihood"
    return (
        "The sites' random intercepts were taken to be normally distributed, and the model was "
        f"fitted by maximum {criterion} with Laplace's approximation from sums over the sites, "
        "which gives the fit to the pooled rows.",
        "Standard errors came from the observed information on all the parameters. Intervals and "
        "tests used Student's t with Satterthwaite's degrees of freedom, lowered to allow for the "
        "downward bias of the variance between sites.",
    )


def _notes(model: Model, working: WorkingModel, site_sd: float) -> tuple[Note, ...]:
    notes, sites = [], working.totals.sites
    if site_sd == 0:
        text = (
            "The variance between the sites is estimated as 0, at the boundary: they differ no more "
            "than chance explains. The estimates are those without an effect of the site, and the "
            "intervals allow for a variance that is truly above 0."
        )
        notes.append(Note(text, topic="no variance between sites"))
    if site_sd > LARGE_SD and model.family != "gaussian":
        text = (
            f"The sites differ enormously, with a standard deviation of {site_sd:,.1f} on the log "
            "scale, where Laplace's approximation is rough. Check that every site codes the outcome "
            "alike, and compare with --site-effect fixed."
        )
        notes.append(Note(text, NoteKind.DOUBT, "large variance between sites"))
    if sites < FEW_SITES:
        text = (
            f"With only {sites} sites, the variance between them is poorly known, and so are the "
            "intercept and any term that is constant within sites. For the other terms, prefer "
            "--site-effect fixed."
        )
        notes.append(Note(text, NoteKind.DOUBT, "few sites"))
    p = working.between_site_tests()
    if (differs := p * np.isfinite(p).sum() < LEVEL).any():
        names = [f"'{name}'" for name in np.array(model.outline().names)[differs]]
        text = (
            f"The association of {listed(names)} with the outcome differs between sites from that "
            f"within them (Mundlak's test, corrected for the number of terms, p < {LEVEL}). A random "
            "intercept mixes the two, and so does not remove confounding by site. For the "
            "association within sites, give --site-effect fixed."
        )
        notes.append(Note(text, NoteKind.DOUBT, "confounding by site"))
    return tuple(notes)
