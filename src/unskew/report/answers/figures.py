"""A release's figures as tables. Every figure is given exactly, and only zeros are left out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from unskew.core.tree import SCALARS, Tree
from unskew.report.answers.captions import EACH, ByQuery, Caption, Captions
from unskew.report.tables import TextTable
from unskew.site.sent import array_of, children_of

MOST_COLUMNS = 8  # an array's last axis runs across the table only if it is this short
FEW_ROWS = 6  # a table that is no longer keeps its rows of zeros


@dataclass(frozen=True)
class Figure:
    """A single value or an array, with its title and, if it has a caption, its axes' names."""

    title: str
    value: Any
    axes: Sequence[Sequence[str]] | None = None


def tables_of(value: Tree, captions: Caption | Captions | None) -> list[TextTable]:
    """Lay out a release: a table for each array, and last one of its single values."""
    singles, tables = [], []
    for figure in figures_of(value, captions):
        if not isinstance(figure.value, np.ndarray):
            singles.append([figure.title, _text(figure.value)])
        elif figure.value.size == 1 and not any(figure.axes or ()):
            singles.append([figure.title, _text(figure.value.flat[0])])
        elif figure.value.any():
            tables.append(_table(figure))
        elif figure.value.size:
            singles.append([figure.title, f"{_text(figure.value.flat[0])} throughout"])
    if singles:
        tables.append(TextTable("Other figures" if tables else "", ["", ""], singles))
    return tables


def figures_of(
    node: Tree, captions: Caption | Captions | None, keys: Sequence[str] = ()
) -> Iterator[Figure]:
    """List the values and arrays in a tree. `keys` name the uncaptioned parts that lead to it."""
    if isinstance(node, torch.Tensor | np.ndarray):
        node = array_of(node)
    is_captioned = isinstance(captions, Caption)
    if isinstance(node, list | tuple) and is_captioned and all(map(_is_plain, node)):
        node = ", ".join(map(_text, node)) or None
    if (children := children_of(node)) is None:
        place = ", ".join(keys)
        if isinstance(captions, Caption):
            title = f"{captions.words} ({place})" if keys else captions.words
            yield Figure(title, node, captions.axes)
        else:
            yield Figure(place.replace("_", " ") or "Value", node)
        return
    for key, child in children.items():
        if isinstance(captions, ByQuery) and len(children) > 1:
            number = list(children).index(key) + 1
            yield from figures_of(child, captions[key], [*keys, f"question {number}"])
        elif isinstance(captions, Mapping) and key in captions:
            yield from figures_of(child, captions[key], keys)
        else:
            own = captions.get(EACH) if isinstance(captions, Mapping) else captions
            name = f"no. {key + 1}" if isinstance(node, list | tuple) else str(key)
            yield from figures_of(child, own, [*keys, name])


def _table(figure: Figure) -> TextTable:
    values = np.atleast_1d(figure.value)
    given = [*(figure.axes or ()), *[()] * values.ndim]
    axes = [
        names if len(names) == size else [f"no. {place + 1}" for place in range(size)]
        for names, size in zip(given, values.shape, strict=False)
    ]
    if values.ndim > 1 and values.shape[-1] > MOST_COLUMNS >= values.shape[-2]:
        values, axes[-2:] = values.swapaxes(-1, -2), [axes[-1], axes[-2]]
    if values.ndim == 1 or values.shape[-1] > MOST_COLUMNS:
        values, axes = values[..., None], [*axes, [""]]
    *down, across = axes
    is_shown = values.any(-1) | (values[..., 0].size <= FEW_ROWS)
    rows = [
        [*(names[n] for names, n in zip(down, place, strict=True)), *map(_text, values[place])]
        for place in map(tuple, np.argwhere(is_shown))
    ]
    zeros = values.size - len(rows) * len(across)
    notes = [f"The other {zeros:,} figures are {_text(values.dtype.type(0))}."] if zeros else []
    return TextTable(figure.title, [*[""] * len(down), *across], rows, notes, words=len(down))


def _is_plain(value: Any) -> bool:
    return isinstance(value, (str, *SCALARS))


def _text(value: Any) -> str:
    """Write a value with the fewest digits from which it can be read back exactly."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    if isinstance(value, bytes):
        return value.hex()
    return "none" if value is None else str(value)
