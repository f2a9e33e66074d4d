"""Checking an exported model against `predict`, before it is written."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import torch

from unskew.core.errors import InputError, listed
from unskew.exporting.made_up_rows import array_rows, table_rows
from unskew.exporting.raw_columns import RawColumn, RawRows, read_raw_rows
from unskew.exporting.runtimes import Predictions, Runtime
from unskew.saved_models.trained import BATCH_VALUES, Trained

SMALL_BATCHES = 1, 2, 5
TOLERANCE = 1e-4  # of a probability from trees or a linear model
LOOSE_TOLERANCE = 1e-3  # of one from a net, and of a number in standard deviations
MOST_SUSPECTS = 200  # the columns that are searched for the cause of a difference
LONGEST_CAUSE = 300  # characters

Rows = RawRows | np.ndarray


@dataclass(frozen=True)
class Check:
    """Whether an export was checked, and a sentence on that for the card."""

    was_made: bool
    text: str


def check_export(
    kind: type[Runtime],
    content: bytes,
    trained: Trained,
    site: str | None,
    columns: Sequence[RawColumn],
) -> Check:
    """Run `content` on made-up rows, and raise `InputError` unless it predicts as `trained` does."""
    if find_spec(kind.package) is None:
        return _not_made(f"{kind.package} is not installed. Install it and export again")
    with _refusing(f"{kind.package} cannot load the exported model", trained):
        runtime = kind(content, trained.schema, columns)
    comparison = _Comparison(runtime, trained, site)
    for rows in (
        [table_rows(trained, columns, kind.takes_matrix)]
        if columns
        else array_rows(trained, kind.takes_matrix)
    ):
        with suppress(_NetFailed):
            largest = comparison.largest_difference(rows)
            return Check(
                True,
                f"Before it was written, this file was run in {kind.package} {runtime.version} on "
                f"{_count(rows):,} made-up rows. It differed from unskew predict by at most "
                f"{largest:.1g} {comparison.unit}.",
            )
    return _not_made("the net fails on made-up rows. Compare the two on some rows of your own")


class _NetFailed(Exception):
    """`predict` itself gives no answer, so there is nothing to compare."""


class _Comparison:
    """Gives the same raw rows to a runtime and to `predict`."""

    def __init__(self, runtime: Runtime, trained: Trained, site: str | None) -> None:
        self._runtime, self._trained, self._site = runtime, trained, site
        is_exact = trained.net is None and trained.schema.classes
        self._tolerance = TOLERANCE if is_exact else LOOSE_TOLERANCE
        self.unit = {
            "classes": "in a probability",
            "regression": "standard deviations of the label",
            "survival": "in the log relative hazard",
        }[trained.schema.outcome_kind]

    def largest_difference(self, rows: Rows) -> float:
        """Try all the rows in large batches, and a few in small ones. Refuse any disagreement."""
        width = math.prod(self._trained.schema.shape)
        size, largest = max(BATCH_VALUES // width, max(SMALL_BATCHES)), 0.0
        for start in range(0, _count(rows), size):
            batch = _taken(rows, slice(start, start + size))
            x = self._inputs(batch)
            largest = max(largest, self._accepted(batch, x))
        for few in map(slice, SMALL_BATCHES):
            with suppress(_NetFailed):  # as BatchNorm without running statistics does on one row
                largest = max(largest, self._accepted(_taken(batch, few), x[few]))
        return largest

    def _accepted(self, rows: Rows, x: np.ndarray) -> float:
        differences = self._differences(rows, x)
        if not (wrong := differences > self._tolerance).any():
            return differences.max()
        suspects = []
        with suppress(_NetFailed):  # which must not pass for a check that could not be made
            suspects = self._suspects(rows, int(wrong.argmax())) if isinstance(rows, dict) else []
        where = f", as where {listed(suspects)}" if 0 < len(suspects) < len(rows) else ""
        largest = differences.max()
        how = f"by up to {largest:.2g} {self.unit}" if largest < np.inf else "in its prediction"
        raise InputError(
            f"In {self._runtime.package} the exported model differs from predict {how}, on "
            f"{wrong.sum():,} of a batch of {len(wrong):,} made-up rows{where}. Nothing was "
            f"written. {_fix(self._trained)}"
        )

    def _differences(self, rows: Rows, x: np.ndarray) -> np.ndarray:
        """For each row, in `unit`. A number far from the mean may differ in proportion."""
        schema, expected = self._trained.schema, self._expected(x)
        failure = f"{self._runtime.package} cannot run the exported model on a batch of {len(x):,}"
        with _refusing(failure, self._trained):
            found = self._runtime.predict(rows)
        if found.numbers.shape != expected.numbers.shape:
            return np.full(len(x), np.inf)
        scale = np.maximum(np.abs(expected.numbers - schema.label_mean), schema.label_deviation)
        differences = (np.abs(found.numbers - expected.numbers) / scale).max(1)
        if found.labels is not None:
            is_miscalled = (found.labels != expected.labels) & ~self._is_close_call(expected)
            differences[is_miscalled & (differences <= self._tolerance)] = np.inf
        return np.where(np.isnan(differences), np.inf, differences)

    def _suspects(self, rows: RawRows, row: int) -> list[str]:
        """Find the cells of a row without which the two agree, by blanking one at a time."""
        names = list(rows)[:MOST_SUSPECTS]
        trials = {name: values[[row] * len(names)] for name, values in rows.items()}
        for place, name in enumerate(names):
            trials[name][place] = "" if trials[name].dtype == object else np.nan
        mended = np.flatnonzero(self._differences(trials, self._inputs(trials)) <= self._tolerance)
        return [f"'{names[place]}' is {rows[names[place]].item(row)!r}" for place in mended]

    def _inputs(self, rows: Rows) -> np.ndarray:
        if isinstance(rows, np.ndarray):
            return rows
        return read_raw_rows(rows, self._trained.schema, self._site).x

    def _expected(self, x: np.ndarray) -> Predictions:
        trained = self._trained
        try:
            frame = trained.outcome.to_frame(trained.outputs(x))
        except Exception as error:  # a user's net may raise anything on values that it never meets
            if trained.net is None:
                raise
            raise _NetFailed from error
        if not trained.schema.classes:
            return Predictions(frame[["prediction"]].to_numpy(float))
        return Predictions(frame.iloc[:, 1:].to_numpy(float), frame["prediction"].to_numpy(object))

    def _is_close_call(self, expected: Predictions) -> np.ndarray:
        """Whether a difference within the tolerance could change each row's class."""
        if self._trained.threshold is not None:
            return np.abs(expected.numbers[:, 1] - self._trained.threshold) <= self._tolerance
        second, first = np.sort(expected.numbers)[:, -2:].T
        return first - second <= 2 * self._tolerance


def _not_made(reason: str) -> Check:
    return Check(False, f"The exported model was not checked against unskew predict, as {reason}.")


def _taken(rows: Rows, span: slice) -> Rows:
    return {name: rows[name][span] for name in rows} if isinstance(rows, dict) else rows[span]


def _count(rows: Rows) -> int:
    return len(next(iter(rows.values())) if isinstance(rows, dict) else rows)


@contextmanager
def _refusing(failure: str, trained: Trained) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no narrower class
        cause = re.sub(r"\s+", " ", str(error).partition("Stack trace")[0])[:LONGEST_CAUSE]
        raise InputError(
            f"{failure}: {cause.strip('. ')}. Nothing was written. {_fix(trained)}"
        ) from error


def _fix(trained: Trained) -> str:
    if trained.net is None:
        return "Predict with unskew.load, and report this as a fault in unskew."
    types = {str(weight.dtype) for weight in trained.net.net.module.parameters()}
    if others := sorted(types - {str(torch.float32)}):
        return (
            f"The net has {listed(others)} weights, and onnxruntime is surest in single precision. "
            "Export it from unskew.load(DIR, model=...) with a function that calls .float() on it."
        )
    return (
        "The net's forward must not draw random numbers in eval mode, keep a state between calls, "
        "or treat some numbers of rows differently. Change that, or predict with unskew.load."
    )
