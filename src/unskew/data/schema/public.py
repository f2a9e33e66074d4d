"""Agreeing on a schema that `--schema` gives. The sites tell only the layout of their data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from unskew.core.errors import InputError, listed
from unskew.core.notes import Note, NoteKind
from unskew.data.checks.new_values import unfamiliar_values
from unskew.data.dataset import Dataset
from unskew.data.names import header_key
from unskew.data.read_options import ReadOptions
from unskew.data.schema.schema import Agreement, Schema
from unskew.data.spellings import name_places
from unskew.data.table import Table
from unskew.outcomes.base import OutcomeKind

DESCRIPTION = "The inputs are prepared as --schema says, and with no exact statistic of these rows."


def public_table(
    given: Schema, held: Mapping[str, Sequence[str]], outcome: OutcomeKind, reading: ReadOptions
) -> Agreement:
    """`held` says which of the codebook's columns each site has."""
    if not given.features:
        raise InputError(
            "The data is a table, and --schema has no columns. List them in [columns]."
        )
    names = tuple(feature.name for feature in given.features)
    for site, columns in held.items():
        if absent := [name for name in names if name not in columns]:
            raise InputError(
                f"--schema names {listed(absent)}, and site {site} has no such input. Correct the "
                "file, or give --rename."
            )
    width = sum(feature.width for feature in given.features)
    headers = *names, *reading.label_columns.values()
    schema = Schema("table", (), (width,), features=given.features, headers=headers)
    return Agreement(_labelled(replace(schema, reading=reading), given, outcome), DESCRIPTION)


def public_arrays(given: Schema, own: Schema, outcome: OutcomeKind, normalize: bool) -> Agreement:
    """`own` has the shape and the type that the sites hold."""
    if given.features:
        raise InputError("--schema lists columns, and the data is no table. Give it only classes.")
    if own.form == "libsvm":
        if len(given.shape) != 1:
            raise InputError("For LIBSVM files, --schema needs their width, as in shape = [123].")
        own = replace(own, shape=given.shape, first_index=given.first_index)
    if (normalize or given.mean) and len(given.mean) != own.shape[0]:
        raise InputError(
            f"To standardise the inputs, --schema needs lists named mean and deviation with "
            f"{own.shape[0]:,} numbers each. Add them, or drop --normalize."
        )
    schema = replace(own, mean=given.mean, deviation=given.deviation)
    return Agreement(_labelled(schema, given, outcome), DESCRIPTION)


def _labelled(schema: Schema, given: Schema, outcome: OutcomeKind) -> Schema:
    schema = replace(schema, outcome_kind=outcome, public=True, spent=given.spent)
    if outcome == "classes":
        if len(given.classes) < 2:
            raise InputError('--schema needs two or more classes, as in classes = ["no", "yes"].')
        return replace(schema, classes=given.classes)
    if outcome == "survival":
        return schema
    if given.outcome_kind != "regression":
        raise InputError(
            "For regression, --schema needs the label's scale, as in label = {low = 0, high = 100}."
        )
    return replace(schema, label_mean=given.label_mean, label_deviation=given.label_deviation)


def check_rows(schema: Schema, dataset: Dataset) -> Iterator[str]:
    """Where the rows are: refuse a class that `--schema` lacks, and warn of other misfits."""
    places = name_places(schema.classes, dataset.classes)
    if unknown := [name for name, place in zip(dataset.classes, places, strict=True) if place < 0]:
        raise InputError(
            f"The label has {listed(unknown)}, and the classes of --schema are "
            f"{listed(schema.classes, 12)}. Add what is missing there, or give --recode."
        )
    if isinstance(table := dataset.train.x, Table):
        named = {header_key(feature.name) for feature in schema.features}
        if unused := [name for name in table.columns if header_key(name) not in named]:
            yield f"These columns are left out, as --schema does not name them: {listed(unused, 12)}."
        # A public scale is only a guess, so only a value far beyond it says anything.
        features = tuple(f for f in schema.features if f.kind == "category" and not f.marks_other)
        for text in unfamiliar_values(table, replace(schema, features=features)):
            yield Note(f"{text} Or list it in --schema.", NoteKind.DOUBT)
        for feature in (f for f in schema.features if f.kind == "number"):
            gaps = np.abs(table.column(feature.name).numbers - feature.mean) / feature.deviation
            if (gaps > 6).mean() > 0.25:
                text = (
                    f"Column '{feature.name}' lies far from its scale in --schema. Check the unit."
                )
                yield Note(text, NoteKind.DOUBT)
