"""Agreeing on the knots and centres of a formula's functions, from sums over all the sites."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.analyses.describe.quantiles import pooled_quantiles
from unskew.core.errors import InputError
from unskew.core.moments import ColumnStats
from unskew.data.formulas.levels import variable_of
from unskew.data.formulas.syntax import Column
from unskew.data.formulas.tokens import cannot_use
from unskew.data.formulas.transforms import (
    Constants,
    Fitted,
    Polynomial,
    Scaling,
    Spline,
    Transform,
)
from unskew.data.variables import Frame, Variable
from unskew.learners.rare import is_rare
from unskew.queries.describe.histograms import origin_of
from unskew.queries.describe.quantiles import fine_grid
from unskew.queries.estimate.constants import (
    CountArguments,
    MeasureArguments,
    RefineArguments,
    open_transforms,
)
from unskew.queries.estimate.model import Model

TAIL = 0.01  # the share of the rows beyond each of a spline's bounds, where that is enough people
STEPS_BETWEEN_KNOTS = 20  # at least, on the grid to which a knot is rounded
LEAST_NEW_VARIANCE = 1e-9  # that each power of a standardised value must add to the lower ones


def agree_on_constants(consortium: Consortium, model: Model) -> Constants:
    """Find what `Model.constants` needs. A formula that writes it all out takes no exchange.

    The first exchange only counts people, so that queries that wait for one may share it. Centres
    take one more, and knots and polynomials two.
    """
    if not (transforms := open_transforms(model)):
        return {}
    fewest = _checked_fewest_rows(consortium, model)
    splines = {text: t for text, t in transforms.items() if isinstance(t, Spline)}
    others = [transform for text, transform in transforms.items() if text not in splines]
    variables = {text: _variable(spline, model) for text, spline in splines.items()}
    origins = {text: origin_of(variable) for text, variable in variables.items()}
    moments, coarse = consortium.ask(MeasureArguments(model, origins))
    measured = list(_each_with_moments(others, moments)) if moments else []
    constants = {t.text: _scaling(t, *own) for t, own in measured if isinstance(t, Scaling)}
    polynomials = {
        t.text: (t, _standard(t, *own)) for t, own in measured if isinstance(t, Polynomial)
    }
    if not (polynomials or splines):
        return constants
    shares = {t: _shares(spline, int(coarse[t].sum()), fewest) for t, spline in splines.items()}
    grids = {t: fine_grid(coarse[t], shares[t], fewest, origin=origins[t]) for t in splines}
    standards = {text: standard for text, (_, standard) in polynomials.items()}
    power_sums, fine = consortium.ask(RefineArguments(model, standards, grids))
    for text, (polynomial, standard) in polynomials.items():
        constants[text] = _recurrence(polynomial, power_sums[text], *standard)
    for text, spline in splines.items():
        quantiles = pooled_quantiles(coarse[text], grids[text], fine[text], shares[text], fewest)
        knots = _knots(spline, [quantile and quantile.value for quantile in quantiles])
        constants[text] = {"knots": knots, "dated": np.array([variables[text].kind == "date"])}
    return constants


def constants_in_words(constants: Constants | None) -> str:
    """Write the sentences of a methods paragraph that state the knots and centres, or ""."""
    return " ".join(_in_words(text, fitted) for text, fitted in (constants or {}).items())


def _in_words(text: str, fitted: Fitted) -> str:
    if "alpha" in fitted:
        return f"The polynomials of {text} were orthonormal over the rows of all sites."
    if "centre" in fitted:
        centre, scale = fitted["centre"][0], fitted["scale"][0]
        steps = [f"centred at {centre:.6g}"] if centre else []
        steps += [f"divided by {scale:.6g}"] if scale != 1 else []
        return f"In {text}, the values were {' and '.join(steps) or 'left as they were'}."
    lower, *inner, upper = (
        str(np.datetime64(round(knot), "D")) if fitted["dated"][0] else f"{knot:.12g}"
        for knot in fitted["knots"].tolist()
    )
    knots = f"knots at {', '.join(inner[:-1])} and {inner[-1]}" if len(inner) > 1 else None
    knots = knots or (f"a knot at {inner[0]}" if inner else "no inner knot")
    return f"The spline {text} had {knots}, and boundary knots at {lower} and {upper}."


def _checked_fewest_rows(consortium: Consortium, model: Model) -> int:
    """Refuse an argument that rests on a few people. Return the rows that enough people have."""
    enough = max(consortium.rules.min_cell, 1)
    counts = consortium.ask(CountArguments(model, enough))
    for text in open_transforms(model):
        if not counts.behind[text][0] or is_rare(counts.behind[text], enough).any():
            few = f"fewer than {enough} people" if enough > 1 else "nobody"
            raise cannot_use(text, f"it has a value for, or sets apart, {few}. Leave it out.")
    return math.ceil(enough * counts.rows / max(counts.people, 1))


def _variable(spline: Spline, model: Model) -> Variable:
    if isinstance(spline.argument, Column):
        return variable_of(spline.argument, Frame.empty(model.selection.variables))
    return Variable(spline.argument.text, "number")


def _each_with_moments(
    transforms: Sequence[Transform], moments: ColumnStats
) -> Iterator[tuple[Transform, list[float]]]:
    """Pair each function with its argument's count, mean and sum of squares."""
    table = np.column_stack([moments.count, moments.mean, moments.squares])
    return zip(transforms, table.tolist(), strict=True)


def _scaling(scaling: Scaling, count: float, mean: float, squares: float) -> Fitted:
    centre = mean if scaling.centre is None else scaling.centre
    if (scale := scaling.scale) is None:
        squares += count * (mean - centre) ** 2
        if squares <= 0:
            raise _constant(scaling)
        scale = math.sqrt(squares / max(count - scaling.ddof, 1))
    return {"centre": np.array([centre]), "scale": np.array([scale])}


def _standard(
    polynomial: Polynomial, count: float, mean: float, squares: float
) -> tuple[float, float]:
    if squares <= 0:
        raise _constant(polynomial)
    return mean, math.sqrt(squares / count)


def _constant(transform: Transform) -> InputError:
    return cannot_use(transform.text, "everybody has the same value. Leave it out.")


def _recurrence(polynomial: Polynomial, sums: np.ndarray, mean: float, deviation: float) -> Fitted:
    """Find the orthogonal polynomials from the Cholesky factor of the moments (Golub and Welsch)."""
    powers = np.arange(polynomial.degree + 1)
    moments = sums[powers[:, None] + powers]
    try:
        factor = np.linalg.cholesky(moments).T
    except np.linalg.LinAlgError:
        factor = np.zeros_like(moments)
    norms = factor.diagonal()
    if (norms**2 <= LEAST_NEW_VARIANCE * moments.diagonal()).any():
        raise cannot_use(
            polynomial.text, "there are too few different values for that degree. Lower it."
        )
    alpha = np.diff(factor.diagonal(1) / norms[:-1], prepend=0)
    return {"alpha": mean + deviation * alpha, "norms2": (norms * deviation**powers) ** 2}


def _shares(spline: Spline, rows: int, fewest: int) -> list[float]:
    """List the shares of the rows that should lie below each bound and each inner knot."""
    tail = min(max(TAIL, (fewest - 1) / max(rows - 1, 1)), 0.5)
    return [tail, *np.linspace(0, 1, len(spline.written))[1:-1].tolist(), 1 - tail]


def _knots(spline: Spline, quantiles: Sequence[float | None]) -> np.ndarray:
    """Fill in the knots that the formula leaves open, and round them."""
    knots = [
        own if own is not None else q for own, q in zip(spline.written, quantiles, strict=True)
    ]
    known = [knot for knot in knots if knot is not None]
    if len(known) == len(knots) and len(knots) > 2 and spline.written[1] is not None:
        margin = (max(known) - min(known)) / 10  # for a bound that a written knot has passed
        if spline.written[0] is None and known[0] >= known[1]:
            known[0] = known[1] - margin
        if spline.written[-1] is None and known[-1] <= known[-2]:
            known[-1] = known[-2] + margin
    gaps = [high - low for low, high in pairwise(known)]
    if len(known) < len(knots) or min(gaps) <= 0:
        raise cannot_use(
            spline.text,
            "there are too few people or different values to place its knots between its bounds. "
            "Lower df, or write out knots=[...], lower_bound and upper_bound.",
        )
    nearest = np.minimum([gaps[0], *gaps], [*gaps, gaps[-1]])
    digits = -np.floor(np.log10(nearest / STEPS_BETWEEN_KNOTS)).astype(int)
    rounded = map(round, known, digits.tolist())
    return np.array(
        [r if own is None else own for own, r in zip(spline.written, rounded, strict=True)], float
    )
