"""What a site releases: its bounded sums, with the noise that makes them differentially private."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from unskew.core.errors import InputError
from unskew.core.tree import record
from unskew.data.dataset import Dataset
from unskew.data.holdout import Holdout
from unskew.data.schema.bounded import BoundedColumns, bounded_sums
from unskew.data.schema.codebook import Codebook, read_entries
from unskew.data.schema.schema import Feature, Schema
from unskew.training.private import entropy
from unskew.training.private.accountant import Mechanism, calibrated

# Later runs hold out other rows under each seed, and all of them share these statistics.
ALL_ROWS = Holdout(test_fraction=0, by_coins=True)


@record
class Release:
    columns: BoundedColumns
    epsilon: float
    delta: float

    @property
    def mechanism(self) -> Mechanism:
        return calibrated(self.epsilon, self.delta, 1.0, 1)

    @property
    def deviation(self) -> float:
        """Of the noise on each of one site's sums."""
        return self.mechanism.noise_multiplier * self.columns.sensitivity

    def noised_sums(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        sums = torch.from_numpy(bounded_sums(self.columns, dataset, rows))
        return entropy.noised(sums, self.deviation, 1).numpy()


def read_bounds(path: Path) -> tuple[Codebook, Schema]:
    codebook = read_entries(path)
    if not codebook.columns:
        raise InputError(
            f"The --schema file {path} has no [columns], and noisy statistics are of a table's "
            "columns. List them there."
        )
    return codebook, replace(codebook.as_schema(), public=True)


def columns_to_measure(codebook: Codebook, agreed: Schema) -> BoundedColumns:
    """Not the numbers that the file gives a mean, since nothing bounds them."""
    features = tuple(
        entry.feature(name)
        for name, entry in codebook.columns.items()
        if entry.categories or entry.low is not None
    )
    name, label = agreed.reading.label or "label", None
    if agreed.outcome_kind == "classes":
        label = Feature(name, "category", categories=agreed.classes)
    elif agreed.outcome_kind == "regression" and codebook.label and codebook.label.low is not None:
        label = codebook.label.feature(name)
    if not features and (label is None or label.kind == "category"):
        raise InputError(
            "No column in --schema has bounds or categories, so there is nothing to measure. "
            "Write the numbers as in age = {low = 18, high = 100}."
        )
    return BoundedColumns(features, label)
