"""Rubin's rules: one result from the fits to several completed data sets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unskew.analyses.estimate.assumptions import HAZARDS, hazards_notes
from unskew.analyses.estimate.by_site import SiteFits
from unskew.analyses.estimate.results import Fitted, Overdispersion, Test

LEAST_INCREASE = 1e-4  # of a test's variance, which keeps its degrees of freedom finite
SE_PRECISION = 0.05  # by which share a standard error may vary with the imputations' seed


@dataclass(frozen=True)
class Combined:
    """Estimates pooled over imputations. All but `covariance` have an entry for each coefficient."""

    beta: np.ndarray
    covariance: np.ndarray
    freedom: np.ndarray
    missing_information: np.ndarray


def rubins_rules(betas: np.ndarray, covariances: np.ndarray, freedom: np.ndarray) -> Combined:
    """Pool two or more fits, with the degrees of freedom of Barnard and Rubin (1999).

    `freedom` is what each coefficient would have without missing values, and may be infinite.
    """
    imputations, deviations = len(betas), betas - betas.mean(0)
    between = (1 + 1 / imputations) * deviations.T @ deviations / (imputations - 1)
    total = covariances.mean(0) + between
    share = between.diagonal() / total.diagonal()
    with np.errstate(divide="ignore"):
        observed = (1 - 2 / (freedom + 3)) * freedom * (1 - share)
        pooled_freedom = 1 / (share**2 / (imputations - 1) + 1 / observed)
    missing_information = share + (1 - share) * 2 / (pooled_freedom + 3)
    return Combined(betas.mean(0), total, pooled_freedom, missing_information)


def pool_fits(fits: Sequence[Fitted]) -> Fitted:
    """Combine the fits to the completed data sets. A single fit is returned as it is."""
    first = fits[0]
    if len(fits) == 1:
        return first
    combined = rubins_rules(
        np.array([fit.beta for fit in fits]),
        np.array([fit.covariance for fit in fits]),
        np.mean([fit.freedom for fit in fits], 0),
    )
    hazards = {
        term: pooled_test([fit.proportional_hazards[term] for fit in fits])
        for term in first.proportional_hazards
        if all(term in fit.proportional_hazards for fit in fits)
    }
    overdispersions = [fit.overdispersion for fit in fits if fit.overdispersion]
    methods = [
        "The fits to the completed data sets were combined by Rubin's rules, with the degrees of "
        "freedom of Barnard and Rubin."
    ]
    if hazards:
        methods.append("The tests of proportional hazards were combined by the D2 rule.")
    if overdispersions:
        methods.append("The dispersion is the mean over the data sets, and its p-value the median.")
    # A note that names a figure differs between the fits, so one fit speaks for them all.
    typical = sorted(fits, key=lambda fit: getattr(fit.overdispersion, "dispersion", 0))
    notes = [n for n in typical[len(fits) // 2].notes if getattr(n, "topic", "") != HAZARDS]
    return Fitted(
        beta=combined.beta,
        covariance=combined.covariance,
        freedom=combined.freedom,
        log_likelihood=None,
        residual_sd=_root_mean_square([fit.residual_sd for fit in fits]),
        site_sd=_root_mean_square([fit.site_sd for fit in fits]),
        clusters=first.clusters,
        overdispersion=_pooled_overdispersion(overdispersions) if overdispersions else None,
        proportional_hazards=hazards,
        missing_information=combined.missing_information,
        methods=[*first.methods, *methods],
        notes=[*notes, *hazards_notes(hazards), *_notes_on_too_few(combined, len(fits))],
    )


def pool_site_estimates(fits: Sequence[SiteFits]) -> SiteFits:
    """Combine each site's own estimates. One that it withheld in any data set is left out."""
    first = fits[0]
    if len(fits) == 1:
        return first
    estimates, errors, freedom = np.full((3, *first.estimates.shape), np.nan)
    for site in range(len(first.sites)):
        given = ~np.isnan([fit.estimates[site] for fit in fits]).any(0)
        combined = rubins_rules(
            np.array([fit.estimates[site, given] for fit in fits]),
            np.array([np.diag(fit.errors[site, given] ** 2) for fit in fits]),
            np.mean([fit.freedom[site, given] for fit in fits], 0),
        )
        estimates[site, given], freedom[site, given] = combined.beta, combined.freedom
        errors[site, given] = np.sqrt(combined.covariance.diagonal())
    note = (
        "The imputation gives all sites the same slopes, so their own estimates of an imputed column "
        "differ less than they should. A site gives none for a term that most of its rows lack."
    )
    notes = [*first.notes, note]
    return replace(first, estimates=estimates, errors=errors, freedom=freedom, notes=notes)


def pooled_test(tests: Sequence[Test]) -> Test:
    """Combine χ² tests into an F test, by the D2 rule of Li, Meng, Raghunathan and Rubin (1991)."""
    from scipy.special import fdtrc  # slow to import

    imputations, freedom = len(tests), tests[0].freedom
    statistics = np.array([max(test.statistic, 0) for test in tests])
    increase = float((1 + 1 / imputations) * np.sqrt(statistics).var(ddof=1))
    increase = max(increase, LEAST_INCREASE)
    excess = statistics.mean() / freedom - (imputations + 1) / (imputations - 1) * increase
    statistic = max(float(excess), 0) / (1 + increase)
    denominator = freedom ** (-3 / imputations) * (imputations - 1) * (1 + 1 / increase) ** 2
    return Test(statistic, freedom, float(fdtrc(freedom, denominator, statistic)), denominator)


def _pooled_overdispersion(parts: Sequence[Overdispersion]) -> Overdispersion:
    """Take the median test, since D2 has no power with as many degrees of freedom as rows."""
    tests = sorted((part.test for part in parts), key=lambda test: -test.statistic)
    return Overdispersion(float(np.mean([p.dispersion for p in parts])), tests[len(tests) // 2])


def _root_mean_square(deviations: Sequence[float | None]) -> float | None:
    known = [deviation for deviation in deviations if deviation is not None]
    return float(np.sqrt(np.square(known).mean())) if known else None


def _notes_on_too_few(combined: Combined, imputations: int) -> list[str]:
    """Apply von Hippel's (2020) rule for standard errors that would repeat with another seed."""
    largest = float(combined.missing_information.max(initial=0))
    if imputations >= (needed := 1 + (largest / SE_PRECISION) ** 2 / 2):
        return []
    return [
        f"Up to {largest:.0%} of the information on a coefficient is missing. With {imputations} "
        f"imputations the intervals allow for that, but such a standard error varies by more than "
        f"{SE_PRECISION:.0%} with the seed. For publication, give --impute "
        f"{5 * math.ceil(needed / 5)}."
    ]
