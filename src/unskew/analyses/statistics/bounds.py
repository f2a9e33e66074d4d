"""Which columns of a codebook have the public bounds that noisy statistics need."""

from dataclasses import replace
from pathlib import Path

from unskew.core.errors import InputError
from unskew.data.schema.bounded import BoundedColumns
from unskew.data.schema.codebook import Codebook, ColumnEntry, read_entries
from unskew.data.schema.schema import Feature, Schema


def read_bounds(path: Path) -> tuple[Codebook, Schema]:
    codebook = read_entries(path)
    if not codebook.columns:
        raise InputError(
            f"The --schema file {path} has no [columns], and noisy statistics are of a table's "
            "columns. List them there."
        )
    return codebook, replace(codebook.as_schema(), public=True)


def columns_to_measure(codebook: Codebook, agreed: Schema) -> BoundedColumns:
    """List the categories, and the numbers that have both bounds."""
    features = tuple(
        _between_bounds(entry).feature(name)
        for name, entry in codebook.columns.items()
        if entry.categories or entry.is_bounded
    )
    name, label = agreed.reading.label or "label", None
    if agreed.outcome_kind == "classes":
        label = Feature(name, "category", categories=agreed.classes)
    elif agreed.outcome_kind == "regression" and codebook.label and codebook.label.is_bounded:
        label = _between_bounds(codebook.label).feature(name)
    if not features and (label is None or label.kind == "category"):
        raise InputError(
            "No column in --schema has bounds or categories, so there is nothing to measure. "
            "Write the numbers as in age = {low = 18, high = 100}."
        )
    return BoundedColumns(features, label)


def _between_bounds(entry: ColumnEntry) -> ColumnEntry:
    """Drop any mean, so that the entry's scale is that of its bounds."""
    return entry.model_copy(update={"mean": None, "deviation": None})
