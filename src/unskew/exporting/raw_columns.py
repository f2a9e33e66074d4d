"""What each raw value of a table stands for, found by passing it through `predict`'s own reader."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from unskew.data.names import is_number, value_key
from unskew.data.readers.new_rows import NewRows, read_new_rows
from unskew.data.readers.tables.cells import MISSING
from unskew.data.schema.hidden_words import readable_entries
from unskew.data.schema.schema import Feature, Schema

MISSING_CODE = -1
MICROSECONDS_A_DAY = 86_400 * 10**6

RawRows = dict[str, np.ndarray]  # by column: strings, numbers, or dates as days since 1970


@dataclass(frozen=True)
class RawColumn:
    """What the values of one column stand for.

    A category's `codes` give, by spelling, its place among the categories, `MISSING_CODE`, or
    `other_code` for an unknown value. A number's `replaced` are the values that stand for another,
    or for a missing value, which is NaN.
    """

    feature: Feature
    codes: dict[str, int] = field(default_factory=dict)
    replaced: list[tuple[float, float]] = field(default_factory=list)

    @property
    def other_code(self) -> int:
        return len(self.feature.categories)


def read_raw_rows(rows: RawRows, schema: Schema, site: str | None) -> NewRows:
    """Read an exported model's inputs as `predict` would read them."""
    frame = pd.DataFrame(rows)
    for name in (feature.name for feature in schema.features if feature.kind == "date"):
        frame[name] = np.rint(rows[name] * MICROSECONDS_A_DAY).astype("datetime64[us]")
    return read_new_rows(frame, schema, {}, None, site)


def raw_columns(schema: Schema, site: str | None) -> list[RawColumn]:
    """`site` says whose `--recode` applies, beside those for all sites."""
    if not schema.features:
        return []
    named = [e.old for e in schema.reading.recodes()] + [gap for _, gap in schema.reading.gaps()]
    named = readable_entries(named)
    tried = {feature.name: _values_to_try(feature, named) for feature in schema.features}
    size = max(map(len, tried.values()))
    rows = read_raw_rows({name: np.resize(own, size) for name, own in tried.items()}, schema, site)
    assert rows.table is not None
    blocks = np.split(rows.x, np.cumsum([feature.width for feature in schema.features])[:-1], 1)
    columns = []
    for feature, block in zip(schema.features, blocks, strict=True):
        values = tried[feature.name].tolist()
        if feature.kind == "category":
            codes = _codes(feature, block).tolist()
            columns.append(RawColumn(feature, dict(zip(values, codes, strict=False))))
            continue
        is_gap = (block[:, 0] == 0) & np.signbit(block[:, 0])
        meant = np.where(is_gap, np.nan, rows.table.column(feature.name).as_numbers().numbers)
        pairs = zip(values, meant.tolist(), strict=False)
        columns.append(RawColumn(feature, replaced=[p for p in pairs if str(p[0]) != str(p[1])]))
    return columns


def _codes(feature: Feature, indicators: np.ndarray) -> np.ndarray:
    """Turn a category's inputs into codes. Unmarked values are unknown, unless those have a mark."""
    unmarked = MISSING_CODE if feature.marks_other else len(feature.categories)
    codes = np.where(indicators.any(1), indicators.argmax(1), unmarked)
    if feature.marks_missing:
        codes[indicators[:, -1] > 0] = MISSING_CODE
    return codes


def _values_to_try(feature: Feature, named: list[str]) -> np.ndarray:
    if feature.kind != "category":
        numbers = {float(text) for text in named if is_number(text) and feature.kind == "number"}
        return np.array([math.nan, *sorted(numbers)])
    names = [*feature.categories, *named, *sorted(MISSING), "NaN", "NaT"]
    texts = dict.fromkeys(["", *(text for name in names for text in _spellings(name))])
    return np.array(list(texts), object)


def _spellings(name: str) -> list[str]:
    """ONNX has no portable way to fold case or to trim, so the likely forms are listed."""
    key = value_key(name)
    forms = [name, key, name.lower(), name.upper(), name.capitalize(), name.title()]
    if is_number(key):
        forms.append(str(float(key)))
    return [*forms, f" {name}", f"{name} "]
