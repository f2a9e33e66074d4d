"""A table's inputs, from what the sites told of its columns."""

from dataclasses import replace

import numpy as np

from unskew.core.errors import InputError, quoted
from unskew.core.moments import ColumnStats
from unskew.data import limits
from unskew.data.names import merge_spellings
from unskew.data.schema.schema import Feature
from unskew.queries.base import Answers
from unskew.queries.schema.census import ColumnCensus
from unskew.queries.schema.centres import DENSEST, Densest
from unskew.queries.schema.summary import CATEGORY_NAMES, IDENTIFIERS, MOMENTS, Summary


def scales_of(answers: Answers, divisor: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and the standard deviation of each numeric column or channel."""
    moments: ColumnStats = answers.total(MOMENTS)
    deviation = np.sqrt(moments.squares / np.maximum(moments.count, 1))
    deviation = np.where(deviation > 1e-12 * np.abs(moments.mean), deviation / divisor, 1)
    ranges = answers.total(DENSEST)
    centres = moments.mean if ranges is None else Densest.of(ranges).centres(moments.mean)
    return centres / divisor, deviation


def features_of(
    censuses: dict[str, ColumnCensus], asked: Summary, answers: Answers, rows: int
) -> tuple[Feature, ...]:
    """Return the inputs in the columns' order, less identifiers and what has nothing to give."""
    features, moments = {}, answers.total(MOMENTS)
    scales = np.transpose(scales_of(answers)).tolist() if asked.numbers else []
    for place, name in enumerate(asked.numbers):
        census, count = censuses[name], moments.count[place]
        mean, deviation = scales[place]
        if not np.isfinite([moments.mean[place], moments.squares[place]]).all():
            raise InputError(f"Column '{name}' has numbers too large to add up. Scale them down.")
        # If every value that differs was withheld, nothing says how to scale those.
        if count and (moments.squares[place] or count >= census.numbers + census.truths):
            features[name] = Feature(name, "date" if census.dated else "number", mean, deviation)
    for place, name in enumerate(asked.categories):
        told = [columns[place] for columns in answers.by_site(CATEGORY_NAMES).values()]
        shared = merge_spellings(dict.fromkeys(names, 1) for names, _ in told)
        what, fix = (
            f"Column '{name}' has {{}} categories",
            f"Leave it out with --drop {quoted(name)}.",
        )
        limits.check(len(shared), limits.CATEGORIES, what, fix)
        if shared:
            has_rare = any(rare for _, rare in told)
            features[name] = Feature(name, "category", categories=(*shared,), marks_other=has_rare)
    flagged = zip((*asked.numbers, *asked.categories), answers.total(IDENTIFIERS)[0], strict=True)
    identifiers = {name for name, at_rows in flagged if 2 * at_rows > rows}
    return tuple(
        replace(features[name], marks_missing=census.blanks >= asked.min_category)
        for name, census in censuses.items()
        if name in features and name not in identifiers
    )
