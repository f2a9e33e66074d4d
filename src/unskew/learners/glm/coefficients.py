"""A linear model's estimates with their intervals, in the file's units."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unskew.data.schema.schema import Schema
from unskew.learners.glm.clusters import sandwich
from unskew.learners.glm.sums import Design, GlmSums, GroupSums
from unskew.learners.glm.terms import Term

INTERCEPT = "(intercept)"
UPPER = 0.975


def covariance_of(
    sums: GlmSums, penalty: np.ndarray, groups: GroupSums, linear_rows: int | None
) -> tuple[np.ndarray, float]:
    """The estimates' covariance, and the degrees of freedom of Student's t for their intervals.

    Where the rows have groups it is the sandwich estimate, with Stata's small-sample factors.
    `linear_rows` counts the training rows of a linear model, and is None for any other.
    """
    inverse = np.linalg.inv(sums.hessian + penalty)
    freedom, scale, factor = math.inf, 1.0, 1.0
    if linear_rows is not None:
        freedom = _positive(linear_rows - len(inverse))
        scale, factor = 2 * sums.loss / freedom, (linear_rows - 1) / freedom
    if groups.count == 0:
        return scale * inverse, freedom
    return sandwich(inverse, groups, factor), _positive(groups.count - 1)


def _positive(count: int) -> float:
    return count if count > 0 else math.nan


def coefficient_rows(
    schema: Schema,
    terms: Sequence[Term],
    design: Design,
    site_names: Sequence[str],
    beta: np.ndarray,
    covariance: np.ndarray,
    degrees_of_freedom: float,
) -> list[dict[str, Any]]:
    """The rows of `coefficients.csv`. None stands for an empty cell."""
    from scipy.special import stdtrit  # slow to import

    first, quantile = design.intercepts, float(stdtrit(degrees_of_freedom, UPPER))
    place_of = {int(number): place for place, number in enumerate(design.inputs, first)}
    to_units = np.eye(design.size)
    for term in terms:
        if (place := place_of.get(term.input)) is not None:
            to_units[place, place] = 1 / term.deviation
            to_units[:first, place] = -term.mean / term.deviation
    to_units *= schema.label_deviation
    intercepts = [f"{INTERCEPT}={site_names[site]}" for site in design.sites] or [INTERCEPT] * first
    rows, has_notes = [], any(term.note for term in terms)
    for margin, own in enumerate(beta):
        block = slice(margin * design.size, (margin + 1) * design.size)
        estimates = to_units @ own + schema.label_mean * (np.arange(design.size) < first)
        variances = ((to_units @ covariance[block, block]) * to_units).sum(1)
        errors = np.sqrt(np.maximum(variances, 0))
        cells = np.array([estimates, errors, *(estimates + [[-quantile], [quantile]] * errors)]).T
        named = [(name, "", cells[place]) for place, name in enumerate(intercepts)]
        for term in terms:
            unfitted = [0.0 if term.kind == "reference" else np.nan, *[np.nan] * 3]
            place = place_of.get(term.input)
            named.append((term.name, term.note, unfitted if place is None else cells[place]))
        is_named = len(beta) > 1 or design.classes is not None
        of_class = {"class": schema.classes[margin + 1]} if is_named else {}
        if design.classes is not None:
            of_class["against"] = schema.classes[0]
        rows += [
            {"term": name, **_cells(values), **of_class, **({"note": note} if has_notes else {})}
            for name, note, values in named
        ]
    return rows


def _cells(values: Any) -> dict[str, float | None]:
    named = zip(("estimate", "se", "low", "high"), values, strict=True)
    return {name: float(value) if np.isfinite(value) else None for name, value in named}
