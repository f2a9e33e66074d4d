"""Running an exported model as its user would: in onnxruntime or XGBoost, as its card says."""

import os
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from unskew.data.schema.schema import Schema
from unskew.exporting.raw_columns import MISSING_CODE, RawColumn, RawRows
from unskew.exporting.usage import input_names

FATAL_ONLY = 4  # of onnxruntime's levels of logging


class Predictions(NamedTuple):
    """`numbers` has each class's probability, or one column as `predict` gives it."""

    numbers: np.ndarray
    labels: np.ndarray | None = None


class Runtime(Protocol):
    """A program that has loaded an exported model. Making one raises whatever loading raises."""

    package: str  # the name by which it is imported and installed
    takes_matrix: bool  # whether a table reaches it as codes and numbers in single precision
    version: str

    def __init__(self, content: bytes, schema: Schema, columns: Sequence[RawColumn]) -> None: ...

    def predict(self, rows: RawRows | np.ndarray) -> Predictions: ...


class OnnxRuntime:
    package, takes_matrix = "onnxruntime", False

    def __init__(self, content: bytes, schema: Schema, columns: Sequence[RawColumn]) -> None:
        # Its official builds report to Microsoft unless this is set before they are imported.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime  # type: ignore[import-untyped]

        options = onnxruntime.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self._names = input_names(columns)
        self.version: str = onnxruntime.__version__

    def predict(self, rows: RawRows | np.ndarray) -> Predictions:
        if isinstance(rows, np.ndarray):
            inputs = {"x": rows}
        else:
            inputs = dict(zip(self._names, rows.values(), strict=True))
        prediction, *probabilities = self._session.run(None, inputs)
        if probabilities:
            return Predictions(probabilities[0], prediction)
        return Predictions(prediction[:, None])


class XGBoostRuntime:
    package, takes_matrix = "xgboost", True

    def __init__(self, content: bytes, schema: Schema, columns: Sequence[RawColumn]) -> None:
        import xgboost

        self._booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
        self._schema, self._columns = schema, columns
        self.version: str = xgboost.__version__

    def predict(self, rows: RawRows | np.ndarray) -> Predictions:
        if isinstance(rows, np.ndarray):
            matrix = rows.reshape(len(rows), -1)
        else:
            matrix = np.stack([_as_numbers(c, rows[c.feature.name]) for c in self._columns], 1)
        numbers = self._booster.inplace_predict(matrix.astype(np.float32))
        numbers = numbers.astype(np.float64).reshape(len(matrix), -1)
        if len(self._schema.classes) == 2:
            return Predictions(np.hstack([1 - numbers, numbers]))
        return Predictions(np.log(numbers) if self._schema.outcome_kind == "survival" else numbers)


def _as_numbers(column: RawColumn, values: np.ndarray) -> np.ndarray:
    """Do to a column what the card tells XGBoost's user to do."""
    if column.feature.kind == "category":
        codes = np.array([column.codes.get(text, column.other_code) for text in values])
        return np.where(codes == MISSING_CODE, np.nan, codes)
    numbers = values.copy()
    for old, new in column.replaced:
        numbers[np.isnan(values) if np.isnan(old) else values == old] = new
    return numbers
