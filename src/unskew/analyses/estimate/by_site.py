"""Each site's own estimates of a regression's coefficients, and their meta-analysis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.analyses.estimate.meta_analysis import FEW_SITES, meta_analysis
from unskew.analyses.estimate.results import BySite, MetaAnalysis, SiteEstimate
from unskew.core.errors import listed
from unskew.core.notes import Note, NoteKind
from unskew.queries.estimate.by_site import FitAlone, rounded_rows
from unskew.queries.estimate.model import Model


@dataclass(frozen=True)
class SiteFits:
    """What the sites reported. The tables have a row for each site and a column for each term.

    Attributes:
        sites: The names of all that were asked.
        terms: The coefficients' names, without the intercept.
        rows: Each site's number of rows.
        estimates: A table, with NaN where a site gave none.
        errors: Likewise, their standard errors.
        freedom: Likewise, their degrees of freedom. Infinity means normal.
        notes: What the user should know.
    """

    sites: Sequence[str]
    terms: Sequence[str]
    rows: np.ndarray
    estimates: np.ndarray
    errors: np.ndarray
    freedom: np.ndarray
    notes: Sequence[str] = ()


def estimates_by_site(consortium: Consortium, model: Model) -> BySite:
    """Ask for the sites' own estimates, in one exchange, and pool each coefficient's."""
    return by_site_of(site_estimates(consortium, model))


def site_estimates(consortium: Consortium, model: Model) -> SiteFits:
    """Ask each site for its own estimates of the coefficients that it can support."""
    answers, total = consortium.ask(FitAlone(model))
    first, min_cell = int(model.has_intercept), consortium.rules.min_cell
    terms, sites = model.outline().names[first:], consortium.names
    rows, tables = np.zeros(len(sites), np.int64), np.full((3, len(sites), len(terms)), np.nan)
    for place, site in enumerate(sites):
        if (own := answers.get(site)) is not None:
            told = np.broadcast_arrays(
                own.estimates[first:], own.errors[first:], own.freedom or np.inf
            )
            rows[place], tables[:, place] = own.rows, np.where(own.errors[first:] > 0, told, np.nan)
    notes = []
    # With the total, the other sites' exact numbers would give away a small or a rounded one.
    if 0 < total - rows.sum() < min_cell or any(own.is_rounded for own in answers.values()):
        rows = np.array([rounded_rows(int(count), min_cell) for count in rows])
        text = (
            f"Each site's number of rows is rounded to a multiple of {2 * min_cell}, since the exact "
            "numbers would give away a count of a few people."
        )
        notes.append(Note(text, topic="rounded rows"))
    return SiteFits(sites, terms, rows, tables[0], tables[1], tables[2], notes)


def by_site_of(fits: SiteFits) -> BySite:
    """Give the sites' estimates their intervals, and pool those of each coefficient."""
    from scipy.special import stdtrit  # slow to import

    estimates, heterogeneity = [], {}
    for column, term in enumerate(fits.terms):
        given = np.flatnonzero(~np.isnan(fits.estimates[:, column]))
        values, errors = fits.estimates[given, column], fits.errors[given, column]
        reaches = stdtrit(fits.freedom[given, column], 0.975) * errors
        weights = None
        if len(given) > 1:
            heterogeneity[term], weights = meta_analysis(values, errors)
        estimates += [
            SiteEstimate(
                site=fits.sites[site],
                term=term,
                n=int(fits.rows[site]),
                estimate=float(values[place]),
                se=float(errors[place]),
                low=float(values[place] - reaches[place]),
                high=float(values[place] + reaches[place]),
                weight=None if weights is None else float(weights[place]),
            )
            for place, site in enumerate(given.tolist())
        ]
    methods = _methods(list(heterogeneity.values()))
    return BySite(estimates, heterogeneity, methods, (*fits.notes, *_notes(fits)))


def _methods(pooled: Sequence[MetaAnalysis]) -> list[str]:
    methods = [
        "Each site also fitted the model to its own rows, with its own intercept, and reported the "
        "coefficients that rested on enough people."
    ]
    if pooled:
        methods.append(
            "These were pooled by a random-effects meta-analysis, with the variance between sites "
            "(τ²) estimated by REML and intervals by the method of Hartung and Knapp. Heterogeneity "
            "was summarised by τ, I², Cochran's Q and a 95% prediction interval for a new site."
        )
    if any(result.sites < FEW_SITES for result in pooled):
        methods.append(
            f"Where fewer than {FEW_SITES} sites gave an estimate, the pooled interval was not allowed "
            "to be narrower than that from the normal distribution."
        )
    return methods


def _notes(fits: SiteFits) -> list[Note]:
    """Say which sites gave no estimate of which terms, and which terms could not be pooled."""
    is_absent, sites = np.isnan(fits.estimates), np.array(fits.sites)
    terms_by_sites: dict[tuple[str, ...], list[str]] = {}
    for term, absent in zip(fits.terms, is_absent.T, strict=True):
        if absent.any():
            terms_by_sites.setdefault(tuple(sites[absent]), []).append(f"'{term}'")
    texts = [
        f"{len(absent):,} of the {len(sites):,} sites gave no estimate of {listed(terms)}: "
        f"{listed(absent, 20)}."
        for absent, terms in terms_by_sites.items()
    ]
    if texts:
        texts.append(
            "A site gives no estimate that rests on a few people or events, or of a term that is "
            "constant, collinear or separated there. Leaving out sites with few events can draw a "
            "meta-analysis towards no effect. The main estimates use every site's rows."
        )
    given = (~is_absent).sum(0)
    if lone := [f"'{term}'" for term, count in zip(fits.terms, given, strict=True) if count == 1]:
        texts.append(
            f"Only one site gave an estimate of {listed(lone)}, so there is nothing to pool."
        )
    return [Note(text, NoteKind.LEFT_OUT) for text in texts]
