"""One regression across sites, from the checks of its terms to its estimates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.analyses.estimate.by_site import by_site_of, estimates_by_site, site_estimates
from unskew.analyses.estimate.checks import (
    check_geometry,
    check_people,
    check_values,
)
from unskew.analyses.estimate.constants import agree_on_constants, constants_in_words
from unskew.analyses.estimate.fit import fit_model
from unskew.analyses.estimate.imputation import imputed_models, pool_fits, pool_site_estimates
from unskew.analyses.estimate.levels import census_after_merging, without_rare_levels
from unskew.analyses.estimate.random import fit_random
from unskew.analyses.estimate.results import BySite, Estimates, Fitted
from unskew.analyses.flow import Screening
from unskew.core.errors import InputError
from unskew.data.formulas.formula import parse_formula
from unskew.learners.glm.sums import MOST_CELLS_AT_ONCE
from unskew.queries.estimate.census import CountTerms, TermCensus
from unskew.queries.estimate.model import Family, Model, SiteEffect
from unskew.queries.selection import Selection


@dataclass(frozen=True)
class Regression:
    """What the user asked for. If `infers_family`, an outcome of 0 and 1 makes `model` binomial."""

    model: Model
    infers_family: bool
    by_site: bool
    imputations: int
    seed: int

    @classmethod
    def checked(
        cls,
        selection: Selection,
        formula: str,
        *,
        family: Family | None,
        site_effect: SiteEffect,
        by_site: bool,
        imputations: int,
        seed: int,
    ) -> Self:
        """Raise any error that the formula has with these variables, before a site is asked."""
        model = Model(selection, formula, family or "gaussian", site_effect)
        if not model.outline().names:
            raise InputError(
                "The formula has no term to estimate, since each site has its own intercept. Add "
                "one or, for an overall mean, give --site-effect random or none."
            )
        return cls(model, family is None, by_site, imputations, seed)


def estimate_at_sites(consortium: Consortium, regression: Regression) -> Estimates:
    """Check a model's terms, fit it, and ask for the sites' own estimates if they are wanted."""
    model = _for_sites(regression.model, len(consortium.names))
    flow = Screening(consortium, model.selection)
    model, census, notes = flow.run(
        partial(_settled, consortium, flow, model, regression.infers_family)
    )
    models, methods = [model], [constants_in_words(model.constants)]
    if regression.imputations:
        imputed = imputed_models(consortium, model, regression.imputations, regression.seed)
        models, notes = list(imputed.models), [*notes, *imputed.notes]
        methods += imputed.methods

    def check_then_fit_alone(sites: Consortium) -> BySite | None:
        check_geometry(sites, models[0], census)
        return _by_site(sites, models) if regression.by_site else None

    by_site, fitted = consortium.side_by_side(
        check_then_fit_alone, partial(_fit_and_pool, models=models)
    )
    return Estimates(
        model=model,
        design=model.outline(),
        fitted=replace(fitted, methods=[*filter(None, methods), *fitted.methods]),
        flow=flow.chart,
        events=census.events if model.family in ("binomial", "cox") else None,
        sites=consortium.names,
        imputations=0 if models[0].imputation is None else len(models),
        by_site=by_site,
        notes=[*flow.chart.notes, *notes, *fitted.notes, *(by_site.notes if by_site else ())],
    )


def _fit_and_pool(consortium: Consortium, models: Sequence[Model]) -> Fitted:
    """Fit each completed data set, or the only one."""
    fit = fit_random if models[0].site_effect == "random" else fit_model
    fits = list(map(_in_own_units, models, _for_each(consortium, fit, models)))
    return fits[0] if len(fits) == 1 else pool_fits(fits)


def _by_site(consortium: Consortium, models: Sequence[Model]) -> BySite:
    if len(models) == 1:
        return estimates_by_site(consortium, models[0])
    return by_site_of(pool_site_estimates(_for_each(consortium, site_estimates, models)))


def _for_each(
    consortium: Consortium, fit: Callable[..., Any], models: Sequence[Model]
) -> list[Any]:
    """Apply `fit` to the models side by side, or to as many at a time as a message can hold."""
    at_once = max(MOST_CELLS_AT_ONCE // len(models[0].outline().names) ** 2, 1)
    fits = [partial(fit, model=model) for model in models]
    turns = (fits[first : first + at_once] for first in range(0, len(fits), at_once))
    return [result for turn in turns for result in consortium.side_by_side(*turn)]


def _for_sites(model: Model, sites: int) -> Model:
    """Refuse an unstratified Cox model at several sites. At one it is the stratified model."""
    if model.family != "cox" or model.site_effect == "fixed":
        return model
    if sites > 1:
        raise InputError(
            "A Cox model without strata needs risk sets across sites, and so each patient's time. "
            "Drop --site-effect, and it is stratified by site."
        )
    return replace(model, site_effect="fixed")


def _settled(
    consortium: Consortium, flow: Screening, model: Model, infers_family: bool
) -> tuple[Model, TermCensus, list[str]]:
    """Agree on any knots, merge rare levels, refuse what else is rare or invalid, and centre."""
    if parse_formula(model.formula).needs_constants:
        model = replace(model, constants=agree_on_constants(consortium, model))
    min_cell = consortium.rules.min_cell
    census = consortium.ask(CountTerms(model, max(min_cell, 1)))
    merged, notes = without_rare_levels(model, census.people.levels, min_cell)
    if notes:
        known = census_after_merging(model, merged, census)
        model, census = merged, known or consortium.ask(CountTerms(merged, max(min_cell, 1)))
    if infers_family and not census.outcome_faults[0]:
        model = replace(model, family="binomial")
    design = model.outline()
    check_values(model, design, census)
    check_people(
        model, design, census, min_cell, is_grouped=flow.chart.people < flow.chart.analysed
    )
    if not (model.has_intercept or model.is_within_sites):
        return model, census, notes
    centres = census.middles / max(census.rows, 1)
    centres[: model.has_intercept] = 0
    return replace(model, centres=centres), census, notes


def _in_own_units(model: Model, fitted: Fitted) -> Fitted:
    """Move the intercept from the columns' centres to their zeros."""
    if model.centres is None or not model.has_intercept:
        return fitted
    shift = np.eye(len(fitted.beta))
    shift[0] -= model.centres
    return replace(fitted, beta=shift @ fitted.beta, covariance=shift @ fitted.covariance @ shift.T)
