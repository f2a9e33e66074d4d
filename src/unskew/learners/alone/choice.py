"""Choosing a site's own model by cross-validation within its training rows."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.data.schema.schema import Schema
from unskew.data.splits.holdout import hold_out_fold
from unskew.learners.alone.linear import PENALTIES, linear_path
from unskew.learners.alone.trees import ROUNDS, boosting_path, can_boost
from unskew.learners.boost.model import Forest
from unskew.learners.catalogue import outputs_of
from unskew.learners.glm.model import LinearModel
from unskew.learners.rare import merge_rare
from unskew.learners.samples import Sample

FOLDS, LARGE_SITE_FOLDS = 3, 5
ENOUGH_SCORED, ENOUGH_EVENTS = 500, 100  # held-out rows, after which no further fold is fitted
MOST_CELLS = 10**8
MOST_IMAGES = 1000  # with more, a net beats a linear model of the pixels
MOST_BOOSTED_INPUTS = 500  # unless they come from a table

Fold = tuple[np.ndarray, np.ndarray]  # places of the rows fitted, and of those scored
Path = Callable[[Schema, Sample, Any], Iterator[LinearModel | Forest]]


@dataclass(frozen=True)
class Choice:
    """A kind of model at its best setting. `error` is summed over the held-out rows."""

    name: str
    error: float
    schema: Schema
    path: Path
    setting: float
    min_cell: int = 0

    def fit(self, rows: Sample) -> LinearModel | Forest:
        with _quiet_on_one_thread():
            rows = _without_rare(self.schema, rows, self.min_cell)
            return next(self.path(self.schema, rows, [self.setting]))


def suits(schema: Schema, rows: int) -> bool:
    """Whether anything but a net could win on so many rows, and they fit in memory."""
    if len(schema.shape) > 1 and rows > MOST_IMAGES:
        return False
    return rows * math.prod(schema.shape) <= MOST_CELLS


def inner_folds(schema: Schema, rows: Sample, rng: np.random.Generator) -> list[Fold]:
    """Stratified, with each group whole. A large site, or one of images, gets just the first."""
    strata, seed = schema.outcome.strata(rows.y), rng.integers(2**63)
    is_rare = strata != np.bincount(strata).argmax()
    count = FOLDS if len(rows) < FOLDS * ENOUGH_SCORED else LARGE_SITE_FOLDS
    places, folds, scored, events = np.arange(len(rows)), [], 0, 0
    for fold in range(count):
        same = np.random.default_rng(seed)
        fitted, held = hold_out_fold(places, strata, count, fold, same, rows.groups)
        if len(held):
            folds.append((fitted, held))
        scored, events = scored + len(held), events + is_rare[held].sum()
        enough = scored >= ENOUGH_SCORED and events >= min(ENOUGH_EVENTS, is_rare.sum())
        if enough or (len(schema.shape) > 1 and folds):
            break
    return folds


def choose(schema: Schema, rows: Sample, folds: Sequence[Fold], min_cell: int = 0) -> Choice:
    """The better of a linear model and, for tables, boosting.

    Both are fitted with rare inputs merged, and scored on the rows as they are.
    """
    merged = _without_rare(schema, rows, min_cell)
    parts = [(merged[fitted], rows[held]) for fitted, held in folds]
    with _quiet_on_one_thread():
        choices = [_tuned("linear", linear_path, PENALTIES, schema, parts)]
        is_table = len(schema.shape) == 1 and (
            bool(schema.features) or schema.shape[0] <= MOST_BOOSTED_INPUTS
        )
        if is_table and folds and all(can_boost(schema, fitted) for fitted, _ in parts):
            path = partial(boosting_path, min_cell=min_cell)
            choices.append(_tuned("boosting", path, ROUNDS, schema, parts))
    return replace(min(choices, key=lambda choice: choice.error), min_cell=min_cell)


def error_of(schema: Schema, outputs: Tensor, y: np.ndarray) -> float:
    """Summed. Classes get the Brier score, which a few confident mistakes do not dominate."""
    outputs, labels = outputs.double().cpu(), torch.from_numpy(y)
    if schema.classes:
        error = (outputs.softmax(1) - F.one_hot(labels, len(schema.classes))).square().sum()
    else:
        error = schema.outcome.summed_loss(outputs, labels)
    return float(error) if error.isfinite() else math.inf


def _without_rare(schema: Schema, rows: Sample, min_cell: int) -> Sample:
    """Merge the inputs that set apart a few people, since a site's own model is saved as a file.

    Rare labels stay. Without them the model would be a constant, which any method would seem to beat.
    """
    if min_cell < 2:
        return rows
    return Sample(merge_rare(schema, rows, min_cell).rows.x, rows.y, rows.groups)


def _tuned(
    name: str,
    path: Path,
    settings: Sequence[float],
    schema: Schema,
    parts: Sequence[tuple[Sample, Sample]],
) -> Choice:
    """The settings run from the simplest model. It stops at the first that does no better."""
    paths = [path(schema, fitted, settings) for fitted, _ in parts]
    scored = [held for _, held in parts]
    best = None
    for setting in settings:
        error = sum(
            error_of(schema, outputs_of(next(own), torch.from_numpy(held.x), schema), held.y)
            for own, held in zip(paths, scored, strict=True)
        )
        if best is not None and error >= best.error:
            break
        best = Choice(name, error, schema, path, setting)
    assert best is not None
    return best


@contextmanager
def _quiet_on_one_thread() -> Iterator[None]:
    """The cores are busy with other runs, and a loose fit at a weak penalty is no news."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import

    with _thread_pools().limit(limits=1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield


@cache
def _thread_pools() -> Any:
    import sklearn.ensemble  # noqa: F401  it loads the library whose threads are limited
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return ThreadpoolController()
