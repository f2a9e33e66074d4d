"""What each raw value of a table stands for, found by passing it through `predict`'s own reader."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np
import pandas as pd

from unskew.core.groups import grouped
from unskew.data.missing_words import MISSING
from unskew.data.names import header_key, is_number, value_key
from unskew.data.readers.new_rows import NewRows, read_new_rows
from unskew.data.schema.hidden_words import readable_entries
from unskew.data.schema.schema import Feature, Schema
from unskew.data.spellings import number_spellings

MISSING_CODE = -1
MICROSECONDS_A_DAY = 86_400 * 10**6
INPUTS_AT_ONCE = 2**25

RawRows = dict[str, np.ndarray]  # by column: strings, numbers, or dates as days since 1970


@dataclass(frozen=True)
class RawColumn:
    """What the values of one column stand for.

    Attributes:
        labels: The value labels of the training files, by code.
        names: A category's own values, the words for a missing one, and those that options name.
        codes: For the `names`, the labels' codes and other ways to write their numbers: the place
            among the categories, `MISSING_CODE`, or `other_code` for an unknown value.
        replaced: A number's values that stand for another, or for a missing one, which is NaN.
    """

    feature: Feature
    labels: dict[str, str]
    names: list[str] = field(default_factory=list)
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
    labels = [_value_labels(feature, schema) for feature in schema.features]
    lists = [
        _lists_to_try(feature, list(own), schema)
        for feature, own in zip(schema.features, labels, strict=True)
    ]
    size = max(INPUTS_AT_ONCE // schema.shape[0], 1)
    pieces = (
        [part[start : start + size] for part in own for start in range(0, len(part), size)]
        for own in lists
    )
    meanings: list[dict] = [{} for _ in lists]
    for tried in zip_longest(*pieces):
        tried = tuple(piece or own[0][:1] for piece, own in zip(tried, lists, strict=True))
        for known, found in zip(meanings, _meanings(tried, schema, site), strict=True):
            known |= {value: meaning for value, meaning in found if value not in known}
    return [
        RawColumn(feature, labelled, names=own[0], codes=known)
        if feature.kind == "category"
        else RawColumn(feature, labelled, replaced=[p for p in known.items() if _differ(*p)])
        for feature, labelled, own, known in zip(
            schema.features, labels, lists, meanings, strict=True
        )
    ]


def _differ(old: float, new: float) -> bool:
    return old != new and not (math.isnan(old) and math.isnan(new))


def _value_labels(feature: Feature, schema: Schema) -> dict[str, str]:
    entries, key = schema.reading.value_labels, header_key(feature.name)
    return {code: label for column, code, label in entries if header_key(column) == key}


def _lists_to_try(feature: Feature, labelled: list[str], schema: Schema) -> list[list]:
    """List the values that may have a meaning of their own. The very first is a missing one.

    Each list is read by itself, since the reader judges a cell by its column: it takes 01 beside 1
    for two codes, and gives codes their value labels only where it finds no labels.
    """
    reading = schema.reading
    named = [edit.old for edit in reading.recodes()] + [word for _, word in reading.gaps()]
    named = readable_entries(named)
    if feature.kind == "date":
        return [[math.nan]]
    if feature.kind == "number":
        codes, numbers = ({float(t) for t in texts if is_number(t)} for texts in (labelled, named))
        return [[math.nan, *sorted(codes)], sorted(numbers - codes)]
    names = ["", *feature.categories, *named, *sorted(MISSING)]
    names += [value_key(name) for name in names if not name.isascii()]  # in which ß is ss
    numeric = list(filter(is_number, names))
    return [list(dict.fromkeys(names)), *_by_format(labelled), *_by_format(numeric)]


def _by_format(texts: list[str]) -> list[list[str]]:
    """Write the numbers among `texts` with other zeros, in a list for each number of digits."""
    spellings = dict.fromkeys(spelling for text in texts for spelling in number_spellings(text))
    formats = grouped(spellings, lambda text: is_number(text) and tuple(map(len, text.split("."))))
    return list(formats.values())


def _meanings(tried: tuple[list, ...], schema: Schema, site: str | None) -> Iterator[Iterator]:
    """For each column, pair the values that were tried with their codes or their numbers."""
    size = max(map(len, tried))
    raw = {
        feature.name: np.resize(np.array(own, object if feature.kind == "category" else None), size)
        for feature, own in zip(schema.features, tried, strict=True)
    }
    rows = read_raw_rows(raw, schema, site)
    assert rows.table is not None
    blocks = np.split(rows.x, np.cumsum([feature.width for feature in schema.features])[:-1], 1)
    for feature, values, block in zip(schema.features, tried, blocks, strict=True):
        if feature.kind == "category":
            meant = _codes(feature, block)
        else:
            is_missing = (block[:, 0] == 0) & np.signbit(block[:, 0])
            numbers = rows.table.column(feature.name).with_codes().as_numbers().numbers
            given = raw[feature.name]
            is_kept = block[:, 0] == ((given - feature.mean) / feature.deviation).astype(np.float32)
            meant = np.select([is_missing, is_kept], [np.nan, given], numbers)
        yield zip(values, meant.tolist(), strict=False)


def _codes(feature: Feature, indicators: np.ndarray) -> np.ndarray:
    """Turn a category's inputs into codes. Without an input for either, unknown is missing."""
    is_unknown = feature.marks_missing and not feature.marks_other
    unmarked = len(feature.categories) if is_unknown else MISSING_CODE
    codes = np.where(indicators.any(1), indicators.argmax(1), unmarked)
    if feature.marks_missing:
        codes[indicators[:, -1] > 0] = MISSING_CODE
    return codes
