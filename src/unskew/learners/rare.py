"""Classes, categories and values that only a few people have, and how one site merges them.

A term that sets apart 1 to `min_cell` − 1 people would show their rows in any sum of derivatives,
and their outcomes in its coefficient.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unskew.data.schema.schema import Feature, Schema
from unskew.learners.samples import Sample, array_names
from unskew.outcomes.cox import EVENT
from unskew.privacy.cells import people_by_code


class Merged(NamedTuple):
    """Rows in which nothing is rare. The masks say which inputs and which labels were changed."""

    rows: Sample
    inputs: np.ndarray
    labels: np.ndarray


def is_rare(people: np.ndarray | int, min_cell: int) -> np.ndarray:
    return (np.asarray(people) > 0) & (np.asarray(people) < min_cell)


def usual_value(values: np.ndarray, groups: np.ndarray | None, min_cell: int) -> tuple[float, int]:
    """The only value from which fewer than `min_cell` people may differ, and how many do.

    The value is NaN unless `min_cell` people have it.
    """
    if not len(values):
        return np.nan, 0
    one_each = values if groups is None else values[np.unique(groups, return_index=True)[1]]
    first = np.sort(one_each[: 2 * min_cell - 1])  # such a value is that of most of these people
    median = first[len(first) // 2]
    holding, differing = people_by_code(values != median, groups).tolist()
    return float(median) if holding >= min_cell else np.nan, differing


def columns_of(schema: Schema) -> Iterator[tuple[int, Feature]]:
    """Each column with the number of its first input. An array's columns are all numbers."""
    start = 0
    for feature in schema.features or [Feature(name, "number") for name in array_names(schema)]:
        yield start, feature
        start += feature.width


def level_codes(marks: np.ndarray) -> np.ndarray:
    """Which of a category's indicators is set in each row. One past the last stands for none."""
    return np.where(marks.any(1), marks.argmax(1), marks.shape[1])


def merge_rare(schema: Schema, rows: Sample, min_cell: int) -> Merged:
    """Give the few people of a rare class, level or value the commonest one among `rows`."""
    x, groups = rows.flat.copy(), rows.groups
    changed = np.zeros(x.shape[1], bool)
    for start, feature in columns_of(schema):
        inputs = slice(start, start + feature.width)
        if feature.kind == "category":
            codes, rare = _merge_codes(
                level_codes(x[:, inputs]), groups, feature.width + 1, min_cell
            )
            x[:, inputs], changed[inputs] = codes[:, None] == np.arange(feature.width), rare[:-1]
            continue
        if schema.features:
            changed[inputs] = _merge_gaps(x[:, inputs], groups, min_cell)
        observed = x[:, start + 1] == 0 if feature.marks_missing else slice(None)
        owners = None if groups is None else groups[observed]
        usual, differing = usual_value(x[observed, start], owners, min_cell)
        if is_rare(differing, min_cell):
            x[observed, start], changed[start] = np.nan_to_num(usual), True
    y, labels = _merge_labels(schema, rows, min_cell)
    return Merged(Sample(x.reshape(rows.x.shape), y, groups), changed, labels)


def _merge_codes(
    codes: np.ndarray, groups: np.ndarray | None, size: int, min_cell: int
) -> tuple[np.ndarray, np.ndarray]:
    people = people_by_code(codes, groups, size)
    rare = is_rare(people, min_cell)
    return np.where(rare[codes], people.argmax(), codes), rare


def _merge_gaps(inputs: np.ndarray, groups: np.ndarray | None, min_cell: int) -> np.ndarray:
    """Change a number and any indicator of its missing values in place, and say which changed."""
    is_missing = (inputs[:, 0] == 0) & np.signbit(inputs[:, 0])
    few_observed, few_missing = is_rare(people_by_code(is_missing, groups), min_cell)
    if few_observed:
        inputs[:, 0], inputs[:, 1:] = -0.0, 1
    elif few_missing:
        inputs[is_missing] = 0.0
    return np.array([few_observed, few_observed or few_missing])[: inputs.shape[1]]


def _merge_labels(schema: Schema, rows: Sample, min_cell: int) -> tuple[np.ndarray, np.ndarray]:
    """A few events count as censored. The mask is by class, or has one entry without classes."""
    if schema.classes:
        return _merge_codes(rows.y, rows.groups, len(schema.classes), min_cell)
    y = rows.y.copy()
    if schema.outcome_kind == "survival":
        rare = is_rare(people_by_code(y[:, EVENT] > 0, rows.groups)[1:], min_cell)
        y[:, EVENT] *= not rare[0]
        return y, rare
    usual, differing = usual_value(y, rows.groups, min_cell)
    if few := is_rare(differing, min_cell):
        y[:] = np.nan_to_num(usual, nan=schema.label_mean)
    return y, few[None]
