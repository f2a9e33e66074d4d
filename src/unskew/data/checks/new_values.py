"""What looks wrong with new rows, judged by the schema that a model was saved with."""

import math
from collections.abc import Iterator

import numpy as np

from unskew.core.errors import listed
from unskew.core.notes import Note, NoteKind
from unskew.data.dataset import Rows
from unskew.data.names import number_text, recode_option, rows_of
from unskew.data.readers.sources import Source, site_names
from unskew.data.schema.codings import two_codes
from unskew.data.schema.encode import category_places
from unskew.data.schema.schema import Feature, Schema
from unskew.data.table import Column, Table

FAR = 6  # standard deviations
TAIL_STEP = 3  # a row that is this many times as far as the next is no part of a tail
TAIL_VARIANCE = 4  # nor are rows that add this many times the training rows' variance
FEWEST_TAIL_VALUES = 5
BY_CHANCE = 1e-3


def blank_examples(table: Table) -> Iterator[str]:
    """`table` has only the model's columns."""
    blank = np.all([column.is_blank for column in table.columns.values()], 0)
    if blank.any():
        where = rows_of(table.origin[blank, 1], table.sources[0])
        yield (
            f"{blank.sum():,} of {len(table):,} rows are empty in every column that the model uses, "
            f"so their predictions say nothing about them: {where}."
        )


def unfamiliar_values(table: Table, schema: Schema) -> Iterator[str]:
    """At most one note for each of the model's columns."""
    for feature in schema.features:
        column, note = table.column(feature.name), None
        if column.is_blank.all():
            if len(table) > 1 and not feature.marks_missing:
                note = "all rows are empty, which hardly any training row was."
        elif feature.kind == "category":
            note = _other_categories(feature, column)
        elif feature.kind == "number":
            note = _other_codes(feature, column) or _extremes(feature, column, table)
            note = note or _other_unit(feature, column)
        if note:
            yield f"In column '{feature.name}', {note}"


def unlike_training(test: Rows | None, schema: Schema) -> Iterator[str]:
    """The columns of a `--test` table that seem to be written in another way altogether."""
    if test is None or not isinstance(table := test.x, Table):
        return
    source = table.sources[0]
    site = site_names([Source(source, source)])[0]
    for feature in schema.features:
        column, note = table.column(feature.name), None
        if feature.kind == "number":
            note = _other_codes(feature, column, site) or _other_unit(feature, column)
        elif feature.kind == "category" and not feature.marks_other:
            others = category_places(feature, column) == len(feature.categories)
            note = _other_categories(feature, column, site) if others.mean() > 0.25 else None
        if note:
            yield Note(
                f"In column '{feature.name}' of {source}, {note}",
                NoteKind.DOUBT,
                f"{feature.name} in the test set",
            )


def _other_categories(feature: Feature, column: Column, site: str | None = None) -> str | None:
    others = category_places(feature, column) == len(feature.categories)
    if not others.any():
        return None
    values = list(column[others].as_names()[0])
    pooled = (
        ' They count as "other", as the rare values of training did.' if feature.marks_other else ""
    )
    return (
        f"{others.sum():,} of {len(others):,} rows have a value that the model has no category for: "
        f"{listed(values)}.{pooled} It knows {listed(feature.categories)}. If one of these is meant, "
        f"add {recode_option(site, feature.name, values[0], 'NEW')}."
    )


def _other_codes(feature: Feature, column: Column, site: str | None = None) -> str | None:
    codes, numbers = two_codes(feature.mean, feature.deviation**2), column.numbers
    others = ~np.isnan(numbers) & ~np.isin(numbers, list(map(float, codes)))
    if not (codes and others.any()):
        return None
    values = list(map(number_text, np.unique(numbers[others]).tolist()))
    return (
        f"{others.sum():,} of {len(others):,} rows have {listed(values)}, and training had only "
        f"{' and '.join(codes)}. If the codes differ, change each as in "
        f"{recode_option(site, feature.name, values[0], 'NEW')}."
    )


def _extremes(feature: Feature, column: Column, table: Table) -> str | None:
    numbers = column.numbers
    rare_flag = np.isin(numbers, (0, 1)) & (0 <= feature.mean <= 1)
    distances = np.where(rare_flag, 0, np.abs(numbers - feature.mean) / feature.deviation)
    tiny = (10 * numbers < feature.mean) & (feature.mean > 4 * feature.deviation)
    far = (distances > FAR) | (tiny & ~rare_flag)
    if 0 < far.mean() <= FAR**-2:  # as many as a long tail can give, which is longer in more rows
        far &= distances > 1.5 * len(numbers) ** 0.25
        far &= distances > _end_of_tail(distances, far)
    if not (rows := np.flatnonzero(far)).size:
        return None
    return (
        f"{len(rows):,} of {len(table):,} rows are far from the training mean of {feature.mean:.3g}, "
        f"such as {numbers[rows[0]]:g} in {table.place_of(rows[0])}. Check the unit."
    )


def _end_of_tail(distances: np.ndarray, far: np.ndarray) -> float:
    """Return the distance from the mean up to which the rows may be the column's own long tail.

    A tail thins out gradually, and the training rows' standard deviation has room for it. Where most
    rows have one value, such as 0, that deviation says little, and the others are judged alone.
    """
    steps, counts = np.unique(distances[~np.isnan(distances)], return_counts=True)
    if 2 * counts.max() > counts.sum() and len(steps) > FEWEST_TAIL_VALUES:
        steps = np.delete(steps, counts.argmax())
    elif np.square(distances[far]).sum() > TAIL_VARIANCE * len(distances):
        return 0
    is_break = (steps[1:] > FAR) & (steps[1:] > TAIL_STEP * steps[:-1])
    return steps[:-1][is_break].min(initial=np.inf)


def _other_unit(feature: Feature, column: Column) -> str | None:
    """Whether the numbers are a multiple of the training rows', and too far off to be chance.

    Cantelli's inequality bounds the share of training rows beyond a value, whatever their
    distribution. So a skewed column, most of whose values lie below its mean, raises no alarm.
    """
    numbers = column.numbers[~np.isnan(column.numbers)]
    if not len(numbers) or min(middle := float(np.median(numbers)), feature.mean) <= 0:
        return None
    ratio = max(middle / feature.mean, feature.mean / middle)
    if ratio < 2 or two_codes(feature.mean, feature.deviation**2):
        return None
    distances = (numbers - feature.mean) / feature.deviation * np.sign(middle - feature.mean)
    beyond_half, beyond_all = (1 / (1 + max(d, 0) ** 2) for d in np.quantile(distances, [0.5, 0]))
    half = math.sqrt(4 * beyond_half * (1 - beyond_half)) if beyond_half < 0.5 else 1  # Chernoff
    if min(half, beyond_all) ** len(numbers) > BY_CHANCE and not (ratio > 10 and beyond_half < 0.1):
        return None
    return (
        f"the values are about {middle:.3g}, and those of training averaged {feature.mean:.3g}. "
        "Check the unit."
    )
