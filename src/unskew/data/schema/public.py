"""Agreeing on a schema that `--schema` gives. The sites tell only the layout of their data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from unskew.core.errors import InputError, listed
from unskew.core.notes import Note, NoteKind
from unskew.data.dataset import Dataset
from unskew.data.names import header_key, value_key
from unskew.data.read_options import ReadOptions
from unskew.data.schema.messages import ColumnCounts, SiteOutline
from unskew.data.schema.schema import Agreement, Schema
from unskew.data.table import Table
from unskew.data.unfamiliar import unfamiliar_values

DESCRIPTION = "The inputs are prepared as --schema says, and with no exact statistic of these rows."


def layout_of(outline: SiteOutline) -> SiteOutline:
    """Built field by field, so that a new statistic stays at the site until it is listed here."""
    return SiteOutline(
        site=outline.site,
        form=outline.form,
        rows=outline.rows,
        classes={},
        shape=(1,) if outline.form == "libsvm" else outline.shape,  # its width is a value in a row
        dtype=outline.dtype,
        columns=tuple(
            ColumnCounts(c.name, 0, 0, 0, 0, False, True, False) for c in outline.columns
        ),
        headers=outline.headers,
        headed=outline.headed,
        other_headers=outline.other_headers,
        resizable=outline.resizable,
        outcome=outline.outcome,
        parts=outline.parts,
    )


def public_table(given: Schema, outlines: Sequence[SiteOutline], reading: ReadOptions) -> Agreement:
    if not given.features:
        raise InputError(
            "The data is a table, and --schema has no columns. List them in [columns]."
        )
    named = {header_key(feature.name): feature.name for feature in given.features}
    unused: dict[str, None] = {}
    for outline in outlines:
        own = {header_key(column.name): column.name for column in outline.columns}
        if absent := [name for key, name in named.items() if key not in own]:
            raise InputError(
                f"--schema names {listed(absent)}, and site {outline.site} has no such input. Its "
                f"inputs are {listed(own.values(), 12)}. Correct the file, or give --rename."
            )
        unused |= {name: None for key, name in own.items() if key not in named}
    first, width = min(outlines, key=lambda o: o.site), sum(f.width for f in given.features)
    schema = Schema(
        "table",
        (),
        (width,),
        features=given.features,
        headers=first.headers,
        headed=first.headed,
        reading=reading,
    )
    left_out = f"These columns are left out, as --schema does not name them: {listed(unused, 12)}."
    return Agreement(_labelled(schema, given, first), DESCRIPTION, (left_out,) * bool(unused))


def public_arrays(given: Schema, own: Schema, first: SiteOutline, normalize: bool) -> Agreement:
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
    return Agreement(_labelled(schema, given, first), DESCRIPTION)


def _labelled(schema: Schema, given: Schema, first: SiteOutline) -> Schema:
    schema = replace(schema, outcome_kind=first.outcome, public=True, spent=given.spent)
    if first.outcome == "classes":
        if len(given.classes) < 2:
            raise InputError('--schema needs two or more classes, as in classes = ["no", "yes"].')
        return replace(schema, classes=given.classes)
    if first.outcome == "survival":
        return schema
    if given.outcome_kind != "regression":
        raise InputError(
            "For regression, --schema needs the label's scale, as in label = {low = 0, high = 100}."
        )
    return replace(schema, label_mean=given.label_mean, label_deviation=given.label_deviation)


def check_rows(schema: Schema, dataset: Dataset) -> Iterator[str]:
    """Where the rows are: refuse a class that `--schema` lacks, and warn of other misfits."""
    known = set(map(value_key, schema.classes))
    if unknown := [name for name in dataset.classes if value_key(name) not in known]:
        raise InputError(
            f"The label has {listed(unknown)}, and the classes of --schema are "
            f"{listed(schema.classes, 12)}. Add what is missing there, or give --recode."
        )
    if isinstance(table := dataset.train.x, Table):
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
