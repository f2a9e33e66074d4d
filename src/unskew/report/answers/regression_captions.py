"""Captions for the sums behind a regression, and behind the imputation of its missing values."""

from collections.abc import Sequence

from unskew.data.formulas.transforms import Spline
from unskew.data.names import number_text
from unskew.queries.estimate import (
    by_site,
    census,
    constants,
    geometry,
    imputation,
    imputation_counts,
    newton,
    random,
)
from unskew.queries.estimate.imputation_inputs import Layout
from unskew.report.answers.captions import (
    EACH,
    Caption,
    Captions,
    captions_of,
    coarse_cells,
    fine_points,
    moments,
)

OVERFLOWS = Caption("1 if the sums were too large to work out")
HAS_ROWS = Caption("1 if this site has rows in the regression")


def derivatives(terms: Sequence[str] = (), of: str = "the loss") -> Captions:
    """Caption a loss with its gradient and its Hessian."""
    return {
        "loss": Caption(f"Sum over the rows of {of}, which is lower for a better fit"),
        "gradient": Caption(f"Gradient: how {of} changes with each coefficient", terms),
        "hessian": Caption(f"Hessian: how the gradient of {of} changes", terms, terms),
        "overflows": OVERFLOWS,
    }


def quadratic(terms: Sequence[str] = ()) -> Captions:
    """Caption a rough fit."""
    return {
        "hessian": Caption("Precision of the rough fit", terms, terms),
        "target": Caption("The rough fit's coefficients, multiplied by that precision", terms),
        "overflows": OVERFLOWS,
    }


@captions_of.register
def _of_term_counts(query: census.CountTerms) -> Captions:
    design, people = query.model.outline(), f"People, counted up to {query.enough},"
    terms, parts = design.names, [*design.names, "the outcome", "the offset"]
    headcounts: Captions = {
        "columns": Caption(f"{people} whose value is", parts, ["not 0", "not 1", "not the usual"]),
        "unequal": Caption(f"{people} in whom two terms differ", terms, terms),
        "equal": Caption(f"{people} in whom one term is not the other's opposite", terms, terms),
        "levels": {
            name: Caption(f"{people} at each level of {name}", factor.levels)
            for name, factor in design.factors.items()
        },
        "cells": Caption(f"{people} with each combination of levels"),
        "conditions": Caption(f"{people} behind a condition", ["fail", "meet"]),
    }
    counts: Captions = {
        "people": headcounts,
        "unusual": Caption(f"{people} whose value is not the usual one"),
        "not_finite": Caption("1 if the formula gives an infinite or undefined value"),
        "often_not_finite": Caption("1 if it does so for enough people", parts),
        "outcome_faults": Caption(
            "1 if some outcome is", ["neither 0 nor 1", "negative", "not a whole number"]
        ),
        "events": Caption("Rows with the event"),
        "middles": Caption("Mean of a sample without its extremes, times the sample's rows", terms),
        "rows": Caption("Rows in that sample"),
        "offsets": Caption(
            "The offset",
            ["rows that have one", f"its sum, in units of {number_text(census.OFFSET_UNIT)}"],
        ),
    }
    return {census.TERM_COUNTS.name: counts}


@captions_of.register
def _of_argument_counts(query: constants.CountArguments) -> Captions:
    counts: Captions = {
        "rows": Caption("Rows"),
        "people": Caption("People"),
        "behind": Caption(
            f"People, counted up to {query.enough}, who have a value, whose value is not 0 and not "
            "1, on each side of any kink, and whose value is not the usual one"
        ),
    }
    return {constants.ARGUMENT_COUNTS.name: counts}


@captions_of.register
def _of_arguments(query: constants.MeasureArguments) -> Captions:
    transforms = constants.open_transforms(query.model).items()
    centred = [text for text, transform in transforms if not isinstance(transform, Spline)]
    return {
        constants.ARGUMENT_MOMENTS.name: moments("the function's column", centred),
        constants.KNOT_HISTOGRAMS.name: {
            text: Caption(f"Rows by range of value, for {text}", coarse_cells(origin))
            for text, origin in query.origins.items()
        },
    }


@captions_of.register
def _of_refined_arguments(query: constants.RefineArguments) -> Captions:
    return {
        constants.POWER_SUMS.name: Caption("Sums of the standardised values' powers, from the 0th"),
        constants.KNOT_HISTOGRAMS.name: {
            text: Caption(f"Rows by rounded value, for {text}", fine_points(grid))
            for text, grid in query.grids.items()
        },
    }


@captions_of.register
def _of_cross_products(query: geometry.CrossProducts) -> Captions:
    design = query.model.outline()
    terms, levels = design.names, geometry.levels_with_effects(query.model, design)
    products = {
        "levels": Caption(
            "1 if anyone with the level has, or always 1 without masks",
            [f"{text}: {level}" for text, level in levels],
            ["no event", "an event"],
        ),
        "terms": Caption("Sum over the rows of one term times another", terms, terms),
        "outcome": Caption("Sum over the rows of the outcome times", [*terms, "the outcome"]),
    }
    return {geometry.CROSS_PRODUCTS.name: products}


@captions_of.register
def _of_leverage(query: geometry.Leverage) -> Captions:
    influence = {
        "terms": Caption("1 if one person decides the coefficient", query.model.outline().names),
        "offsets": Caption("1 if an offset is out of bounds"),
        "outcomes": Caption("1 if one person has nearly all of the residuals"),
        "misfits": Caption(
            f"People, counted up to {query.enough}, whose outcome does not follow from the terms"
        ),
    }
    return {geometry.LEVERAGE.name: influence}


@captions_of.register
def _of_first_guess(query: newton.FirstGuess) -> Captions:
    return {newton.FIRST_GUESS.name: quadratic(query.model.outline().names)}


@captions_of.register
def _of_derivatives(query: newton.Derivatives) -> Captions:
    terms = query.model.outline().names
    sums: Captions = {
        "derivatives": derivatives(terms),
        "rows": Caption("Rows"),
        "sites": HAS_ROWS,
        "groups": Caption("Groups of rows, if a column names them"),
        "constant": Caption("The part of the log likelihood that no coefficient changes"),
        "pearson": Caption("Pearson's χ², for counts"),
        "row_information": Caption("What the groups' leverage is measured against", terms, terms),
    }
    hazards = {
        "gradient": Caption("Gradient, with events weighted by log time", terms),
        "hessian": Caption("Hessian, with events weighted by log time", terms, terms),
        "squared_hessian": Caption("Hessian, with the squares of those weights", terms, terms),
    }
    clusters = {
        "plain": Caption("Sum over the groups of the products of their gradients", terms, terms),
        "corrected": Caption("The same, corrected for each group's leverage", terms, terms),
        "shares": Caption("Sum of the groups' shares in the information", terms),
        "squared_shares": Caption("Sum of the squares of those shares", terms),
        "lone": Caption("Groups without which the coefficient could not be estimated", terms),
    }
    return {
        newton.DERIVATIVES.name: sums,
        newton.UNIFORM_OUTCOME.name: Caption("1 if nobody, or everybody, has the event"),
        newton.SCHOENFELD.name: hazards,
        newton.CLUSTERS.name: clusters,
    }


@captions_of.register
def _of_random_intercept(query: random.RandomIntercept) -> Captions:
    terms = query.model.outline().names
    columns, weights = [*terms, "residual"], ["weight", "its square", "its cube"]
    sums: Captions = {
        "within": Caption("Weighted products of the terms about their means", columns, columns),
        "between": Caption("Weighted products of the terms' means", weights, columns, columns),
        "weights": Caption("This site's weight", weights),
        "loss": Caption("Sum over the rows of the loss, which is lower for a better fit"),
        "determinant": derivatives([*terms, "variance ratio"], "the random effect's correction"),
        "squares": Caption("Sum of each term's squares", terms),
        "averages": Caption("Weighted products of the terms' plain and weighted means", terms),
        "constant": Caption("The part of the log likelihood that no coefficient changes"),
        "rows": Caption("Rows"),
        "clusters": Caption("Groups of rows or, if no column names them, rows"),
        "sites": HAS_ROWS,
        "varied_sites": Caption("1 if the outcome has two values or more"),
        "people_at_small_sites": Caption(f"People, if they are fewer than {query.min_cell}"),
    }
    return {random.RANDOM_SUMS.name: sums}


@captions_of.register
def _of_own_fit(query: by_site.FitAlone) -> Captions:
    terms = query.model.outline().names
    estimates = {
        "estimates": Caption("This site's own coefficients. 0 is withheld", terms),
        "errors": Caption("Their standard errors", terms),
        "freedom": Caption("Degrees of freedom"),
        "rows": Caption("Rows"),
        "is_rounded": Caption("Whether the number of rows is rounded"),
    }
    return {by_site.OWN_ESTIMATES.name: estimates, by_site.ANALYSED_ROWS.name: Caption("Rows")}


@captions_of.register
def _of_missing_counts(query: imputation_counts.CountMissing) -> Captions:
    variables = Layout.of(query.model).variables
    names, people = [v.name for v in variables], f"People, counted up to {query.enough},"
    columns: Captions = {
        place: {
            "rows_lacking": Caption(f"Rows that lack {name}"),
            "lacking": Caption(f"People who lack {name}"),
            "observed": Caption(f"People who have {name}"),
            "groups_lacking": Caption(f"People who lack {name} in every row"),
            "few_lacking": Caption(f"1 if the few who lack {name} are counted as having it"),
            "sparse_rows": Caption(f"Rows that lack {name}, if few people here have it"),
            "not_binary": Caption(f"1 if {name} has other values than 0 and 1"),
            "not_whole": Caption(f"1 if {name} has numbers that are not whole"),
            "off_scale": Caption(f"1 if {name} has a value that the formula cannot take"),
            "varying": Caption(f"1 if {name} varies within a group of rows"),
            "repeated": Caption(f"Groups, counted up to {query.enough}, with several of {name}"),
            "levels": Caption(f"People by {name}", variables[place].levels or ["0", "1"]),
            "total": Caption(f"Sum of {name}"),
            "summed_rows": Caption(f"Rows in the sum of {name}"),
            "observed_cells": Caption(f"{people} who have {name}, by cell of its predictors"),
            "lacking_cells": Caption(f"{people} who lack {name}, by cell of its predictors"),
            "lacking_others": Caption(f"{people} who have {name} and lack", names),
        }
        for place, name in enumerate(names)
    }
    counts: Captions = {"rows": Caption("Rows"), "people": Caption("People"), "columns": columns}
    return {imputation_counts.MISSING_COUNTS.name: counts}


@captions_of.register
def _of_imputation(query: imputation.ImputationStep) -> Captions:
    variables = Layout.of(query.plan.model).variables
    names = [variables[target.place].name for target in query.plan.targets(query.compatible)]
    regressions = {
        place: {
            "rows": Caption(f"Rows in the regression of {name}"),
            "sites": Caption(f"1 if this site has rows in the regression of {name}"),
            "gradient": Caption(f"Gradient of the regression of {name}"),
            "information": Caption(f"Information in the regression of {name}"),
            "squares": Caption(f"Sums of squares of the predictors of {name}"),
            "residual_squares": Caption(f"Sum of the squared residuals of {name}"),
            "intercepts_by_row": Caption(f"This site's intercept for {name}, times the rows"),
            "large_sites": Caption(f"1 if enough people have {name} to tell that intercept"),
            "intercepts": Caption(f"If so, the intercept for {name}"),
            "intercept_products": Caption(f"If so, the square of the intercept for {name}"),
        }
        for place, name in enumerate(names)
    }
    analysis: Captions = {
        "quadratic": quadratic(query.plan.model.outline().names),
        "excess": Caption("For counts, sums that show how far their variance exceeds their mean"),
        "pearson": Caption("Pearson's χ², for counts"),
        "freedom": Caption("Degrees of freedom"),
    }
    return {
        imputation.IMPUTATION_SUMS.name: {EACH: {"regressions": regressions, "analysis": analysis}}
    }
