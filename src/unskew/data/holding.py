"""One site's rows: set aside for testing, summarised for the coordinator, then made into inputs.

A real site does `hold`, `Holding.answer` for each question, then `Holding.federated`. Simulated
sites do the same on their parts of one data set.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from unskew.core.streams import stream
from unskew.core.tree import record
from unskew.data.dataset import Dataset, Rows
from unskew.data.federated import Federated, Scaling, Split
from unskew.data.partitions.counts import Rng
from unskew.data.schema.answering import answer
from unskew.data.schema.encoding import encode_rows
from unskew.data.schema.messages import Outline, Question, Summary
from unskew.data.schema.schema import Agreement
from unskew.data.sparse import resident

HELD_OUT, OWN_TEST = "rows held out at each site", "each site's own test set"


@record
class Holdout:
    test_fraction: float = 0.2
    validation_fraction: float = 0
    seed: int = 0
    folds: int | None = None  # with `fold`, these replace `test_fraction`
    fold: int = 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Holdout) and vars(self) == vars(other)


@dataclass(frozen=True)
class Holding:
    """Row numbers in `dataset.train`. The test rows are in `dataset.test`, if there is one."""

    name: str
    dataset: Dataset
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    def answer(self, question: Question) -> Outline | Summary:
        return answer(question, self.name, self.dataset, self.train)

    def federated(self, agreement: Agreement) -> Federated:
        return federate([self], agreement)


def hold(
    dataset: Dataset,
    name: str,
    how: Holdout,
    rows: np.ndarray | None = None,
    test_rows: np.ndarray | None = None,
) -> Holding:
    """The split depends on the seed and the site's name, and not on any other site."""
    y = dataset.train.y
    rows = np.arange(len(y)) if rows is None else rows
    if dataset.test is not None:
        test = np.arange(len(dataset.test)) if test_rows is None else test_rows
    elif how.folds:
        rows, test = hold_out_fold(rows, y, how.folds, how.fold, stream(how.seed, "test", name))
    else:
        rows, test = hold_out(rows, y, how.test_fraction, stream(how.seed, "test", name))
    validation = rows[:0]
    if how.validation_fraction:
        rng = stream(how.seed, "validation", name)
        rows, validation = hold_out(rows, y, how.validation_fraction, rng)
    return Holding(name, dataset, rows, validation, test)


def hold_out(
    rows: np.ndarray, y: np.ndarray, fraction: float, rng: Rng
) -> tuple[np.ndarray, np.ndarray]:
    """Split `rows` into kept and held, stratified. At least one is kept."""
    rows, size = _by_class(rows, y, rng), len(rows)
    wanted = min(max(round(fraction * size), 1), size - 1)
    # Evenly spaced picks from rows in class order take each class in proportion.
    position = np.arange(size) * wanted + rng.integers(size)
    held = (position + wanted) // size > position // size
    return np.sort(rows[~held]), np.sort(rows[held])


def hold_out_fold(
    rows: np.ndarray, y: np.ndarray, folds: int, fold: int, rng: Rng
) -> tuple[np.ndarray, np.ndarray]:
    """As `hold_out`. Over all the folds each row is held once, unless it is the only one."""
    rows = _by_class(rows, y, rng)
    held = ((np.arange(len(rows)) + rng.integers(folds)) % folds == fold) & (len(rows) > 1)
    return np.sort(rows[~held]), np.sort(rows[held])


def _by_class(rows: np.ndarray, y: np.ndarray, rng: Rng) -> np.ndarray:
    rows = rng.permutation(rows)
    return rows[np.argsort(y[rows], kind="stable")]


def federate(sites: Sequence[Holding], agreement: Agreement) -> Federated:
    """Apply the schema at sites that hold parts of one data set."""
    schema = agreement.schema
    dataset = sites[0].dataset.at_shape(schema.shape)
    pool = encode_rows(schema, dataset.train, dataset.classes)
    tested = pool if dataset.test is None else encode_rows(schema, dataset.test, dataset.classes)
    rows, starts = _joined([site.train for site in sites])
    return Federated(
        names=[site.name for site in sites],
        classes=list(schema.classes),
        train=Split(resident(pool.x), torch.from_numpy(pool.y), rows, starts),
        validation=_copied(pool, [site.validation for site in sites]),
        test=_copied(tested, [site.test for site in sites]),
        scaling=Scaling.of(schema),
        noise=None,
        test_origin=HELD_OUT if dataset.test is None else OWN_TEST,
        notes=[*dataset.notes, *agreement.warnings],
        agreement=agreement,
        columns=schema.columns,
        description="\n".join(filter(None, [dataset.description, agreement.description])),
    )


def _joined(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate(parts), np.cumsum([0, *map(len, parts)])


def _copied(source: Rows, parts: Sequence[np.ndarray]) -> Split:
    rows, starts = _joined(parts)
    x, y = resident(source.x[rows]), torch.from_numpy(source.y[rows])
    return Split(x, y, np.arange(len(rows)), starts)
