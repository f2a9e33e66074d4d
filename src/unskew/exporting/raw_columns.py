"""What each raw value of a table stands for, found by passing it through `predict`'s own reader."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from unskew.data.names import is_number, value_key
from unskew.data.readers.new_rows import read_new_rows
from unskew.data.readers.tables.cells import MISSING
from unskew.data.schema.hidden_words import readable_entries
from unskew.data.schema.schema import Feature, Schema

NO_MARK = -1


@dataclass(frozen=True)
class RawColumn:
    """A category's `marks` give, by spelling, which of its inputs is 1, and `other` for the rest.

    A number's `replaced` are the values that stand for another, or for a gap, which is NaN.
    """

    feature: Feature
    marks: dict[str, int] = field(default_factory=dict)
    replaced: list[tuple[float, float]] = field(default_factory=list)

    @property
    def other(self) -> int:
        return len(self.feature.categories) if self.feature.marks_other else NO_MARK


def raw_columns(schema: Schema, site: str | None) -> list[RawColumn]:
    """`site` says whose `--recode` applies, beside those for all sites."""
    if not schema.features:
        return []
    named = [e.old for e in schema.reading.recodes()] + [gap for _, gap in schema.reading.gaps()]
    named = readable_entries(named)
    tried = {feature.name: _values_to_try(feature, named) for feature in schema.features}
    size = max(map(len, tried.values()))
    frame = pd.DataFrame({name: own + own[:1] * (size - len(own)) for name, own in tried.items()})
    rows = read_new_rows(frame, schema, {}, None, site)
    assert rows.table is not None
    blocks = np.split(rows.x, np.cumsum([feature.width for feature in schema.features])[:-1], 1)
    columns = []
    for feature, block in zip(schema.features, blocks, strict=True):
        values = tried[feature.name]
        if feature.kind == "category":
            marks = np.where(block.any(1), block.argmax(1), NO_MARK).tolist()
            columns.append(RawColumn(feature, dict(zip(values, marks, strict=False))))
            continue
        is_gap = (block[:, 0] == 0) & np.signbit(block[:, 0])
        meant = np.where(is_gap, np.nan, rows.table.column(feature.name).as_numbers().numbers)
        pairs = zip(values, meant.tolist(), strict=False)
        columns.append(RawColumn(feature, replaced=[p for p in pairs if str(p[0]) != str(p[1])]))
    return columns


def _values_to_try(feature: Feature, named: list[str]) -> list:
    """The first is a gap."""
    if feature.kind != "category":
        numbers = {float(text) for text in named if is_number(text) and feature.kind == "number"}
        return [math.nan, *sorted(numbers)]
    names = [*feature.categories, *named, *sorted(MISSING), "NaN", "NaT"]
    return list(dict.fromkeys(["", *(text for name in names for text in _spellings(name))]))


def _spellings(name: str) -> list[str]:
    """ONNX has no portable way to fold case or to trim, so the likely forms are listed."""
    key = value_key(name)
    forms = [name, key, name.lower(), name.upper(), name.capitalize(), name.title()]
    if is_number(key):
        forms.append(str(float(key)))
    return [*forms, f" {name}", f"{name} "]
