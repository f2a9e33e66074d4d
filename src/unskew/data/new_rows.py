"""Rows or images that a trained model has not seen, prepared by the schema that it was saved with."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unskew.core.errors import InputError, listed
from unskew.data.arrays import checked_inputs, read_npz
from unskew.data.image_folders import is_image_path, read_new_images
from unskew.data.names import gaps_of, header_key, matching, no_column, number_text
from unskew.data.reading import Reading
from unskew.data.schema.encoding import category_places, encode_inputs
from unskew.data.schema.schema import Schema
from unskew.data.sources import is_frame
from unskew.data.sparse import is_sparse
from unskew.data.table import Table
from unskew.data.tables.cells import MISSING, blanked
from unskew.data.tables.files import holds_libsvm, read_sheet
from unskew.data.tables.grid import Sheet
from unskew.data.tables.libsvm import read_libsvm
from unskew.data.tables.roles import renamed

# Habits of those who wrote the training data. A file's layout, such as its header, is not one.
INHERITED = ("decimal", "dates", "encoding", "missing")
FAR = 6  # standard deviations


@dataclass(frozen=True)
class NewRows:
    """Inputs as training stored them, before the schema's divisor, mean and deviation."""

    x: Any
    notes: list[str] = field(default_factory=list)
    keys: dict[str, list[str]] = field(default_factory=dict)  # a column that tells rows apart


def read_new_rows(
    data: Any, schema: Schema, options: Mapping[str, Any], keep: str | None
) -> NewRows:
    """`options` say how a table was saved, and `keep` names a column of it to carry along."""
    if keep is not None and schema.form != "table":
        raise InputError("--keep names a column, and this model takes no table. Drop it.")
    path = Path(data) if isinstance(data, str | os.PathLike) else None
    name = "the data" if path is None else str(path)
    if path is not None and not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path is not None and is_image_path(path):
        return _images(path, schema)
    if path is not None and path.suffix.lower() == ".npz":
        return _array(read_npz(path, "data file"), name, schema)
    if path is not None and holds_libsvm(path):
        return _libsvm(path, schema)
    if schema.form == "table":
        return _table(path or _as_frame(data, schema), name, schema, options, keep)
    if path is not None or is_frame(data):
        raise InputError(
            f"The model was not trained on a table such as {name}. Give it {_wanted(schema)}."
        )
    return _array(data, name, schema)


def _wanted(schema: Schema) -> str:
    if schema.form == "table":
        return f"a table with the columns {listed(feature.name for feature in schema.features)}"
    images = " or images" * (len(schema.shape) == 3)
    kind = "a LIBSVM file" if schema.form == "libsvm" else f"an .npz{images}"
    return f"{kind}, with rows of shape {schema.shape}"


def _images(path: Path, schema: Schema) -> NewRows:
    if len(schema.shape) == 3 and schema.dtype != "uint8":
        raise InputError(
            f"The model was trained on {schema.dtype} arrays, and how pixels map to them is not "
            "known. Give an .npz prepared in the same way."
        )
    if len(schema.shape) != 3:
        raise InputError(f"The model was not trained on images. Give it {_wanted(schema)}.")
    files, pixels = read_new_images(path, schema.shape)
    return NewRows(pixels, keys={"file": files})


def _array(data: Any, name: str, schema: Schema) -> NewRows:
    if schema.form == "table":
        raise InputError(f"The model was not trained on arrays. Give it {_wanted(schema)}.")
    if isinstance(data, Mapping):
        if "x" not in data:
            raise InputError(f"{name} lacks the array 'x'. Put the rows there.")
        data = data["x"]
    if isinstance(data, torch.Tensor):
        data = data.detach().cpu().numpy()
    x = data if is_sparse(data) else np.asarray(data)
    if x.ndim == 0 or not x.shape[0]:
        raise InputError(f"There are no rows in {name}. Give {_wanted(schema)}.")
    x = checked_inputs(x, "x", name)
    if x.ndim == 3 and schema.shape == (1, *x.shape[1:]):
        x = x[:, None]
    if x.shape[1:] != schema.shape:
        raise InputError(
            f"The rows of {name} have shape {x.shape[1:]}, and the model takes {schema.shape}. "
            "Prepare them as for training, with one row to each index of the first axis."
        )
    if (x.dtype == np.uint8) != (schema.dtype == "uint8"):
        raise InputError(
            f"The model was trained on {schema.dtype} values, and {name} holds {x.dtype}. Bytes are "
            "scaled as pixels, so convert them as for training."
        )
    return NewRows(x)


def _libsvm(path: Path, schema: Schema) -> NewRows:
    if schema.form == "table" or len(schema.shape) != 1:
        raise InputError(f"The model was not trained on LIBSVM rows. Give it {_wanted(schema)}.")
    if schema.form == "arrays":  # such as the known sets, whose files count from 1
        schema = replace(schema, form="libsvm", first_index=1)
    x, _ = read_libsvm(path)
    inputs = encode_inputs(schema, x)
    lost = x.count_nonzero() - (inputs != 0).sum()
    note = f"In {path}, {lost:,} values have an index that training never saw, and are ignored."
    return NewRows(inputs, [note] if lost else [])


def _as_frame(data: Any, schema: Schema) -> Any:
    import pandas as pd  # slow to import

    if isinstance(data, Mapping) and not any(map(np.ndim, data.values())):
        data = [data]
    try:
        return data.to_frame().T if isinstance(data, pd.Series) else pd.DataFrame(data)
    except (TypeError, ValueError) as error:
        raise InputError(f"The data is not a table ({error}). Give {_wanted(schema)}.") from None


def _table(
    content: Any, name: str, schema: Schema, options: Mapping[str, Any], keep: str | None
) -> NewRows:
    names = tuple(feature.name for feature in schema.features)
    named = tuple(feature.name for feature in schema.features if feature.kind == "category")
    inherited = {key: getattr(schema.reading, key) for key in INHERITED}
    # As the site's column would, the kept one holds names: 007 stays 007.
    roles = {"expected": (*names, *filter(None, [keep])), "categorical": named, "site": keep}
    reading = Reading.of({**inherited, **options, **roles})
    sheet = read_sheet(content, name, reading)
    numbered_frame = is_frame(content) and all(type(c) is int for c in content.columns)
    unnamed = not sheet.table.headed or (numbered_frame and not sheet.table.has(names[0]))
    if unnamed or not (schema.headed or any(map(sheet.table.has, names))):
        sheet = _by_position(sheet, schema)
    table = sheet.table
    if absent := [column for column in names if not table.has(column)]:
        known = set(map(header_key, schema.headers))
        spare = [header for header in table.headers if header_key(header) not in known]
        raise no_column(absent[0], spare, name, "The model needs it: add it, even if empty.")
    columns = {
        n: blanked(table.column(n), MISSING, gaps_of(n, schema.headers, reading)) for n in names
    }
    keys = {} if keep is None else _kept(table, keep)
    table = replace(table, columns=columns)
    x = encode_inputs(schema, table, trained=True)
    return NewRows(x, [*sheet.notes, *_unfamiliar(table, schema), *_extreme(table, schema)], keys)


def _kept(table: Table, name: str) -> dict[str, list[str]]:
    if not table.has(name):
        raise no_column(name, table.headers, table.sources[0], "Correct --keep.")
    column = table.column(name)
    cells = ["" if number != number else number_text(number) for number in column.numbers.tolist()]
    for row in np.flatnonzero(column.is_text):
        cells[row] = next(iter(column[row : row + 1].text_counts()))
    return {name: cells}


def _extreme(table: Table, schema: Schema) -> list[str]:
    notes = []
    for feature in (feature for feature in schema.features if feature.kind == "number"):
        numbers = table.column(feature.name).numbers
        far = (np.abs(numbers - feature.mean) > FAR * feature.deviation) & ~np.isin(numbers, (0, 1))
        if (rows := np.flatnonzero(far)).size:
            notes.append(
                f"In column '{feature.name}', {len(rows):,} of {len(table):,} rows are far from the "
                f"training mean of {feature.mean:.3g}, such as {numbers[rows[0]]:g} in "
                f"{table.place_of(rows[0])}. Check the unit."
            )
    return notes


def _by_position(sheet: Sheet, schema: Schema) -> Sheet:
    """The columns of the training files: all of them, all but the label, or just the inputs."""
    label = matching(schema.reading.label or "", schema.headers)
    layouts = {
        "the model's inputs": [feature.name for feature in schema.features],
        "the training data without the label": [h for h in schema.headers if h not in label],
        "the training data": list(schema.headers),
    }
    count = len(sheet.table.headers)
    for whose, headers in reversed(layouts.items()):
        if len(headers) == count:
            return renamed(sheet, headers, whose)
    raise InputError(
        f"{sheet.table.sources[0]} has {count} columns without the names that the model knows. Give "
        f"it a header, or the training data's {len(schema.headers)} columns in their order, with or "
        "without the label."
    )


def _unfamiliar(table: Table, schema: Schema) -> list[str]:
    notes = []
    for feature in schema.features:
        if feature.kind == "category":
            column = table.column(feature.name)
            others = category_places(feature, column) == len(feature.categories)
            if others.any():
                notes.append(
                    f"In column '{feature.name}', {others.sum():,} of {len(table):,} rows have a "
                    f"value that the model has no category for: {listed(column[others].as_names()[0])}."
                )
    return notes
