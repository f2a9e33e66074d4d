"""Rows on which to check an export. A model's file holds none, so they are made up from it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from torch import nn

from unskew.core.tree import Tree
from unskew.data.large_numbers import EXACT_IN_FLOATS
from unskew.exporting.array_inputs import entry_scales, model_dtype
from unskew.exporting.raw_columns import RawColumn, RawRows
from unskew.exporting.splits import sources_of
from unskew.learners.blend import Blend
from unskew.learners.boost.model import Forest
from unskew.saved_models.trained import BATCH_VALUES, Trained

ROWS = 1000  # or more, if a table's column has more values to try
NET_PRODUCTS = 2**31  # the multiplications that a net on arrays may take for all its rows
FEWEST_ROWS = 12
UNKNOWN_CATEGORY = "a made-up category"
WHOLE_NUMBERS = 100  # how many are tried where no embedding limits them


def table_rows(trained: Trained, columns: Sequence[RawColumn], as_matrix: bool) -> RawRows:
    """Make rows with every category, unknown and missing values, and both sides of every cut.

    With `as_matrix`, numbers are those that single precision holds, and categories are not
    misspelt, as the user gives their codes.
    """
    rng, cuts = np.random.default_rng(0), _cuts_by_column(trained)
    pools = [
        _category_pool(column, as_matrix)
        if column.feature.kind == "category"
        else _number_pool(column, cuts.get(place, []), as_matrix, rng)
        for place, column in enumerate(columns)
    ]
    count = max(_affordable(len(columns)), *map(len, pools))
    return {
        column.feature.name: rng.permutation(np.resize(pool, count))
        for column, pool in zip(columns, pools, strict=True)
    }


def array_rows(trained: Trained, as_matrix: bool) -> Iterator[np.ndarray]:
    """Yield sets of rows with ever plainer values, since a user's net may reject some."""
    schema, cuts, rng = trained.schema, _cuts_by_column(trained), np.random.default_rng(0)
    width = math.prod(schema.shape)
    count = _affordable(width)
    if trained.net is not None:
        products = trained.net.architecture.products_per_row or NET_PRODUCTS
        count = min(count, max(NET_PRODUCTS // products, FEWEST_ROWS))
    mean, deviation = entry_scales(schema)
    kinds = np.repeat(
        [part.kind for part in schema.parts] or _kind(schema.dtype),
        [math.prod(part.shape) for part in schema.parts] or width,
    )
    whole = rng.integers(_vocabulary(trained), size=(count, width))
    x = mean + deviation * rng.normal(size=(count, width))
    x = np.select([kinds == "int64", kinds == "bool"], [whole, whole % 2], x)
    x[:, kinds == "uint8"] = rng.integers(256, size=(count, (kinds == "uint8").sum()))
    for index, own_cuts in cuts.items():
        edges = _with_neighbours(own_cuts) * deviation[index] + mean[index]
        edges = np.concatenate([edges, _with_neighbours(edges)])
        if kinds[index] != "float":
            edges = np.concatenate([np.floor(edges), np.ceil(edges)])
        edges = np.unique(edges.clip(0, 255) if schema.dtype == "uint8" else edges)
        x[:, index] = rng.permutation(np.resize(edges, count))
    sets = [
        x.astype(np.float32) if as_matrix else x,
        rng.integers(2, size=x.shape),
        np.ones(x.shape),
    ]
    if trained.net is not None and model_dtype(trained) != trained.net.input_dtype:
        large = rng.integers(EXACT_IN_FLOATS, 2**32, (count // 2, width))
        sets.insert(0, np.concatenate([x[len(large) :], large]))
    for values in sets:
        yield values.astype(schema.dtype).reshape(count, *schema.shape)


def as_written(singles: np.ndarray) -> np.ndarray:
    """Widen single-precision numbers to the short decimals that they stand for, such as 0.1."""
    return singles.astype(str).astype(np.float64)


def _affordable(width: int) -> int:
    return max(min(ROWS, BATCH_VALUES // width), FEWEST_ROWS)


def _category_pool(column: RawColumn, as_matrix: bool) -> np.ndarray:
    names = [*column.feature.categories, *column.names, UNKNOWN_CATEGORY]
    if not as_matrix:
        names += [f"  {name.swapcase()} " for name in names if name.isascii()]
    return np.array(list(dict.fromkeys(names)), object)


def _number_pool(
    column: RawColumn, cuts: Sequence[float], as_matrix: bool, rng: np.random.Generator
) -> np.ndarray:
    if column.labels:  # among other numbers, `predict` would not take its codes for yes and no
        return np.array([np.nan, *map(float, column.labels)])
    feature = column.feature
    prepared = np.concatenate([[0, -5, 5], rng.normal(size=20), _with_neighbours(cuts)])
    values = prepared * feature.deviation + feature.mean
    if as_matrix:
        values = np.unique(as_written(_with_neighbours(values).astype(np.float32)))
    missing = np.full(len(values) // 10, np.nan)
    return np.concatenate([values, missing, [old for old, _ in column.replaced]])


def _with_neighbours(values: Sequence[float] | np.ndarray) -> np.ndarray:
    """Round to single precision, and add the next such number below and above each."""
    singles = np.asarray(values, np.float32)
    neighbours = [np.nextafter(singles, np.float32(end)) for end in (-np.inf, np.inf)]
    return np.concatenate([singles, *neighbours], dtype=np.float64)


def _cuts_by_column(trained: Trained) -> dict[int, list[float]]:
    """Collect the cuts of all the model's trees, as prepared values."""
    cuts: dict[int, list[float]] = {}
    for forest in _forests(trained.model):
        binning = forest.binning
        for place, (column, offset) in enumerate(sources_of(forest, trained.schema)):
            if not (offset or binning.columns.levels[place]) and len(binning.cuts_of(place)):
                cuts.setdefault(column, []).extend(binning.cuts_of(place).tolist())
    return cuts


def _forests(model: Tree) -> list[Forest]:
    parts = [m.model for m in model.members.values()] if isinstance(model, Blend) else [model]
    return [part for part in parts if isinstance(part, Forest)]


def _kind(dtype: str) -> str:
    return "float" if dtype.startswith("float") else dtype


def _vocabulary(trained: Trained) -> int:
    """Count the whole numbers from 0 that every embedding of the net accepts."""
    if trained.net is None:
        return WHOLE_NUMBERS
    layers = trained.net.net.module.modules()
    tables = (layer for layer in layers if isinstance(layer, nn.Embedding | nn.EmbeddingBag))
    return max(min((table.num_embeddings for table in tables), default=WHOLE_NUMBERS), 2)
