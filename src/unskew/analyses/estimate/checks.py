"""Refusing a regression whose values are invalid, or whose terms are collinear or too rare.

Each message is the same whether a few people or none are behind a term, so that it does not tell
whether such a person exists.
"""

import math
import re
from collections.abc import Iterator

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.analyses.estimate.failures import MERGE_LEVEL, OFFSETS
from unskew.core.errors import InputError, listed
from unskew.data.formulas.design import INTERCEPT, Design
from unskew.learners.glm.collinear import LEAST_PIVOT, dependent_terms
from unskew.queries.estimate.census import OFFSET_UNIT, TermCensus
from unskew.queries.estimate.geometry import CrossProducts, Influence, Leverage, levels_with_effects
from unskew.queries.estimate.headcounts import NOT_ONE, NOT_ZERO, UNUSUAL, Headcounts
from unskew.queries.estimate.leverage import whitening_of
from unskew.queries.estimate.model import Model
from unskew.queries.estimate.residuals import LeastSquares

OUTCOME, OFFSET = -2, -1  # their places after the design's columns
MAY_BE_UNDEFINED = re.compile(r"(log\w*|sqrt|exp)\(|/|\*\*|\^")
FARTHEST_OFFSET = 12.0  # from the mean, on the scale of logarithms
GROUPS = (
    "Each value of --group counts as one person. If the groups are clusters of many people, lower "
    "--min-cell."
)
SITE_LEVEL = (
    "A trait of whole sites cannot be told from their own intercepts: leave it out or, for any "
    "model but Cox, give --site-effect random."
)


def check_values(model: Model, design: Design, census: TermCensus) -> None:
    """Refuse a formula that gives infinite values, and an outcome that the family cannot have."""
    if census.not_finite:
        raise InputError(
            f"{_undefined(model, design, census)} is infinite or undefined for some rows, as "
            "the logarithm of 0 is. Change the term, leave those rows out with --where, or name a "
            "code for missing values in --missing."
        )
    not_binary, negative, not_whole = census.outcome_faults.tolist()
    name = design.outcome_name
    if model.family == "binomial" and not_binary:
        raise InputError(
            f"--family binomial needs an outcome of 0 and 1, and {name} has other values. Write the "
            f'event as a condition, as in "I({name} > 1) ~ ...", or choose another family.'
        )
    if model.family in ("poisson", "quasipoisson") and negative:
        raise InputError(
            f"--family {model.family} needs counts, and {name} has negative values. Name a code for "
            "missing values in --missing, or give --family gaussian."
        )
    if model.family == "poisson" and not_whole:
        raise InputError(
            f"--family poisson needs counts, and {name} has fractions. For a rate, model the count "
            "with offset(log(time)). Or give --family quasipoisson."
        )


def _undefined(model: Model, design: Design, census: TermCensus) -> str:
    """Name a term that is undefined for many people, or else all that could be.

    Which of `log(99 - age) + log(98 - age)` fails for only a few would tell the highest age.
    """
    names = [*design.names, design.outcome_name or "", "offset"]
    if census.often_not_finite.any():
        return f"The term {names[np.flatnonzero(census.often_not_finite)[0]]}"
    suspects = list(filter(MAY_BE_UNDEFINED.search, names))
    suspects += names[OFFSET:] if model.has_offset else []
    if len(suspects) == 1:
        return f"The term {suspects[0]}"
    return f"One of the terms {listed(suspects, 12)}" if suspects else "A term"


def check_people(
    model: Model, design: Design, census: TermCensus, min_cell: int, *, is_grouped: bool
) -> None:
    """Refuse a model of which any part rests on fewer than `min_cell` people, or on none."""
    for message in _faults(model, design, census.people, max(min_cell, 1)):
        raise InputError(f"{message} {GROUPS}" if is_grouped and min_cell > 1 else message)
    for name in (name for name, people in census.unusual.items() if 0 < people < min_cell):
        raise InputError(
            f"The column '{name}' varies within sites for fewer than {min_cell} people, whom any term "
            "with it would give away. Leave it out."
        )


def _faults(model: Model, design: Design, counts: Headcounts, enough: int) -> Iterator[str]:
    few = f"fewer than {enough} people" if enough > 1 else "nobody"
    why = ", so its estimate would give them away" if enough > 1 else ""
    for text, people in counts.conditions.items():
        if people.min() < enough:
            yield f"The condition {text} in the formula sets apart {few}{why}. Widen it or drop it."
    outcome = counts.columns[OUTCOME]
    if model.family == "cox" and outcome[NOT_ZERO] < enough:
        yield f"The event happened to {few}, which is too few for a Cox model. Check --event."
    if model.family != "cox" and outcome.min() < enough:
        yield (
            f"The outcome {design.outcome_name} varies within sites for {few}, which is too few to "
            "analyse. Choose another, or widen any --where."
        )
    if 0 < counts.columns[OFFSET, UNUSUAL] < enough:
        yield f"The offset differs for {few}, and would give them away. Drop it."
    for term, people in counts.cells.items():
        if people.min() < enough:
            yield (
                f"The interaction {term} has a combination of levels with {few}{why}. Merge levels "
                "with --recode, or drop the interaction."
            )
    places = [place for place, name in enumerate(design.names) if name != "Intercept"]
    for place in places:
        name, people = design.names[place], counts.columns[place]
        if min(people[NOT_ZERO], people[NOT_ONE]) < enough:
            yield f"The term {name} is constant, or sets apart {few}{why}. Leave it out."
        if people[UNUSUAL] < enough and (model.is_within_sites or people[UNUSUAL]):
            level = (
                " If it is just one level, merge it with another by --recode."
                if "[T." in name
                else ""
            )
            yield f"The term {name} varies within sites for {few}. {SITE_LEVEL}{level}"
    apart = counts.unequal
    if model.has_intercept or model.is_within_sites:
        apart = np.minimum(apart, counts.equal)
    for i, j in np.argwhere(np.triu(apart < enough, 1)):
        yield (
            f"The terms {design.names[i]} and {design.names[j]} are collinear: one follows from the "
            f"other for all but {few}. Leave one out."
        )


def _offset_bounds(model: Model, census: TermCensus) -> tuple[float, float] | None:
    """Return the offsets beyond which one row would outweigh the others, and so show in the fit.

    Under a logarithmic link, a row weighs as the exponential of its offset.
    """
    rows, total = (census.offsets * (1, OFFSET_UNIT)).tolist()
    if model.family == "gaussian" or not (rows and model.has_offset):
        return None
    above = FARTHEST_OFFSET if model.family == "binomial" else math.log(9 * rows)
    return total / rows - FARTHEST_OFFSET, total / rows + above


def check_geometry(consortium: Consortium, model: Model, census: TermCensus) -> None:
    """Look for collinear terms and separating levels in one exchange, and for leverage in another."""
    products, min_cell = consortium.ask(CrossProducts(model)), consortium.rules.min_cell
    _check_collinearity(model, products.terms)
    _check_levels(model, products.levels)
    if min_cell > 1:
        whitening = whitening_of(products.terms)
        fit, offsets = LeastSquares.of(products.outcome, whitening), _offset_bounds(model, census)
        influence = consortium.ask(Leverage(model, whitening, offsets, fit, min_cell))
        _check_influence(model, census, influence, min_cell)


def _check_collinearity(model: Model, gram: np.ndarray) -> None:
    names = model.outline().names
    for place, sources in dependent_terms(gram, LEAST_PIVOT * gram.diagonal()):
        others = listed(names[source] for source in sources)
        sites = " and the sites' own intercepts" if model.is_within_sites else ""
        if not sources:
            raise InputError(f"The term {names[place]} is constant within sites. {SITE_LEVEL}")
        raise InputError(
            f"The term {names[place]} is collinear with {others}{sites}, so it has no estimate of "
            "its own. Leave one of them out."
        )


def _check_levels(model: Model, sites: np.ndarray) -> None:
    """Name a level that separates the outcome, which the fit would take many exchanges to find."""
    levels = levels_with_effects(model, model.outline())
    for (text, level), (without_event, with_event) in zip(levels, sites.tolist(), strict=True):
        if not with_event or (model.family == "binomial" and not without_event):
            raise InputError(
                f"Separation: {'everybody' if with_event else 'nobody'} with the level '{level}' of "
                f"{text} has an event, so it has no finite estimate. {MERGE_LEVEL}"
            )


def _check_influence(model: Model, census: TermCensus, influence: Influence, min_cell: int) -> None:
    design = model.outline()
    if influence.offsets:
        raise InputError(
            "Some offsets lie so far from the others that a few people would decide the fit, and "
            f"could be read off it. {OFFSETS} Correct any extreme value, or name it in --missing."
        )
    if influence.terms.any():
        decided = np.array(design.names)[influence.terms > 0]
        raise InputError(
            f"One person would decide the estimate of {listed(decided)} nearly "
            "alone, and could be read off it. Correct any huge value or name it in --missing, "
            "take a logarithm, use fewer terms or knots, or for a spline use cr(), whose ends are "
            "straight."
        )
    if not census.outcome_faults[0] and 0 < max(influence.misfits, influence.outcomes) < min_cell:
        raise InputError(
            f"Near separation: the outcome {design.outcome_name} follows from "
            f"{listed(name for name in design.terms if name != INTERCEPT)} for all but fewer "
            f"than {min_cell} people, whom the estimates would give away. Leave out the term "
            "that nearly repeats the outcome."
        )
    if influence.outcomes:
        raise InputError(
            f"The outcome {design.outcome_name} lies so far from the model for one person that "
            "they would decide the estimates, and could be read off them. Correct any huge value "
            "or name it in --missing, or take a logarithm."
        )
