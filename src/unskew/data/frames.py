"""Data frames with numeric features."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from unskew.core.errors import InputError, unknown


@dataclass(frozen=True)
class Columns:
    """The columns with a role, by name or by number from 1."""

    label: str | None = None
    site: str | None = None
    domain: str | None = None
    drop: tuple[str, ...] = ()


def is_frame(value: object) -> bool:
    pandas = sys.modules.get("pandas")  # a caller with a frame has imported it already
    return pandas is not None and isinstance(value, pandas.DataFrame)


def frame_arrays(frame: Any, columns: Columns, name: str) -> dict[str, np.ndarray]:
    if columns.label is None:
        raise InputError(f"Say which column of {name} to predict, with label=.")
    frame = frame.rename(columns=str)
    headers = list(frame.columns)

    def find(column: str) -> str:
        if column in headers:
            return column
        if column.isdecimal() and 1 <= int(column) <= len(headers):
            return headers[int(column) - 1]
        raise unknown(f"column of {name}:", column, headers)

    given = {"y": columns.label, "client": columns.site, "domain": columns.domain}
    roles = {key: find(column) for key, column in given.items() if column is not None}
    # In order of name, so that sites which order their columns differently still agree.
    features = sorted(set(headers) - {*roles.values(), *map(find, columns.drop)})
    for column in (*features, *roles.values()):
        if frame[column].isna().any():
            raise InputError(f"Column '{column}' of {name} has missing values. Fill them in.")
        if column in features and frame[column].dtype.kind not in "biuf":
            raise InputError(f"Column '{column}' of {name} is not numeric. Encode or drop it.")
    arrays = {key: frame[column].to_numpy() for key, column in roles.items()}
    return {"x": frame[features].to_numpy(np.float32), **arrays}
