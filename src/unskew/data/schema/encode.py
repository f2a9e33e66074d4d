"""Applying a schema. Each row is treated on its own, wherever it is held."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unskew.core.errors import InputError, listed, quoted
from unskew.data import limits
from unskew.data.dataset import Rows
from unskew.data.lookup import places_among
from unskew.data.missing_words import ABSENCE_WORDS, LEVEL_WORDS
from unskew.data.names import is_number, missing_option
from unskew.data.schema.schema import Feature, Schema
from unskew.data.sparse import compact, is_sparse
from unskew.data.spellings import name_places, plain_name
from unskew.data.table import Column, Table


def encode_rows(schema: Schema, rows: Rows, classes: list[str]) -> Rows:
    """`classes` are the names by which `rows.y` is numbered."""
    if schema.outcome_kind != "classes":
        return replace(rows, x=encode_inputs(schema, rows.x))
    y = class_places(schema.classes, classes, rows.y)
    return replace(rows, x=encode_inputs(schema, rows.x), y=y)


def class_places(agreed: Sequence[str], classes: Sequence[str], y: np.ndarray) -> np.ndarray:
    """Renumber labels by the agreed classes. A label that no site could name stops this one."""
    places = np.array(name_places(agreed, classes), np.int64)[y]
    if unknown := [f"'{classes[code]}'" for code in np.unique(y[places < 0])]:
        raise InputError(
            f"Too few people here have the label {listed(unknown)} for it to leave this site, and "
            f"the study's classes are {listed(agreed, 12)}. If it is a slip or a comment, correct "
            "it in the file. If it is a class, have the coordinator list it in a --schema file."
        )
    return places


def encode_inputs(schema: Schema, x: Any, trained: bool = False) -> Any:
    """Once a model is `trained`, no advice may be to change the schema."""
    if isinstance(x, Table):
        return _table_inputs(schema, x, trained)
    if schema.form == "libsvm":
        x = x[:, schema.first_index :]
        x.resize(x.shape[0], schema.shape[0])
    return compact(x) if is_sparse(x) else x.astype(schema.dtype, copy=False)


def _table_inputs(schema: Schema, table: Table, trained: bool) -> np.ndarray:
    fix = "Use fewer rows, or --drop columns with many categories."
    limits.check(len(table) * schema.shape[0], limits.CELLS, "The inputs would have {} cells", fix)
    x = np.zeros((len(table), schema.shape[0]), np.float32)
    start = 0
    for feature in matched_features(schema):
        column, own = table.column(feature.name), x[:, start : start + feature.width]
        if feature.kind == "category":
            places = category_places(feature, column)
            is_missing = places < 0
            has_input = places < len(feature.categories) + feature.marks_other
            rows = np.flatnonzero(has_input & ~is_missing)
            own[rows, places[rows]] = 1
        else:
            column = column.with_codes().as_numbers()
            own[:, 0], is_missing = _standardised(feature, column, table, trained), column.is_blank
        if feature.marks_missing:
            own[:, -1] = is_missing
        start += feature.width
    return x


def _standardised(feature: Feature, column: Column, table: Table, trained: bool) -> np.ndarray:
    name = feature.name
    if (words := np.flatnonzero(column.is_text)).size:
        word = next(iter(column[words[:1]].text_counts()))
        fix = f"Correct it, or give {missing_option(name, word)} if it stands for a gap."
        if not trained:
            options = f"--categorical {quoted(name)} or --drop {quoted(name)}"
            fix += f" If the values are names, give {options}."
        if is_number(word.replace(",", ".")):
            fix = "Write the column with one decimal mark, and name it with --decimal."
        raise InputError(
            f"Column '{name}' holds {feature.kind}s, but {table.place_of(words[0])} has '{word}'. {fix}"
        )
    if column.dated != (feature.kind == "date") and not column.is_blank.all():
        found = "dates" if column.dated else "plain numbers"
        raise InputError(
            f"Column '{name}' holds {feature.kind}s, but {table.sources[0]} has {found} there. "
            "Write it as in the training data."
        )
    values = (column.numbers - feature.mean) / feature.deviation
    if (huge := np.flatnonzero(np.abs(values) > np.finfo(np.float32).max)).size:
        raise InputError(f"Column '{name}' is too large in {table.place_of(huge[0])}. Correct it.")
    values += 0.0  # no −0 is left, so that trees can tell a gap from the mean by its sign
    values[np.isnan(values)] = -0.0
    return values


def matched_features(schema: Schema) -> tuple[Feature, ...]:
    """Return the features as cells are matched with them. Earlier releases ignored all zeros."""
    if not schema.reading.legacy_values:
        return schema.features
    return tuple(
        replace(feature, categories=tuple(map(plain_name, feature.categories)))
        for feature in schema.features
    )


def category_places(feature: Feature, column: Column) -> np.ndarray:
    """Return each row's place among the categories: their count for another value, −1 if missing.

    A word such as "None" or "-" that is no category is missing, unless it may have been one of the
    rare values in training.
    """
    may_be_rare = ABSENCE_WORDS if feature.marks_missing else LEVEL_WORDS
    missing = LEVEL_WORDS - may_be_rare if feature.marks_other else LEVEL_WORDS
    return places_among(column, feature.categories, missing)
