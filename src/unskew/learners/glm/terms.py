"""The terms of a linear model, as the user's columns name them."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from unskew.core.tree import record
from unskew.data.schema.schema import Feature, Schema
from unskew.learners.samples import array_names


@record(tag="unskew:Term")
class Term:
    """Input number `input`, which is (a value of `column` − `mean`) / `deviation`."""

    name: str
    column: str
    input: int
    kind: Literal["number", "mark", "reference"] = "number"
    mean: float = 0
    deviation: float = 1


def terms_of(schema: Schema, nonzero: np.ndarray) -> tuple[Term, ...]:
    """`nonzero` counts the training rows of each input. A mark that none has is no term."""
    if not schema.features:
        return tuple(_array_terms(schema))
    terms: list[Term] = []
    start = 0
    for feature in schema.features:
        terms += _column_terms(feature, start, nonzero[start : start + feature.width])
        start += feature.width
    return tuple(terms)


def _column_terms(feature: Feature, start: int, counts: np.ndarray) -> Iterator[Term]:
    name, levels, reference = feature.name, list(feature.categories), None
    if feature.kind == "category":
        reference = min(range(len(levels)), key=lambda place: (-counts[place], levels[place]))
    else:
        yield Term(name, name, start, "number", feature.mean, feature.deviation)
    levels += ["(other)"] * feature.marks_other + ["(missing)"] * feature.marks_missing
    for place, level in enumerate(levels, feature.width - len(levels)):
        if counts[place]:
            kind: Literal["mark", "reference"] = "reference" if place == reference else "mark"
            yield Term(f"{name}={level}", name, start + place, kind)


def _array_terms(schema: Schema) -> Iterator[Term]:
    names = array_names(schema)
    means, deviations = schema.mean or (0.0,), schema.deviation or (1.0,)
    for place, name in enumerate(names):
        channel = place * len(means) // len(names)
        scale = means[channel] * schema.divisor, deviations[channel] * schema.divisor
        yield Term(name, name, place, "number", *scale)
